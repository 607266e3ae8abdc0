"""The workbooks that are read and never written: xls, xlsb and ods.

calamine fills the whole rectangle that a sheet spans, and aborts if it cannot, so it runs in a process of its own.
"""

from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..memory_cap import Capped, OutOfMemory, Pipe
from .budget import ITEM, Budget
from .xlsx import Cells, Range, Sheet


def _opened(path: Path) -> CalamineWorkbook:
    """Open a workbook by its content, as the ending may be wrong. Only opening it by its ending says why it failed."""
    with suppress(CalamineError), path.open("rb") as file:
        return CalamineWorkbook.from_filelike(file)
    try:
        return CalamineWorkbook.from_path(path)
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise MemoryError from None
        raise


def _contents(_: Pipe, budget: Budget) -> dict[Sheet, tuple[Cells, list[Range]]]:
    book = _opened(budget.path)
    contents = {}
    for sheet in (sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet):
        content = book.get_sheet_by_name(sheet.name)
        cells: Cells = {}
        for number, row in enumerate(content.iter_rows() if content.start else (), 1):
            if content.start and (count := len(row) - row.count("")):
                budget.spend(ITEM * (count + 1))
                cells[number] = {column: cell for column, cell in enumerate(row, content.start[1] + 1) if cell != ""}
        merged = [(a[1] + 1, a[0] + 1, b[1] + 1, b[0] + 1) for a, b in content.merged_cell_ranges or []]
        contents[Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible)] = cells, merged
    return contents


class OtherWorkbook:
    def __init__(self, path: Path) -> None:
        try:
            with Capped(_contents, Budget(path)) as child:
                self.contents = child.receive()
        except OutOfMemory:
            raise OutOfMemory(
                f"{path} spans too many cells to fit in memory. The usual cause is a stray cell far from the data: "
                "Ctrl+End goes to it. Delete it, or save the sheet as .xlsx or CSV."
            ) from None
        self.sheets = list(self.contents)

    def read(self, sheet: Sheet, most_rows: int | None = None) -> tuple[Cells, list[Range]]:
        cells, merged = self.contents[sheet]
        return dict(list(cells.items())[:most_rows]), merged
