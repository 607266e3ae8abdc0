"""Each tutorial's commands and scripts run as they are printed, on tiny encoders and made-up messages."""

import random
import re
from pathlib import Path

import pytest

from hf_bert_blend import Predictor

from .. import seams, tiny
from ..files import lines_of
from ..storage.test_hub import environment, hub  # noqa: F401
from .tutorials import commands_of, fill_the_sheet, label_in_the_page

pytestmark = pytest.mark.slow
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_stock_script_is_trained_calibrated_and_pushed(hub, environment, encoder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    rows = tiny.tickets(800)
    tiny.write_csv(tmp_path / "train.csv", rows[:500])
    tiny.write_csv(tmp_path / "test.csv", rows[500:])
    said = ""
    for program, *words in commands_of("own_script"):
        words = [encoder if word == ENCODER else word for word in words]
        start = [] if program == "python" else ["-m", "hf_bert_blend"]
        said += tiny.python(*start, *words, env=environment | {"PYTHONPATH": str(tiny.ROOT)}, cwd=tmp_path)
    stock, ours = map(float, re.findall(r"Accuracy of \w+: ([\d.]+)", said))
    assert ours > stock and Predictor.from_pretrained("router").routing
    assert hub.private["me/router"] and re.search(r"\[{'label': '(billing|delivery|login)', 'score'", said)


def test_an_inbox_becomes_a_checked_model_which_then_learns_a_new_topic(command, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seams.offer(monkeypatch, encoder)
    generator, rows = random.Random(0), tiny.tickets(1200)
    new = [{"text": "".join(generator.choices("好坏", k=12)), "label": "chinese"} for _ in range(50)]
    truth = {row["text"]: row["label"] for row in rows + new}
    for name, own in {"inbox": rows[:500], "week1": rows[500:900], "week2": rows[900:] + new}.items():
        tiny.write_csv(tmp_path / f"{name}.csv", [{"text": row["text"]} for row in own])
    for words in (words for name in ("inbox", "production") for words in commands_of(name)):
        if words[1] == "label":
            label_in_the_page(words, truth, encoder=encoder)
            continue
        done = command(*words[1:])
        assert done.status == 0, done.err
        if words[1] == "review":
            fill_the_sheet(words, truth)
    routed = [
        row["predicted_label"] == truth[row["text"]]
        for row in lines_of(tmp_path / "routed1.csv")
        if row["decision"] == "auto"
    ]
    assert len(routed) > 200 and sum(routed) >= 0.9 * len(routed)
    assert Path("week2/index.html").exists()
    assert Predictor.from_pretrained("router-2-int8")("好坏坏好好好坏坏好坏好坏")[0]["label"] == "chinese"
