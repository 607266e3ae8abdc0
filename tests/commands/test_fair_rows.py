"""Rows that `review` picked teach the model. Only a fair sample scores it."""

import json
import random
import shutil

import pytest

from hf_bert_blend import BertBlendError, calibrate, evaluate, read_dataset, review, train
from hf_bert_blend.base.texts import text_key

from .. import tiny
from ..files import lines_of

POOL = tiny.tickets(400, seed=5)
TRUTH = {row["text"]: row["label"] for row in POOL}


def fill(sheet, until=10**6, label_of=lambda line: TRUTH[line["text"]], column="corrected_label"):
    lines = lines_of(sheet)
    for line in lines:
        line[column] = label_of(line) if line["review_order"] and int(line["review_order"]) <= until else ""
    tiny.write_csv(sheet, lines)
    return lines


def is_random(line):
    return line["review_reason"].startswith("Random")


def old_sheet(path, rows):
    """As 73a4df9's `review` wrote it, cut down to the labelled rows, whose labels no model could learn."""
    generator = random.Random(0)
    ours = {"predicted_label": "login", "score": 0.4, "decision": "review", "review_reason": "Adds variety"}
    lines = [{"text": row["text"], **ours, "review_order": at} for at, row in enumerate(rows, 1)]
    return tiny.write_csv(path, [line | {"corrected_label": generator.choice(list(tiny.TOPICS))} for line in lines])


@pytest.fixture
def pool(tmp_path):
    return tiny.write_csv(tmp_path / "pool.csv", [{"text": text} for text in TRUTH])


def test_every_third_row_is_random_however_early_the_labelling_stops(router, pool, tmp_path):
    counts = review(router, pool, tmp_path / "sheet.csv", rows=90, verbose=False)
    lines = fill(tmp_path / "sheet.csv", until=30)
    assert (counts["chosen"], counts["random"]) == (90, 30)
    assert sorted(int(line["review_order"]) for line in lines if is_random(line)) == list(range(3, 91, 3))
    rows = read_dataset(tmp_path / "sheet.csv")
    assert len(rows) == 30
    assert set(rows.fair().texts()) == {line["text"] for line in lines if is_random(line) and line["corrected_label"]}


@pytest.mark.parametrize("column", ["corrected_label", "label"])
def test_picks_are_chosen_in_whichever_column_they_are_labelled(router, pool, tmp_path, column):
    review(router, pool, tmp_path / "sheet.csv", rows=60, verbose=False)
    fill(tmp_path / "sheet.csv", column=column)
    rows = read_dataset(tmp_path / "sheet.csv")
    assert (len(rows), len(rows.fair())) == (60, 20)


def test_labels_that_a_file_had_before_its_review_stay_fair(router, tmp_path):
    review(router, POOL, tmp_path / "sheet.csv", rows=60, verbose=False)
    fill(tmp_path / "sheet.csv")
    assert len(read_dataset(tmp_path / "sheet.csv").fair()) == len(POOL)


@pytest.mark.parametrize(("checked", "fair"), [({"review"}, 0), ({"review", "auto"}, 4)])
def test_predicts_sheet_is_fair_only_if_all_of_it_was_checked(tmp_path, checked, fair):
    lines = [
        {
            "text": row["text"],
            "predicted_label": "a",
            "decision": kind,
            "corrected_label": row["label"] * (kind in checked),
        }
        for row, kind in zip(POOL, ["auto", "review"] * 2, strict=False)
    ]
    assert len(read_dataset(tiny.write_csv(tmp_path / "routed.csv", lines)).fair()) == fair


@pytest.mark.slow
def test_later_rounds_keep_the_fair_rows_a_true_sample_of_the_whole_file(encoder, pool, tmp_path, command, follow):
    first = tiny.write_csv(tmp_path / "first.csv", tiny.tickets(30))
    command("train", first, "-o", tmp_path / "m", "--encoder", encoder, "--epochs", 0)
    sheets = []
    for model in ("m", "m-2", "m-3"):
        sheets.append(tmp_path / f"for {model}.csv")
        said = command("review", tmp_path / model, "-i", pool, "-o", sheets[-1], "--rows", 90).out
        fill(sheets[-1])
        assert follow(said).status == 0
    fair = set(read_dataset([first, *sheets]).fair().texts()) - set(read_dataset(first).texts())
    drawn = [text for text in sorted(TRUTH, key=text_key) if text not in read_dataset(first).texts()]
    # Earlier picks that the draw fell on are in it, and only the last round's may be missing.
    assert len(fair) > 95 and fair == set(drawn[: len(fair)])
    rows = json.loads((tmp_path / "m-4/results.json").read_text())["rows"]
    assert (rows["train"], rows["chosen"]) == (300, 270 - len(fair)) and 90 < rows["test"] <= 30 + len(fair)


