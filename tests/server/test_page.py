import csv
import io
import os
import re
import threading

import openpyxl
import pytest
from playwright.sync_api import expect

from hf_bert_blend import Predictor

from ..files import saved, saved_ods, sheet_of
from ..tiny import TOPICS, tickets
from .browser import BROWSER_MARKS, MARKUP, on_a_phone
from .running import serving

pytestmark = BROWSER_MARKS
DROP = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([content], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture(scope="module")
def phone():
    with on_a_phone(http_credentials={"username": "", "password": "k"}) as browser:
        yield browser


def test_a_text_by_keyboard_on_a_phone_stays_text_and_nothing_is_loaded_from_elsewhere(phone, router):
    predictor, page, requests = Predictor.from_pretrained(router), phone.new_page(), []
    predictor.labels = [f"{label}{MARKUP}{'w' * 60}" for label in predictor.labels]
    page.on("request", lambda request: requests.append(request.url))
    text = f"😀好坏 refund invoice {MARKUP} charge"
    with serving(predictor, key="k") as server:
        page.goto(server.url)
        page.keyboard.press("Tab")
        page.keyboard.insert_text(text)
        page.dispatch_event("#text", "keydown", {"key": "Enter", "isComposing": True})
        page.keyboard.press("Enter")
        row = predictor(text, explain=True)[0]
        expect(page.locator("#label")).to_have_text(row["label"])
    assert page.text_content("#words") == text and page.locator("img").count() == 0
    assert row["words"][0]["word"] in page.locator("#words mark.for").all_text_contents()
    assert f"{row['score']:.1%}" in page.text_content("#scores tr")
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert all(url.startswith(server.url) for url in requests) and requests.count(f"{server.url}/classify") == 1


TWO_COLUMNS = "a,b\n" + "why is my parcel late 好,refund my invoice now 坏\n" * 100


def choose(page, path):
    page.set_input_files("#file", path)
    expect(page.locator("#file-name")).to_have_text(path.name)


def downloaded(page):
    page.click("#start")
    with page.expect_download() as download:
        page.click("#download")
    return download.value.path().read_bytes()


def test_a_dropped_file_comes_back_labelled_once_its_column_is_picked(phone, router):
    page = phone.new_page()
    with serving(router) as server:
        page.goto(server.url)
        page.evaluate(DROP, ["消息.csv", TWO_COLUMNS])
        expect(page.locator("#question")).to_contain_text("not clear where the texts are")
        expect(page.locator("#rows")).to_contain_text("refund my invoice now 坏")
        for key in ("Tab", "Space"):
            page.keyboard.press(key)
        page.press("#start", "Enter")
        expect(page.locator("#download")).to_be_focused()
        with page.expect_download() as download:
            page.keyboard.press("Enter")
    assert download.value.suggested_filename == "消息.labelled.csv"
    assert download.value.path().read_text("utf-8").count("坏,billing,") == 100
    assert page.text_content("#used") == "Labelled the column “b”."
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_page_gives_the_real_names_of_its_columns_and_the_count_that_a_filter_gives(phone, router, tmp_path):
    rows = [f"{row['text']},yes" for row in tickets(30, seed=4)]
    (tmp_path / "own.csv").write_text("\n".join(["text,decision", *rows, ",no", ",no"]))
    (tmp_path / "bare.csv").write_text("\n".join(f"{at},{row['text']}" for at, row in enumerate(tickets(30, seed=4))))
    page = phone.new_page()
    with serving(router) as server:
        page.goto(server.url)
        choose(page, tmp_path / "own.csv")
        lines = list(csv.DictReader(io.StringIO(downloaded(page).decode("utf-8-sig"))))
        marked = sum(line["decision_2"] == "review" for line in lines)
        assert marked >= 2 and f" {marked} to review" in page.text_content("#status")
        assert "filter “decision_2”" in page.text_content("#added") and "“final_label” is" in page.text_content(
            "#added"
        )
        choose(page, tmp_path / "bare.csv")
        first = next(csv.reader(io.StringIO(downloaded(page).decode("utf-8-sig"))))
        said = page.text_content("#added")
        assert f"the last {len(first) - 2} columns have none" in said and "they are “predicted_label”" in said


def test_a_sheet_is_picked_columns_are_joined_and_the_next_file_starts_afresh(phone, router, tmp_path):
    page, sheet = phone.new_page(), sheet_of([["text", "id"], *[["my password is locked", 1]] * 9])
    other = sheet.parent.create_sheet("<b>May")
    for row in [["id", "subject", "message"], *[[1, "refund invoice charge", "hello again today"]] * 9]:
        other.append(row)
    sheet.parent.save(tmp_path / "a.xlsx")
    with serving(router) as server:
        page.goto(server.url)
        choose(page, tmp_path / "a.xlsx")
        page.select_option("#sheet", "<b>May")
        page.get_by_role("checkbox", name="subject").check()
        page.get_by_role("checkbox", name="message").check()
        book = openpyxl.load_workbook(io.BytesIO(downloaded(page)))
        assert page.text_content("#used") == "Labelled the columns “subject” and “message”, on the sheet “<b>May”."
        choose(page, saved(tmp_path / "b.csv", "text,subject,message\n" + "late parcel,refund invoice,my price\n" * 9))
        expect(page.locator("#sheet")).to_be_hidden()
        expect(page.locator("#download")).to_be_hidden()
        assert downloaded(page).count(b"my price,delivery,") == 9
    assert (book["<b>May"]["D2"].value, book["Sheet"].max_column) == ("billing", 2)


def test_what_an_ods_loses_is_said_before_the_download(phone, router, tmp_path):
    page = phone.new_page()
    with serving(router) as server:
        page.goto(server.url)
        choose(page, saved_ods(tmp_path / "a.ods", 1, 0))
        expect(page.locator("#cautions")).to_contain_text("no other sheets, formulas or formatting")
        assert downloaded(page).startswith(b"PK")
        expect(page.locator("#cautions")).to_contain_text("no other sheets, formulas or formatting")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.pdf", "a", "not a kind of file that can be read here"),
        ("a.xlsx", "PK", "a.xlsx is damaged"),
        ("a.csv", "", "a.csv"),
        ("a.jsonl", '{"text": "a"}\n{"text"', "a.jsonl"),
    ],
)
def test_a_refusal_has_no_flag_path_or_json(phone, router, name, content, words):
    page = phone.new_page()
    with serving(router) as server:
        page.goto(server.url)
        page.evaluate(DROP, [name, content])
        expect(page.locator("#file-error")).to_contain_text(words)
    assert not re.search(r'--\w|given\.|"error"', page.text_content("#upload"))


