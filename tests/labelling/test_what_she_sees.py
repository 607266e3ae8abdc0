"""In a browser: the page stores what she sees, does it once, and says what a step removes."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from hf_bert_blend import Labeller, train
from hf_bert_blend.labelling.app import create_labelling_app

from .. import tiny
from ..files import lines_of, posix_only
from ..server.browser import BROWSER_MARKS
from ..server.running import running
from ..tiny import encoders_held
from .conftest import TRUTH, answer, write_inbox
from .test_page import Keyboard, phone  # noqa: F401

pytestmark = BROWSER_MARKS


@pytest.fixture
def browse(phone):  # noqa: F811
    @contextmanager
    def opened(labeller, view="ask"):
        with running(create_labelling_app(labeller)) as server:
            she = Keyboard(phone, f"{server.url}/#{view}")
            she.click = lambda selector, count=1: (she.page.click(selector, click_count=count, delay=60), she.settle())
            yield she
            assert not she.errors
            she.page.close()

    return opened


def labels_of(labeller, text):
    return next(found["labels"] for found in labeller.search(count=None) if found["text"] == text)


def downloaded(she, path):
    she.go("finish")
    with she.page.expect_download() as download:
        she.page.locator("#downloads button").last.click()
    return lines_of(shutil.copy(download.value.path(), path))


def test_her_ticks_stay_and_a_second_click_does_nothing(browse, labeller):
    answer(labeller, 6)
    with browse(labeller, "search") as she:
        she.fill("#query", "parcel", "Enter")
        she.click("#untick")
        for box in she.page.locator("#matches input:enabled").all()[:3]:
            box.check()
        she.page.fill("#bulk-label", "delivery")
        for count in (2, 1):
            she.click("#bulk [value=ticked]", count)
            assert labeller.status()["unread"] == she.page.locator("#matches :checked").count() == 3
        she.click("#undo", 2)
        assert (labeller.status()["unread"], labeller.answers) == (0, 6)
        she.go("ask")
        she.click("#choices button", 2)
        she.click("#skip", 2)
        assert labeller.answers == 7 and labeller.undo().startswith("Skipped") and labeller.undo().startswith("Gave")


def test_with_several_labels_what_she_sees_is_saved(browse, labeller):
    answer(labeller, 30)
    labeller.allow_several()
    with browse(labeller) as she:
        page = she.page
        text, first = page.text_content("#text"), page.text_content("#choices button span")
        she.click("#choices button", 2)
        she.click("#save", 2)
        assert labeller.answers == 31 and labels_of(labeller, text) == [first] and page.is_disabled("#save")

        text, first = page.text_content("#text"), page.text_content("#choices button span")
        she.press("1")
        page.fill("#other", "urgent")
        assert page.text_content("#save") == f"Save {first} and urgent"
        she.click("#save")
        assert labels_of(labeller, text) == [first, "urgent"]

        text, [question] = page.text_content("#text"), labeller.next()
        assert question["suggestion"] and " and ".join(question["suggestion"]) in page.text_content("#accept")
        she.press("Enter")
        assert labels_of(labeller, text) == question["suggestion"]
        she.click("#none", 2)
        assert labeller.answers == 34 and labeller.undo().startswith("Gave no label")


def test_of_a_download_that_is_added_again_only_the_changed_cells_count(browse, labeller, tmp_path):
    asked = [question["text"] for question in answer(labeller, 15)]
    with browse(labeller) as she:
        rows = downloaded(she, tmp_path / "download.csv")
        she.go("labels")
        she.use("#label-list summary:has-text('login')")
        she.fill("#label-list details[open] input", "access", "Enter")
        newer = [found for found in labeller.search(count=None) if found["text"] in asked[:3]]
        for found in newer:
            labeller.answer(found["row"], "newer")
        expected = {found["text"]: found["labels"] for found in labeller.search(count=None)}
        hers = next(row for row in rows if row["Message"] in asked[3:] and row["final_label"] == "billing")
        models = next(row for row in rows if (row["labelled_by"], row["final_label"]) == ("model", "billing"))
        hers["final_label"], models["final_label"] = "delivery", "login"
        emptied = next(row for row in rows if row["Message"] in asked[3:] and row is not hers)
        emptied["final_label"] = ""
        Labeller.open(labeller.path, tiny.write_csv(tmp_path / "download.csv", rows)).close()
        expected |= {hers["Message"]: ["delivery"], models["Message"]: ["access"], emptied["Message"]: []}
        assert {found["text"]: found["labels"] for found in labeller.search(count=None)} == expected
        assert "login" not in labeller.labels
        labeller.groups()
        assert list(downloaded(she, tmp_path / "again.csv")[0]) == list(rows[0])


def test_a_withdrawn_name_is_gone_and_what_a_step_removes_is_counted_first(browse, labeller, tmp_path):
    answer(labeller, 9)
    labeller.groups()
    own = set(labeller.labels)
    with browse(labeller, "groups") as she:
        page = she.page

        def name(place, label):
            page.fill(f"#group-list .card:nth-child({place}) [list]", label)
            she.click(f"#group-list .card:nth-child({place}) button:text-is('Name')")

        name(1, "withdrawn")
        assert f"from {labeller.status()['unread']} text" in page.text_content("#group-list .card")
        she.click("#group-list .card :text-is('Skip')")
        name(2, "tpyo")
        name(2, "typo")
        name(3, "third")
        assert set(labeller.labels) == own | {"typo", "third"}
        named = labeller.status()["unread"]
        for place in (2, 3):
            page.check(f"#group-list .card:nth-child({place}) [type=checkbox]")
        assert f"from {named} texts" in page.text_content("#merge")
        she.click("#merge")
        assert f"from {named} text" in page.text_content("#last") and set(labeller.labels) == own
        assert {row["final_label"] for row in downloaded(she, tmp_path / "out.csv")} <= own

        she.go("groups")
        name(2, "billing")
        losing = labeller.labels["billing"] + labeller.status()["unread"]
        she.go("labels")
        she.click("#label-list summary:has-text('billing')")
        she.click(f"#label-list details[open] :text('remove it from {losing} texts')")
        assert f"from {losing} text" in page.text_content("#last") and labeller.status()["unread"] == 0


def test_splitting_one_of_several_labels_leaves_her_others(browse, labeller, tmp_path):
    asked = labeller.next(8)
    for question in asked:
        labeller.answer(question["row"], ["urgent", "billing"])
    with browse(labeller, "labels") as she:
        she.use("#label-list summary:has-text('billing')")
        she.fill("#label-list details[open] [placeholder='First new label']", "refund", "Tab")
        she.fill("#label-list details[open] [placeholder='Second new label']", "price", "Enter")
        assert labeller.labels["urgent"] == 8
        she.go("ask")
        assert she.page.locator("#choices [aria-pressed=true] span").all_text_contents() == ["urgent"]
        she.press("ArrowRight")
        final = {row["Message"]: row["final_label"] for row in downloaded(she, tmp_path / "out.csv")}
        assert all(final[question["text"]].endswith("|urgent") for question in asked)


def test_an_undo_says_what_it_undid_and_can_be_redone(browse, labeller):
    asked = answer(labeller, 3)
    with browse(labeller, "search") as she:
        she.fill("#query", "parcel", "Control+z", "Control+z")
        assert labeller.answers == 3
        for question in (asked[2], asked[1]):
            she.click("#undo")
            assert re.fullmatch(f"Undid: Gave .*{question['text'][:20]}.*", she.page.text_content("#last"))
        she.click("#redo")
        she.click("#redo")
        assert labeller.answers == 3 and she.page.is_hidden("#redo") and "Undid" not in she.page.text_content("#last")
        she.click("#undo")
        answer(labeller, 1)
        assert labeller.redo() is None


def test_a_near_match_comes_before_a_new_label(browse, labeller):
    for question, label in zip(labeller.next(2), ["charged twice", "tier 1"], strict=True):
        labeller.answer(question["row"], label)
    with browse(labeller) as she:
        for typed, key in (("chargd twice", "Enter"), ("tier 2", "Enter"), ("charged thrice", "Shift+Enter")):
            she.fill("#other", typed, key)
    assert labeller.labels == {"charged twice": 2, "tier 1": 1, "tier 2": 1, "charged thrice": 1}


def test_zero_answers_that_no_label_fits(browse, labeller):
    answer(labeller, 6)
    with browse(labeller, "ask") as she:
        she.press("0", "0")
        assert labeller.labels["none of these"] == 2
        assert "none of these" not in she.page.locator("#choices").text_content()


def test_a_project_offers_only_its_own_model(browse, labeller, encoder, inbox, tmp_path):
    answer(labeller, 12)
    train(labeller.path, tmp_path / "project-model", encoder=encoder, epochs=0, verbose=False)
    with browse(labeller, "finish") as she:
        assert she.page.text_content("#model").endswith("project-model")
    with Labeller.open(tmp_path / "project.rich", inbox, encoder=encoder) as other, browse(other, "finish") as she:
        assert she.page.is_hidden("#trained")
    labeller.close()
    labeller.path.unlink()
    with Labeller.open(labeller.path, ["hello", "thanks"], encoder=encoder) as new, browse(new, "finish") as she:
        assert she.page.is_hidden("#trained")


def test_an_encoder_that_cannot_read_the_texts_says_the_way_on_and_keeps_her_answers(browse, encoder, tmp_path):
    inbox = write_inbox(tmp_path / "inbox.csv", [{"text": f"快递{word}还没到"} for word in "甲乙丙丁戊己"])
    with Labeller.open(tmp_path / "project", inbox, encoder=encoder) as labeller, browse(labeller, "groups") as she:
        expect(she.page.locator("#failure")).to_contain_text(re.compile("does not fit this text.*bert-blend label"))
        expect(she.page.locator("#groups-note")).to_contain_text("cannot be read")
        she.go("ask")
        she.fill("#other", "物流", "Enter")
        assert sorted(row["final_label"] for row in downloaded(she, tmp_path / "out.csv")) == [""] * 5 + ["物流"]


def test_after_a_restart_the_first_texts_suggestion_arrives(browse, labeller, monkeypatch):
    answer(labeller, 15)
    monkeypatch.setenv("BERT_BLEND_CACHE", "off")
    with encoders_held() as may_read, Labeller.open(labeller.path) as again, browse(again) as she:
        text, choices = she.page.text_content("#text"), she.page.text_content("#choices")
        assert she.page.is_hidden("#accept")
        may_read.set()
        expect(she.page.locator("#choices .suggested span")).to_have_text(TRUTH[text])
        assert (she.page.text_content("#text"), she.page.text_content("#choices")) == (text, choices)


@posix_only
def test_a_server_that_is_killed_while_it_trains_is_said_to_have_stopped(phone, labeller):  # noqa: F811
    answer(labeller, 12)
    words = [sys.executable, "-m", "hf_bert_blend", "label", "-o", labeller.path, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            she = Keyboard(phone, f"{address}#finish")
            she.use("#train-quick")
            expect(she.page.locator("#training")).to_be_visible()
        finally:
            process.send_signal(signal.SIGKILL)
    expect(she.page.locator("#problem")).to_contain_text("Start it again")
    assert she.page.is_hidden("#training")


def test_the_page_and_the_report_give_one_account(browse, phone, labeller):  # noqa: F811
    answer(labeller, 60)
    with browse(labeller, "score") as she:
        [random] = re.findall(r"answers to (\d+) random rows", she.page.text_content("#basis"))
        she.go("finish")
        she.click("#train-quick")
        expect(she.page.locator("#trained")).to_be_visible()
        with phone.expect_page() as opened:
            she.click("#report")
        report = opened.value.text_content("body")
    assert 10 <= int(random) < 30 and "has no score" in report
    assert re.findall(r"there are (\d+)", report) == [random] and not re.search(r"\b0\.\d+ on \d+ rows", report)
    assert re.findall(r"(\d+) more", report) == ["50"]


def test_a_groups_name_leaves_the_labels_that_she_ticked(labeller):
    groups = labeller.groups()
    ticked = labeller.accept([found["row"] for found in labeller.search("refund", count=None)], "ticked")
    for group in groups:
        labeller.name_group(group["id"], "named")
    labels = [label for found in labeller.search(count=None) for label in found["labels"]]
    assert labels.count("ticked") == ticked > 0 < labels.count("named")
