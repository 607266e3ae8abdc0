import datetime
import zipfile

import openpyxl
import pytest
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.formats.files import read_table, write_table
from hf_bert_blend.io.formats.table import Layout
from hf_bert_blend.io.formats.workbook import sheet_names

from ...files import GRID, ROWS, converted, needs_libreoffice, saved_sheet, sheet_of

STRICT = {
    "http://schemas.openxmlformats.org/spreadsheetml/2006/main": "http://purl.oclc.org/ooxml/spreadsheetml/main",
    "http://schemas.openxmlformats.org/officeDocument/2006/": "http://purl.oclc.org/ooxml/officeDocument/",
}


@pytest.fixture
def read(tmp_path):
    return lambda sheet, changes=None: read_dataset(saved_sheet(tmp_path / "a.xlsx", sheet, changes))


def test_a_merged_label_is_on_each_of_its_rows(read):
    rows = sorted(ROWS, key=lambda row: row["label"])
    sheet = sheet_of([GRID[0], *(list(row.values()) for row in rows)])
    for top in (2, 14, 26):
        sheet.merge_cells(f"B{top}:B{top + 11}")
    assert list(read(sheet)) == rows


def test_an_error_is_not_a_label(read):
    rows = read(sheet_of([*GRID, ["the lookup failed", "#REF!"]]))
    assert list(rows) == ROWS and list(rows.unlabelled) == ["the lookup failed"] and "error" in rows.doubts[0]


@pytest.mark.parametrize("groups", [["Message", "Category"], ["Complaint", None]])
def test_a_header_of_two_rows(read, groups):
    assert list(read(sheet_of([groups, *GRID]))) == ROWS


@pytest.mark.parametrize("stored", ["<v />", "<v>0</v>"])
def test_a_formula_with_no_result_is_named_only_where_it_matters(read, stored):
    assert list(read(sheet_of([[*row, "=1+1" if n else "sum"] for n, row in enumerate(GRID)]))) == ROWS
    with pytest.raises(BertBlendError, match="row 38.*formula"):
        read(sheet_of([*GRID, ["worked out", "=B2"]]), {"<v />": stored, "<v></v>": stored})


def test_cells_are_read_as_they_are_shown(tmp_path):
    day = datetime.datetime(2025, 2, 3, 12)
    sheet = sheet_of([["text", "label", "day", "done"], ["one_x000D_two", 7, day, True]])
    sheet["B2"].number_format = "0000"
    [record] = read_table(saved_sheet(tmp_path / "a.xlsx", sheet), Layout()).records()
    assert record.cells == ["one\rtwo", "0007", day, True]


def test_strict_open_xml(read):
    assert list(read(sheet_of(), STRICT)) == ROWS


def test_the_work_follows_the_content_and_not_the_extent(tmp_path):
    sheet = sheet_of()
    sheet["XFD1048576"], sheet["XFC2"].font = "a stray key", Font(bold=True)
    table = read_table(saved_sheet(tmp_path / "a.xlsx", sheet), Layout())
    assert table.columns == ["text", "label"] and len(list(table.records())) < 300
    assert list(read_dataset(tmp_path / "a.xlsx")) == ROWS


@pytest.mark.slow
@needs_libreoffice
@pytest.mark.parametrize("kind", ["xls", "ods"])
def test_other_workbooks(tmp_path, kind):
    source = saved_sheet(tmp_path / "a.xlsx", sheet_of([["Survey"], [], *([None, *row] for row in GRID)]))
    rows = read_dataset(*converted([source], kind, tmp_path / "saved"))
    assert list(rows) == ROWS and rows.numbers[0] == 4


def banner():
    sheet = sheet_of([["Survey"], *GRID])
    sheet.merged_cells.add("A1:XFD1")
    return sheet


def hidden_columns():
    sheet = sheet_of()
    sheet.column_dimensions.group("C", "XFD", hidden=True)
    return sheet


def filtered(note):
    sheet = sheet_of()
    sheet.auto_filter.ref, sheet[note] = "A1:B37", "ask the agent"
    return sheet


