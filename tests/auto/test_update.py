"""A model learns new rows and new labels, with the rows that its folder keeps and without them."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from transformers import pipeline

from hf_bert_blend import BertBlendError, Predictor, TextClassifier, review, train

from .. import seams, tiny
from ..released import RELEASES
from ..scripts.tutorials import fill_the_sheet

ROWS = tiny.tickets(450, noise=0.05)
NEW_LABEL = "delivery"
OLD = [row for row in ROWS[:300] if row["label"] != NEW_LABEL]
NEW = ROWS[300:]
FRESH = tiny.tickets(300, seed=7)


def texts_of(rows):
    return [row["text"] for row in rows]


def labels_of(rows):
    return [row["label"] for row in rows]


def recalls(model):
    is_right = model.predict(texts_of(FRESH)) == labels_of(FRESH)
    is_new = np.array(labels_of(FRESH)) == NEW_LABEL
    return is_right[~is_new].mean(), is_right[is_new].mean()


@pytest.fixture(scope="module")
def earlier(trained):
    return trained("before an update", OLD, epochs=0)


def as_from_the_hub(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "hub", ignore=shutil.ignore_patterns("report"))


def test_with_the_kept_rows_it_equals_training_on_all_of_them(earlier, encoder):
    updated = TextClassifier.from_pretrained(earlier).partial_fit(texts_of(NEW), labels_of(NEW))
    whole = TextClassifier(encoder=encoder, epochs=0).fit(texts_of(OLD + NEW), labels_of(OLD + NEW))
    assert updated.classes_.tolist() == whole.classes_.tolist()
    np.testing.assert_allclose(*(model.predict_proba(texts_of(FRESH)) for model in (updated, whole)), atol=1e-3)
    assert updated.results_["metrics"] == whole.results_["metrics"]
    against = updated.results_["against"]
    assert (against["verdict"], against["rows"]) == ("better", len(OLD + NEW)) and against["other"] < 0.65


def test_weights_groups_machine_labels_and_unlabelled_texts_are_kept_too(encoder):
    rows, others = tiny.tickets(120, noise=0.2), tiny.tickets(160, seed=3, noise=0.1)
    texts, labels = texts_of(rows), [sorted(tiny.TOPICS).index(label) for label in labels_of(rows)]
    weights, groups = 1 + np.arange(120) % 3, np.arange(120) % 50
    machine = texts_of(others[:80]), [sorted(tiny.TOPICS).index(label) for label in labels_of(others[:80])]
    more = {"unlabelled": texts_of(others[80:]), "machine_labels": machine}
    whole, updated = (TextClassifier(encoder=encoder, teacher=encoder, epochs=0) for _ in range(2))
    whole.fit(texts, labels, sample_weight=weights, groups=groups, **more)
    updated.partial_fit(texts[:70], labels[:70], sample_weight=weights[:70], groups=groups[:70], **more)
    updated.partial_fit(texts[70:], labels[70:], sample_weight=weights[70:], groups=groups[70:])
    np.testing.assert_allclose(*(model.predict_proba(texts_of(FRESH)) for model in (updated, whole)), atol=1e-3)
    assert updated.classes_.tolist() == [0, 1, 2] and updated.results_["unlabelled"]["used"] == 80


def test_a_fine_tuned_model_starts_again_from_its_encoder_so_every_row_still_scores(encoder):
    model = TextClassifier(encoder=encoder, epochs=1).fit(OLD[:60]).partial_fit(NEW[:60])
    assert model.results_["settings"]["steps"] > 0 and model.results_["rows"]["test"] == 120


def test_the_command_updates_in_place_and_a_later_label_wins(earlier, command, tmp_path):
    folder = shutil.copytree(earlier, tmp_path / "m")
    rows = [OLD[0] | {"label": NEW_LABEL}, *(row for row in NEW if row["label"] == NEW_LABEL)]
    for part in (rows[:25], rows[25:]):
        done = command(
            "train", tiny.write_csv(tmp_path / "new.csv", part), "--from", folder, "-o", folder, "--overwrite"
        )
        assert done.status == 0 and "the model before" in done.out, done.err
    results = json.loads((folder / "results.json").read_text())
    assert results["label_counts"][NEW_LABEL] == len(rows) and results["rows"]["train"] == len(OLD) + len(rows) - 1
    assert results["settings"]["steps"] == 0 and "changed" not in results["against"]


@pytest.mark.parametrize("is_alone", [False, True], ids=["among others", "alone"])
def test_without_its_rows_it_keeps_the_old_labels_and_learns_the_new_one(earlier, is_alone, tmp_path):
    rows = [row for row in NEW if row["label"] == NEW_LABEL or not is_alone]
    model = TextClassifier.from_pretrained(as_from_the_hub(earlier, tmp_path))
    before = recalls(model)[0]
    old, new = recalls(model.partial_fit(rows))
    assert old >= before - 0.03 and new >= 0.85
    results = model.results_
    assert results["rows"]["train"] == sum(results["label_counts"].values()) == len(OLD) + len(rows)
    if is_alone:  # its rows say nothing of the other labels, nor of the usual mix
        assert not results["metrics"] and not {"against", "predicted_counts"} & set(results)
    else:
        assert "new_rows_only" in results["caution_kinds"] and results["against"]["rows"] == len(rows)
    model.save_pretrained(tmp_path / "m")
    texts = texts_of(FRESH[:40])
    answers = Predictor.from_pretrained(tmp_path / "m")(texts)
    assert [
        answer["label"] for answer in pipeline(model=str(tmp_path / "m"), task="text-classification")(texts)
    ] == labels_of(answers)
    assert np.mean([answer["novel"] for answer in answers if answer["label"] == NEW_LABEL]) < 0.3
    # Its folder now has only some of its rows, and must not pass them off as all.
    again = TextClassifier.from_pretrained(tmp_path / "m").partial_fit(tiny.tickets(120, seed=9)[::3])
    assert min(recalls(again)) >= 0.8


def test_without_its_rows_no_label_scores_its_own_row(earlier, tmp_path):
    coins = np.random.default_rng(0).choice(["heads", "tails"], len(NEW))
    model = TextClassifier.from_pretrained(as_from_the_hub(earlier, tmp_path))
    [right] = re.findall(
        r"right on (\d+) of the 150 new rows", " ".join(model.partial_fit(texts_of(NEW), coins).results_["cautions"])
    )
    assert int(right) < 90


def test_without_its_rows_those_that_fit_no_label_count_as_mistakes_and_a_slip_can_be_renamed(
    earlier, command, tmp_path
):
    rows = [
        row | {"label": "none of these" if at < 15 else row["label"].replace("login", "logn")}
        for at, row in enumerate(NEW)
    ]
    file, hub = tiny.write_csv(tmp_path / "new.csv", rows), as_from_the_hub(earlier, tmp_path)
    done = command("train", file, "--from", hub, "-o", tmp_path / "m", "--rename", "logn=login")
    assert done.status == 0 and f"Read 150 labelled rows from {file}" in done.err
    results = json.loads((tmp_path / "m/results.json").read_text())
    assert results["labels"] == ["billing", "login", NEW_LABEL] and results["other_rows"]["rows"] == 15
    assert results["metrics"]["accuracy"] <= 0.9


def test_without_its_rows_the_answer_for_no_label_stays_last(encoder, tmp_path):
    TextClassifier(encoder=encoder, epochs=0, other="none").fit(OLD).save_pretrained(tmp_path / "m")
    model = TextClassifier.from_pretrained(as_from_the_hub(tmp_path / "m", tmp_path))
    model.partial_fit([*NEW, {"text": "a b c", "label": "none"}])
    assert model.predictor_.labels[-2:] == [NEW_LABEL, "none"] == [NEW_LABEL, model.predictor_.other]
    assert recalls(model)[1] >= 0.7


@pytest.mark.parametrize("name", ["tagger", "pricer"])
def test_without_its_rows_another_task_stays_as_good(name, request, tmp_path):
    rows = tiny.tagged_tickets(520)[400:] if name == "tagger" else tiny.priced_pairs(320)[200:]
    model = TextClassifier.from_pretrained(as_from_the_hub(request.getfixturevalue(name), tmp_path))
    against = model.partial_fit(rows[:60], test=rows[60:]).results_["against"]
    assert against["rows"] >= 30 and against["difference"] > -0.03


def test_what_cannot_be_updated_is_refused_and_nothing_is_written(earlier, frozen_int8, tmp_path):
    hub = as_from_the_hub(earlier, tmp_path)
    for model, options, message in (
        (frozen_int8, {}, "export cannot learn"),
        (hub, {"epochs": 2}, "does not have its training rows.*epochs"),
        (earlier, {"task": "regression"}, "cannot make it regression"),
    ):
        with pytest.raises(BertBlendError, match=message):
            train(NEW, tmp_path / "m", from_model=model, verbose=False, **options)
    assert not (tmp_path / "m").exists()


def test_the_folders_of_the_last_release_can_be_updated(tmp_path):
    shutil.unpack_archive(RELEASES["38a7dfb"] / "models.tar.xz", tmp_path, filter="data")
    updated = 0
    for config in tmp_path.glob("*/config.json"):
        saved = json.loads(config.read_text())
        if (
            "export" in saved
            or saved.get("problem_type") != "single_label_classification"
            or saved.get("head") != "blend"
        ):
            continue
        rows = [{"text": f"{row['text']} parcel parcel", "label": "extra"} for row in tiny.tickets(12)]
        for folder in (config.parent, as_from_the_hub(config.parent, tmp_path / f"copy-{updated}")):
            model = TextClassifier.from_pretrained(folder).partial_fit(texts_of(rows), labels_of(rows))
            assert set(model.classes_) == {*saved["id2label"].values(), "extra"}
        updated += 1
    assert updated


def test_a_sheet_made_from_the_machines_file_gives_only_its_corrections_as_peoples(encoder, tmp_path):
    machine = tiny.write_csv(tmp_path / "llm.csv", ROWS[100:160])
    train(ROWS[:45], tmp_path / "m", encoder=encoder, epochs=0, machine_labels=machine, verbose=False)
    review(tmp_path / "m", machine, tmp_path / "sheet.csv", rows=9, verbose=False)
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = [
            line | {"corrected_label": line["label"] * bool(line["review_order"])} for line in csv.DictReader(file)
        ]
    results = train(
        tiny.write_csv(tmp_path / "sheet.csv", lines), tmp_path / "n", from_model=tmp_path / "m", verbose=False
    )
    assert results["rows"]["train"] == 45 + 9
    # Once people have labelled nearly all of the machine's texts, the rest are too few to learn from.
    results = train(ROWS[100:150], tmp_path / "o", from_model=tmp_path / "m", verbose=False)
    assert results["rows"]["train"] == 45 + 50 and "machine_labels" not in results


def test_an_option_that_is_given_its_default_value_applies(encoder, command, tmp_path):
    train(OLD[:20], tmp_path / "m", encoder=encoder, epochs=0, target_precision=0.8, verbose=False)
    file = tiny.write_csv(tmp_path / "new.csv", NEW[:30])
    for flags, target in (([], 0.8), (["--target-precision", 0.95], 0.95)):
        done = command("train", file, "--from", tmp_path / "m", "-o", tmp_path / str(target), "--json", *flags)
        assert json.loads(done.out)["routing"]["target_precision"] == target


def test_the_labels_keep_their_meaning_in_any_form(encoder, tmp_path):
    rows, new = ROWS[:18], ROWS[18:27]
    model = TextClassifier(encoder=encoder, epochs=0).fit(texts_of(rows), [row["label"] == "login" for row in rows])
    model.save_pretrained(tmp_path / "m")
    train([row | {"label": "other"} for row in new], tmp_path / "n", from_model=tmp_path / "m", verbose=False)
    assert len(set(TextClassifier.from_pretrained(tmp_path / "n").classes_)) == 3

    model = TextClassifier(encoder=encoder, epochs=0, rename={"login": "access"}).fit(texts_of(rows), labels_of(rows))
    model.partial_fit(texts_of(new), labels_of(new), test=(texts_of(FRESH), labels_of(FRESH)))
    assert (
        {result["label"] for result in model.results_["per_label"]}
        == set(model.classes_)
        == {"access", "billing", "delivery"}
    )
    model.partial_fit(texts_of(NEW[:2]), np.array([[0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]))
    assert len(model.classes_) == 3


def test_weights_of_the_new_rows_alone_count_against_the_old_ones(encoder):
    old, new = ROWS[:12], ROWS[12:24]
    updated = TextClassifier(encoder=encoder, epochs=0).fit(texts_of(old), labels_of(old))
    updated.partial_fit(texts_of(new), labels_of(new), sample_weight=9)
    whole = TextClassifier(encoder=encoder, epochs=0).fit(
        texts_of(old + new), labels_of(old + new), sample_weight=[1] * 12 + [9] * 12
    )
    np.testing.assert_allclose(*(model.predict_proba(texts_of(FRESH)) for model in (updated, whole)), atol=1e-3)


def test_rows_that_trained_the_encoder_never_score_an_update_of_a_folder_without_its_inputs(encoder, tmp_path):
    train(ROWS[:20], tmp_path / "tuned", encoder=encoder, epochs=1, verbose=False)
    train(ROWS[:60], tmp_path / "m", encoder=tmp_path / "tuned", epochs=0, verbose=False)
    (tmp_path / "m/report/rows/inputs.json").unlink()
    assert train(NEW[:10], tmp_path / "n", from_model=tmp_path / "m", verbose=False)["rows"]["test"] == 40 + 10


def test_only_the_earlier_finalists_teach_an_update(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # results name a candidate only by a relative path, which is as a Hub id looks
    for layers, name in enumerate("abc", 2):
        tiny.save_encoder(tmp_path / name, layers=layers)
    seams.offer(monkeypatch, *"abc")
    model = TextClassifier(epochs=0).fit(OLD[:80])
    assert sorted(tried["outcome"] for tried in model.results_["candidates"]) == ["dropped", "finalist", "shipped"]
    assert len(model.partial_fit(OLD[80:100]).results_["candidates"]) == 1
    model.partial_fit(NEW[:40], unlabelled=texts_of(FRESH[:100]))
    assert sorted(tried["outcome"] for tried in model.results_["candidates"]) == ["finalist", "shipped"]


def test_review_offers_an_update_for_a_model_whose_files_it_does_not_know(
    encoder, command, follow, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    TextClassifier(encoder=encoder, epochs=0).fit(OLD).save_pretrained("model")
    pool = tiny.write_csv(tmp_path / "pool.csv", [{"text": text} for text in texts_of(FRESH)])
    drawn = command("review", "model", "--input", pool, "--output", "drawn.csv", "--random", "--rows", 150).out
    assert "Next: bert-blend calibrate model drawn.csv" in drawn
    said = command("review", "model", "--input", pool, "--output", "sheet.csv", "--rows", 60).out
    fill_the_sheet(["--output", "sheet.csv"], {row["text"]: row["label"] for row in FRESH})
    follow(said)
    assert NEW_LABEL in Predictor.from_pretrained("model-2").labels
