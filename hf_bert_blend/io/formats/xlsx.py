"""The filled cells of an xlsx workbook, as its user sees them.

calamine gives neither number formats nor formulas, and like openpyxl it fills the whole rectangle that a sheet spans.
Tags are matched without their namespace, which is all that sets Strict Open XML apart.
"""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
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
    part: str = ""  # its place in the archive


def _pruned(element: Element, tags: tuple[str, ...]) -> Element:
    """Drop all that has been read, and return the element that the parser is in."""
    if not len(element) or element.tag.rpartition("}")[2] in tags:
        return element
    del element[:-1]
    return _pruned(element[0], tags)


def _string(item: Element) -> str:
    return unescape("".join(run.text or "" for run in [*item.findall("t"), *item.findall("r/t")]))


def links_of(part: str) -> str:
    """Return the name of the part that lists those to which this one links."""
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


class Xlsx:
    def __init__(self, archive: ZipFile, budget: Budget) -> None:
        self.budget = budget
        self.archive = archive
        self.sheets = []
        self._epoch = WINDOWS_EPOCH
        self._is_stale = False
        [self.book] = self.linked("", "officeDocument").values()
        self.sheet_parts = self.linked(self.book, "worksheet")
        for item in self._elements(self.book, "sheet", "workbookPr", "calcPr"):
            self._epoch = MAC_EPOCH if item.get("date1904") in ("1", "true") else self._epoch
            self._is_stale |= item.get("fullCalcOnLoad") in ("1", "true")
            if part := next((self.sheet_parts.get(link) for key, link in item.items() if key.endswith("}id")), None):
                self.sheets.append(Sheet(item.attrib["name"], item.get("state", "visible") == "visible", part))

    def _elements(self, part: str, *tags: str) -> Iterator[Element]:
        """Yield each element with one of these tags, holding no more than that one in memory."""
        builder = TreeBuilder()
        held = 0
        top = current = builder.start("top", {})

        def read(least: int) -> bytes:
            nonlocal current, held
            if (inside := _pruned(top, tags)) is not current:
                current = inside
                held = 0
            chunk = file.read(max(least, held // 30))  # the parser may scan an unfinished tag again each time
            if not len(top) and not _PLAIN_START.match(chunk.replace(b"\0", b"")):
                raise ValueError(f"{part} is not plain XML")
            self.budget.spend(size := len(chunk) + ITEM * chunk.count(b"<"))
            if (held := held + size + ITEM * chunk.count(b"=")) > _LARGEST_ELEMENT:
                raise BertBlendError(
                    f"{self.budget.path} has a row or other item in {part} that expands to over the limit of "
                    f"{_LARGEST_ELEMENT / 1e6:,.0f} MB. Delete it, or save the sheet as CSV."
                )
            return chunk

        with self.archive.open(part) as file:
            for _, element in iterparse(SimpleNamespace(read=read), ["end"], XMLParser(target=builder)):
                element.tag = element.tag.rpartition("}")[2]
                if element.tag in tags:
                    yield element

    def linked(self, part: str, kind: str) -> dict[str, str]:
        """Return the parts of one kind that this part links to, by the id of the link."""
        links = self._elements(links_of(part), "Relationship") if links_of(part) in self.archive.namelist() else ()
        targets = {
            link.attrib["Id"]: link.attrib["Target"] for link in links if link.attrib["Type"].endswith(f"/{kind}")
        }
        folder = posixpath.dirname(part)
        return {link: posixpath.normpath(posixpath.join(folder, to)).lstrip("/") for link, to in targets.items()}

    @cached_property
    def _strings(self) -> list[str]:
        parts = self.linked(self.book, "sharedStrings").values()
        return [_string(item) for part in parts for item in self._elements(part, "si")]

    @cached_property
    def _formats(self) -> dict[str | None, str]:
        """The codes that change what a number means, by style."""
        formats: dict[str | None, str] = {}
        codes = dict(BUILTIN_FORMATS)
        parts = self.linked(self.book, "styles").values()
        for group in (group for part in parts for group in self._elements(part, "numFmts", "cellXfs")):
            for index, item in enumerate(group):
                number = int(item.get("numFmtId", 0))
                code = codes[number] = item.get("formatCode", codes.get(number, ""))
                if group.tag == "cellXfs" and (re.fullmatch("00+", code) or is_date_format(code)):
                    formats[str(index)] = code
        return formats

    def _value(self, cell: Element) -> Cell:
        kind = cell.get("t", "n")
        text = cell.findtext("v")
        formula = cell.findtext("f")
        # A program that computes nothing stores no result, or stores 0 and asks for a recalculation.
        if formula is not None and kind == "n" and (not text or (text == "0" and self._is_stale)):
            return Uncomputed(f"={formula}")
        if (inline := cell.find("is")) is not None:
            return _string(inline)
        if not text or kind in ("str", "e", "inlineStr"):
            return text and unescape(text)
        if kind != "n":
            return self._strings[int(text)] if kind == "s" else text == "1" if kind == "b" else from_ISO8601(text)
        number = int(text) if text.lstrip("-").isdigit() else float(text)
        if (code := self._formats.get(cell.get("s"))) and not code.strip("0"):
            return f"{number:0{len(code)}.0f}" if number % 1 == 0 else number
        return from_excel(number, self._epoch, is_timedelta_format(code)) if code and 0 <= number < 2.9e6 else number

    def totals_rows(self, sheet: Sheet) -> list[int]:
        """Return the last row of each Excel table that shows its totals."""
        tables = (
            table for part in self.linked(sheet.part, "table").values() for table in self._elements(part, "table")
        )
        return [range_boundaries(table.attrib["ref"])[3] for table in tables if table.get("totalsRowCount") == "1"]

    def read(self, sheet: Sheet, most_rows: int | None = None) -> tuple[Cells, list[Range]]:
        """Return the filled cells, and the merged ranges."""
        cells: Cells = {}
        merged = []
        number = 0
        for element in self._elements(sheet.part, "row", "mergeCell"):
            if element.tag == "mergeCell":
                left, top, right, bottom = (edge or 0 for edge in range_boundaries(element.attrib["ref"]))
                merged.append((left, top, right, bottom))
                continue
            number = int(element.get("r", number + 1))
            column = 0
            for cell in element:
                place = cell.get("r")
                column = column_index_from_string(place.rstrip("0123456789")) if place else column + 1
                if len(cell) and (value := self._value(cell)) not in (None, ""):
                    cells.setdefault(number, {})[column] = value
            if len(cells) == most_rows:
                break
        return cells, merged
