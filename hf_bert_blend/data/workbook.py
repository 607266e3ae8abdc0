import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import BertBlendError
from .grid import grid_table
from .names import is_known
from .options import MAX_WORKBOOK_BYTES, ReadOptions
from .table import Record, Table, cell_text, filled


def _load_workbook(path: Path) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise BertBlendError(
                f"{path} unpacks to {size / 1e6:,.0f} MB, over the limit of {MAX_WORKBOOK_BYTES / 1e6:,.0f} MB for a "
                "workbook. Save the sheet as CSV, which has no limit."
            )
        with warnings.catch_warnings():
            # openpyxl warns of each Excel feature that it does not model.
            warnings.simplefilter("ignore", UserWarning)
            return openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise BertBlendError(
            f"{path} is damaged, has a password or is not an xlsx workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _choose_sheet(path: Path, book: Any, options: ReadOptions) -> Any:
    sheets, wanted = book.worksheets, options.sheet
    names = ", ".join(repr(sheet.title) for sheet in sheets)
    if wanted is not None:
        by_name = [sheet for sheet in sheets if sheet.title.strip().casefold() == str(wanted).strip().casefold()]
        by_position = [sheet for position, sheet in enumerate(sheets, 1) if str(position) == str(wanted)]
        if by_name + by_position:
            return (by_name + by_position)[0]
        if not options.inherited:
            raise BertBlendError(f"{path} has no sheet {wanted!r}. Its sheets are {names}.")

    tops = {
        sheet: [list(row) for row in sheet.iter_rows(max_row=40, values_only=True) if filled(list(row))]
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    candidates = [sheet for sheet, rows in tops.items() if rows]
    for is_data in (
        lambda rows: any(sum(is_known(cell_text(cell)) for cell in row) >= 2 for row in rows),
        lambda rows: any(is_known(cell_text(cell)) for row in rows[:-1] for cell in row),
        lambda rows: sum(filled(row) >= 2 for row in rows) >= 5,
    ):
        candidates = [sheet for sheet in candidates if is_data(tops[sheet])] or candidates
    if len(candidates) > 1:
        choices = " or ".join(f"--sheet {sheet.title!r}" for sheet in candidates)
        raise BertBlendError(f"{path} has data on several sheets. Choose one with {choices}.")
    return (candidates or sheets)[0]


def workbook_table(path: Path, options: ReadOptions) -> Table:
    from openpyxl.utils.escape import unescape

    book = _load_workbook(path)
    try:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size
        sheet = _choose_sheet(path, book, options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            rows = [
                Record(number, [unescape(cell) if isinstance(cell, str) else cell for cell in cells])
                for number, cells in enumerate(sheet.iter_rows(values_only=True), 1)
            ]
    finally:
        book.close()
    while rows and not filled(rows[-1].cells):
        rows.pop()

    def records() -> Iterator[Record]:
        return iter(rows)

    table = grid_table(str(path), "workbook", records, options, path=path, sheet=sheet._worksheet_path)
    table.notes.insert(0, f"Sheet {sheet.title!r}.")
    return table
