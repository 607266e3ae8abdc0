"""A workbook's sheet as a table, and a table as a workbook."""

import errno
import re
import zlib
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, is_zipfile

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.writer.excel import ExcelWriter

from ...base.errors import BertBlendError
from ...base.shell import quoted
from .budget import ITEM, Budget
from .calamine import OtherWorkbook
from .grid import grid_table, laid_out
from .names import LABEL_NAMES, TEXT_NAMES, is_known, plain, rank
from .table import MAX_COLUMNS, Added, Answered, Cell, Layout, Record, Table, Worklist, is_missing, numbered, written
from .worklist import CHOICES_SHEET, OLD_WORKLIST, add_worklist, check_paired, with_answers, worklist_name
from .xlsx import Sheet, Xlsx
from .xlsx_columns import add_columns
from .xlsx_editing import escaped

MAX_WORKBOOK_BYTES = 500_000_000
_UNREAD = (CHOICES_SHEET, OLD_WORKLIST)
_FAR = 256  # a gap of this many empty columns ends the table, and one of this many empty rows is not listed
_EXCEL_ROWS = 1_048_576
_EXCEL_CHARACTERS = 32_767
_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, SyntaxError, ValueError, OverflowError, OSError)
_SENTENCE = re.compile(r"\S \S+ \S|[^\x00-\u0dff]{6}")  # or a run of a script that has no spaces

Top = list[list[str]]  # the first rows of a sheet, with only their filled cells


def _tops(book: Xlsx | OtherWorkbook) -> dict[Sheet, Top]:
    """Read the top of each sheet that holds something."""
    tops = ((sheet, book.read(sheet, 40)[0].values()) for sheet in book.sheets if not sheet.name.startswith(_UNREAD))
    return {sheet: [[str(cell)[:50] for cell in row.values()] for row in rows] for sheet, rows in tops if rows}


def _has_texts(top: Top, layout: Layout) -> bool:
    asked = {name for name in layout.expected if rank(name, LABEL_NAMES) is None}
    is_named = any(plain(cell) in asked or rank(cell, TEXT_NAMES) is not None for row in top[:-1] for cell in row)
    return is_named or sum(len(row) >= 2 and any(map(_SENTENCE.search, row)) for row in top) >= 5


def _flags(sheets: list[Sheet]) -> str:
    return " or ".join(f"`--sheet {quoted(sheet.name)}`" for sheet in sheets)


def _evidence_of_data(top: Top, layout: Layout) -> tuple[bool, ...]:
    """Return the signs that a sheet holds the data, the strongest first."""
    if not layout.labelled and _has_texts(top, layout):
        return (True,)
    has_header = any(sum(map(is_known, row)) >= 2 for row in top)
    has_name = any(is_known(cell) for row in top[:-1] for cell in row)
    return False, has_header, has_name, sum(len(row) >= 2 for row in top) >= 5


