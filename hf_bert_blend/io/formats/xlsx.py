"""The filled cells of an xlsx workbook, as its user sees them.

calamine gives neither number formats nor formulas, and like openpyxl it fills the whole rectangle that a sheet spans.
Tags are matched without their namespace, which is all that sets Strict Open XML apart.
"""

import posixpath
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, iterparse
from zipfile import ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

from ...base.errors import BertBlendError
from .budget import ITEM, Budget
from .table import Cell, Uncomputed

_LARGEST_ELEMENT = 150_000_000  # as a budget counts. Excel's fullest list of styles takes about 100 MB
# A document type can define text that expands without end, and no workbook may have one.
_PLAIN_START = re.compile(rb"[^<]*(?><\?.*?\?>\s*|<!--.*?-->\s*)*+<\w", re.DOTALL)

# Rows and columns count from 1. A range is its left, top, right and bottom.
Cells = dict[int, dict[int, Cell]]
Range = tuple[int, int, int, int]


class Sheet(NamedTuple):
    name: str
    is_visible: bool
    part: str | None = None  # its place in the archive


def _pruned(element: Element, tags: tuple[str, ...]) -> Element:
    """Drop all that has been read. Returns the element that the parser is in."""
    if not len(element) or element.tag.rpartition("}")[2] in tags:
        return element
    del element[:-1]
    return _pruned(element[0], tags)


def _elements(archive: ZipFile, budget: Budget, part: str, *tags: str) -> Iterator[Element]:
    builder = TreeBuilder()
    held = 0
    top = current = builder.start("top", {})

    def read(least: int) -> bytes:
        """More for the parser, if the limits allow. It may scan an unfinished tag again each time."""
        nonlocal current, held
        if (inside := _pruned(top, tags)) is not current:
            current = inside
            held = 0
        chunk = file.read(max(least, held // 30))
        if not len(top) and not _PLAIN_START.match(chunk.replace(b"\0", b"")):
            raise ValueError(f"{part} is not plain XML")
        budget.spend(size := len(chunk) + ITEM * chunk.count(b"<"))
        if (held := held + size + ITEM * chunk.count(b"=")) > _LARGEST_ELEMENT:
            raise BertBlendError(
                f"{budget.path} has a row or other item in {part} that expands to over the limit of "
                f"{_LARGEST_ELEMENT / 1e6:,.0f} MB. Delete it, or save the sheet as CSV."
            )
        return chunk

    with archive.open(part) as file:
        for _, element in iterparse(SimpleNamespace(read=read), ["end"], XMLParser(target=builder)):
            element.tag = element.tag.rpartition("}")[2]
            if element.tag in tags:
                yield element


def linked_parts(archive: ZipFile, budget: Budget, part: str, kind: str) -> dict[str, str]:
    folder, name = posixpath.split(part)
    if (links := posixpath.join(folder, "_rels", f"{name}.rels")) not in archive.namelist():
        return {}
    return {
        link.attrib["Id"]: posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
        for link in _elements(archive, budget, links, "Relationship")
        if link.attrib["Type"].endswith(f"/{kind}")
    }


def _string(item: Element) -> str:
    return unescape("".join(run.text or "" for run in [*item.findall("t"), *item.findall("r/t")]))


class Xlsx:
    def __init__(self, archive: ZipFile, budget: Budget) -> None:
        self.budget = budget
        self.archive = archive
        self.sheets = []
        self.epoch = WINDOWS_EPOCH
        self.is_stale = False
        [book] = linked_parts(archive, budget, "", "officeDocument").values()
        parts = linked_parts(archive, budget, book, "worksheet")
        for found in _elements(archive, budget, book, "sheet", "workbookPr", "calcPr"):
            self.epoch = MAC_EPOCH if found.get("date1904") in ("1", "true") else self.epoch
            self.is_stale |= found.get("fullCalcOnLoad") in ("1", "true")
            if part := next((parts.get(value) for key, value in found.items() if key.endswith("}id")), None):
                self.sheets.append(Sheet(found.attrib["name"], found.get("state", "visible") == "visible", part))
        strings, styles = (linked_parts(archive, budget, book, kind).values() for kind in ("sharedStrings", "styles"))
        self.strings = [_string(item) for part in strings for item in _elements(archive, budget, part, "si")]
        self.formats: dict[str | None, str] = {}  # by style, those that change what a number means
        codes = dict(BUILTIN_FORMATS)
        for found in (found for part in styles for found in _elements(archive, budget, part, "numFmts", "cellXfs")):
            for index, item in enumerate(found):
                number = int(item.get("numFmtId", 0))
                code = codes[number] = item.get("formatCode", codes.get(number, ""))
                if found.tag == "cellXfs" and (re.fullmatch("00+", code) or is_date_format(code)):
                    self.formats[str(index)] = code

    def _value(self, cell: Element) -> Cell:
        kind = cell.get("t", "n")
        text = cell.findtext("v")
        formula = cell.findtext("f")
        # A program that computes nothing stores no result, or stores 0 and asks for a recalculation.
        if formula is not None and kind == "n" and (not text or (text == "0" and self.is_stale)):
            return Uncomputed(f"={formula}")
        if (inline := cell.find("is")) is not None:
            return _string(inline)
        if not text or kind in ("str", "e", "inlineStr"):
            return text and unescape(text)
        if kind != "n":
            return self.strings[int(text)] if kind == "s" else text == "1" if kind == "b" else from_ISO8601(text)
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if (code := self.formats.get(cell.get("s"))) and not code.strip("0"):
            return f"{number:0{len(code)}.0f}" if number % 1 == 0 else number
        return from_excel(number, self.epoch, is_timedelta_format(code)) if code and 0 <= number < 2.9e6 else number

    def totals_rows(self, sheet: Sheet) -> list[int]:
        """The last row of each Excel table that shows its totals."""
        tables = map(self.archive.read, linked_parts(self.archive, self.budget, str(sheet.part), "table").values())
        starts = (start for xml in tables for start in re.findall(rb"<[^<>]*totalsRowCount=.1[^>]*", xml))
        return [int(row) for start in starts for row in re.findall(rb"\sref=.\w+:[A-Z]+(\d+)", start)]

    def read(self, sheet: Sheet, most_rows: int | None = None) -> tuple[Cells, list[Range]]:
        """The filled cells, and the merged ranges."""
        cells: Cells = {}
        merged = []
        number = 0
        for found in _elements(self.archive, self.budget, str(sheet.part), "row", "mergeCell"):
            if found.tag == "mergeCell":
                left, top, right, bottom = (edge or 0 for edge in range_boundaries(found.attrib["ref"]))
                merged.append((left, top, right, bottom))
                continue
            number = int(found.get("r", number + 1))
            column = 0
            for cell in found:
                place = cell.get("r")
                column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
                if len(cell) and (value := self._value(cell)) not in (None, ""):
                    cells.setdefault(number, {})[column] = value
            if len(cells) == most_rows:
                break
        return cells, merged
