import json
import re
import signal
import subprocess
import sys
from base64 import b64encode

import pytest
from playwright.sync_api import expect

from hf_bert_blend import Labeller, Predictor
from hf_bert_blend.labelling.app import behind_token, create_labelling_app

from ..files import lines_of, posix_only
from ..server.browser import MARKUP, needs_chromium, on_a_phone
from ..server.running import Client, running
from .conftest import ROWS, TRUTH, answer, write_inbox


@pytest.fixture(scope="module")
def phone():
    with on_a_phone() as browser:
        yield browser


class Keyboard:
    """A person with no mouse."""

    def __init__(self, browser, url):
        self.page = browser.new_page()
        self.requests, self.errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto(url)
        self.settle()

    def settle(self):
        expect(self.page.locator("body")).to_have_attribute("data-busy", "false")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def reach(self, selector):
        target = self.page.locator(selector).first
        key = target.evaluate("own => document.activeElement.compareDocumentPosition(own) & 2 ? 'Shift+Tab' : 'Tab'")
        for _ in range(200):
            if target.evaluate("own => own === document.activeElement"):
                return
            self.page.keyboard.press(key)
        raise AssertionError(f"Tab does not reach {selector}")

    def use(self, selector, key="Enter"):
        self.reach(selector)
        self.press(key)

    def fill(self, selector, text, *keys):
        self.reach(selector)
        self.page.keyboard.insert_text(text)
        self.press(*keys)

    def go(self, view):
        assert self.page.evaluate("document.documentElement.scrollWidth") == 340
        assert not self.page.locator("img").count() and not self.errors and not self.page.text_content("#problem")
        self.use(f"nav [href='#{view}']")
        expect(self.page.locator(f"[data-view={view}]")).to_be_visible()
        self.settle()

    def give(self, label):
        buttons = self.page.locator("#choices button")
        keys = dict(zip(*(buttons.locator(part).all_text_contents() for part in ("span", "kbd")), strict=True))
        if label in keys:
            self.press(*keys[label])
        else:
            self.page.keyboard.type(label)
            self.press("Enter")


@needs_chromium
def test_the_whole_journey_by_keyboard_on_a_phone(phone, tmp_path, encoder):
    inbox = write_inbox(tmp_path / "inbox.csv", [*ROWS, {"text": f"好坏 refund {MARKUP}"}])
    with Labeller.open(tmp_path / "project", inbox, encoder=encoder) as labeller:
        labeller.groups()
        with running(create_labelling_app(labeller)) as server:
            she = Keyboard(phone, server.url)
            page = she.page
            she.go("groups")
            cards = page.locator("#group-list .card")
            count = cards.count()
            she.use("#group-list .card :text('Split')")
            she.use("#group-list .card:nth-child(1) [type=checkbox]", "Space")
            she.use("#group-list .card:nth-child(2) [type=checkbox]", "Space")
            assert cards.count() == count + 1
            she.use("#merge")
            she.use("#group-list .card:nth-child(2) :text('Skip')")
            she.fill("#group-list .card [list]", MARKUP, "Enter")
            assert cards.count() == count and labeller.status()["unread"] == labeller.groups()[0]["size"]

            she.go("ask")
            text = page.text_content("#text")
            she.press("ArrowRight")
            assert page.text_content("#text") != text
            she.press("Control+z")
            assert page.text_content("#text") == text
            she.use("#only-random", "Space")
            for _ in range(45):
                she.give(TRUTH.get(page.text_content("#text"), "billing"))
            assert labeller.answers == labeller.status()["random"] == 45

            she.go("search")
            she.fill("#query", "好坏", "Enter")
            assert MARKUP in page.text_content("#matches") and "1 text found" in page.text_content("#found-note")
            she.press("Control+a")
            she.fill("#query", "parcel courier", "Tab", "Tab", "Enter")
            assert "50 texts nearest" in page.text_content("#found-note")
            she.fill("#bulk-label", "delivery", "Enter")
            assert "unread" in page.text_content("#last")

            she.go("labels")
            she.use("#label-list summary:has-text('<img')")
            she.use("#label-list details[open] :text('Delete')")
            she.use("#label-list summary:has-text('login')")
            she.fill("#label-list details[open] input", "账户", "Enter")
            assert set(labeller.labels) == {"billing", "delivery", "账户"}
            she.use("#label-list summary:has-text('billing')")
            she.fill("#label-list details[open] [placeholder='First new label']", "refund", "Tab")
            she.fill("#label-list details[open] [placeholder='Second new label']", "price", "Enter")
            assert set(labeller.labels) == {"refund", "price", "delivery", "账户"}
            she.use("#undo")
            she.use("#label-list summary:has-text('billing')")
            she.use("#label-list details[open] :text('Show my answers')")
            expect(page.locator("#matches button")).to_have_count(before := labeller.labels["billing"])
            she.use("#matches button")
            expect(page.locator("#why")).to_contain_text("Your answer was billing")
            she.settle()
            she.give("delivery")
            assert (labeller.labels["billing"], labeller.answers) == (before - 1, 45)

            she.go("score")
            assert f"about {int(100 * labeller.status()['accuracy'] + 0.5)}%" in page.text_content("#accuracy")

            she.go("finish")
            with page.expect_download() as download:
                she.use("#downloads button")
            rows = lines_of(download.value.path())
            assert download.value.suggested_filename == "inbox-labelled.csv" and len(rows) == 301
            assert sum(row["labelled_by"] == "person, at random" for row in rows) == 45
            she.use("#train")
            she.use("#stop")
            expect(page.locator("#training-error")).to_contain_text("nothing of it was kept")
            she.use("#train-quick")
            expect(page.locator("#training")).to_be_visible()
            expect(page.locator("#training")).to_be_hidden()
            assert not page.text_content("#training-error")
            with phone.expect_page() as report:
                she.use("#report")
            expect(report.value.locator("body")).to_contain_text("账户")
            she.go("ask")
    assert set(Predictor.from_pretrained(tmp_path / "project-model").labels) == {"billing", "delivery", "账户"}
    assert all(url.removeprefix("blob:").startswith(server.url) for url in she.requests)


