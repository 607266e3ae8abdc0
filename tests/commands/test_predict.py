import csv
import datetime
import json
import re
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

from hf_bert_blend import BertBlendError, predict_file, read_dataset, train

from .. import seams
from ..tiny import FEW, tickets

GRID = [
    ["Export of March"],
    ["id", "text", "score", "big"],
    ["000001", "refund my invoice", "NA", "12345678901234567"],
    ["000002", "", "", "-5"],
    ["000003", 'my "parcel";\nlate courier', " 1.50 ", "好"],
]


def cells(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_a_csv_comes_back_whole(router, tmp_path):
    with (tmp_path / "in.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows(GRID)
    assert predict_file(router, tmp_path / "in.csv", tmp_path / "out.csv")["blank"] == 1
    written = cells(tmp_path / "out.csv", ";")
    assert [row[:4] for row in written] == GRID
    assert written[1][4:-1] == ["predicted_label_2", "score_2", "decision_2", "novelty_2", "novel_2", "truncated_2"]
    assert written[1][-1] == "final_label"
    assert [row[4] for row in written[2:]] == ["billing", "", "delivery"]
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_workbook_keeps_its_types_formulas_and_other_sheets(router, tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2024, 3, 1)
    for row in (
        ["id", "text", "when", "sum"],
        ["000001", "=refund invoice", day, "=1+1"],
        [7, "late parcel", 1.5, True],
    ):
        book.active.append(row)
    book.active["B2"].data_type = "s"
    book.create_sheet("Notes")["A1"] = "keep me"
    book.save(tmp_path / "in.xlsx")
    predict_file(router, tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    before, after = (openpyxl.load_workbook(tmp_path / name) for name in ("in.xlsx", "out.xlsx"))
    for row in before.active.iter_rows():
        for cell in row:
            assert (after.active[cell.coordinate].value, after.active[cell.coordinate].data_type) == (
                cell.value,
                cell.data_type,
            )
    assert [cell.value for cell in after.active["E"]] == ["predicted_label", "billing", "delivery"]
    assert after["Notes"]["A1"].value == "keep me" and after.active["F2"].data_type == "n"


def test_json_lines_and_parquet_keep_their_values_across_chunks(router, tmp_path, monkeypatch):
    seams.change(monkeypatch, "rows of a chunk", 700)
    rows = [{"id": 2**60 + n, "text": row["text"], "more": {"tags": [n]}} for n, row in enumerate(tickets(2100))]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    for kind in ("jsonl", "parquet"):
        predict_file(router, tmp_path / f"in.{kind}", tmp_path / f"out.{kind}")
    from_json = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert from_json == pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [{key: row[key] for key in rows[0]} for row in from_json] == rows
    assert sum(a["predicted_label"] == b["label"] for a, b in zip(from_json, tickets(2100), strict=True)) > 2000


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet", "json"])
def test_any_source_to_any_format(tagger, tmp_path, kind):
    predict_file(tagger, [{"text": "invoice refund", "n": 1}], tmp_path / f"out.{kind}", top_k=2, explain=True)
    assert read_dataset(tmp_path / f"out.{kind}", label="predicted_label", task="multi_label").labels == [("billing",)]


def test_no_text_becomes_a_formula(router, tmp_path):
    texts = ["=1+1", "+SUM(A1)", "-2+3", "@SUM(A1)"]
    predict_file(router, texts, tmp_path / "out.csv")
    predict_file(router, texts, tmp_path / "out.xlsx")
    assert [row[0] for row in cells(tmp_path / "out.csv")[1:]] == [f"'{text}" for text in texts]
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in column] == [(text, "s") for text in texts]


def test_the_input_is_never_overwritten_and_a_failure_writes_nothing(router, tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("id,text\n" + "1,late parcel\n" * 3000 + "2,one, too many\n")
    with pytest.raises(BertBlendError, match="never overwritten"):
        predict_file(router, source, tmp_path / "." / "in.csv")
    with pytest.raises(BertBlendError, match="line 3002"):
        predict_file(router, source, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [source]


def test_the_training_columns_are_remembered(encoder, tmp_path):
    rows = [{"text": "hello", "a": "help", "b": row["text"], "team": row["label"]} for row in tickets(FEW)]
    train(rows, tmp_path / "m", encoder=encoder, epochs=0, text=["a", "b"], label="team")
    predict_file(tmp_path / "m", [{"b": "password reset", "text": "invoice refund", "a": "help"}], tmp_path / "out.csv")
    assert cells(tmp_path / "out.csv")[1][3] == "login"


def test_standard_input_gives_a_line_for_each_line(router, command):
    printed = command("predict", router, "--json", stdin=b"hello, refund invoice\r\n\r\nhello, late parcel\r\n").out
    assert [json.loads(line)["label"] for line in printed.splitlines()] == ["billing", None, "delivery"]


def test_a_workbook_keeps_what_openpyxl_would_lose_and_its_table_grows(router, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "text", "sum"], [1111, "refund invoice", "=6*7"], [], [2, "late parcel"]):
        book.active.append(row)
    book.active["C1"].font = book.active["E2"].font = book.active["K2"].font = Font(bold=True)
    book.active.add_table(Table(displayName="Tickets", ref="A1:C4"))
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as saved:
        for name in plain.namelist():
            content = plain.read(name).replace(b">1111<", b">12345678901234567<")
            saved.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>42</v>", content))
        saved.writestr("xl/drawings/drawing1.xml", "<box/>")

    predict_file(router, tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx", data_only=True).active
    assert [cell.value for cell in sheet[2][:4]] == [12345678901234567, "refund invoice", 42, "billing"]
    assert [sheet[place].value for place in ("D3", "D4", "F1")] == [None, "delivery", "decision"]
    assert sheet["D1"].font.bold and sheet["K2"].font.bold and sheet["E2"].value > 0.5
    table = sheet.tables["Tickets"]
    assert (table.ref, table.column_names) == ("A1:J4", [cell.value for cell in sheet[1][:10]])
    assert zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/drawings/drawing1.xml") == b"<box/>"


@pytest.mark.parametrize("header", ["What they wrote", "Ref,What they wrote"])
def test_a_training_column_is_known_as_the_header(encoder, tmp_path, header):
    rows = [{"What they wrote": row["text"], "label": row["label"]} for row in tickets(FEW)]
    train(rows, tmp_path / "m", encoder=encoder, epochs=0)
    lines = [f"{'A1,' * (',' in header)}{text}" for text in ("refund invoice", "Feedback", "late parcel")]
    (tmp_path / "in.csv").write_text("\n".join([header, *lines]))
    predict_file(tmp_path / "m", tmp_path / "in.csv", tmp_path / "out.csv")
    assert [row[-7] for row in cells(tmp_path / "out.csv")][:2] == ["predicted_label", "billing"]


def test_a_column_of_numbers_stays_one_in_parquet(router, tmp_path):
    rows = [{"text": "late", "mixed": 1, "long": 2**60}, {"text": "late", "mixed": 2.5, "long": 0.5}]
    predict_file(router, rows, tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (written["mixed"], written["long"]) == ([1, 2.5], [str(2**60), "0.5"])


def test_a_multi_label_confidence_has_a_heading_that_stays_out_of_the_answers(tagger, command):
    done = command("predict", tagger, "refund invoice")
    assert "the confidence that the whole answer is right" in done.err and done.out.startswith("billing\t")
