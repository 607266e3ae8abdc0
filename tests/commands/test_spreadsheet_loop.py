"""The loop in a spreadsheet: the sheet to label, columns that are reused, the final column, and renamed labels."""

import csv
import json
import subprocess
from datetime import datetime
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import Table

from hf_bert_blend import BertBlendError, Predictor, TextClassifier, evaluate, predict_file, read_dataset, review, train
from hf_bert_blend.io.formats.files import read_table
from hf_bert_blend.io.formats.table import Layout

from .. import tiny
from ..files import needs_libreoffice, sheet_of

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


def filled_in(path, change=lambda book: None):
    """With the true label typed into each row of the first sheet."""
    book = openpyxl.load_workbook(path)
    names, *rows = book.worksheets[0].iter_rows()
    at = {cell.value: index for index, cell in enumerate(names)}
    for row in rows:
        row[at["corrected_label"]].value = TRUTH[row[at.get("text", 1)].value]
    change(book)
    book.save(path)
    return path


def tied_down(sheet):
    for number in range(2, 42):
        sheet.cell(number, 3, f"=notes!A{number}")
        sheet.cell(number, 4, datetime(2026, 3, number % 28 + 1))
        sheet.row_dimensions[number].hidden = number % 2 == 0
    sheet["D1"] = "when"
    sheet["B5"].comment = Comment("ask", "me")
    sheet.auto_filter.ref = "A1:D41"
    sheet.print_area = "A1:C9"
    sheet.protection.sheet = True


def test_the_rows_to_label_are_a_new_first_sheet_and_the_users_stay_as_they_were(router, tmp_path):
    source = workbook(tmp_path / "in.xlsx", tied_down)
    review(router, source, tmp_path / "out.xlsx", rows=12, verbose=False)
    before, book = (openpyxl.load_workbook(path) for path in (source, tmp_path / "out.xlsx"))
    assert book.sheetnames == ["To label - Sheet", "Sheet", "notes"] and book.active is book.worksheets[0]
    own = book["Sheet"]
    assert [row[:4] for row in own.values] == list(before["Sheet"].values) and not own.sheet_view.tabSelected
    assert own["B5"].comment.text == "ask" and own["A7"].hyperlink.target.endswith("/7") and "$C$9" in own.print_area
    names, *picks = book.active.values
    assert [row[names.index("review_order")] for row in picks] == list(range(1, 13))
    assert all(row[1:3] == (row[0], ROWS[row[0] - 2]["text"]) and row[4] == own.cell(row[0], 4).value for row in picks)
    assert not book.active.protection.sheet and not any(row.hidden for row in book.active.row_dimensions.values())
    assert dropdown(tmp_path / "out.xlsx") == [*tiny.TOPICS, "none of these"]


def sorted_by_text(sheet):
    rows = sorted(list(sheet.values)[1:], key=lambda row: row[2] if sheet.title != "Sheet" else row[1])
    sheet.delete_rows(2, len(rows))
    for row in rows:
        sheet.append(row)


@pytest.mark.parametrize(
    ("change", "unlabelled"),
    [
        (lambda book: None, 28),
        (lambda book: sorted_by_text(book["Sheet"]), 28),
        (lambda book: sorted_by_text(book.worksheets[0]), 28),
        (lambda book: book["Sheet"].delete_rows(book.worksheets[0]["A2"].value), 28),
        (lambda book: book.remove(book["Sheet"]), 0),
    ],
    ids=["as it is", "her sheet sorted", "ours sorted", "a row deleted", "her sheet deleted"],
)
def test_each_answer_stays_with_its_text_whatever_she_does_next(router, tmp_path, change, unlabelled):
    source = workbook(tmp_path / "in.xlsx", lambda sheet: sheet.delete_cols(3))
    review(router, source, tmp_path / "out.xlsx", rows=12, verbose=False)
    rows = read_dataset(filled_in(tmp_path / "out.xlsx", change))
    assert len(rows) == 12 and all(TRUTH[row["text"]] == row["label"] for row in rows)
    assert (len(rows.unlabelled), len(rows.fair()), rows.doubts) == (unlabelled, 4, [])


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_file_with_no_header_can_be_reviewed_and_read_back(router, tmp_path, suffix):
    source = tmp_path / f"in.{suffix}"
    grid = [[text, at] for at, text in enumerate(TRUTH)]
    sheet_of(grid).parent.save(source) if suffix == "xlsx" else source.write_text(
        "".join(f"{a},{b}\n" for a, b in grid)
    )
    review(router, source, tmp_path / "out.xlsx", rows=9, verbose=False)
    rows = read_dataset(filled_in(tmp_path / "out.xlsx"))
    assert (len(rows), len(rows.unlabelled)) == (9, 31) and all(TRUTH[row["text"]] == row["label"] for row in rows)


