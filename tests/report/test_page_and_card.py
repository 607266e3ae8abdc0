import json
import os
import re
import shutil
import subprocess

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from hf_bert_blend import train

from ..server.browser import needs_chromium
from ..tiny import tickets

MARKUP = "<img src=x onerror=alert(1)>"
LABELS = {
    "billing": MARKUP,
    "delivery": "[red]a|b[/red] [x](http://e.example) $1$\x1b[2J",
    "login": "{{ 7*7 }}" + "w" * 90,
}
MEASURE = """<body><iframe src="index.html" style="border:0;width:%dpx;height:900px" onload="
const page = this.contentDocument; page.querySelectorAll('details').forEach(part => part.open = true);
document.body.textContent = JSON.stringify({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  order: [...page.querySelectorAll('body > [id]')].map(part => part.id),
  foreign: page.querySelectorAll('img, script, link, a').length,
  plots: page.querySelectorAll('svg').length,
  quoted: page.body.innerText.includes('onerror=alert(1)')})"></iframe>"""


@pytest.fixture(scope="module")
def awkward(encoder, tmp_path_factory):
    rows = [{"text": f"{row['text']} <script>", "label": LABELS[row["label"]]} for row in tickets(200, noise=0.3)]
    folder = tmp_path_factory.mktemp("awkward")
    train([*rows, rows[0]], folder, encoder=encoder, epochs=1)
    return folder


@needs_chromium
@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_in_a_browser(awkward, tmp_path, width):
    shutil.copy(awkward / "report" / "index.html", tmp_path)
    (tmp_path / "measure.html").write_text(MEASURE % width)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    flags += "--disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    arguments = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'p'}", (tmp_path / "measure.html").as_uri()]
    page = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(re.search(r"<body>(.*)</body>", page, re.DOTALL)[1]) == {
        "overflow": 0,
        "order": [
            "verdict",
            "cautions",
            "learning",
            "suspects",
            "labels",
            "routing",
            "confused",
            "left-out",
            "details",
        ],
        "foreign": 0,
        "plots": 4,
        "quoted": True,
    }


def test_users_text_stays_text_in_the_page_the_card_and_the_terminal(awkward, command):
    page = (awkward / "report" / "index.html").read_text()
    assert "<img" not in page and "<script" not in page and "&lt;script&gt;" in page
    card = MarkdownIt().render(ModelCard.load(awkward / "README.md").text)
    assert "<img" not in card and "<a " not in card and "&lt;img" in card
    printed = command("predict", awkward, "late parcel", "--top-k", 3, "--explain").out
    assert "[red]a|b[/red]" in printed and "\x1b[2J" not in printed


@pytest.mark.parametrize(
    ("model", "words"), [("router", "are routed"), ("tagger", "every label right"), ("pricer", "off by")]
)
def test_each_task_has_a_finished_card_and_page(model, words, request):
    folder = request.getfixturevalue(model)
    card, results = ModelCard.load(folder / "README.md"), json.loads((folder / "results.json").read_text())
    assert (card.data.pipeline_tag, card.data.language) == ("text-classification", "en")
    assert {score.metric_type: score.metric_value for score in card.data.eval_results} == pytest.approx(
        results["metrics"], abs=1e-4
    )
    assert all(label in card.text for label in results["labels"])
    assert words in card.text and words in (folder / "report" / "index.html").read_text()