def test_an_earlier_releases_sheet_teaches_and_does_not_score(encoder, tmp_path):
    files = [tiny.write_csv(tmp_path / "old.csv", tiny.tickets(200)), old_sheet(tmp_path / "sheet.csv", POOL[:60])]
    results = train(files, tmp_path / "m", encoder=encoder, epochs=0, verbose=False)
    assert results["rows"]["test"] == len(results["routing_evidence"]["correct"]) == 200
    assert results["metrics"]["accuracy"] > 0.88 and {"chosen_rows", "understated"} <= set(results["caution_kinds"])


def test_the_usual_mix_of_labels_is_that_of_the_fair_rows(encoder, pool, tmp_path, command):
    ours = {"predicted_label": "login", "review_reason": "Adds variety", "corrected_label": "login"}
    picks = [{"text": row["text"], **ours} for row in tiny.tickets(900, seed=8) if row["label"] == "login"]
    files = [tiny.write_csv(tmp_path / "old.csv", tiny.tickets(150)), tiny.write_csv(tmp_path / "sheet.csv", picks)]
    train(files, tmp_path / "m", encoder=encoder, epochs=0, verbose=False)
    done = command("predict", tmp_path / "m", "--input", pool, "--output", tmp_path / "routed.csv")
    assert done.status == 0 and "mix of labels" not in done.out + done.err


def test_a_folder_that_never_counted_its_answers_takes_the_mix_of_its_training_rows(router, tmp_path, command):
    path = shutil.copytree(router, tmp_path / "m") / "results.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "predicted_counts"}))
    logins = tiny.write_csv(tmp_path / "in.csv", [row for row in tiny.tickets(600, seed=8) if row["label"] == "login"])
    assert "mix of labels" in command("predict", path.parent, "--input", logins, "--output", tmp_path / "out.csv").err


def test_with_too_few_fair_rows_it_gives_the_command_that_draws_them(encoder, pool, tmp_path, command, follow):
    sheet = old_sheet(tmp_path / "sheet.csv", POOL[:60])
    said = command("train", sheet, "--unlabelled", pool, "-o", tmp_path / "m", "--encoder", encoder, "--epochs", 0).out
    assert "has no score" in said and "label 100 more rows that are drawn at random" in said
    said = follow(said).out
    lines = fill(tmp_path / "to_label.csv")
    assert sum(map(is_random, lines)) == sum(bool(line["review_order"]) for line in lines) == 100
    assert "The model is right on" in follow(said).out


def test_picked_rows_neither_certify_a_threshold_nor_pass_for_a_true_score(router, tmp_path):
    sheet = old_sheet(tmp_path / "sheet.csv", POOL)
    with pytest.raises(BertBlendError, match="picked for review do not count"):
        calibrate(router, sheet, verbose=False)
    assert "understated" in evaluate(router, sheet, verbose=False)["caution_kinds"]


def test_the_loop_keeps_to_the_file_without_labels_and_counts_its_rows_once(encoder, pool, tmp_path, command, follow):
    first = tiny.write_csv(tmp_path / "first.csv", tiny.tickets(60, noise=0.5))
    said = command("train", first, pool, "-o", tmp_path / "m", "--encoder", encoder, "--epochs", 0).out
    assert f"--input {pool}" in said
    said = follow(said).out
    fill(tmp_path / "to_label.csv")
    follow(said)
    labelled = read_dataset([first, tmp_path / "to_label.csv"]).texts()
    results = json.loads((tmp_path / "m-2/results.json").read_text())
    assert results["unlabelled"]["given"] == results["rows"]["blank"] == len(set(TRUTH) - set(labelled))
    assert json.loads((tmp_path / "m-2/report/rows/command.json").read_text())["pool"] == [str(pool)]


@pytest.mark.parametrize("column", ["corrected_label", "corrected_label_2"])
def test_an_earlier_releases_second_round_is_reused_and_takes_either_column(router, pool, tmp_path, command, column):
    command("review", router, "-i", pool, "-o", tmp_path / "one.csv")
    twice = [line | {f"{name}_2": "" for name in line if name != "text"} for line in lines_of(tmp_path / "one.csv")]
    tiny.write_csv(tmp_path / "one.csv", twice)
    said = command("review", router, "-i", tmp_path / "one.csv", "-o", tmp_path / "two.csv", "--rows", 200, "--random")
    assert "fill corrected_label_2" in said.out and "predicted_label_2" in said.out
    lines = [
        line | {column: TRUTH[line["text"]] * bool(line["review_order_2"])} for line in lines_of(tmp_path / "two.csv")
    ]
    assert list(lines[0]) == list(twice[0])
    assert len(read_dataset(tiny.write_csv(tmp_path / "two.csv", lines)).fair()) == 200