def test_a_tables_totals_row_is_no_text(router, tmp_path):
    def with_totals(sheet):
        sheet.append([None, "Total of all the tickets", "=SUBTOTAL(109,C2:C41)"])
        sheet.add_table(Table(displayName="tickets", ref="A1:C42", totalsRowCount=1))

    source = workbook(tmp_path / "in.xlsx", with_totals)
    assert review(router, source, tmp_path / "out.xlsx", verbose=False)["rows"] == 40
    totals = [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx")["Sheet"][42] if cell.value]
    assert totals == ["Total of all the tickets", "=SUBTOTAL(109,C2:C41)"]


@pytest.mark.parametrize(
    "resaved",
    [False, pytest.param(True, marks=[pytest.mark.slow, needs_libreoffice])],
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
        assert sorted(row["review_order"] for row in rows_of(source)) == list(range(1, 41))
        assert dropdown(source) == [*labels, "none of these"] and not read_table(source, Layout()).doubts
        states = {sheet.title: sheet.sheet_state for sheet in openpyxl.load_workbook(source)}
        assert [name for name, state in states.items() if state == "hidden"] == ["bert-blend labels"]


def answered(path, count):
    """The file with the first `count` rows of its order labelled."""
    rows = rows_of(path)
    for row in rows:
        if 0 < int(row["review_order"] or 0) <= count:
            row["corrected_label"] = TRUTH[row["text"]]
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        for cells in book.active.iter_rows(min_row=2, max_row=count + 1):
            cells[-1].value = TRUTH[cells[1].value]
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
    rows = [*tiny.tickets(tiny.FEW), {"text": "the parcel is late today", "label": "Delivry"}]
    options = {"encoder": encoder, "epochs": 0, "names": list(tiny.TOPICS), "verbose": False, "overwrite": True}
    assert any("Delivry=delivery" in caution for caution in train(rows, tmp_path / "a", **options)["cautions"])
    results = train(rows, tmp_path / "a", rename={"Delivry": "delivery"}, **options)
    assert "Delivry" not in results["label_counts"] and not any("Delivry" in caution for caution in results["cautions"])


@pytest.mark.parametrize("write", [predict_file, review])
def test_a_workbook_loses_its_calculation_chain_whole_and_opens_on_the_labelled_sheet(router, tmp_path, write):
    workbook(tmp_path / "a.xlsx", lambda sheet: sheet.parent.move_sheet("notes", -1))
    with ZipFile(tmp_path / "a.xlsx") as old, ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            listing = b'<Override PartName="/xl/calcChain.xml" ContentType="x"/></Types>'
            new.writestr(name, old.read(name).replace(b"</Types>", listing))
        new.writestr("xl/calcChain.xml", "<calcChain/>")
    write(router, tmp_path / "b.xlsx", tmp_path / "c.xlsx", verbose=False)
    with ZipFile(tmp_path / "c.xlsx") as written:
        assert not any("calcChain" in name or b"calcChain" in written.read(name) for name in written.namelist())
    book = openpyxl.load_workbook(tmp_path / "c.xlsx")
    assert "predicted_label" in next(book.active.values) and not book["notes"].sheet_view.tabSelected


def test_a_multi_label_correction_can_say_that_none_applies(tagger, tmp_path):
    rows = [
        {"text": text, "corrected_label": cell}
        for text, cell in zip(TRUTH, ["login|billing", "(none)", ""], strict=False)
    ]
    source = tiny.write_csv(tmp_path / "in.csv", rows)
    assert read_dataset(source, task="multi_label").labels == [("billing", "login"), ()]
    predict_file(tagger, source, tmp_path / "out.jsonl", verbose=False)
    assert [row["final_label"] for row in rows_of(tmp_path / "out.jsonl")][:2] == [["login", "billing"], []]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_program_finds_the_rows_in_their_places(router, tmp_path, suffix):
    review(
        router, {"text": list(TRUTH)}, path := tmp_path / f"out.{suffix}", keep_order=suffix == "xlsx", verbose=False
    )
    assert list((pd.read_csv if suffix == "csv" else pd.read_excel)(path)["text"]) == list(TRUTH)


def first_round(router, tmp_path, change):
    """A sheet to label whose first row is answered `login`, after `change` to its workbook."""
    review(router, workbook(tmp_path / "in.xlsx"), path := tmp_path / "one.xlsx", rows=10, verbose=False)
    book = openpyxl.load_workbook(path)
    book.active.cell(2, book.active.max_column, "login")
    change(book)
    book.save(path)
    return path


def test_a_second_round_keeps_her_notes_beside_their_rows(router, tmp_path):
    def add_notes(book):
        book.active["Z2"] = "ask Kim"
        book.active["C3"].comment = Comment("not sure", "her")

    path = first_round(router, tmp_path, add_notes)
    before = list(openpyxl.load_workbook(path).active.values)
    for name in ("two.xlsx", "three.xlsx"):
        review(router, path, path := tmp_path / name, rows=10, verbose=False)
    book = openpyxl.load_workbook(path)
    [old] = [sheet for sheet in book if sheet["C3"].comment]
    assert old.title.startswith("Old to label") and list(old.values) == before and len(book.sheetnames) == 5
    rows = read_dataset(path)
    assert book.active.title == "To label - Sheet" and rows.labels == ["login"]
    assert "differ" not in " ".join(rows.doubts)


def test_answers_that_differ_between_the_two_sheets_are_pointed_out(router, tmp_path):
    def answer_twice(book):
        book["Sheet"].cell(book.active["A2"].value, book["Sheet"].max_column, "billing")

    rows = read_dataset(first_round(router, tmp_path, answer_twice))
    assert rows.labels == ["login"] and "row 2 and 'Sheet' now differ" in " ".join(rows.doubts)


@pytest.mark.parametrize(("place", "wanted"), [(0, "To label - Sheet"), (1, "To label - Done")])
def test_a_renamed_sheet_gets_the_name_to_give_it(router, tmp_path, place, wanted):
    with pytest.raises(BertBlendError, match=f"call it '{wanted}'"):
        read_dataset(first_round(router, tmp_path, lambda book: setattr(book.worksheets[place], "title", "Done")))