def in_table(**kind):
    sheet = sheet_of()
    sheet.add_table(Table(displayName="Faults", ref="A1:B37", **kind))
    return sheet


# Each sheet, and where the first new column's name belongs.
AWKWARD = {
    "banner": (banner, "C2"),
    "hidden": (hidden_columns, "C1"),
    "far note": (lambda: filtered("G5"), "C1"),
    "near note": (lambda: filtered("D5"), "E1"),
    "table": (in_table, "C1"),
    "query": (lambda: in_table(tableType="queryTable"), "C1"),
}


def answered(folder, name):
    table = read_table(saved_sheet(folder / "in.xlsx", AWKWARD[name][0]()), Layout())
    rows = ((record, ["=1+1", 0.5]) for record in table.records())
    write_table(folder / f"{name}.xlsx", table, {"answer": str, "score": float}, rows)
    return folder / f"{name}.xlsx", table.notes


@pytest.mark.parametrize("name", AWKWARD)
def test_new_columns_are_in_sight_and_cover_nothing(tmp_path, name):
    sheet = openpyxl.load_workbook(answered(tmp_path, name)[0]).active
    first = sheet[AWKWARD[name][1]]
    assert (first.value, first.offset(1, 0).data_type, first.offset(1, 1).value) == ("answer", "s", 0.5)
    assert not any(span.hidden and span.min <= first.column + 1 for span in sheet.column_dimensions.values())
    assert all(sheet[cell.coordinate].value == cell.value for row in AWKWARD[name][0]() for cell in row if cell.value)
    assert sheet.auto_filter.ref in (None, f"A1:{first.offset(0, 1).column_letter}37")


def test_a_query_keeps_its_table_and_the_user_is_told(tmp_path):
    path, notes = answered(tmp_path, "query")
    before, after = (zipfile.ZipFile(file).read("xl/tables/table1.xml") for file in (tmp_path / "in.xlsx", path))
    assert before == after and "outside the Excel table" in notes[-1]


@pytest.mark.slow
@needs_libreoffice
def test_libreoffice_shows_what_was_written(tmp_path):
    for path in converted([answered(tmp_path, name)[0] for name in AWKWARD], "csv", tmp_path / "shown"):
        assert path.read_text().count("=1+1,0.5") == len(ROWS), path.name


def book_of(folder, hidden=(), **grids):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, grid in grids.items():
        sheet = book.create_sheet(name.replace("_", " "))
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in grid:
            sheet.append(row)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def test_sheets_that_are_not_read_are_named(tmp_path):
    path = book_of(tmp_path, Notes=[["Ask Ann"]], Faults=GRID)
    table = read_table(path, Layout())
    assert table.sheet == "Faults" and table.sheets == sheet_names(path) == ["Notes", "Faults"]
    assert "'Notes' (`--sheet Notes`" in table.notes[-1] and not table.doubts

    table = read_table(book_of(tmp_path, ["Last_year"], Faults=GRID, Last_year=GRID), Layout())
    assert table.sheets == ["Faults"] and "'Last year' (hidden) (`--sheet \"Last year\"" in table.doubts[0]


def test_a_hidden_sheet_is_read_if_it_is_the_only_one_with_cells(tmp_path):
    assert list(read_dataset(book_of(tmp_path, ["Faults"], Faults=GRID))) == ROWS


@pytest.mark.parametrize("name", ["message", "what they said"])
def test_texts_on_several_sheets_are_a_question(tmp_path, name):
    chat = [["id", name], *([number, row["text"]] for number, row in enumerate(ROWS))]
    totals = [["label", "count"], *([place, 1] for place in "abcdef")]
    path = book_of(tmp_path, Email=[["subject", "body"], ["Help", "it drips"]], Live_chat=chat, Totals=totals)
    with pytest.raises(BertBlendError, match="with sheet='Email' or sheet=.Live chat..$"):
        read_table(path, Layout(labelled=False))
    path = book_of(tmp_path, Totals=totals, Chat=chat)
    assert read_table(path, Layout(labelled=False, expected=frozenset({"text", "label"}))).sheet == "Chat"
