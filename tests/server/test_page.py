import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_bert_blend import Predictor

from .running import serving

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
MARKUP = "<img src=x onerror=alert(1)>"
DROP = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([content], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture(scope="module")
def phone():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # chromium's sandbox refuses root
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), chromium_sandbox=not is_root)
        yield browser.new_context(
            viewport={"width": 340, "height": 700}, http_credentials={"username": "", "password": "k"}
        )
        browser.close()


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


def test_a_dropped_file_comes_back_labelled_once_its_column_is_named(phone, router):
    page = phone.new_page()
    with serving(router) as server:
        page.goto(server.url)
        page.evaluate(DROP, ["消息.csv", "a,b\n" + "why is my parcel late 好,refund my invoice now 坏\n" * 100])
        expect(page.locator("#file-error")).to_contain_text("--text")
        page.fill("[name=text]", "b")
        page.keyboard.press("Enter")
        expect(page.locator("#download")).to_be_focused()
        with page.expect_download() as download:
            page.keyboard.press("Enter")
    assert download.value.suggested_filename == "消息.labelled.csv"
    assert download.value.path().read_text("utf-8").count("坏,billing,") == 100


def test_a_pair_and_a_number(phone, pricer):
    page = phone.new_page()
    with serving(pricer) as server:
        page.goto(server.url)
        page.fill("#text", "hello")
        page.fill("#second", "late parcel")
        page.click("#classify")
        expect(page.locator("#words p")).to_have_text(["hello", "late parcel"])
    value = Predictor.from_pretrained(pricer)(("hello", "late parcel"))[0]["value"]
    assert float(page.text_content("#label").replace(",", "")) == pytest.approx(value, rel=1e-4)
