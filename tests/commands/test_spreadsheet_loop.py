"""The loop in a spreadsheet: rows to label on top, columns that are reused, the final column, and renamed labels."""

import csv
import json
import shutil
import subprocess
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.worksheet.datavalidation import DataValidation

from hf_bert_blend import BertBlendError, Predictor, TextClassifier, evaluate, predict_file, read_dataset, review, train
from hf_bert_blend.data.formats.files import read_table
from hf_bert_blend.data.formats.table import Layout

from .. import tiny

ROWS = tiny.tickets(40, seed=5)
TRUTH = {row["text"]: row["label"] for row in ROWS}


def workbook(path, change=lambda sheet: None):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["id", "text", "twice"])
    for number, row in enumerate(ROWS, 2):
        sheet.append([number, row["text"], f"=A{number}*$A$2"])
        sheet.cell(number, 1).hyperlink = f"https://example.com/{number}"
        sheet.cell(number, 2).font = Font(bold=number % 2 == 0)
    sheet.add_data_validation(DataValidation("whole", sqref="A2:A99"))
    book.create_sheet("notes").append(["kept"])
    change(sheet)
    book.save(path)
    return path


def rows_of(path):
    table = read_table(path, Layout())
    return [table.row(record) for record in table.records()]


def dropdown(path):
    book = openpyxl.load_workbook(path)
    sheet = book.worksheets[0]
    [rule] = [rule for rule in sheet.data_validations.dataValidation if rule.type == "list"]
    assert sheet.cell(1, next(iter(rule.sqref)).min_col).value == "corrected_label" and not rule.showErrorMessage
    name, _, cells = rule.formula1.rpartition("!")
    return [cell.value for (cell,) in book[name.strip("'")][cells]] if name else cells.strip('"').split(",")


def test_rows_to_label_come_first_with_their_formats_links_and_formulas(router, tmp_path):
    review(router, workbook(tmp_path / "in.xlsx"), tmp_path / "out.xlsx", rows=12, verbose=False)
    rows = rows_of(tmp_path / "out.xlsx")
    assert [row["review_order"] for row in rows] == [*range(1, 13), *[None] * 28]
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    for number, text, twice, *_ in book.active.iter_rows(min_row=2):
        assert text.value == ROWS[number.value - 2]["text"] and text.font.b == (number.value % 2 == 0)
        assert number.hyperlink.target.endswith(f"/{number.value}") and twice.value == f"=A{twice.row}*$A$2"
    assert book.sheetnames == ["Sheet", "notes"] and len(book.active.data_validations.dataValidation) == 2
    assert dropdown(tmp_path / "out.xlsx") == list(tiny.TOPICS)


@pytest.mark.parametrize(
    "change",
    [
        lambda sheet: [sheet.cell(number, 3, f"=A{number - 1}") for number in range(2, 42)],
        lambda sheet: setattr(sheet["B5"], "comment", Comment("ask", "me")),
        lambda sheet: sheet.merge_cells("C2:C41"),
        lambda sheet: sheet.cell(3, 20, "a list at the side"),
    ],
    ids=["running formula", "note", "merged", "beside"],
)
def test_rows_that_are_tied_down_stay_and_it_says_so(router, tmp_path, command, change):
    done = command("review", router, "-i", workbook(tmp_path / "in.xlsx", change), "-o", tmp_path / "out.xlsx")
    rows = rows_of(tmp_path / "out.xlsx")
    assert "keep their order" in done.err and "Sort by review_order" in done.out
    assert [row["predicted_label"] for row in rows] == [
        p["label"] for p in Predictor.from_pretrained(router)(list(TRUTH))
    ]


