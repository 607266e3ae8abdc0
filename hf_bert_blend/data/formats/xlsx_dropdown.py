"""A dropdown on one column of a workbook that has been written. Other values can still be typed there."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Sequence
from html import escape
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.utils import get_column_letter

from .budget import Budget
from .sheet_xml import BYTES, escaped, new_cell
from .xlsx import Xlsx, linked_parts

CHOICES_SHEET = "bert-blend labels"  # hidden, for a list that is too long to stand in the rule itself
_LONGEST_LIST = 255
_TYPES = "[Content_Types].xml"
# In a sheet, these stand before the rules.
_EARLIER = "sheetData|sheetCalcPr|sheetProtection|protectedRanges|scenarios|autoFilter|sortState|dataConsolidate"
_EARLIER += "|customSheetViews|mergeCells|phoneticPr|conditionalFormatting"
_RULES = re.compile(r"<((?:\w+:)?)dataValidations\b([^>]*?)(?:/>|>(.*?)</\1dataValidations>)", re.DOTALL)
_RULE = re.compile(r"<((?:\w+:)?)dataValidation\b[^>]*?(?:/>|>.*?</\1dataValidation>)", re.DOTALL)


def _with_rule(sheet: str, column: str, rows: tuple[int, int], source: str) -> str:
    """In place of any earlier one for that column, which Excel may have moved into an extension."""
    head, end, prefix, tail = re.split(r"(</((?:\w+:)?)sheetData>)", sheet, maxsplit=1)
    on_column = re.compile(rf"""sqref(?:=.|>)(?:{column}\d+[: ]?)+["'<]""")
    rule = f'<{prefix}dataValidation type="list" allowBlank="1" sqref="{column}{rows[0]}:{column}{rows[1]}">'
    rule += f"<{prefix}formula1>{escape(source, False)}</{prefix}formula1></{prefix}dataValidation>"

    def mended(block: re.Match[str]) -> str:
        rules = [found[0] for found in _RULE.finditer(block[3] or "") if not on_column.search(found[0])]
        rules += [rule.encode().decode(BYTES)] if block[1] == prefix else []
        start = re.sub(r"\scount=.\d+.", "", block[2]) + f' count="{len(rules)}"'
        return f"<{block[1]}dataValidations{start}>{''.join(rules)}</{block[1]}dataValidations>" if rules else ""

    tail = end + tail
    if f"<{prefix}dataValidations" not in tail:
        *_, last = re.finditer(rf"</{prefix}(?:{_EARLIER})>|<{prefix}(?:{_EARLIER})\b[^>]*/>", tail)
        tail = f"{tail[: last.end()]}<{prefix}dataValidations/>{tail[last.end() :]}"
    tail = re.sub(r"<((?:\w+:)?)ext\b[^>]*>\s*</\1ext>", "", _RULES.sub(mended, tail))
    return head + re.sub(r"<((?:\w+:)?)extLst>\s*</\1extLst>", "", tail)


def _before_end(xml: bytes, tag: str, element: str) -> bytes:
    """With one more child of `tag`."""
    return re.sub(rf"</((?:\w+:)?){tag}>".encode(), rf"<\g<1>{element}/>\g<0>".encode(), xml, count=1)


def _choices_parts(archive: ZipFile, budget: Budget, choices: Sequence[str]) -> dict[str, bytes]:
    """The hidden sheet and, if it is new, the parts that must list it."""
    [book] = linked_parts(archive, budget, "", "officeDocument").values()
    folder, name = posixpath.split(book)
    links = posixpath.join(folder, "_rels", f"{name}.rels")
    # Strict Open XML has namespaces of its own, so they are taken from the workbook.
    is_strict = b"purl.oclc.org" in archive.read(book)
    root, year = ("http://purl.oclc.org/ooxml", "") if is_strict else ("http://schemas.openxmlformats.org", "/2006")
    relations = f"{root}/officeDocument{year}/relationships"
    cells = (f'<row r="{row}">{new_cell("", f"A{row}", label, "")}</row>' for row, label in enumerate(choices, 1))
    sheet = f'<worksheet xmlns="{root}/spreadsheetml{year}/main"><sheetData>{"".join(cells)}</sheetData></worksheet>'
    for found in Xlsx(archive, budget).sheets:
        if found.name == CHOICES_SHEET:
            return {str(found.part): sheet.encode()}
    target = "worksheets/bertBlendLabels.xml"
    part = posixpath.join(folder, target)
    number = 1 + max(map(int, re.findall(rb"sheetId=.(\d+)", archive.read(book))))
    listing = f'sheet name="{CHOICES_SHEET}" sheetId="{number}" state="hidden" xmlns:r="{relations}" r:id="labels"'
    link = f'Relationship Id="labels" Type="{relations}/worksheet" Target="{target}"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.worksheet+xml"
    return {
        part: sheet.encode(),
        book: _before_end(archive.read(book), "sheets", listing),
        links: _before_end(archive.read(links), "Relationships", link),
        _TYPES: _before_end(archive.read(_TYPES), "Types", f'Override PartName="/{part}" ContentType="{kind}"'),
    }


def add_dropdown(path: Path, part: str, column: int, rows: tuple[int, int], choices: Sequence[str]) -> None:
    """`part` is the sheet's place in the archive, and `rows` are the first and the last."""
    listed = escaped(",".join(choices))
    # A choice from such a list is entered as if it were typed, so it must not look like a formula, a number or a date.
    fits = len(listed.encode("utf-16-le")) <= 2 * _LONGEST_LIST
    fits = fits and all(re.fullmatch(r'[^\W\d][^,;"\n]*', choice) for choice in choices)
    source = f'"{listed}"' if fits else f"'{CHOICES_SHEET}'!$A$1:$A${len(choices)}"
    with tempfile.TemporaryFile(dir=path.parent) as before:
        with path.open("rb") as file:
            shutil.copyfileobj(file, before)
        with ZipFile(before) as old:
            changed = {} if fits else _choices_parts(old, Budget(path), choices)
            sheet = old.read(part).decode(BYTES)
            changed[part] = _with_rule(sheet, get_column_letter(column), rows, source).encode(BYTES)
            with ZipFile(path, "w", ZIP_DEFLATED) as new:
                for name in dict.fromkeys([*old.namelist(), *changed]):
                    new.writestr(name, changed.get(name) or old.read(name))
