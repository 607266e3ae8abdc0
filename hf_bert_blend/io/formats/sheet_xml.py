"""The rows and cells of a worksheet's XML, as text that can be edited in place."""

import re
from collections.abc import Iterator
from html import escape

from openpyxl.utils import column_index_from_string, range_boundaries

from .table import Cell

_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
BYTES = "latin-1"  # a byte for each character, where one emoji would make a whole sheet take four


def escaped(text: str) -> str:
    """With the characters that XML cannot hold spelt as Excel spells them."""
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def rows_in(sheet: str) -> Iterator[tuple[int, re.Match[str]]]:
    """A row or a cell that gives no place follows the one before it."""
    number = 0
    for row in _ROW.finditer(sheet):
        place = re.search(r"\br=.(\d+)", row[2])
        yield (number := int(place[1]) if place else number + 1), row


def cells_in(row: re.Match[str]) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(row[3] or ""):
        place = re.search(r"\br=.([A-Z]+)", cell[2])
        yield (column := column_index_from_string(place[1]) if place else column + 1), cell


def ranges_in(xml: str, tags: str) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of each."""
    found = re.findall(rf"<(?:\w+:)?(?:{tags})\b[^>]*?\bref=.([A-Z]+\d+:[A-Z]+\d+)", xml)
    return [range_boundaries(reference) for reference in found]


def new_cell(prefix: str, place: str, value: Cell, style: str) -> str:
    if isinstance(value, str):
        text = f'<{prefix}t xml:space="preserve">{escape(escaped(value))}</{prefix}t>'
        return f'<{prefix}c r="{place}"{style} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
    if isinstance(value, bool):
        return f'<{prefix}c r="{place}" t="b"><{prefix}v>{value:d}</{prefix}v></{prefix}c>'
    return "" if value is None else f'<{prefix}c r="{place}"><{prefix}v>{value}</{prefix}v></{prefix}c>'
