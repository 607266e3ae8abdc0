"""A workbook's sheet as a table, and a table as a workbook."""

import errno
import io
import tempfile
import zlib
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

import openpyxl
from python_calamine import CalamineError

from ..errors import BertBlendError
from .calamine import OtherWorkbook
from .grid import grid_table, laid_out
from .names import is_known
from .table import MAX_COLUMNS, Added, Answered, Cell, Layout, Record, Table, cell_text, filled, is_missing, written
from .xlsx import Sheet, Xlsx
from .xlsx_columns import add_columns, escaped

MAX_WORKBOOK_BYTES = 500_000_000
_FAR = 256  # a gap of this many empty columns ends the table, and one of this many empty rows is not listed
_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767
_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, SyntaxError, ValueError, OverflowError, OSError)


def _choose_sheet(path: Path, book: Xlsx | OtherWorkbook, layout: Layout) -> Sheet:
    if (wanted := layout.sheet) is not None:
        by_name = [sheet for sheet in book.sheets if sheet.name.strip().casefold() == str(wanted).strip().casefold()]
        by_position = [sheet for position, sheet in enumerate(book.sheets, 1) if str(position) == str(wanted)]
        if by_name + by_position:
            return (by_name + by_position)[0]
        if not layout.inherited:
            names = ", ".join(repr(sheet.name) for sheet in book.sheets)
            raise BertBlendError(f"{path} has no sheet {wanted!r}. Its sheets are {names}.")

    tops = {sheet: [row.values() for row in book.read(sheet, 40)[0].values()] for sheet in book.sheets}
    candidates = [sheet for sheet, rows in tops.items() if rows and sheet.is_visible]
    for is_data in (
        lambda rows: any(sum(is_known(cell_text(cell)) for cell in row) >= 2 for row in rows),
        lambda rows: any(is_known(cell_text(cell)) for row in rows[:-1] for cell in row),
        lambda rows: sum(filled(row) >= 2 for row in rows) >= 5,
    ):
        candidates = [sheet for sheet in candidates if is_data(tops[sheet])] or candidates
    if len(candidates) > 1:
        choices = " or ".join(f"--sheet {sheet.name!r}" for sheet in candidates)
        raise BertBlendError(f"{path} has data on several sheets. Choose one with {choices}.")
    return (candidates or book.sheets)[0]


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, CalamineError) as error:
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
                    yield Xlsx(archive)
                    return
        yield OtherWorkbook(path)


def _names(book: Xlsx | OtherWorkbook) -> list[str]:
    return [sheet.name for sheet in book.sheets if sheet.is_visible and book.read(sheet, 1)[0]]


def sheet_names(path: Path) -> list[str]:
    """The visible sheets that hold something."""
    with _opened(path) as book:
        return _names(book)


def workbook_table(path: Path, layout: Layout) -> Table:
    with _opened(path) as book:
        sheet, names = _choose_sheet(path, book, layout), _names(book)
        cells, merged = book.read(sheet)
    numbers = sorted(cells)
    for left, top, _, bottom in merged:  # a cell merged downwards shows on each of its rows
        for number in numbers[bisect(numbers, top) : bisect(numbers, bottom)] if left in cells.get(top, ()) else ():
            cells[number][left] = cells[top][left]
    used = sorted({column for row in cells.values() for column in row}) or [0]
    width = next((column for column, following in pairwise(used) if following - column > _FAR), used[-1])

    def rows() -> Iterator[Record]:
        for before, number in pairwise([0, *numbers]):
            yield from (Record(empty, []) for empty in range(before + 1, number)[:_FAR])
            yield Record(number, list(map(cells[number].get, range(1, width + 1))))

    table = grid_table(str(path), rows, layout, width)
    notes = [f"Sheet {sheet.name!r}.", *table.notes]
    notes += [f"Cells far to the right of column {width} are not read."] * (width < used[-1])
    return replace(table, notes=notes, path=path, sheet=sheet.name, sheets=names, sheet_part=sheet.part)


def _storable(cell: Cell, row: int) -> Cell:
    is_inexact = isinstance(cell, int | float) and abs(cell) >= 10**15  # Excel keeps 15 digits
    if is_inexact or isinstance(cell, list | dict | bytes) or getattr(cell, "tzinfo", None):
        cell = written(cell)
    if row > _EXCEL_ROWS or (isinstance(cell, str) and len(cell) > _EXCEL_CHARACTERS):
        raise BertBlendError(
            f"Row {row:,} does not fit a sheet, which holds {_EXCEL_ROWS:,} rows and {_EXCEL_CHARACTERS:,} characters "
            "a cell. Write a .csv file instead."
        )
    return escaped(cell) if isinstance(cell, str) else None if is_missing(cell) else cell


def write_workbook(path: Path, table: Table, added: Added, rows: Answered) -> None:
    # The ending says whether a workbook has macros, and Excel refuses one that says it wrongly.
    has_macros = table.sheet_part and table.path and table.path.suffix.lower() == ".xlsm"
    if path.suffix.lower() != (ending := ".xlsm" if has_macros else ".xlsx"):
        raise BertBlendError(f"A workbook from {table.name} must end in {ending}.")
    if len(table.columns) + len(added) > MAX_COLUMNS:
        raise BertBlendError(f"A sheet has no room after the columns of {table.name}. Write a .csv file instead.")
    if table.sheet_part and table.path:
        values = {record.number: new for record, new in rows}
        with _damage_explained(table.path):
            add_columns(path, table, list(added), values)
        return
    book, content = openpyxl.Workbook(), io.BytesIO()
    for number, (own, new) in enumerate(laid_out(table, [*added], rows), 1):
        for column, value in enumerate(own + new, 1):
            cell = book.active.cell(number, column, _storable(value, number))
            if isinstance(cell.value, str):
                cell.data_type = "s"
    try:
        book.save(content)
    except OSError as error:
        raise BertBlendError(
            f"Cannot put the workbook together in {tempfile.tempdir or 'the temporary folder'}: {error.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        ) from None
    path.write_bytes(content.getvalue())
