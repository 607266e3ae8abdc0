"""New columns in an existing workbook.

Only the new cells are written into the sheet's XML, and the rest of the archive is copied. Saving through openpyxl
would drop charts and the stored results of formulas, and round long numbers.
"""

import re
from collections.abc import Iterator
from functools import partial
from html import escape
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from ...errors import BertBlendError
from .budget import Budget
from .grid import used_width
from .table import MAX_COLUMNS, Cell, Table
from .xlsx import linked_parts

_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_COLUMNS = re.compile(r"<((?:\w+:)?)col\b([^>]*?)(?:/>|>\s*</\1col>)")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_BYTES = "latin-1"  # a byte for each character, where one emoji would make a whole sheet take four
_BANNER = 256  # a merged range wider than this runs across the sheet, and is in nothing's way


def escaped(text: str) -> str:
    """With the characters that XML cannot hold spelt as Excel spells them."""
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _rows(sheet: str) -> Iterator[tuple[int, re.Match[str]]]:
    """A row or a cell that gives no place follows the one before it."""
    number = 0
    for row in _ROW.finditer(sheet):
        place = re.search(r"\br=.(\d+)", row[2])
        yield (number := int(place[1]) if place else number + 1), row


def _cells(row: re.Match[str]) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(row[3] or ""):
        place = re.search(r"\br=.([A-Z]+)", cell[2])
        yield (column := column_index_from_string(place[1]) if place else column + 1), cell


def _ranges(xml: str, tags: str) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of each."""
    found = re.findall(rf"<(?:\w+:)?(?:{tags})\b[^>]*?\bref=.([A-Z]+\d+:[A-Z]+\d+)", xml)
    return [range_boundaries(reference) for reference in found]


def _free_columns(sheet: str, tables: list[str], top: int, after: int, count: int) -> range:
    """The first run of columns that holds nothing from the table's top row down."""
    used = {column for number, row in _rows(sheet) if number >= top for column, cell in _cells(row) if cell[3]}
    for left, _, right, bottom in (found for xml in (sheet, *tables) for found in _ranges(xml, "mergeCell|table")):
        used.update(range(left, right + 1) if bottom >= top and right - left < _BANNER else ())
    for first in range(after + 1, MAX_COLUMNS - count + 2):
        if used.isdisjoint(columns := range(first, first + count)):
            return columns
    raise BertBlendError(f"The sheet has no {count} empty columns left. Write a .csv file instead.")


def _new_cell(prefix: str, place: str, value: Cell, style: str) -> str:
    if isinstance(value, str):
        text = f'<{prefix}t xml:space="preserve">{escape(escaped(value))}</{prefix}t>'
        return f'<{prefix}c r="{place}"{style} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
    if isinstance(value, bool):
        return f'<{prefix}c r="{place}" t="b"><{prefix}v>{value:d}</{prefix}v></{prefix}c>'
    return "" if value is None else f'<{prefix}c r="{place}"><{prefix}v>{value}</{prefix}v></{prefix}c>'


def _with_cells(sheet: str, columns: range, values: dict[int, list[Cell]], header: int | None) -> Iterator[bytes]:
    """The sheet, a row at a time. A filter takes in the new columns, so that sorting keeps each row together."""
    copied = 0
    for number, row in _rows(sheet):
        pieces = [sheet[copied : row.start()] if copied else _in_sight(sheet[: row.start()], columns)]
        if number in values:
            prefix = row[1]
            cells = list(_cells(row))
            before = [cell for column, cell in cells if column < columns[0]]
            found = re.search(r" s=.\d+.", before[-1][2]) if number == header and before else None
            pieces += [f"<{prefix}row", re.sub(r""" spans=["'][^"']*.""", "", row[2]), ">", *(c[0] for c in before)]
            for column, value in zip(columns, values[number], strict=True):
                cell = _new_cell(prefix, f"{get_column_letter(column)}{number}", value, found[0] if found else "")
                pieces.append(cell.encode().decode(_BYTES))
            pieces += [*(cell[0] for column, cell in cells if column > columns[-1]), f"</{prefix}row>"]
        yield "".join(pieces if number in values else [*pieces, row[0]]).encode(_BYTES)
        copied = row.end()
    yield _stretched(sheet[copied:], "autoFilter|sortState", columns[-1]).encode(_BYTES)


def _in_sight(sheet: str, columns: range) -> str:
    """Give the new columns a width of their own, out of any hidden range that they fall in."""
    head, prefix, body = re.split(r"<((?:\w+:)?)sheetData\b", sheet, maxsplit=1)
    spans = [(columns[0], columns[-1], ' width="18" customWidth="1"')]
    for found in _COLUMNS.finditer(head):
        edges = dict(re.findall(r"\b(min|max)=.(\d+)", found[2]))
        low = int(edges["min"])
        high = int(edges["max"])
        rest = re.sub(r"\s(min|max)=.\d+.", "", found[2])
        spans += [(low, min(high, columns[0] - 1), rest), (max(low, columns[-1] + 1), high, rest)]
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
    ids = [int(found) for found in re.findall(r"tableColumn\b[^>]*?\bid=.(\d+)", xml)]
    xml = re.sub(r"(tableColumns count=.)\d+", rf"\g<1>{len(ids) + len(names)}", xml)
    new = "".join(rf'<\1tableColumn id="{n}" name="{name}"/>' for n, name in enumerate(names, max(ids) + 1))
    xml = re.sub(r"</((?:\w+:)?)tableColumns>", rf"{new}\g<0>", xml)
    return _stretched(xml, "table|autoFilter|sortState", end)


def add_columns(path: Path, table: Table, budget: Budget, names: list[str], values: dict[int, list[Cell]]) -> None:
    """Copy the table's workbook to `path`, with `values`, by row number, in the nearest free columns."""
    header = table.header.number if table.header else None
    part = str(table.sheet_part)
    with ZipFile(budget.path) as old, ZipFile(path, "w", ZIP_DEFLATED) as new:
        sheet = old.read(part).decode(_BYTES)
        changed = {}
        tables = {name: old.read(name).decode() for name in linked_parts(old, budget, part, "table").values()}
        edges = {name: right for name in tables for _, top, right, _ in _ranges(tables[name], "table") if top == header}
        ends = [*edges.values(), *(right for _, top, right, _ in _ranges(sheet, "autoFilter") if top == header)]
        after = min([*ends, used_width(table.header.cells) if table.header else len(table.columns)])
        columns = _free_columns(sheet, list(tables.values()), header or min(values, default=1), after, len(names))
        # A query or an XML map decides its table's columns, and Excel repairs a file where the two disagree.
        for name, edge in edges.items():
            if edge + 1 == columns[0] and not re.search(r"tableType=.(queryTable|xml)", tables[name]):
                changed[name] = iter([_with_table_columns(tables[name], names, columns[-1]).encode()])
        if edges and not changed:
            table.notes.append("The new columns stand outside the Excel table: sorting or refreshing it leaves them.")
        changed[part] = _with_cells(sheet, columns, values | ({header: [*names]} if header else {}), header)
        for name in old.namelist():
            with old.open(name) as source, new.open(name, "w") as copy:
                copy.writelines(changed.get(name) or iter(partial(source.read, 1 << 20), b""))
