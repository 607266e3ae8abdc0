"""Noticing what is new, choosing rows to label, feeding corrections back, and comparing the result."""

import csv
import json
import random

import numpy as np
import openpyxl
import pytest

from hf_bert_blend import BertBlendError, Predictor, evaluate, predict_file, read_dataset, review, train
from hf_bert_blend.io.label_names import read_names

from .. import tiny
from ..files import sheet_of
from ..tiny import tickets


def strange_texts(count):
    generator = random.Random(0)
    return [" ".join(generator.choices("0123456789?!好坏", k=7)) for _ in range(count)]


def texts_of(rows):
    return [row["text"] for row in rows]


def test_a_novel_row_is_never_routed_in_any_backend(router, router_onnx, router_int8):
    texts, answers = texts_of(tiny.tickets(100, seed=5)) + strange_texts(20), []
    for folder in (router, router_onnx, router_int8):
        predictor = Predictor.from_pretrained(folder)
        predictor.routing["threshold"] = 0.0
        answers.append(found := predictor(texts, as_a_whole=False))
        assert sum(row["novel"] for row in found[:100]) <= 10
        assert sum(row["novel"] for row in found[100:]) >= 18
        assert all((row["decision"] == "auto") != row["novel"] for row in found)
    np.testing.assert_allclose(*([row["novelty"] for row in found] for found in answers[:2]), atol=0.01, rtol=0.01)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (texts_of(tiny.tickets(150, seed=5)), None),
        (texts_of(tiny.tickets(120, seed=5)) + strange_texts(30), "of these rows are novel"),
        (texts_of(tiny.tickets(300, seed=5)[::3]), "billing: 100% now"),
    ],
    ids=["steady", "new topic", "new mix"],
)
def test_predict_ends_by_saying_what_has_moved(router, tmp_path, command, texts, expected):
    source = tiny.write_csv(tmp_path / "new.csv", [{"text": text} for text in texts])
    for output in ([], ["-o", tmp_path / "out.csv"]):
        said = command("predict", router, "--input", source, *output).err
        assert ("Drift" in said) == bool(expected)
        assert not expected or (expected in said and any(text in said for text in texts))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_reviewed_file_is_read_back_as_its_corrections_alone(router, tmp_path, suffix):
    texts, output = texts_of(tiny.tickets(30, seed=5)), tmp_path / f"review.{suffix}"
    assert review(router, {"text": texts}, output, rows=10, verbose=False)["chosen"] == 10
    old = tiny.write_csv(tmp_path / "old.csv", tiny.tickets(12))
    rows = read_dataset([old, output])
    assert (len(rows), sorted(rows.unlabelled)) == (12, sorted(texts))


def test_a_week_from_review_to_the_next_model(router, encoder, tmp_path, command):
    old, new = tiny.tickets(60), texts_of(tiny.tickets(40, seed=5))
    book = openpyxl.Workbook()
    for row in [["id", "text"], *enumerate([*new, new[0], old[0]["text"], *strange_texts(4)])]:
        book.active.append(list(row))
    book.save(tmp_path / "new.xlsx")
    assert command("review", router, "--input", tmp_path / "new.xlsx", "--output", tmp_path / "seen.xlsx").status == 0

    book = openpyxl.load_workbook(tmp_path / "seen.xlsx")
    header, *cells = book.active.values
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    assert header[-3:] == ("review_order", "review_reason", "corrected_label")
    assert [row["review_order"] for row in rows] == list(range(1, 47))
    places = {row["id"]: number for number, row in enumerate(rows, 2)}
    first, again = sorted([places[0], places[40]])
    assert rows[again - 2]["review_reason"] == f"Nearly the same as row {rows[first - 2]['id'] + 2}"
    assert rows[places[41] - 2]["review_reason"] == "Already in the training rows"
    assert min(rows, key=lambda row: row["review_order"])["novel"] is True
    assert {row["corrected_label"] for row in rows} == {None}

    for number, label in {places[41]: "login", places[42]: "spam", places[43]: "spam"}.items():
        book.active.cell(number, len(header), label)
    book.save(tmp_path / "seen.xlsx")
    files = tiny.write_csv(tmp_path / "old.csv", old), tmp_path / "seen.xlsx"
    done = command("train", *files, "-o", tmp_path / "next", "--encoder", encoder, "--epochs", 0, "--json")
    assert json.loads(done.out)["label_counts"] == {"billing": 19, "delivery": 20, "login": 21, "spam": 2}
    with (tmp_path / "next/report/suspects.csv").open(encoding="utf-8-sig") as file:
        assert ("43", "seen.xlsx") in {(line["row"], line["file"]) for line in csv.DictReader(file)}