@pytest.mark.parametrize(
    "resaved",
    [False, pytest.param(True, marks=pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice"))],
)
def test_awkward_labels_get_a_hidden_list_that_a_second_round_replaces(router, tmp_path, resaved):
    predictor = Predictor.from_pretrained(router)
    source = tiny.write_csv(tmp_path / "in.csv", [{"text": text} for text in TRUTH])
    for labels in (["a, b", "=1+1", "007"], ["账单" * 200, "<&>", "c"]):
        predictor.labels = labels
        output = tmp_path / f"{len(labels[0])}.xlsx"
        review(predictor, source, output, random=source.suffix == ".xlsx", verbose=False)
        if resaved:
            subprocess.run(["soffice", "--convert-to", "xlsx", "--outdir", tmp_path / "saved", output], check=True)
        source = tmp_path / "saved" / output.name if resaved else output
        assert [row["review_order"] for row in rows_of(source)] == list(range(1, 41))
        assert dropdown(source) == labels and not read_table(source, Layout()).doubts
        assert [sheet.sheet_state for sheet in openpyxl.load_workbook(source)] == ["visible", "hidden"]


def answered(path, count):
    """The file with the first `count` rows of its order labelled."""
    rows = rows_of(path)
    for row in rows:
        if 0 < int(row["review_order"] or 0) <= count:
            row["corrected_label"] = TRUTH[row["text"]]
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        for number, row in enumerate(rows, 2):
            book.active.cell(number, list(row).index("corrected_label") + 1, row["corrected_label"])
        book.save(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        tiny.write_csv(path, rows)
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_later_rounds_reuse_the_columns_and_keep_the_answers_and_their_standing(router, tmp_path, suffix):
    paths = [tmp_path / f"{number}.{suffix}" for number in range(5)]
    predict_file(router, {"text": list(TRUTH)}, paths[0], verbose=False)
    review(router, paths[0], paths[1], rows=9, verbose=False)
    review(router, answered(paths[1], 9), paths[2], rows=9, verbose=False)
    review(router, answered(paths[2], 6), paths[3], rows=9, verbose=False)
    predict_file(router, paths[3], paths[4], verbose=False)
    first, last = rows_of(paths[1]), rows_of(paths[4])
    assert sorted(first[0]) == sorted(last[0]) and not any(name[-1].isdigit() for name in last[0])
    assert sum(bool(row["review_order"]) for row in last if not row["corrected_label"]) == 9
    assert all(row["final_label"] == (row["corrected_label"] or row["predicted_label"]) for row in last)
    read = read_dataset(paths[4])
    assert len(read) == 15 and all(TRUTH[row["text"]] == row["label"] for row in read)
    drawn = {
        row["text"]
        for path in paths[1:3]
        for row in rows_of(path)
        if row["corrected_label"] and row["review_reason"].startswith("Random")
    }
    assert len(drawn) == 5 and drawn <= set(read.fair().texts()) and read.chosen_count() >= 6


def test_another_programs_columns_are_not_written_over(router, tmp_path):
    rows = [{"text": text, "predicted_label": "theirs", "decision": "approved"} for text in TRUTH]
    review(router, tiny.write_csv(tmp_path / "in.csv", rows), tmp_path / "out.csv", verbose=False)
    assert {(row["predicted_label"], row["decision"]) for row in rows_of(tmp_path / "out.csv")} == {
        ("theirs", "approved")
    }


def test_in_the_final_column_a_persons_label_beats_the_models(router, tagger, pricer, tmp_path):
    def finals(model, rows, suffix="csv"):
        predict_file(model, tiny.write_csv(tmp_path / "in.csv", rows), tmp_path / f"out.{suffix}", verbose=False)
        return [row["final_label"] for row in rows_of(tmp_path / f"out.{suffix}")]

    cells = [("", ""), ("login", ""), ("login", "new one"), ("#N/A", ""), ("NA", "")]
    rows = [{"text": "my invoice refund", "label": label, "corrected_label": corrected} for label, corrected in cells]
    assert finals(router, rows) == ["billing", "login", "new one", "billing", "billing"]
    assert finals(tagger, [{"text": "invoice", "labels": "login|delivery"}], "jsonl") == [["login", "delivery"]]
    assert finals(pricer, [{"text": "hello", "text_pair": "invoice", "label": "7.5"}], "parquet") == [7.5]
    finals(router, [{"text": text} for text in TRUTH])
    with pytest.raises(BertBlendError, match="are a model's answers"):
        read_dataset(tmp_path / "out.csv")


def test_rename_merges_labels_in_training_and_in_every_later_file(encoder, tmp_path, command, follow):
    rows = tiny.tickets(90)
    for row in rows[::6]:
        row["label"] = "Billing "
    source = tiny.write_csv(tmp_path / "rows.csv", rows)
    flags = ["--encoder", encoder, "--epochs", "0", "--rename", "Billing=money", "--rename", "billing=money"]
    done = command("train", source, "-o", tmp_path / "model", *flags, "--json")
    results = json.loads(done.out)
    assert results["label_counts"] == {"money": 30, "delivery": 30, "login": 30}
    assert not any("differ only" in caution for caution in results["cautions"])
    assert evaluate(tmp_path / "model", ROWS, verbose=False)["metrics"]["accuracy"] > 0.8
    said = command(
        "review",
        tmp_path / "model",
        "-i",
        tiny.write_csv(tmp_path / "new.csv", [{"text": t} for t in TRUTH]),
        "-o",
        tmp_path / "r.csv",
    ).out
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        tiny.write_csv(
            tmp_path / "r.csv", [row | {"corrected_label": "money"} for row in list(csv.DictReader(file))[:5]]
        )
    assert "not a label in" not in follow(said).err
    assert Predictor.from_pretrained(tmp_path / "model-2").labels == ["money", "delivery", "login"]


@pytest.mark.parametrize(
    ("rename", "cause"),
    [
        (["biling=login"], "The nearest: 'billing'"),
        (["billing"], "two labels"),
        (["billing=login", "login=x"], "final name"),
    ],
)
def test_a_rename_that_cannot_be_meant_is_refused(encoder, tmp_path, rename, cause):
    with pytest.raises(BertBlendError, match=cause):
        train(ROWS, tmp_path / "model", encoder=encoder, rename=rename, verbose=False)


def test_rename_takes_arrays_and_several_labels_a_row(encoder):
    ids = [list(tiny.TOPICS).index(label) for label in TRUTH.values()]
    assert TextClassifier(encoder=encoder, epochs=0, rename={2: 1}).fit(list(TRUTH), ids).classes_.tolist() == [0, 1]
    rows = read_dataset([{"text": "a", "labels": ["x", "y"]}, {"text": "b", "labels": ["z"]}], rename={"x": "y"})
    assert rows.labels == [("y",), ("z",)] and rows.label_names == ["y", "z"]


def test_a_label_that_is_not_among_the_names_is_queried(encoder, tmp_path):
    rows = [*tiny.tickets(60), {"text": "the parcel is late today", "label": "Delivry"}]
    options = {"encoder": encoder, "epochs": 0, "names": list(tiny.TOPICS), "verbose": False, "overwrite": True}
    assert any("Delivry=delivery" in caution for caution in train(rows, tmp_path / "a", **options)["cautions"])
    results = train(rows, tmp_path / "a", rename={"Delivry": "delivery"}, **options)
    assert "Delivry" not in results["label_counts"] and not any("Delivry" in caution for caution in results["cautions"])


def test_a_formula_that_is_written_over_leaves_the_calculation_chain(router, tmp_path):
    review(router, workbook(tmp_path / "in.xlsx"), tmp_path / "a.xlsx", verbose=False)
    with ZipFile(tmp_path / "a.xlsx") as old, ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            listing = b'<Override PartName="/xl/calcChain.xml" ContentType="x"/></Types>'
            new.writestr(name, old.read(name).replace(b"</Types>", listing))
        new.writestr("xl/calcChain.xml", "<calcChain/>")
    review(router, tmp_path / "b.xlsx", tmp_path / "c.xlsx", verbose=False)
    with ZipFile(tmp_path / "c.xlsx") as written:
        assert not any("calcChain" in name or b"calcChain" in written.read(name) for name in written.namelist())


def test_a_multi_label_correction_can_say_that_none_applies(tagger, tmp_path):
    rows = [
        {"text": text, "corrected_label": cell}
        for text, cell in zip(TRUTH, ["login|billing", "(none)", ""], strict=False)
    ]
    source = tiny.write_csv(tmp_path / "in.csv", rows)
    assert read_dataset(source, task="multi_label").labels == [("billing", "login"), ()]
    predict_file(tagger, source, tmp_path / "out.jsonl", verbose=False)
    assert [row["final_label"] for row in rows_of(tmp_path / "out.jsonl")][:2] == [["login", "billing"], []]


def test_a_program_can_keep_the_rows_in_their_places(router, tmp_path):
    review(router, {"text": list(TRUTH)}, tmp_path / "out.csv", keep_order=True, verbose=False)
    assert [row["text"] for row in rows_of(tmp_path / "out.csv")] == list(TRUTH)
