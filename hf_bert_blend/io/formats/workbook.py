"""A workbook's sheet as a table, and a table as a workbook."""

import errno
import re
import tempfile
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
from .sheet_xml import escaped
from .table import MAX_COLUMNS, Added, Answered, Cell, Layout, Record, Table, Worklist, is_missing, numbered, written
from .worklist import CHOICES_SHEET, OLD_WORKLIST, add_worklist, check_paired, with_answers, worklist_name
from .xlsx import Sheet, Xlsx
from .xlsx_columns import add_columns

MAX_WORKBOOK_BYTES = 500_000_000
_UNREAD = (CHOICES_SHEET, OLD_WORKLIST)
_FAR = 256  # a gap of this many empty columns ends the table, and one of this many empty rows is not listed
_EXCEL_ROWS = 1_048_576
_EXCEL_CHARACTERS = 32_767
_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, SyntaxError, ValueError, OverflowError, OSError)
_SENTENCE = re.compile(r"\S \S+ \S|[^\x00-\u0dff]{6}")  # or a run of a script that has no spaces

Top = list[list[str]]  # the first rows of a sheet, with only their filled cells


def _tops(book: Xlsx | OtherWorkbook) -> dict[Sheet, Top]:
    """Of each sheet that holds something."""
    found = ((sheet, book.read(sheet, 40)[0].values()) for sheet in book.sheets if not sheet.name.startswith(_UNREAD))
    return {sheet: [[str(cell)[:50] for cell in row.values()] for row in rows] for sheet, rows in found if rows}


def _worklists(tops: dict[Sheet, Top]) -> dict[Sheet, Sheet]:
    """The worklist of each sheet that has one. It counts as a part of that sheet."""
    return {sheet: other for sheet in tops for other in tops if other.name == worklist_name(sheet.name) != sheet.name}


def _has_texts(top: Top, layout: Layout) -> bool:
    asked = {name for name in layout.expected if rank(name, LABEL_NAMES) is None}
    is_named = any(plain(cell) in asked or rank(cell, TEXT_NAMES) is not None for row in top[:-1] for cell in row)
    return is_named or sum(len(row) >= 2 and any(map(_SENTENCE.search, row)) for row in top) >= 5


def _flags(sheets: list[Sheet]) -> str:
    return " or ".join(f"`--sheet {quoted(sheet.name)}`" for sheet in sheets)


def _choose_sheet(path: Path, sheets: list[Sheet], tops: dict[Sheet, Top], layout: Layout) -> Sheet:
    worklists = _worklists(tops)
    tops = {sheet: top for sheet, top in tops.items() if sheet not in worklists.values()}
    # `review` adds its columns to one sheet and keeps the others, which may be the very ones that were trained on.
    reviewed = [s for s in tops if s in worklists or any(plain(c) == "corrected label" for r in tops[s] for c in r)]
    check_paired(path, {sheet.name: tops[sheet][0][0] for sheet in reviewed})
    if layout.inherited and layout.labelled and len(reviewed) == 1:
        return reviewed[0]
    if (wanted := layout.sheet) is not None:
        by_name = [sheet for sheet in sheets if sheet.name.strip().casefold() == str(wanted).strip().casefold()]
        by_position = [sheet for position, sheet in enumerate(sheets, 1) if str(position) == str(wanted)]
        if by_name + by_position:
            chosen = (by_name + by_position)[0]
            return next((sheet for sheet, own in worklists.items() if own == chosen), chosen)
        if not layout.inherited:
            names = ", ".join(repr(sheet.name) for sheet in sheets)
            raise BertBlendError(f"{path} has no sheet {wanted!r}. Its sheets are {names}.")

    candidates = [sheet for sheet in tops if sheet.is_visible] or list(tops)
    with_texts = [sheet for sheet in candidates if not layout.labelled and _has_texts(tops[sheet], layout)]
    for is_data in (
        lambda top: any(sum(map(is_known, row)) >= 2 for row in top),
        lambda top: any(is_known(cell) for row in top[:-1] for cell in row),
        lambda top: sum(len(row) >= 2 for row in top) >= 5,
    ):
        candidates = with_texts or [sheet for sheet in candidates if is_data(tops[sheet])] or candidates
    if len(candidates) > 1:
        raise BertBlendError(f"{path} has data on several sheets. Choose one with {_flags(candidates)}.")
    return (candidates or sheets)[0]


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
    """The visible sheets that hold something."""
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
    return replace(table, path=path, sheet=sheet.name, sheet_part=sheet.part)


def workbook_table(path: Path, layout: Layout) -> Table:
    with _opened(path) as book:
        sheet = _choose_sheet(path, book.sheets, tops := _tops(book), layout)
        table = _sheet_table(path, book, sheet, layout)
        if worklist := _worklists(tops).get(sheet):
            del tops[worklist]
            table = with_answers(table, _sheet_table(path, book, worklist, Layout(header=True)), layout.labelled)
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


@contextmanager
def _in_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BertBlendError(
            f"Cannot put the workbook together in {tempfile.tempdir or 'the temporary folder'}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        ) from None


def write_sheets(path: Path, sheets: Mapping[str | None, Iterable[Sequence[Cell]]], widths: Sequence[int] = ()) -> int:
    """A new workbook, in which text stays text. Returns the rows of its last sheet."""
    book = openpyxl.Workbook(write_only=True)
    number = 0
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for column, width in enumerate(widths, 1):
            sheet.column_dimensions[get_column_letter(column)].width = width
        try:
            for number, cells in enumerate(rows, 1):
                with _in_temporary_folder():
                    sheet.append([_storable(sheet, cell, number) for cell in cells])
        finally:
            with _in_temporary_folder(), suppress(StopIteration):  # which is how a sheet that failed to write ends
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
            columns = add_columns(path, table, Budget(table.path), list(added), values)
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
