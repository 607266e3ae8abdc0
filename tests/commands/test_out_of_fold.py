"""Every row trains the model, and is also judged by one that never saw it."""

import json
import random
import shutil

import numpy as np
import pytest

from hf_bert_blend import BertBlendError, Predictor, calibrate, evaluate, export, train

from .. import seams, tiny
from ..files import lines_of
from ..models import FLIPPED


def test_every_row_trains_and_the_threshold_is_called_an_estimate(frozen):
    results = json.loads((frozen / "results.json").read_text())
    assert (results["rows"]["train"], results["rows"]["test"], results["out_of_fold"]) == (400, 400, True)
    assert results["routing"]["certified"] is False
    assert results["routing"]["coverage"] > 0.8
    page = (frozen / "report" / "index.html").read_text()
    first_screen = page[page.index("<header>") : page.index("</section>")]
    for words in (
        "week one.csv",
        results["date"],
        "Good for labelling most",
        "Of 1,000 texts",
        "estimate",
        "To do next",
    ):
        assert words in first_screen
    assert "estimate" in (frozen / "README.md").read_text()


def test_suspects_are_the_flipped_rows_by_the_files_own_numbers(frozen):
    lines, truth = lines_of(frozen / "report" / "suspects.csv"), tiny.tickets(400)
    assert list(lines[0]) == ["row", "text", "label", "suggested_label", "score", "corrected_label"]
    found = {int(line["row"]): (line["text"], line["suggested_label"]) for line in lines[:3]}
    assert found == {index + 2: (truth[index]["text"], truth[index]["label"]) for index in FLIPPED}


@pytest.mark.parametrize("options", [{"epochs": 0}, tiny.slow({"epochs": 8, "learning_rate": 3e-3})], ids=str)
@pytest.mark.parametrize("is_taught", [False, True], ids=["alone", "taught"])
def test_random_labels_are_never_vouched_for(tmp_path, encoder, options, is_taught, monkeypatch):
    seams.change(monkeypatch, "leeway of teaching", 1e6)  # or chance would decide which model is scored
    generator, rows = random.Random(0), tiny.tickets(320)
    noise = [{"text": row["text"], "label": generator.choice("ab")} for row in rows[:160]]
    # Near copies of the labelled rows would carry a teacher's memory of their labels.
    teaching = {"teacher": encoder, "unlabelled": {"text": [f"{row['text']} ." for row in rows]}} if is_taught else {}
    results = train(noise, tmp_path, encoder=encoder, target_precision=0.8, verbose=False, **options, **teaching)
    assert bool(results["teachers"]) == is_taught
    assert results["metrics"]["accuracy"] < 0.62
    assert results["routing"]["threshold"] is None
    assert "Not ready for use" in (tmp_path / "report" / "index.html").read_text()


def test_an_unreachable_target_says_what_can_be_reached(tmp_path, encoder, command):
    data = tiny.write_csv(tmp_path / "rows.csv", tiny.tickets(300, noise=0.08))
    done = command(
        "train", data, "-o", tmp_path / "model", "--encoder", encoder, "--epochs", 0, "--target-precision", 0.99
    )
    assert "Every text goes to review" in done.out
    assert "% could be routed" in done.out


def test_labels_that_are_one_are_named(tmp_path, encoder):
    rows = tiny.tickets(240)
    for row in rows[::6]:
        row["label"] = "payments"
    results = train(rows, tmp_path, encoder=encoder, epochs=0, verbose=False)
    assert [sorted(pair["labels"]) for pair in results["twin_labels"]] == [["billing", "payments"]]
    assert "look like one label" in (tmp_path / "report" / "index.html").read_text()


@pytest.mark.parametrize("is_export", [False, True])
def test_calibrate_certifies_in_place_and_keeps_answers_and_files(frozen, frozen_int8, tmp_path, command, is_export):
    folder = shutil.copytree(frozen_int8 if is_export else frozen, tmp_path / "model")
    texts = ["refund my invoice", "the parcel is late"]
    (folder / "notes.txt").write_text("mine")
    before = Predictor.from_pretrained(folder)
    logits = before.logits(texts) * before.config["temperature"]
    for seed in (1, 2):
        data = tiny.write_csv(tmp_path / "new.csv", tiny.tickets(400, seed, noise=0.01))
        done = command("calibrate", folder, data, "--json")
        assert done.status == 0, done.err
    after = Predictor.from_pretrained(folder)
    assert after.routing["certified"]
    assert after.routing["threshold"] == json.loads(done.out)["routing"]["threshold"] is not None
    assert after.config["temperature"] != before.config["temperature"]
    np.testing.assert_allclose(after.logits(texts) * after.config["temperature"], logits, atol=1e-3)
    assert "estimate" not in (folder / "README.md").read_text()
    assert (folder / "notes.txt").read_text() == "mine"
    assert is_export or lines_of(folder / "report/suspects.csv") == lines_of(frozen / "report/suspects.csv")


