"""In a browser: where to start, keys that stay, and the counts and lists beside the text."""

from collections import Counter

from playwright.sync_api import expect

from hf_bert_blend import Labeller

from .. import tiny
from ..server.browser import BROWSER_MARKS, MARKUP
from .conftest import ROWS, TRUTH, answer
from .test_page import phone  # noqa: F401
from .test_what_she_sees import browse, labels_of  # noqa: F401

pytestmark = BROWSER_MARKS


def keys_and_colours(page):
    found = "own => [own.lastChild.textContent, [own.firstChild.textContent, own.lastChild.style.cssText]]"
    return dict(button.evaluate(found) for button in page.locator("#choices button").all())


def test_a_new_project_says_what_to_do_until_the_first_answer(browse, labeller):  # noqa: F811
    with browse(labeller) as she:
        assert she.page.is_visible("#start") and "type a label" in she.page.text_content("#first-step")
        she.fill("#other", "billing", "Enter")
        assert she.page.is_hidden("#start")


def test_labels_keep_their_keys_and_colours_whatever_is_suggested(browse, labeller):  # noqa: F811
    answer(labeller, 30)
    with browse(labeller) as she:
        first, suggested = keys_and_colours(she.page), set()
        assert [key for key, _ in first.values()] == ["1", "2", "3"] and len({own for _, own in first.values()}) == 3
        for _ in range(12):
            text = she.page.text_content("#text")
            suggested.add(she.page.text_content("#accept strong"))
            assert keys_and_colours(she.page) == first and she.page.is_hidden("#hidden-labels")
            she.press(first[TRUTH[text]][0])
            assert labels_of(labeller, text) == [TRUTH[text]]
        assert len(suggested) > 1


def test_with_many_labels_it_says_how_many_are_hidden_and_each_has_two_digits(browse, labeller):  # noqa: F811
    for number, question in enumerate(labeller.next(14)):
        labeller.answer(question["row"], f"label {number}")
    with browse(labeller) as she:
        page = she.page
        assert "5 others are hidden" in page.text_content("#hidden-labels")
        hidden = next(number for number in range(14) if f"label {number}" not in keys_and_colours(page))
        text = page.text_content("#text")
        # The page's timers are held, so that a slow machine cannot forget a digit too soon.
        page.evaluate("() => { window.timers = []; window.setTimeout = (run) => timers.push(run); }")
        she.press("2")
        assert list(keys_and_colours(page)) == [f"label {number}" for number in range(9, 14)]
        she.press("Enter")  # it only takes the digit back
        she.press("7", "Enter")  # no label has that number
        she.press("2")
        page.evaluate("() => timers.splice(0).forEach((run) => run())")  # a lone digit is soon forgotten
        assert labeller.answers == 14
        she.press(*str(11 + hidden))
        assert labels_of(labeller, text) == [f"label {hidden}"]
        she.click("#all-labels")
        assert [key for key, _ in keys_and_colours(page).values()] == [str(key) for key in range(11, 25)]


def test_the_tenth_label_says_that_the_numbers_have_changed(browse, labeller):  # noqa: F811
    for number, question in enumerate(labeller.next(8)):
        labeller.answer(question["row"], f"label {number}")
    with browse(labeller) as she:
        for label, is_said in (("ninth", False), ("tenth", True), ("eleventh", False)):
            she.fill("#other", label, "Enter")
            assert she.page.evaluate("document.getElementById('renumbered').hidden") != is_said


def test_each_count_lists_its_texts(browse, labeller):  # noqa: F811
    answer(labeller, 60)
    labeller.accept([found["row"] for found in labeller.search("refund", count=None)], "billing")
    everything = labeller.search(count=None)
    guesses = labeller.predict([found["text"] for found in everything])
    wanted = {"answered": set(), "unread": set(), "predicted": set()}
    for found, guess in zip(everything, guesses, strict=True):
        if (found["labels"] or [guess]) == ["billing"]:
            wanted["answered" if found["is_persons"] else "unread" if found["labels"] else "predicted"].add(
                found["row"]
            )
    with browse(labeller) as she:
        expect(she.page.locator("#curve polyline")).to_be_attached()  # it moves the counts down as it appears
        for kind, rows in wanted.items():
            she.click(f"#counts [aria-label='{len(rows)} {kind}: billing']")
            expect(she.page.locator("#found-note")).to_contain_text(f" {len(rows)} texts")
            assert {int(box.input_value()) for box in she.page.locator("#matches input").all()} == rows
        assert f"is {int(100 * labeller.status()['accuracy'] + 0.5)}% after 60" in she.page.text_content("#curve title")


def test_a_recent_answer_can_be_changed(browse, labeller):  # noqa: F811
    asked = [question["text"] for question in answer(labeller, 9)]
    with browse(labeller) as she:
        assert she.page.locator("#recent .soft").all_text_contents() == asked[:2:-1]
        she.click("#recent li:nth-child(2) button")
        expect(she.page.locator("#text")).to_have_text(asked[-2])
        she.settle()
        she.fill("#other", "urgent", "Enter")
        assert labels_of(labeller, asked[-2]) == ["urgent"] and labeller.answers == 9
        assert she.page.text_content("#recent li:nth-child(2) .chip") == "urgent"


def test_she_sees_a_rows_other_cells_and_all_of_a_group(browse, encoder, tmp_path):  # noqa: F811
    files = [
        tiny.write_csv(tmp_path / f"{part}.csv", [{"id": f"{MARKUP}{at}", "Message": ROWS[at]["text"]} for at in own])
        for part, own in (("first", range(40)), ("second", range(40, 80)))
    ]
    with Labeller.open(tmp_path / "project", files, encoder=encoder) as labeller, browse(labeller) as she:
        she.click("#row summary")
        sources = Counter()
        while len(sources) < 2:
            at = [row["text"] for row in ROWS].index(she.page.text_content("#text"))
            expect(she.page.locator("#cells")).to_have_text(f"id{MARKUP}{at}")
            sources[at < 40] += 1
            she.press("ArrowRight")
        size = labeller.groups()[0]["size"]
        she.go("groups")
        she.click("#group-list .card :text('Show all')")
        expect(she.page.locator("#matches > div")).to_have_count(size)
        assert size > 5


def test_the_curve_rises_where_the_first_answers_lacked_a_label(labeller):
    for found in sorted(labeller.next(60, random=True), key=lambda found: TRUTH[found["text"]]):
        labeller.answer(found["row"], TRUTH[found["text"]])
    accuracy, (first, *_, last) = labeller.status()["accuracy"], labeller.score_curve()
    assert first["accuracy"] < 0.5 < accuracy and first["answers"] < last["answers"] < 60
