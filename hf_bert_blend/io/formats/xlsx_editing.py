"""Changing an xlsx workbook's XML as text, so that all else in it stays as it was.

Saving through openpyxl would drop charts and the stored results of formulas, and round long numbers.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.utils import column_index_from_string, range_boundaries

from .budget import Budget
from .table import Cell
from .xlsx import Range, Sheet, Xlsx, links_of

BYTES = "latin-1"  # a byte for each character, where one emoji would make a whole sheet take four
_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SELECTED = re.compile(r"""\stabSelected=["'](1|true)["']""")
_TYPES = "[Content_Types].xml"
_SHEET_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"
_CHAIN = "calcChain.xml"


def escaped(text: str) -> str:
    """Spell the characters that XML cannot hold as Excel spells them."""
    return _UNWRITABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def as_xml(text: str) -> str:
    """Escape a text for a part, in which each character stands for a byte of UTF-8."""
    return escape(escaped(text)).encode().decode(BYTES)


def rows_in(sheet: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield each row with its number. A row or a cell that gives no place follows the one before it."""
    number = 0
    for row in _ROW.finditer(sheet):
        place = re.search(r"\br=.(\d+)", row[2])
        yield (number := int(place[1]) if place else number + 1), row


def cells_in(row: re.Match[str]) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(row[3] or ""):
        place = re.search(r"\br=.([A-Z]+)", cell[2])
        yield (column := column_index_from_string(place[1]) if place else column + 1), cell


def ranges_in(xml: str, tags: str) -> list[Range]:
    return list(map(range_boundaries, re.findall(rf"<(?:\w+:)?(?:{tags})\b[^>]*?\bref=.([A-Z]+\d+:[A-Z]+\d+)", xml)))


def new_cell(place: str, value: Cell, prefix: str = "", style: str = "") -> str:
    """Return a cell's XML, with the sheet's `prefix` on each tag. Text is never a formula."""
    if isinstance(value, str):
        text = f'<{prefix}t xml:space="preserve">{as_xml(value)}</{prefix}t>'
        return f'<{prefix}c r="{place}"{style} t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
    if isinstance(value, bool):
        return f'<{prefix}c r="{place}" t="b"><{prefix}v>{value:d}</{prefix}v></{prefix}c>'
    return "" if value is None else f'<{prefix}c r="{place}"><{prefix}v>{value}</{prefix}v></{prefix}c>'


class XlsxEditor(Xlsx):
    """A copy of a workbook, whose parts are got and set as text, by their names."""

    def __init__(self, path: Path) -> None:
        super().__init__(ZipFile(BytesIO(path.read_bytes())), Budget(path))
        self._changed: dict[str, str] = {}

    def __getitem__(self, part: str) -> str:
        return self._changed.get(part) or self.archive.read(part).decode(BYTES)

    def __setitem__(self, part: str, xml: str) -> None:
        self._changed[part] = xml

    def _replace(self, part: str, pattern: str, replacement: str, count: int = 0) -> None:
        self[part] = re.sub(pattern, replacement, self[part], count=count)

    def _insert(self, part: str, parent: str, element: str, is_first: bool = False) -> None:
        edge = re.search(rf"<{'' if is_first else '/'}((?:\w+:)?){parent}\b[^>]*>", xml := self[part])
        assert edge
        at = edge.end() if is_first else edge.start()
        self[part] = f"{xml[:at]}<{edge[1]}{element}/>{xml[at:]}"

    def rename(self, old: str, new: str) -> None:
        """Rename any such sheet, in the names of its filter and its print area too. Formulas keep the old name."""
        self.sheets = [sheet._replace(name=new) if sheet.name == old else sheet for sheet in self.sheets]
        spelt = (escape(old, False), escape(old, False).replace("'", "&apos;"), escape(old))
        names = "|".join(re.escape(name.encode().decode(BYTES)) for name in spelt)
        self._replace(self.book, f"""(?<=["';])({names})(?=["'&])""", new)

    def put_sheet(self, name: str, content: str, is_first: bool = False, is_visible: bool = True) -> Sheet:
        """Add a sheet with this content, or replace the one of that name."""
        is_strict = "purl.oclc.org" in self[self.book]  # Strict Open XML has namespaces of its own
        root, year = ("purl.oclc.org/ooxml", "") if is_strict else ("schemas.openxmlformats.org", "/2006")
        if not (sheet := next((sheet for sheet in self.sheets if sheet.name == name), None)):
            relations = f"http://{root}/officeDocument{year}/relationships"
            number = 1 + max(map(int, re.findall(r"sheetId=.(\d+)", self[self.book])))
            link = f"bertBlend{number}"
            target = f"worksheets/{link}.xml"
            sheet = Sheet(name, is_visible, posixpath.join(posixpath.dirname(self.book), target))
            self.sheet_parts[link] = sheet.part
            listing = f'name="{as_xml(name)}" sheetId="{number}" state="{"visible" if is_visible else "hidden"}"'
            self._insert(self.book, "sheets", f'sheet {listing} xmlns:r="{relations}" r:id="{link}"', is_first)
            relation = f'Relationship Id="{link}" Type="{relations}/worksheet" Target="{target}"'
            self._insert(links_of(self.book), "Relationships", relation)
            self._insert(_TYPES, "Types", f'Override PartName="/{sheet.part}" ContentType="{_SHEET_TYPE}"')
            # A filter's or a print area's name knows its sheet by its position.
            self[self.book] = re.sub(r"(?<=localSheetId=.)\d+", lambda at: str(int(at[0]) + is_first), self[self.book])
        self[sheet.part] = f'<worksheet xmlns="http://{root}/spreadsheetml{year}/main">{content}</worksheet>'
        return sheet

    def open_on(self, sheet: Sheet) -> None:
        """Make the workbook open on a visible sheet. No other stays selected, or Excel would type into both."""
        if not sheet.is_visible:
            return
        links = re.findall(r"""<(?:\w+:)?sheet\b[^>]*?:id=["']([^"']+)""", self[self.book])
        position = list(map(self.sheet_parts.get, links)).index(sheet.part)
        self._replace(self.book, r"""\s(activeTab|firstSheet)=["']\d+["']""", "")
        if "workbookView" not in self[self.book]:
            self._replace(self.book, r"<((?:\w+:)?)sheets\b", r"<\1bookViews><\1workbookView/></\1bookViews>\g<0>")
        self._replace(self.book, r"<(?:\w+:)?workbookView\b", rf'\g<0> activeTab="{position}"', count=1)
        for other in self.sheets:
            if other != sheet and _SELECTED.search(xml := self[other.part]):
                self[other.part] = _SELECTED.sub("", xml, count=1)

    def save(self, path: Path, streamed: Mapping[str, Iterable[str]]) -> None:
        """Write the workbook. The `streamed` parts are given a piece at a time, in place of those that it has."""
        # Excel builds the calculation chain again, but calls a file damaged if it names a formula that is gone.
        for part in (_TYPES, links_of(self.book)):
            self._replace(part, rf"<[^<>]*{_CHAIN}[^<>]*/>", "")
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            for part in dict.fromkeys([*self.archive.namelist(), *self._changed]):
                if not part.endswith(_CHAIN):
                    with archive.open(part, "w") as file:
                        file.writelines(piece.encode(BYTES) for piece in streamed.get(part) or [self[part]])