def test_a_later_file_wins_but_not_over_a_correction(tmp_path):
    first = [
        {"text": "my refund", "label": "a", "corrected_label": "b"},
        {"text": "late parcel", "label": "a", "corrected_label": ""},
        {"text": "locked out", "label": "a", "corrected_label": ""},
    ]
    second = [{"text": "My refund", "label": "a"}, {"text": "late parcel", "label": "b"}]
    rows = read_dataset([tiny.write_csv(tmp_path / "1.csv", first), tiny.write_csv(tmp_path / "2.csv", second)])
    assert {row["text"]: row["label"] for row in rows} == {"my refund": "b", "late parcel": "b", "locked out": "a"}


@pytest.mark.parametrize("model", ["tagger", "pricer"])
def test_every_task_can_be_reviewed_and_compared(request, model, tmp_path):
    folder = request.getfixturevalue(model)
    rows = tiny.tagged_tickets(460)[400:] if model == "tagger" else tiny.priced_pairs(260)[200:]
    assert review(folder, rows, tmp_path / "review.csv", verbose=False)["chosen"] == 60
    assert predict_file(folder, rows, tmp_path / "out.csv", verbose=False)["blank"] == 0
    found = evaluate(folder, rows, against=folder, verbose=False)["against"]
    assert (found["verdict"], found["difference"], found["changed"]) == ("no difference shown", 0, [])


def test_against_names_the_better_model_and_keeps_the_changed_rows_private(router, encoder, tmp_path, command):
    lacking = [row for row in tiny.tickets(39) if row["label"] != "billing"]
    train(lacking, tmp_path / "old", encoder=encoder, epochs=0, verbose=False)
    rows = tiny.tickets(90, seed=5)
    data = tiny.write_csv(tmp_path / "test.csv", rows)
    done = command("evaluate", router, data, "--against", tmp_path / "old", "-o", tmp_path / "scores")
    assert "is better than the other" in done.out
    with (tmp_path / "scores/report/changed.csv").open(encoding="utf-8-sig") as file:
        fixed = [line for line in csv.DictReader(file) if line["outcome"] == "fixed"]
    assert len(fixed) >= 25
    assert all(rows[int(line["row"]) - 2] == {"text": line["text"], "label": line["after"]} for line in fixed)
    assert fixed[0]["text"] not in (tmp_path / "scores/results.json").read_text()
    assert evaluate(tmp_path / "old", data, against=router, verbose=False)["against"]["verdict"] == "worse"