def test_calibrate_prints_the_threshold_that_it_set(frozen, tmp_path, command):
    folder = shutil.copytree(frozen, tmp_path / "model")
    said = command("calibrate", folder, tiny.write_csv(tmp_path / "new.csv", tiny.tickets(400, 1, noise=0.01))).out
    assert f"a confidence of {Predictor.from_pretrained(folder).routing['threshold']:.4f}" in said


def test_calibrate_says_when_it_drops_a_threshold(frozen, tmp_path, command):
    folder = shutil.copytree(frozen, tmp_path / "model")
    earlier = Predictor.from_pretrained(folder).routing["threshold"]
    said = command("calibrate", folder, tiny.write_csv(tmp_path / "new.csv", tiny.tickets(400, 1, noise=0.4))).out
    assert f"{earlier:.4f}, no longer applies" in " ".join(said.split())


def test_calibrate_revives_nothing_of_a_model_that_was_saved_over(frozen, tmp_path):
    folder = shutil.copytree(frozen, tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    # This is what transformers leaves, without this package, of a model that it has trained further.
    cleared = {"routing": None, "novel_share": None, "boundary": None, "temperature": 1.0}
    (folder / "config.json").write_text(json.dumps(config | cleared))
    assert "keywords" not in evaluate(folder, tiny.tickets(60, seed=9))["yardsticks"]
    export(folder, tmp_path / "exported", verbose=False)
    assert [path.name for path in (tmp_path / "exported" / "report" / "rows").iterdir()] == ["seen.npy"]
    for _ in range(2):  # the first one's results must not make the old rows current
        results = calibrate(folder, tiny.tickets(300, seed=9), verbose=False)
        assert "train" not in results["rows"] and "keywords" not in results["yardsticks"]
        assert any("does not list the rows" in caution for caution in results["cautions"])
    old_rows = frozen / "report" / "rows" / "train.jsonl"
    assert (folder / "report" / "rows.kept" / "train.jsonl").read_bytes() == old_rows.read_bytes()


def test_calibrate_refuses_the_training_rows_and_changes_nothing(frozen):
    before = {path: path.read_bytes() for path in frozen.rglob("*") if path.is_file()}
    with pytest.raises(BertBlendError, match="not trained on"):
        calibrate(frozen, tiny.tickets(300), verbose=False)
    assert {path: path.read_bytes() for path in frozen.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("keeps_rows", [True, False])
def test_calibrate_says_when_it_cannot_tell_the_training_rows(frozen, tmp_path, keeps_rows):
    folder = shutil.copytree(frozen, tmp_path / "copy", ignore=None if keeps_rows else shutil.ignore_patterns("report"))
    cautions = calibrate(folder, tiny.tickets(300, seed=3), verbose=False)["cautions"]
    assert any("does not list the rows" in caution for caution in cautions) != keeps_rows


def test_int8_is_judged_without_any_rows_set_aside(frozen_int8):
    results = Predictor.from_pretrained(frozen_int8).results()
    assert results["export"]["estimated"]
    assert results["routing"]["certified"] is False
    routing = evaluate(frozen_int8, tiny.tickets(300, seed=3), verbose=False)["routing"]
    assert routing["coverage"] > 0.7
    assert routing["precision"] >= 0.95


def test_an_int8_that_ruins_the_answers_is_refused_without_rows_set_aside(frozen, tmp_path, monkeypatch):
    tiny.ruin_rounding(monkeypatch)
    with pytest.raises(BertBlendError, match="int8 lowers"):
        export(frozen, tmp_path / "export", int8=True)


def test_a_labels_only_row_counts_as_a_mistake_but_is_no_suspect(tmp_path, encoder):
    rows = tiny.tickets(200)
    for index in range(0, 200, 10):
        rows[index]["label"] = f"rare {index}"
    results = train(rows, tmp_path, encoder=encoder, epochs=0, verbose=False)
    assert len(results["routing_evidence"]["correct"]) == 200
    assert 0.7 < results["metrics"]["accuracy"] <= 0.9
    assert not any("rare" in line["label"] for line in lines_of(tmp_path / "report/suspects.csv"))
