"""Floors on recall, and multi-label's decision for each label."""

import csv
import json
import random
import re
import shutil

import numpy as np
import pytest
from scipy.special import expit

from hf_bert_blend import BertBlendError, Predictor, TextClassifier, calibrate, export, predict_file, train
from hf_bert_blend.io.min_recall import parse_min_recall
from hf_bert_blend.stats.recall_floors import lowest_usual_score

from .. import tiny


def with_fraud(count, seed, every=12):
    """Some frauds read like billing, but for one word."""
    generator, rows = random.Random(seed), tiny.tickets(count, seed)
    for row in rows[::every]:
        row |= {"text": row["text"] + generator.choice([" 7 7 7 7", " 7 7 7", " 7", " 7"]), "label": "fraud"}
    for row in rows[3::18]:
        row["text"] += " 7"
    return rows


@pytest.mark.parametrize("rows", [6, 12, 40, 300])
def test_the_bound_holds_nineteen_times_in_twenty_and_is_not_empty(rows):
    generator = np.random.default_rng(0)
    population = expit(generator.normal(1, 2, 20_000))
    kept = np.array(
        [(population >= lowest_usual_score(generator.choice(population, rows), 0.9)).mean() for _ in range(300)]
    )
    assert (kept >= 0.9).mean() >= 0.93
    assert np.median(kept) < 0.999


def test_a_floor_is_typed_in_any_usual_way():
    assert parse_min_recall(["fraud=0.9", "a=b = 95%"]) == {"fraud": 0.9, "a=b": 0.95}
    assert parse_min_recall({1: 0.8}) == parse_min_recall("1=0.8") == {"1": 0.8}
    for mistake in ("fraud", "0.9", "fraud=90", "fraud=1", "fraud=nan"):
        with pytest.raises(BertBlendError, match="between 0 and 1"):
            parse_min_recall([mistake])


def test_a_floor_on_an_unknown_label_is_refused_before_training(encoder):
    with pytest.raises(BertBlendError, match="'Fraud', which is not a label. There are 'billing'"):
        TextClassifier(encoder=encoder, min_recall={"Fraud": 0.9}).fit(with_fraud(60, 0))


def test_the_verdict_names_the_leak_and_its_command_stops_it_in_every_form(encoder, tmp_path, command, follow):
    data, fresh = tiny.write_csv(tmp_path / "rows.csv", with_fraud(480, 0)), with_fraud(1200, 1)
    frauds = [row["text"] for row in fresh if row["label"] == "fraud"]

    def slipping(folder, **options):
        found = Predictor.from_pretrained(folder, **options)(frauds)
        return np.mean([row["decision"] == "auto" and row["label"] != "fraud" for row in found])

    options = ["--encoder", encoder, "--epochs", 0, "--target-precision", 0.85]
    said = command("train", data, "-o", tmp_path / "m", *options).out
    assert "of 'fraud' would be missed and never reviewed" in said and "put it to use" not in said
    assert slipping(tmp_path / "m") > 0.15
    said = follow(said).out
    assert "At least 90% of 'fraud' should" in said and re.search(r"It keeps [1-9]\d?% of all texts for review", said)

    floored = tmp_path / "m-2"
    export(floored, tmp_path / "int8", int8=True)
    assert max(slipping(floored), slipping(floored, target_precision=0.7), slipping(tmp_path / "int8")) <= 0.1
    assert json.loads((floored / "results.json").read_text())["routing"]["coverage"] > 0.3
    assert json.loads((floored / "config.json").read_text())["format_version"] >= 3
    assert calibrate(floored, with_fraud(900, 2), verbose=False)["routing"]["floors"][0]["min_recall"] == 0.9
    assert slipping(floored) <= 0.1


def test_labels_are_routed_one_by_one_where_whole_rows_cannot_be(encoder, tmp_path):
    generator, rows = random.Random(0), tiny.tagged_tickets(700)
    for row in rows:
        row["labels"] = row["labels"] + ["whim"] * (generator.random() < 0.4)
    results = train(rows[:400], tmp_path / "m", encoder=encoder, epochs=0, target_precision=0.9, verbose=False)
    assert results["routing"]["threshold"] is None and results["label_routing"]["routed"] > 0
    share = results["label_routing"]["routed_yeses"] / results["label_routing"]["yeses"]
    assert f"It is sure of {share:.0%} of the labels that it gives" in (tmp_path / "m/report/index.html").read_text()
    found = Predictor.from_pretrained(tmp_path / "m")([row["text"] for row in rows[400:]])
    decided = [
        (label, (label in answer["labels"]) == (label in row["labels"]))
        for answer, row in zip(found, rows[400:], strict=True)
        for label, decision in answer["label_decisions"].items()
        if decision == "auto"
    ]
    assert len(decided) > 450 and np.mean([is_right for _, is_right in decided]) >= 0.9
    assert sum(label == "whim" for label, _ in decided) < 60

    predict_file(tmp_path / "m", {"text": [rows[400]["text"]]}, tmp_path / "out.csv", verbose=False)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        listed = next(csv.DictReader(file))["labels_to_review"]
    assert listed == "|".join(label for label, decision in found[0]["label_decisions"].items() if decision == "review")


def test_calibrate_takes_rows_whose_new_label_is_only_on_rows_that_trained(tagger, tmp_path):
    rows = tiny.tagged_tickets(740)
    shutil.copytree(tagger, tmp_path / "m")
    relabelled = [rows[0] | {"labels": ["whim"]}, *rows[400:]]
    assert calibrate(tmp_path / "m", relabelled, verbose=False)["routing"]["certifying_rows"] > 200