def test_names_alone_give_a_model_that_claims_and_routes_nothing(encoder, tmp_path, command):
    (tmp_path / "names.txt").write_text("".join(f"{name}: {' '.join(words)}\n" for name, words in tiny.TOPICS.items()))
    data = tiny.write_csv(tmp_path / "rows.csv", [{"text": text} for text in texts_of(tiny.tickets(200))])
    done = command("train", data, "--names", tmp_path / "names.txt", "-o", tmp_path / "model", "--encoder", encoder)
    assert "has no score" in done.out
    predictor, test = Predictor.from_pretrained(tmp_path / "model"), tiny.tickets(90, seed=5)
    found = predictor(texts_of(test))
    assert predictor.results()["metrics"] == {}
    assert {row["decision"] for row in found} == {"review"}
    assert np.mean([row["label"] == truth["label"] for row, truth in zip(found, test, strict=True)]) > 0.7


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("names.txt", "card_lost: it is gone, or stolen\n\nrefund\n"),
        ("names.txt", "card_lost\tit is gone, or stolen\r\nrefund\r\n"),
        ("names.csv", '\ufefflabel,description\ncard_lost,"it is gone, or stolen"\nrefund,\n'),
    ],
)
def test_names_are_read_as_people_type_them(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert list(read_names(tmp_path / name)) == [
        {"text": "card lost: it is gone, or stolen", "label": "card_lost"},
        {"text": "refund", "label": "refund"},
    ]


@pytest.mark.parametrize(("names", "cause"), [(["refund"], "two labels or more"), (["1", "2"], "Describe it")])
def test_names_that_cannot_teach_are_refused(names, cause):
    with pytest.raises(BertBlendError, match=cause):
        read_names(names)


@pytest.mark.parametrize("held", ["by refits", "for validation"])
def test_a_fine_tuned_model_calls_few_new_texts_novel_though_it_has_memorised_its_own(encoder, tmp_path, held):
    rows, router = tiny.tickets(750, noise=0.15), tmp_path / "router"
    options = {"test": rows[300:330], "validation": rows[330:]} if held == "for validation" else {}
    train(rows[:300], router, encoder=encoder, epochs=4, verbose=False, **options, **tiny.RANDOM_EMBEDDINGS)
    predictor = Predictor.from_pretrained(router)
    texts = texts_of(tiny.tickets(400, seed=5))
    traffic = predictor.traffic()
    traffic.add(texts, found := predictor(texts))
    assert predictor.results()["settings"]["steps"] > 0
    assert sum(row["novel"] for row in found) <= 24 and not traffic.unlike_share


def mails(count, seed):
    return [
        {"subject": r["text"], "body": f"hello {i}", "kind": r["label"]} for i, r in enumerate(tickets(count, seed))
    ]


def test_each_model_of_a_comparison_reads_its_own_columns(encoder, tmp_path):
    for name, text in (("both", ["subject", "body"]), ("body", "body")):
        train(mails(48, 0), tmp_path / name, text=text, label="kind", encoder=encoder, epochs=0, verbose=False)
    fresh = [row | {"body": f"thanks {index}"} for index, row in enumerate(mails(90, 9))]
    fresh[0]["body"] = ""
    found = evaluate(tmp_path / "body", fresh, against=tmp_path / "both", verbose=False)["against"]
    assert (found["verdict"], found["rows"]) == ("worse", 89) and found["other"] > 0.8 > 0.5 > found["this"]


def test_the_command_that_review_suggests_keeps_the_columns_and_finds_the_reviewed_sheet(
    encoder, tmp_path, command, follow
):
    march = sheet_of([["subject", "body", "kind"], *([*row.values()] for row in mails(60, 0))])
    april = march.parent.create_sheet("April")
    for row in [["subject", "body", "kind"], *([row["subject"], "thanks"] for row in mails(9, 9))]:
        april.append(row)
    march.parent.save(book := tmp_path / "my mails.xlsx")
    frozen = ["--sheet", "Sheet", "--encoder", encoder, "--epochs", 0]
    command("train", book, "-o", tmp_path / "m", "--text", "subject", "--text", "body", "--label", "kind", *frozen)
    said = command("review", tmp_path / "m", "-i", book, "--sheet", "April", "-o", tmp_path / "to label.xlsx").out
    reviewed = openpyxl.load_workbook(tmp_path / "to label.xlsx")
    reviewed["April"].cell(2, reviewed["April"].max_column, "login")
    reviewed.save(tmp_path / "to label.xlsx")
    follow(said)
    assert json.loads((tmp_path / "m-2/results.json").read_text())["rows"]["train"] == 61
    assert Predictor.from_pretrained(tmp_path / "m-2").config["columns"]["text"] == ["subject", "body"]
