"""The list of a workbook's sheets: adding one, and choosing the one that it opens on."""

import posixpath
import re
from html import escape
from zipfile import ZipFile

from .budget import Budget
from .xlsx import Xlsx, linked_parts

_TYPES = "[Content_Types].xml"
_KIND = "application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"
_SELECTED = re.compile(rb"""\stabSelected=["'](1|true)["']""")


class Parts(dict[str, bytes]):
    """The parts of a workbook that have changed. Any other is read from the archive."""

    def __init__(self, archive: ZipFile, budget: Budget) -> None:
        self.archive = archive
        self.sheets = Xlsx(archive, budget).sheets
        [self.book] = linked_parts(archive, budget, "", "officeDocument").values()
        self.ids = {part: link for link, part in linked_parts(archive, budget, self.book, "worksheet").items()}

    def __missing__(self, name: str) -> bytes:
        return self.archive.read(name)

    def _insert(self, name: str, tag: str, element: str, is_first: bool = False) -> None:
        found = re.search(rf"<{'' if is_first else '/'}((?:\w+:)?){tag}\b[^>]*>".encode(), xml := self[name])
        assert found
        at = found.end() if is_first else found.start()
        self[name] = xml[:at] + b"<" + found[1] + element.encode() + b"/>" + xml[at:]

    def rename(self, old: str, new: str) -> None:
        """In the list of sheets, and in the names of its filter and its print area. Formulas keep the old name."""
        self.sheets = [sheet._replace(name=new) if sheet.name == old else sheet for sheet in self.sheets]
        spelt = "|".join(map(re.escape, (escape(old, False), escape(old, False).replace("'", "&apos;"), escape(old))))
        self[self.book] = re.sub(f"""(?<=["';])({spelt})(?=["'&])""".encode(), new.encode(), self[self.book])

    def put_sheet(self, name: str, content: bytes, is_first: bool = False, state: str = "visible") -> str:
        """Add a sheet with this content, or replace the one of that name. Returns its part."""
        # Strict Open XML has namespaces of its own.
        is_strict = b"purl.oclc.org" in self[self.book]
        root, year = ("purl.oclc.org/ooxml", "") if is_strict else ("schemas.openxmlformats.org", "/2006")
        part = next((sheet.part for sheet in self.sheets if sheet.name == name), None)
        if part is None:
            folder, file = posixpath.split(self.book)
            relations = f"http://{root}/officeDocument{year}/relationships"
            number = 1 + max(map(int, re.findall(rb"sheetId=.(\d+)", self[self.book])))
            target = f"worksheets/bertBlend{number}.xml"
            part = posixpath.join(folder, target)
            link = self.ids[part] = f"bertBlend{number}"
            listing = f'name="{escape(name)}" sheetId="{number}" state="{state}" xmlns:r="{relations}" r:id="{link}"'
            self._insert(self.book, "sheets", f"sheet {listing}", is_first)
            relation = f'Relationship Id="{link}" Type="{relations}/worksheet" Target="{target}"'
            self._insert(posixpath.join(folder, "_rels", f"{file}.rels"), "Relationships", relation)
            self._insert(_TYPES, "Types", f'Override PartName="/{part}" ContentType="{_KIND}"')
            # A filter's or a print area's name knows its sheet by its position.
            places = re.compile(rb"(?<=localSheetId=.)\d+")
            self[self.book] = places.sub(lambda place: b"%d" % (int(place[0]) + is_first), self[self.book])
        self[part] = f'<worksheet xmlns="http://{root}/spreadsheetml{year}/main">'.encode() + content + b"</worksheet>"
        return part

    def open_on(self, part: str) -> None:
        """No other sheet stays selected, or Excel would type into both."""
        if any(sheet.part == part and not sheet.is_visible for sheet in self.sheets):
            return
        book = re.sub(rb"""\s(activeTab|firstSheet)=["']\d+["']""", b"", self[self.book])
        place = re.findall(rb"""<(?:\w+:)?sheet\b[^>]*?:id=["']([^"']+)""", book).index(self.ids[part].encode())
        if b"workbookView" not in book:
            book = re.sub(rb"<((?:\w+:)?)sheets\b", rb"<\1bookViews><\1workbookView/></\1bookViews>\g<0>", book)
        self[self.book] = re.sub(rb"<(?:\w+:)?workbookView\b", rb'\g<0> activeTab="%d"' % place, book, count=1)
        for other in (str(sheet.part) for sheet in self.sheets if sheet.part != part):
            if _SELECTED.search(xml := self[other]):
                self[other] = _SELECTED.sub(b"", xml, count=1)
