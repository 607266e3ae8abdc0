"""Small files that stand for far more than they hold, and honest ones that look like them."""

import errno
import subprocess

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.formats.files import read_table, write_table
from hf_bert_blend.io.formats.objects import objects_table
from hf_bert_blend.io.formats.table import Layout

from ... import seams
from ...files import LONG, ROWS, after_rows, repeated, saved_ods, saved_parquet, saved_sheet, sheet_of


@pytest.fixture
def small_budget(monkeypatch):
    seams.change(monkeypatch, "bytes that any file may expand to", 1_000_000)
    seams.change(monkeypatch, "expansion of each byte", 10)


DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
EXPANDING = {
    "dictionary": lambda: (repeated(LONG, 100), {"store_schema": False}),
    "categorical": lambda: (repeated(LONG, 100), {}),
    "after a null": lambda: (pa.array([None, "short", *[LONG] * 100]), {}),
    "list": lambda: (pa.array([[], [LONG] * 100]), {}),
    "struct": lambda: (pa.array([{"id": 1, "body": LONG}] * 100), {}),
    "map": lambda: (pa.array([[("body", LONG)]] * 100, pa.map_(pa.string(), pa.string())), {}),
    "fixed width": lambda: (pa.array([LONG.encode()] * 100, pa.binary(len(LONG))), {}),
    "prefixes": lambda: (pa.array([LONG] * 100), DELTA),
    "compression": lambda: (pa.array([LONG] * 100), {"use_dictionary": False}),
    "nulls": lambda: (pa.nulls(100_000, pa.string()), {}),
}


@pytest.mark.parametrize("kind", EXPANDING)
def test_parquet_is_refused_before_a_row_is_given(tmp_path, small_budget, kind):
    column, options = EXPANDING[kind]()
    with pytest.raises(BertBlendError, match="expands to over 1 MB"):
        read_table(saved_parquet(tmp_path, column, **options), Layout())


def test_one_parquet_row_that_would_fill_the_memory(tmp_path):
    column = pa.ListArray.from_arrays([0, 100_000], repeated(LONG, 100_000))
    with pytest.raises(BertBlendError, match="has a row that expands"):
        read_table(saved_parquet(tmp_path, column, store_schema=False), Layout())


def test_ordinary_repeats_in_parquet_need_no_trial(tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    rows = [{**row, "tags": [row["label"]], "more": {"place": row["text"]}} for row in ROWS] * 2000
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=50_000)
    table = read_table(tmp_path / "a.parquet", Layout())
    assert [table.row(record) for record in table.records()] == rows


def test_long_parquet_rows_come_a_few_at_a_time(tmp_path):
    path = saved_parquet(tmp_path, pa.array([LONG] * 600 + ["short"] * 5000))
    table = read_table(path, Layout())
    write_table(tmp_path / "out.parquet", table, {"n": int}, ((row, [row.number]) for row in table.records()))
    assert pq.read_metadata(tmp_path / "out.parquet").row_group(0).num_rows * len(LONG) <= 50_000_000
    assert pq.read_table(tmp_path / "out.parquet", columns=["n"])["n"].to_pylist() == list(range(1, 5601))


def test_one_long_row(tmp_path, monkeypatch):
    seams.change(monkeypatch, "bytes of an XML element", 5_000_000)
    for inside in ("<c/>" * 100_000, "<row/>" * 100_000, f"<c><v>{'1' * 6_000_000}</v></c>"):
        with pytest.raises(BertBlendError, match="has a row .* limit of 5 MB"):
            read_dataset(saved_sheet(tmp_path / "a.xlsx", sheet_of(), after_rows(f"<row>{inside}</row>")))
    assert list(read_dataset(saved_sheet(tmp_path / "a.xlsx", sheet_of(), after_rows("<row/><x/>" * 100_000)))) == ROWS


def wide():
    sheet = sheet_of()
    for column in range(100, 16_000, 100):
        sheet.cell(1, column, "x")
    return sheet


def merged_text():
    sheet = sheet_of()
    sheet["C2"] = LONG[:32_000]
    sheet.merged_cells.add("C2:C37")
    return sheet


MERGES = "<mergeCells>" + '<mergeCell ref="B2:B37"/>' * 1000 + "</mergeCells>"
SWELLING = {
    "tags": (sheet_of, after_rows("<row><c/></row>" * 10_000)),
    "rows by width": (wide, {}),
    "a merged text": (merged_text, {}),
    "merged ranges": (sheet_of, {"</sheetData>": f"</sheetData>{MERGES}"}),
}


@pytest.mark.parametrize("kind", SWELLING)
def test_a_sheet_has_a_budget(tmp_path, small_budget, kind):
    assert list(read_dataset(saved_sheet(tmp_path / "a.xlsx", sheet_of()))) == ROWS
    with pytest.raises(BertBlendError, match="expands to over 1 MB"):
        read_dataset(saved_sheet(tmp_path / "a.xlsx", SWELLING[kind][0](), SWELLING[kind][1]))


def test_a_workbook_may_not_define_entities(tmp_path):
    changes = {"<worksheet": '<!-- a --><!DOCTYPE w [<!ENTITY e "x">]><!-- b --><worksheet'}
    with pytest.raises(BertBlendError, match="not plain XML"):
        read_dataset(saved_sheet(tmp_path / "a.xlsx", sheet_of(), changes))


def test_a_stray_cell_in_ods_is_read_or_named(tmp_path):
    assert list(read_dataset(saved_ods(tmp_path / "a.ods", 100_000, 5))) == ROWS
    for across in (90, 1000):
        with pytest.raises(BertBlendError, match="stray cell") as caught:
            read_dataset(saved_ods(tmp_path / "a.ods", 1_048_000, across))
        assert "damaged" not in str(caught.value)


def test_any_script_survives_new_columns(tmp_path):
    texts = ["voilà\u00a0\u0085ça", "水管漏水了 😀"]
    table = read_table(saved_sheet(tmp_path / "a.xlsx", sheet_of([["text"], *zip(texts)])), Layout())
    write_table(tmp_path / "out.xlsx", table, {"答": str}, ((row, row.cells) for row in table.records()))
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values) == [
        ("text", "答"),
        *zip(texts, texts, strict=True),
    ]


def test_a_failure_of_the_rows_is_not_blamed_on_the_temporary_folder(tmp_path):
    table = objects_table("the rows", lambda: enumerate(ROWS, 1))

    def rows():
        yield next(table.records()), []
        raise OSError(errno.EIO, "the source has gone")

    with pytest.raises(OSError, match="the source has gone"):
        write_table(tmp_path / "out.xlsx", table, {}, rows())