def _choose_sheet(
    path: Path, sheets: list[Sheet], tops: dict[Sheet, Top], reviewed: list[Sheet], layout: Layout
) -> Sheet:
    # `review` adds its columns to one sheet and keeps the others, which may be the very ones that were trained on.
    if layout.inherited and layout.labelled and len(reviewed) == 1:
        return reviewed[0]
    if layout.sheet is not None:
        wanted = str(layout.sheet).strip().casefold()
        named = [sheet for sheet in sheets if sheet.name.strip().casefold() == wanted]
        if named := named or [sheet for position, sheet in enumerate(sheets, 1) if str(position) == wanted]:
            return next((sheet for sheet in tops if worklist_name(sheet.name) == named[0].name), named[0])
        if not layout.inherited:
            names = ", ".join(repr(sheet.name) for sheet in sheets)
            raise BertBlendError(f"{path} has no sheet {layout.sheet!r}. Its sheets are {names}.")
    evidence = {sheet: (sheet.is_visible, _evidence_of_data(top, layout)) for sheet, top in tops.items()}
    if len(likeliest := [sheet for sheet in tops if evidence[sheet] == max(evidence.values())]) > 1:
        raise BertBlendError(f"{path} has data on several sheets. Choose one with {_flags(likeliest)}.")
    return (likeliest or sheets)[0]


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise BertBlendError(f"{path} needs more memory than there is. Save the sheet as CSV.") from None
    except _DAMAGE as error:
        # A damaged archive can send a seek out of the file. Any other error of the system's is not the file's fault.
        if isinstance(error, BertBlendError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise BertBlendError(
            f"{path} is damaged, has a password or is not an {path.suffix[1:]} workbook ({error}). Open it, and save "
            "it again as .xlsx or CSV."
        ) from None


@contextmanager
def _opened(path: Path) -> Iterator[Xlsx | OtherWorkbook]:
    with _damage_explained(path):
        if is_zipfile(path):
            with ZipFile(path) as archive:
                if (size := sum(member.file_size for member in archive.infolist())) > MAX_WORKBOOK_BYTES:
                    raise BertBlendError(
                        f"{path} unpacks to {size / 1e6:,.0f} MB, over the limit of {MAX_WORKBOOK_BYTES / 1e6:,.0f} MB "
                        "for a workbook. Save the sheet as CSV, which has no limit."
                    )
                if not {"content.xml", "xl/workbook.bin"} & set(archive.namelist()):
                    yield Xlsx(archive, Budget(path))
                    return
        yield OtherWorkbook(path)


def sheet_names(path: Path) -> list[str]:
    """List the visible sheets that hold something."""
    with _opened(path) as book:
        return [sheet.name for sheet in _tops(book) if sheet.is_visible]


def _sheet_table(path: Path, book: Xlsx | OtherWorkbook, sheet: Sheet, layout: Layout) -> Table:
    cells, merged = book.read(sheet)
    totals = [number for number in book.totals_rows(sheet) if cells.pop(number, None)] if isinstance(book, Xlsx) else []
    numbers = sorted(cells)
    budget = Budget(path)
    for left, top, _, bottom in merged:  # a cell merged downwards shows on each of its rows
        below = numbers[bisect(numbers, top) : bisect(numbers, bottom)] if left in cells.get(top, ()) else []
        budget.spend(ITEM * len(below))
        for number in below:
            cells[number][left] = cells[top][left]
    used = sorted({column for row in cells.values() for column in row}) or [0]
    width = next((column for column, following in pairwise(used) if following - column > _FAR), used[-1])
    listed = sum(min(number - before, _FAR) for before, number in pairwise([0, *numbers]))
    budget.spend(listed * (ITEM + width * ITEM // 5))  # an empty cell costs less
    budget.spend(sum(len(cell) for row in cells.values() for cell in row.values() if isinstance(cell, str)))

    def rows() -> Iterator[Record]:
        for before, number in pairwise([0, *numbers]):
            yield from (Record(empty, []) for empty in range(before + 1, number)[:_FAR])
            yield Record(number, list(map(cells[number].get, range(1, width + 1))))

    table = grid_table(str(path), rows, layout, width)
    table.notes.insert(0, f"Sheet {sheet.name!r}.")
    if width < used[-1]:
        table.notes.append(f"Cells far to the right of column {width} are not read.")
    if totals:
        table.notes.append(f"Skipped as a table's totals: {numbered('row', totals)}.")
    return replace(table, path=path, sheet=sheet.name, sheet_part=sheet.part or None)


def workbook_table(path: Path, layout: Layout) -> Table:
    with _opened(path) as book:
        tops = _tops(book)
        # A worklist counts as a part of its sheet.
        worklists = {
            sheet: own for sheet in tops for own in tops if own.name == worklist_name(sheet.name) != sheet.name
        }
        tops = {sheet: top for sheet, top in tops.items() if sheet not in worklists.values()}
        reviewed = [s for s in tops if s in worklists or any("corrected label" in map(plain, row) for row in tops[s])]
        check_paired(path, {sheet.name: tops[sheet][0][0] for sheet in reviewed})
        sheet = _choose_sheet(path, book.sheets, tops, reviewed, layout)
        table = _sheet_table(path, book, sheet, layout)
        if sheet in worklists:
            table = with_answers(
                table, _sheet_table(path, book, worklists[sheet], Layout(header=True)), layout.labelled
            )
    if others := [other for other in tops if other != sheet]:
        names = ", ".join(repr(other.name) + (" (hidden)" if not other.is_visible else "") for other in others)
        is_data = any(len(tops[other]) >= 5 or _has_texts(tops[other], layout) for other in others)
        (table.doubt if is_data else table.notes.append)(f"Sheets not read: {names} ({_flags(others)} chooses one).")
    return replace(table, sheets=[other.name for other in tops if other.is_visible])


class Formatted(NamedTuple):
    """A number for `write_sheets`, with the code of its format."""

    value: float | None
    code: str


def _storable(sheet: object, cell: Cell, row: int) -> Cell:
    if isinstance(cell, Formatted):
        number = WriteOnlyCell(sheet, cell.value)
        number.number_format = cell.code
        return number
    is_inexact = isinstance(cell, int | float) and abs(cell) >= 10**15  # Excel keeps 15 digits
    if is_inexact or isinstance(cell, list | dict | bytes) or getattr(cell, "tzinfo", None):
        cell = written(cell)
    if row > _EXCEL_ROWS or (isinstance(cell, str) and len(cell) > _EXCEL_CHARACTERS):
        raise BertBlendError(
            f"Row {row:,} does not fit a sheet, which holds {_EXCEL_ROWS:,} rows and {_EXCEL_CHARACTERS:,} characters "
            "a cell. Write a .csv file instead."
        )
    if isinstance(cell, str):
        text = WriteOnlyCell(sheet, escaped(cell))
        text.data_type = "s"  # and not a formula
        return text
    return None if is_missing(cell) else cell


def write_sheets(path: Path, sheets: Mapping[str | None, Iterable[Sequence[Cell]]], widths: Sequence[int] = ()) -> int:
    """Write a new workbook, in which text stays text, and return the number of rows of its last sheet."""
    book = openpyxl.Workbook(write_only=True)
    number = 0
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for column, width in enumerate(widths, 1):
            sheet.column_dimensions[get_column_letter(column)].width = width
        try:
            for number, cells in enumerate(rows, 1):
                sheet.append([_storable(sheet, cell, number) for cell in cells])
        finally:
            with suppress(StopIteration):  # which is how a sheet that failed to write ends
                sheet.close()
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:  # `book.save` leaves it open if the disk is full
        ExcelWriter(book, archive).write_data()
    return number


def write_workbook(path: Path, table: Table, added: Added, rows: Answered, worklist: Worklist | None) -> None:
    # The ending says whether a workbook has macros, and Excel refuses one that says it wrongly.
    has_macros = table.sheet_part and table.path and table.path.suffix.lower() == ".xlsm"
    if path.suffix.lower() != (ending := ".xlsm" if has_macros else ".xlsx"):
        raise BertBlendError(f"A workbook from {table.name} must end in {ending}.")
    if len(table.columns) + len(added) > MAX_COLUMNS:
        raise BertBlendError(f"A sheet has no room after the columns of {table.name}. Write a .csv file instead.")
    if table.sheet_part and table.path:
        values = {record.number: new for record, new in rows}
        with _damage_explained(table.path):
            columns = add_columns(table.path, path, table, list(added), values)
        sheet = str(table.sheet)
        names = table.columns + [f"column {column}" for column in range(len(table.columns) + 1, max(columns) + 1)]
        for column, name in zip(columns, added, strict=True):
            names[column - 1] = name
        places = {number: number for number in values}
    else:
        sheet = "Sheet"
        last = write_sheets(path, {sheet: (own + new for own, new in laid_out(table, [*added], rows))})
        names = [name for name in table.columns if name not in added] + [*added]
        numbers = [record.number for record in table.records()] if worklist else []
        places = {number: row for row, number in enumerate(numbers, last - len(numbers) + 1)}
    if worklist:
        add_worklist(path, sheet, names, places, worklist)
