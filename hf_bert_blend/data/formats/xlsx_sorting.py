"""A worksheet's rows put in another order, with their formats and links, where that changes what no cell means."""

import re
from collections.abc import Collection
from html import unescape

from openpyxl.formula.tokenizer import TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.utils import get_column_letter

from .sheet_xml import cells_in, ranges_in, rows_in

_FORMULA = re.compile(r"<((?:\w+:)?)f\b([^>]*?)(?:/>|>(.*?)</\1f>)", re.DOTALL)
_PLACE = re.compile(r"""\s+(?:r|spans)=["'][^"']*.""")
_LINK = re.compile(r"""(<(?:\w+:)?hyperlink\b[^>]*?\bref=.[A-Z]+)(\d+)(?=["'])""")
_RELATIVE_ROW = re.compile(r"(?<![\w.])\$?[A-Z]{1,3}(\d+)(?![\w(])")
_FAR_ROW = 500_000  # to which formulas are moved to be compared, with room above and below


class Unsortable(Exception):
    """It says why."""


def _general_form(cell: re.Match[str], number: int, shared: dict[str, str]) -> str | None:
    """The same for formulas that were filled down a column. None for a cell without one."""
    formula = _FORMULA.search(cell[3] or "")
    if not formula:
        return None
    group = re.search(r"\bsi=.(\d+)", formula[2])
    if not formula[3]:
        return shared.get(group[1] if group else "", f"unknown on {number}")
    try:
        form = Translator(f"={unescape(formula[3])}", f"A{number}").translate_formula(f"A{_FAR_ROW}")
    except (TokenizerError, TranslatorError):
        form = f"unknown on {number}"
    if set(_RELATIVE_ROW.findall(form)) - {str(_FAR_ROW)}:
        form = f"looks at other rows from {number}"
    return shared.setdefault(group[1], form) if group else form


def _check(sheet: str, rows: dict[int, re.Match[str]], moved: set[int], replaced: Collection[int]) -> None:
    if any(
        not moved.isdisjoint(range(top, bottom + 1)) for _, top, _, bottom in ranges_in(sheet, "mergeCell|hyperlink")
    ):
        raise Unsortable("some of their cells are merged")
    shared: dict[str, str] = {}
    kinds = set()
    used: set[int] = set()
    for number, row in rows.items():
        cells = {column: cell for column, cell in cells_in(row) if cell[3]}
        forms = {(column, form) for column, cell in cells.items() if (form := _general_form(cell, number, shared))}
        if number in moved:
            kinds.add(frozenset(form for form in forms if form[0] not in replaced))
        used |= cells.keys() if number <= max(moved) else set()
    if len(kinds) > 1:
        raise Unsortable("their formulas differ from row to row, or look at other rows")
    if max(used) - min(used) >= len(used):
        raise Unsortable("other cells stand beside the table")


def _moved(row: re.Match[str], slot: re.Match[str], number: int) -> str:
    """`row` in the place of `slot`. The formulas, which are alike, stay where they are, and their results move."""
    formulas = {column: found[0] for column, cell in cells_in(slot) if (found := _FORMULA.search(cell[3] or ""))}
    cells = []
    for column, cell in cells_in(row):
        content = formulas.get(column, "") + _FORMULA.sub("", cell[3] or "")
        place = f' r="{get_column_letter(column)}{number}"'
        cells.append(f"<{cell[1]}c{place}{_PLACE.sub('', cell[2])}>{content}</{cell[1]}c>")
    return f'<{row[1]}row r="{number}"{_PLACE.sub("", row[2])}>{"".join(cells)}</{row[1]}row>'


def sorted_sheet(sheet: str, order: list[int], has_notes: bool, replaced: Collection[int]) -> str:
    """The rows with these numbers, in this order, in the places that they have between them.

    The `replaced` columns are about to be written over, so their formulas do not matter.
    """
    if has_notes:
        raise Unsortable("the sheet has notes, which are tied to their places")
    rows = dict(rows_in(sheet))
    sources = {slot: number for slot, number in zip(sorted(order), order, strict=True) if slot != number}
    _check(sheet, rows, set(sources), replaced)
    pieces = []
    copied = 0
    for slot, number in sources.items():
        pieces += [sheet[copied : rows[slot].start()], _moved(rows[number], rows[slot], slot)]
        copied = rows[slot].end()
    slots = {str(number): str(slot) for slot, number in sources.items()}
    return "".join(pieces) + _LINK.sub(lambda link: link[1] + slots.get(link[2], link[2]), sheet[copied:])
