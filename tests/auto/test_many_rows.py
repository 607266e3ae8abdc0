"""A frozen model of more rows than the sample holds."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from hf_bert_blend import FitSettings, TextClassifier, fit, read_dataset
from hf_bert_blend.auto.probe_data import ProbeData

from .. import seams, tiny

pytestmark = pytest.mark.slow
ROWS = tiny.tickets(3000, noise=0.1)


def test_a_row_of_any_block_changes_the_head(encoder, monkeypatch):
    seams.change(monkeypatch, "rows of a block", 1500)
    rows = read_dataset(ROWS)
    data = ProbeData(rows, 0)
    blocks = data.blocks(1500)
    assert len(blocks) == 2 and set(np.concatenate(blocks)) == set(range(len(rows)))

    def head(heavy):
        weights = np.where(np.isin(np.arange(len(rows)), heavy), 50.0, 1.0)
        return fit(replace(rows, weights=weights), FitSettings(encoder=encoder, epochs=0)).model.classifier.weight

    plain = head([])
    for block in blocks:
        assert not torch.allclose(head(np.setdiff1d(block, data.places)[:1]), plain, atol=1e-5)


def test_every_row_is_scored_as_the_shipped_model_would_answer_a_new_one(encoder, tmp_path):
    classifier = TextClassifier(encoder=encoder, epochs=0).fit(ROWS)
    results, fresh = classifier.results_, tiny.tickets(2000, seed=5, noise=0.1)
    texts = [row["text"] for row in fresh]
    assert results["rows"]["test"] == len(ROWS) and "sampled_rows" not in results["caution_kinds"]
    true = classifier.score(texts, [row["label"] for row in fresh])
    assert results["metrics"]["accuracy"] == pytest.approx(true, abs=0.02) and true > 0.9
    assert classifier.predict_proba(texts).max(1).mean() == pytest.approx(true, abs=0.02)


def test_a_launchers_processes_share_the_pass_and_give_the_same_model(encoder, tmp_path):
    file = tiny.write_csv(tmp_path / "rows.csv", ROWS)
    arguments = [
        "-m",
        "hf_bert_blend",
        "train",
        file,
        "-o",
        tmp_path / "m",
        "--encoder",
        encoder,
        "--epochs",
        0,
        "--json",
    ]
    results = json.loads(tiny.two_processes(*arguments, launcher="accelerate"))
    alone = TextClassifier(encoder=encoder, epochs=0).fit(file)
    texts = [row["text"] for row in ROWS[:50]]
    assert results["processes"] == 2
    np.testing.assert_allclose(
        TextClassifier.from_pretrained(tmp_path / "m").predict_proba(texts), alone.predict_proba(texts), atol=0.01
    )