@needs_chromium
def test_a_tab_that_is_out_of_date_revives_no_label_and_undoes_nothing(phone, labeller):
    answer(labeller, 12)
    with running(create_labelling_app(labeller)) as server:
        first, second = Keyboard(phone, server.url), Keyboard(phone, server.url)
        second.page.route("**/api/stat*", lambda route: None)  # as when a tab is hidden, and does not ask
        first.give("billing")
        labeller.rename("login", "access")
        second.press("Control+z")
        assert "Nothing was undone" in second.page.text_content("#problem") and labeller.answers == 13
        first.give("billing")
        second.give("delivery")
        assert "answered in another tab" in second.page.text_content("#problem") and labeller.answers == 14
        labeller.rename("access", "entry")
        second.give("access")
        assert "renamed" in second.page.text_content("#problem") and "entry" in second.page.text_content("#choices")
        assert set(labeller.labels) == {"billing", "delivery", "entry"}

        labeller.allow_several()
        second.press("ArrowRight")
        text = second.page.text_content("#text")
        second.press("1", "2", "3", "2", "Enter")
        assert len(labeller.predict([text])[0]) == 2
    second.press("1", "Enter")
    assert "has stopped" in second.page.text_content("#problem")


def test_it_has_the_servers_guards(labeller):
    body = json.dumps({"row": 2, "labels": ["a"], "new": ["a"]})
    with running(create_labelling_app(labeller)) as server:
        assert server.raw("/api/answer", body, Origin="https://example.com")[0] == 403
        assert server.raw("/export?file=0", Host="example.com")[0] == 403
        assert [server.raw("/api/answer", bad)[0] for bad in ("{", "[1]", '{"row": "x"}')] == [400] * 3
        assert [server.raw(*request)[0] for request in (["/api/_job", "{}"], ["/report"], ["/export?file=7"])] == [
            404
        ] * 3
    with running(create_labelling_app(labeller, key="k")) as server:
        assert server.raw("/api/answer", body)[0] == 401 and labeller.answers == 0
        assert server.raw("/api/answer", body, Authorization=f"Basic {b64encode(b':k').decode()}")[0] == 200
    assert labeller.labels == {"a": 1}


@posix_only
@pytest.mark.slow
def test_the_command_listens_on_loopback_behind_a_token_and_stops_cleanly(tmp_path, inbox, encoder):
    words = ["label", inbox, "-o", tmp_path / "project", "--port", "0", "--encoder", encoder]
    with subprocess.Popen(
        [sys.executable, "-m", "hf_bert_blend", *words], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            address = re.compile(r"http://127.0.0.1:(\d+)/(\w{32,})/")
            port, token = next(found.groups() for line in process.stderr if (found := address.search(line)))
            client = Client(int(port))
            assert [client.raw(path)[0] for path in ("/", "/export?file=0", f"/{token[:-1]}/export?file=0")] == [
                403
            ] * 3
            status, said = client.post(f"/{token}/api/next", random=False)
            assert status == 200 and said["result"][0]["text"] in TRUTH
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_the_address_that_starts_a_browser_works_once(labeller):
    with running(behind_token(create_labelling_app(labeller), "token", "ticket")) as server:
        assert [server.raw(path)[0] for path in ("/ticket", "/ticket", "/ticket/export?file=0")] == [307, 403, 403]
        assert [server.raw(path)[0] for path in ("/token", "/token/", "/token/main.js")] == [307, 200, 200]
