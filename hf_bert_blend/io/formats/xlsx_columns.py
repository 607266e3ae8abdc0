"""New columns in an existing workbook.

Only the new cells are written into the sheet's XML, and the rest of the archive is copied. Saving through openpyxl
would drop charts and the stored results of formulas, and round long numbers.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.utils import column_index_from_string, get_column_letter

from ...base.errors import BertBlendError
from .budget import Budget
from .grid import used_width
from .sheet_xml import BYTES, cells_in, new_cell, ranges_in, rows_in
from .table import MAX_COLUMNS, Cell, Table
from .xlsx import linked_parts
from .xlsx_sheets import Parts

_COLUMNS = re.compile(r"<((?:\w+:)?)col\b([^>]*?)(?:/>|>\s*</\1col>)")
_CHAIN = "calcChain.xml"
_BANNER = 256  # a merged range wider than this runs across the sheet, and is in nothing's way


def _free_columns(sheet: str, tables: list[str], top: int, after: int, count: int) -> range:
    """The first run of columns that holds nothing from the table's top row down."""
    used = {column for number, row in rows_in(sheet) if number >= top for column, cell in cells_in(row) if cell[3]}
    for left, _, right, bottom in (found for xml in (sheet, *tables) for found in ranges_in(xml, "mergeCell|table")):
        used.update(range(left, right + 1) if bottom >= top and right - left < _BANNER else ())
    for first in range(after + 1, MAX_COLUMNS - count + 2):
        if used.isdisjoint(columns := range(first, first + count)):
            return columns
    raise BertBlendError(f"The sheet has no {count} empty columns left. Write a .csv file instead.")


def _with_cells(sheet: str, columns: list[int], values: dict[int, list[Cell]], header: int | None) -> Iterator[bytes]:
    """The sheet, a row at a time. A filter takes in the new columns, so that sorting keeps each row together."""
    copied = 0
    for number, row in rows_in(sheet):
        pieces = [sheet[copied : row.start()]]
        if number in values:
            prefix = row[1]
            cells = {column: cell[0] for column, cell in cells_in(row)}
            before = [cell for column, cell in cells_in(row) if column < min(columns)] if number == header else []
            found = re.search(r" s=.\d+.", before[-1][2]) if before else None
            for column, value in zip(columns, values[number], strict=True):
                cell = new_cell(prefix, f"{get_column_letter(column)}{number}", value, found[0] if found else "")
                cells[column] = cell.encode().decode(BYTES)
            pieces += [f"<{prefix}row", re.sub(r""" spans=["'][^"']*.""", "", row[2]), ">"]
            pieces += [*(cells[column] for column in sorted(cells)), f"</{prefix}row>"]
        yield "".join(pieces if number in values else [*pieces, row[0]]).encode(BYTES)
        copied = row.end()
    yield _stretched(sheet[copied:], "autoFilter|sortState", max(columns)).encode(BYTES)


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


def add_columns(path: Path, table: Table, budget: Budget, names: list[str], values: dict[int, list[Cell]]) -> list[int]:
    """Copy the table's workbook to `path`, with `values`, by row number. It opens on that sheet.

    A column that the table has is written over, and the others go in the nearest free ones. Returns where each went.
    """
    header = table.header.number if table.header else None
    part = str(table.sheet_part)
    with ZipFile(budget.path) as old, ZipFile(path, "w", ZIP_DEFLATED) as new:
        sheet = old.read(part).decode(BYTES)
        parts = Parts(old, budget)
        parts.open_on(part)
        # Excel builds the calculation chain again, but calls a file damaged if it names a formula that is gone.
        for name in (name for name in old.namelist() if name.endswith(("[Content_Types].xml", ".xml.rels"))):
            parts[name] = re.sub(rf"<[^<>]*{_CHAIN}[^<>]*/>".encode(), b"", parts[name])
        tables = {name: old.read(name).decode() for name in linked_parts(old, budget, part, "table").values()}
        edges = {
            name: right for name in tables for _, top, right, _ in ranges_in(tables[name], "table") if top == header
        }
        ends = [*edges.values(), *(right for _, top, right, _ in ranges_in(sheet, "autoFilter") if top == header)]
        after = min([*ends, used_width(table.header.cells) if table.header else len(table.columns)])
        fresh = [name for name in names if name not in table.columns]
        places = {name: table.columns.index(name) + 1 for name in names if name not in fresh}
        if fresh:
            columns = _free_columns(sheet, list(tables.values()), header or min(values, default=1), after, len(fresh))
            places |= dict(zip(fresh, columns, strict=True))
            sheet = _in_sight(sheet, columns)
            # A query or an XML map decides its table's columns, and Excel repairs a file where the two disagree.
            for name, edge in edges.items():
                if edge + 1 == columns[0] and not re.search(r"tableType=.(queryTable|xml)", tables[name]):
                    parts[name] = _with_table_columns(tables[name], fresh, columns[-1]).encode()
            if edges and parts.keys().isdisjoint(tables):
                table.notes.append(
                    "The new columns stand outside the Excel table: sorting or refreshing it leaves them."
                )
        written = [places[name] for name in names]
        rows = _with_cells(sheet, written, values | ({header: [*names]} if header else {}), header)
        for name in (name for name in old.namelist() if not name.endswith(_CHAIN)):
            with new.open(name, "w") as copy:
                copy.writelines(rows if name == part else [parts[name]])
    return written
