"""New columns in an existing workbook.

Only the new cells are written into the sheet's XML, and the rest of the archive is copied. Saving through openpyxl
would drop charts and the stored results of formulas, and round long numbers.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .table import Table

_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def escaped(text: str) -> str:
    """With the characters that XML cannot hold spelt as Excel spells them."""
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column else ""


def _column(letters: str) -> int:
    return _column(letters[:-1]) * 26 + ord(letters[-1]) - ord("A") + 1 if letters else 0


def _cells(row: str | None) -> Iterator[tuple[int, re.Match[str]]]:
    """A cell that gives no place follows the one before it."""
    column = 0
    for cell in _CELL.finditer(row or ""):
        place = re.search(r"\br=.([A-Z]+)", cell[2])
        column = _column(place[1]) if place else column + 1
        yield column, cell


def _last_column(sheet: str) -> int:
    used = {column for row in _ROW.finditer(sheet) for column, cell in _cells(row[3]) if cell[3]}
    return max(used | {_column(edge) for edge in re.findall(r"mergeCell ref=.\w+:([A-Z]+)", sheet)})


def _new_cell(prefix: str, place: str, value: Any, style: str) -> str:
    if isinstance(value, str):
        text = f'<{prefix}t xml:space="preserve">{escape(escaped(value))}</{prefix}t>'
        return f'<{prefix}c r="{place}"{style} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
    return "" if value is None else f'<{prefix}c r="{place}"><{prefix}v>{value}</{prefix}v></{prefix}c>'


def _with_cells(sheet: str, last: int, values: dict[int, list[Any]], header: int | None) -> str:
    number = 0

    def widened(row: re.Match[str]) -> str:
        nonlocal number
        place = re.search(r"\br=.(\d+)", row[2])
        number = int(place[1]) if place else number + 1
        if number not in values:
            return row[0]
        prefix, cells, end = row[1], list(_cells(row[3])), last + len(values[number])
        before = [cell for column, cell in cells if column <= last]
        style = re.search(r" s=.\d+.", before[-1][2]) if number == header else None
        new = [
            _new_cell(prefix, f"{_letters(column)}{number}", value, style[0] if style else "")
            for column, value in enumerate(values[number], last + 1)
        ]
        content = "".join([*(cell[0] for cell in before), *new, *(cell[0] for column, cell in cells if column > end)])
        attributes = re.sub(r""" spans=["'][^"']*.""", "", row[2])
        return f"<{prefix}row{attributes}>{content}</{prefix}row>"

    return _ROW.sub(widened, sheet)


def _stretched(xml: str, tags: str, first_column: int, end: int) -> str:
    """Move the right edge of each such range that reaches `first_column` out to `end`."""

    def stretch(match: re.Match[str]) -> str:
        return match[1] + _letters(end) if first_column <= _column(match[2]) < end else match[0]

    return re.sub(rf"(<(?:\w+:)?(?:{tags})\b[^>]*?\bref=.\w+:)([A-Z]+)", stretch, xml)


def _with_table_columns(xml: str, last: int, header: int, names: list[str]) -> str:
    """An Excel table that ends at the last column takes in the new ones, so that sorting it keeps rows together."""
    if not re.search(rf"table\b[^>]*?\bref=.[A-Z]+{header}:{_letters(last)}\d", xml):
        return xml
    ids = [int(found) for found in re.findall(r"tableColumn\b[^>]*?\bid=.(\d+)", xml)]
    xml = re.sub(r"(tableColumns count=.)\d+", rf"\g<1>{len(ids) + len(names)}", xml)
    new = "".join(rf'<\1tableColumn id="{n}" name="{name}"/>' for n, name in enumerate(names, max(ids) + 1))
    xml = re.sub(r"</((?:\w+:)?)tableColumns>", rf"{new}\g<0>", xml)
    return _stretched(xml, "table|autoFilter|sortState", last, last + len(names))


def _tables_of(archive: zipfile.ZipFile, sheet: str) -> list[str]:
    folder, name = posixpath.split(sheet)
    if (links := f"{folder}/_rels/{name}.rels") not in archive.namelist():
        return []
    found = [link.attrib for link in ElementTree.fromstring(archive.read(links))]
    targets = [link["Target"] for link in found if link["Type"].endswith("/table")]
    return [posixpath.normpath(posixpath.join(folder, target)).lstrip("/") for target in targets]


def add_columns(source: Path, path: Path, table: Table, names: list[str], values: dict[int, list[Any]]) -> None:
    """Copy `source` to `path`, with `values`, by row number, after the last column that the table's sheet uses."""
    header = table.header.number if table.header else None
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        sheet = old.read(table.sheet).decode()
        last = _last_column(sheet)
        sheet = _with_cells(sheet, last, values | ({header: names} if header else {}), header)
        sheet = _stretched(sheet, "autoFilter|sortState", last, last + len(names))
        changed = {table.sheet: _stretched(sheet, "dimension", 1, last + len(names))}
        if header:
            for part in _tables_of(old, table.sheet):
                changed[part] = _with_table_columns(old.read(part).decode(), last, header, names)
        for name in old.namelist():
            new.writestr(name, changed.get(name) or old.read(name))
