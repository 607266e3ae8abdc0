"""New columns in an existing workbook. Only their cells are written into the sheet's XML."""

import re
from collections.abc import Iterator
from pathlib import Path

from openpyxl.utils import column_index_from_string, get_column_letter

from ...base.errors import BertBlendError
from .grid import used_width
from .table import MAX_COLUMNS, Cell, Table
from .xlsx_editing import XlsxEditor, as_xml, cells_in, new_cell, ranges_in, rows_in

_COLUMNS = re.compile(r"<((?:\w+:)?)col\b([^>]*?)(?:/>|>\s*</\1col>)")
_BANNER = 256  # a merged range wider than this runs across the sheet, and is in nothing's way


def _free_columns(sheet: str, tables: list[str], top: int, after: int, count: int) -> range:
    """Return the first run of columns that holds nothing from the table's top row down."""
    used = {column for number, row in rows_in(sheet) if number >= top for column, cell in cells_in(row) if cell[3]}
    for left, _, right, bottom in (span for xml in (sheet, *tables) for span in ranges_in(xml, "mergeCell|table")):
        used.update(range(left, right + 1) if bottom >= top and right - left < _BANNER else ())
    for first in range(after + 1, MAX_COLUMNS - count + 2):
        if used.isdisjoint(columns := range(first, first + count)):
            return columns
    raise BertBlendError(f"The sheet has no {count} empty columns left. Write a .csv file instead.")


def _with_cells(sheet: str, columns: list[int], values: dict[int, list[Cell]], header: int | None) -> Iterator[str]:
    """Yield the sheet a row at a time. A filter takes in the new columns, so that sorting keeps each row together."""
    copied = 0
    for number, row in (pair for pair in rows_in(sheet) if pair[0] in values):
        prefix = row[1]
        cells = {column: cell[0] for column, cell in cells_in(row)}
        # A new heading looks like the one before it.
        before = [cell[2] for column, cell in cells_in(row) if column < min(columns)] if number == header else []
        style = "".join(re.findall(r" s=.\d+.", before[-1])) if before else ""
        for column, value in zip(columns, values[number], strict=True):
            cells[column] = new_cell(f"{get_column_letter(column)}{number}", value, prefix, style)
        attributes = re.sub(r""" spans=["'][^"']*.""", "", row[2])
        content = "".join(cells[column] for column in sorted(cells))
        yield f"{sheet[copied : row.start()]}<{prefix}row{attributes}>{content}</{prefix}row>"
        copied = row.end()
    yield _stretched(sheet[copied:], "autoFilter|sortState", max(columns))


def _in_sight(sheet: str, columns: range) -> str:
    """Give the new columns a width of their own, out of any hidden range that they fall in."""
    head, prefix, body = re.split(r"<((?:\w+:)?)sheetData\b", sheet, maxsplit=1)
    spans = [(columns[0], columns[-1], ' width="18" customWidth="1"')]
    for span in _COLUMNS.finditer(head):
        edges = {edge: int(column) for edge, column in re.findall(r"\b(min|max)=.(\d+)", span[2])}
        rest = re.sub(r"\s(min|max)=.\d+.", "", span[2])
        spans.append((edges["min"], min(edges["max"], columns[0] - 1), rest))
        spans.append((max(edges["min"], columns[-1] + 1), edges["max"], rest))
    listed = "".join(
        f'<{prefix}col min="{low}" max="{high}"{rest}/>' for low, high, rest in sorted(spans) if low <= high
    )
    head = re.sub(r"</?(\w+:)?cols\b[^>]*>", "", _COLUMNS.sub("", _stretched(head, "dimension", columns[-1])))
    return f"{head}<{prefix}cols>{listed}</{prefix}cols><{prefix}sheetData{body}"


def _stretched(xml: str, tags: str, end: int) -> str:
    """Move the right edge of each such range out to `end`."""

    def stretch(match: re.Match[str]) -> str:
        return match[1] + get_column_letter(max(end, column_index_from_string(match[2])))

    return re.sub(rf"(<(?:\w+:)?(?:{tags})\b[^>]*?\bref=.\w+:)([A-Z]+)", stretch, xml)


def _with_table_columns(xml: str, names: list[str], end: int) -> str:
    ids = list(map(int, re.findall(r"tableColumn\b[^>]*?\bid=.(\d+)", xml)))
    xml = re.sub(r"(tableColumns count=.)\d+", rf"\g<1>{len(ids) + len(names)}", xml)
    new = "".join(rf'<\1tableColumn id="{n}" name="{as_xml(name)}"/>' for n, name in enumerate(names, max(ids) + 1))
    xml = re.sub(r"</((?:\w+:)?)tableColumns>", rf"{new}\g<0>", xml)
    return _stretched(xml, "table|autoFilter|sortState", end)


def add_columns(source: Path, path: Path, table: Table, names: list[str], values: dict[int, list[Cell]]) -> list[int]:
    """Copy the table's workbook from `source` to `path`, with `values`, by row number. It opens on that sheet.

    A column that the table has is written over, and the others go in the nearest free ones. Returns where each went.
    """
    header = table.header.number if table.header else None
    book = XlsxEditor(source)
    book.open_on(own := next(sheet for sheet in book.sheets if sheet.part == table.sheet_part))
    sheet = book[own.part]
    places = {name: table.columns.index(name) + 1 for name in names if name in table.columns}
    if fresh := [name for name in names if name not in places]:
        tables = {part: book[part] for part in book.linked(own.part, "table").values()}
        edges = {part: right for part in tables for _, top, right, _ in ranges_in(book[part], "table") if top == header}
        ends = [*edges.values(), *(right for _, top, right, _ in ranges_in(sheet, "autoFilter") if top == header)]
        after = min([*ends, used_width(table.header.cells) if table.header else len(table.columns)])
        columns = _free_columns(sheet, list(tables.values()), header or min(values, default=1), after, len(fresh))
        places |= dict(zip(fresh, columns, strict=True))
        sheet = _in_sight(sheet, columns)
        # A query or an XML map decides its table's columns, and Excel repairs a file where the two disagree.
        adjoining = [part for part, edge in edges.items() if edge + 1 == columns[0]]
        if adjoining and not re.search(r"tableType=.(queryTable|xml)", tables[adjoining[0]]):
            book[adjoining[0]] = _with_table_columns(tables[adjoining[0]], fresh, columns[-1])
        elif edges:
            table.notes.append("The new columns stand outside the Excel table: sorting or refreshing it leaves them.")
    written = [places[name] for name in names]
    book.save(path, {own.part: _with_cells(sheet, written, values | ({header: [*names]} if header else {}), header)})
    return written