def test_a_file_that_changed_on_disk_is_not_blamed_on_the_server(phone, router, tmp_path):
    page, path = phone.new_page(), saved(tmp_path / "a.csv", "text\nlate parcel\n")
    with serving(router) as server:
        page.goto(server.url)
        choose(page, path)
        page.wait_for_selector("#found")
        os.utime(saved(path, "text\nrefund my invoice\n"), (0, 0))
        page.click("#start")
        expect(page.locator("#file-error")).to_contain_text("changed or moved since you chose it")
        choose(page, path)
        assert b"refund my invoice,billing" in downloaded(page)


def test_cancelling_frees_the_server_and_a_finished_file_leaves_her_typing_alone(phone, router):
    class Held(Predictor):
        go = threading.Event()

        def __call__(self, texts, **options):
            assert self.go.wait(60)
            return super().__call__(texts, **options)

    page, statuses = phone.new_page(), []
    page.on("response", lambda response: statuses.append(response.status))
    with serving(Held.from_pretrained(router)) as server:
        page.goto(server.url)
        page.evaluate(DROP, ["a.csv", "text\nlate parcel\n"])
        for _ in range(2):
            with page.expect_response("**/file?*"):
                page.click("#start")
            page.click("#cancel")
        page.click("#start")
        page.focus("#text")
        page.keyboard.type("half a ")
        Held.go.set()
        expect(page.locator("#status")).to_contain_text("Done")
        page.keyboard.type("sentence")
    assert page.input_value("#text") == "half a sentence" and 429 not in statuses


def test_a_wrong_key_gets_words(phone, router):
    page = phone.new_page()
    with serving(router, key="another") as server:
        page.goto(server.url)
    assert page.text_content("body").strip().startswith("This page needs its key")


def test_the_header_names_the_rows_behind_its_score(phone, router, tagger):
    page = phone.new_page()
    for model, words in [(router, r"right on [\d.]+% of 150 test rows"), (tagger, "training rows, each judged by")]:
        with serving(model) as server:
            page.goto(server.url)
            expect(page.locator("#about")).to_contain_text(re.compile(words))


def test_the_words_explain_the_label_that_was_given_and_not_the_highest_score(phone, tagger):
    page, predictor, text = phone.new_page(), Predictor.from_pretrained(tagger), "refund invoice late parcel"
    best, second = (top["label"] for top in predictor(text, top_k=2)[0]["top"])
    predictor.config["label_thresholds"] = [0.0 if label == second else 1.1 for label in predictor.labels]
    with serving(predictor) as server:
        page.goto(server.url)
        page.fill("#text", text)
        page.click("#classify")
        expect(page.locator("#label")).to_have_text(second)
    strongest = page.text_content("#strongest").removeprefix("Strongest: ").strip(".").split(", ")[0]
    assert strongest in TOPICS[second] and strongest not in TOPICS[best]


def test_a_pair_and_a_number_with_its_scale(phone, pricer):
    page = phone.new_page()
    with serving(pricer) as server:
        page.goto(server.url)
        page.fill("#text", "hello")
        page.fill("#second", "late parcel")
        page.click("#classify")
        expect(page.locator("#words p")).to_have_text(["hello", "late parcel"])
    value = Predictor.from_pretrained(pricer)(("hello", "late parcel"))[0]["value"]
    assert float(page.text_content("#label").replace(",", "")) == pytest.approx(value, abs=1)
    assert re.search(r"run from 10,001 to 30,001. Its answers are off by [\d,]+ on average", page.text_content("#why"))
