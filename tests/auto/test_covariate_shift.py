"""After `review`, the rows that score a model are thinned to be as hard as the file that was reviewed."""

import random

import numpy as np
import pytest

from hf_bert_blend import train
from hf_bert_blend.auto.covariate_shift import thinned

from .. import tiny


def test_thinning_raises_the_mean_confidence_and_the_accuracy_with_it():
    generator = np.random.default_rng(0)
    confidence = generator.uniform(0.2, 1, 2000)
    is_right = generator.random(2000) < confidence
    kept = thinned(confidence, 0.66)
    assert confidence[kept].mean() == pytest.approx(0.66, abs=0.002) and kept.mean() > 0.6
    assert is_right[kept].mean() == pytest.approx(0.66, abs=0.02)


def test_nothing_is_left_out_for_a_harder_pool_and_most_stays_for_a_far_easier_one():
    confidence = np.linspace(0.4, 1, 300)
    assert thinned(confidence, 0.5).all() and thinned(np.full(40, 0.8), 0.9).all()
    assert thinned(confidence, 1).mean() > 0.5


def test_the_score_moves_towards_the_pool_only_where_the_sheet_still_holds_it(encoder, tmp_path):
    generator = random.Random(0)
    hard = [
        {"text": " ".join(generator.choices(tiny.FILLER, k=8)), "label": generator.choice(list(tiny.TOPICS))}
        for _ in range(100)
    ]
    first = tiny.write_csv(tmp_path / "first.csv", tiny.tickets(200) + hard)
    lines = [
        {"text": row["text"], "review_reason": "Adds variety" * (at < 30), "corrected_label": row["label"] * (at < 30)}
        for at, row in enumerate(tiny.tickets(400, seed=4))
    ]
    cut, whole = (
        train([first, tiny.write_csv(tmp_path / f"{name}.csv", kept)], tmp_path / name, encoder=encoder, epochs=0)
        for name, kept in (("cut", lines[:30]), ("whole", lines))
    )
    assert cut["rows"]["test"] == 300 and "understated" in cut["caution_kinds"]
    assert "understated" not in whole["caution_kinds"]
    assert f"leaves out {300 - whole['rows']['test']} of them" in " ".join(whole["cautions"])
    assert whole["metrics"]["accuracy"] > cut["metrics"]["accuracy"] + 0.04
    assert len(whole["routing_evidence"]["correct"]) == whole["rows"]["test"]
