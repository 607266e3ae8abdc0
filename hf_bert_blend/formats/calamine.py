"""The workbooks that are read and never written: xls, xlsb and ods."""

from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from .xlsx import Cells, Range, Sheet


class OtherWorkbook:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.book = CalamineWorkbook.from_filelike(file)
        found = [sheet for sheet in self.book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.sheets = [Sheet(sheet.name, sheet.visible == SheetVisibleEnum.Visible) for sheet in found]

    def read(self, sheet: Sheet, most_rows: int | None = None) -> tuple[Cells, list[Range]]:
        found = self.book.get_sheet_by_name(sheet.name)
        most_rows = most_rows and most_rows + (found.start or (0, 0))[0]
        cells: Cells = {
            number: {column: cell for column, cell in enumerate(row, 1) if cell != ""}
            for number, row in enumerate(found.to_python(skip_empty_area=False, nrows=most_rows), 1)
            if row.count("") < len(row)
        }
        merged = found.merged_cell_ranges or []
        return cells, [(left + 1, top + 1, right + 1, bottom + 1) for (top, left), (bottom, right) in merged]
