"""The sheet of rows to label that `review` puts in a workbook, and its answers read back onto the user's own sheet.

The user's rows never move: formulas, pictures and filters are all tied to their places.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from openpyxl.utils import get_column_letter

from ...base.errors import BertBlendError
from .table import SOURCE_ROW, Record, Table, Uncomputed, Worklist, cell_text, filled, numbered
from .xlsx_editing import XlsxEditor, as_xml, cells_in, escaped, new_cell, ranges_in, rows_in

CHOICES_SHEET = "bert-blend labels"  # hidden, for a list that is too long to stand in the rule itself
OLD_WORKLIST = "Old to label"  # starts the name of an earlier round's, which is kept for any notes on it
_LONGEST_LIST = 255
_FROZEN_HEADER = (
    '<sheetViews><sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" '
    'state="frozen"/></sheetView></sheetViews>'
)
_FORMULA = re.compile(r"<f\b[^>]*?(?:/>|>.*?</f>)", re.DOTALL)


def worklist_name(sheet: str) -> str:
    """Name a sheet's worklist, within Excel's 31 characters. By this name the answers find their sheet again."""
    return f"To label - {sheet}"[:31].rstrip("' ")


def check_paired(path: Path, first_cells: Mapping[str, str]) -> None:
    """Refuse a worklist that a new name has parted from its sheet. `first_cells` has each reviewed sheet's A1."""
    stray, *others = sorted(first_cells, key=lambda name: first_cells[name] != SOURCE_ROW) or [""]
    if len(others) == 1 and first_cells[stray] == SOURCE_ROW:
        raise BertBlendError(f"{path}: a sheet was renamed. To read {stray!r}, call it {worklist_name(others[0])!r}.")


def _copied_rows(sheet: str, wanted: set[int]) -> dict[int, dict[int, str]]:
    """Return each cell's XML from after its place, by row and column, with its format and value but no formula."""
    rows: dict[int, dict[int, str]] = {}
    merges = ranges_in(sheet, "mergeCell")
    needed = wanted | {top for _, top, _, _ in merges}
    for number, row in rows_in(sheet):
        for column, cell in cells_in(row) if number in needed else ():
            if value := _FORMULA.sub("", re.sub(r"(</?)\w+:", r"\1", cell[3] or "")):
                kept = "".join(re.findall(r"""\s(?:s|t|vm)=["']\w+["']""", cell[2]))
                rows.setdefault(number, {})[column] = f"{kept}>{value}</c>"
    for left, top, _, bottom in merges:
        for number in wanted.intersection(range(top + 1, bottom + 1)) if left in rows.get(top, ()) else ():
            rows.setdefault(number, {})[left] = rows[top][left]
    return rows


def _dropdown(book: XlsxEditor, cells: str, choices: Sequence[str]) -> str:
    """Return the rule that offers the choices in these cells. Other values can still be typed."""
    listed = ",".join(choices)
    source = f'"{as_xml(listed)}"'
    # A choice from such a list is entered as if it were typed, so it must not look like a formula, a number or a date.
    are_words = all(re.fullmatch(r'[^\W\d][^,;"\n]*', choice) for choice in choices)
    if not are_words or len(escaped(listed).encode("utf-16-le")) > 2 * _LONGEST_LIST:
        rows = (f'<row r="{row}">{new_cell(f"A{row}", label)}</row>' for row, label in enumerate(choices, 1))
        book.put_sheet(CHOICES_SHEET, f"<sheetData>{''.join(rows)}</sheetData>", is_visible=False)
        source = f"'{CHOICES_SHEET}'!$A$1:$A${len(choices)}"
    rule = f'<dataValidation type="list" allowBlank="1" sqref="{cells}"><formula1>{source}</formula1></dataValidation>'
    return f'<dataValidations count="1">{rule}</dataValidations>'


def add_worklist(path: Path, sheet: str, names: list[str], places: Mapping[int, int], worklist: Worklist) -> None:
    """Add the rows to label to a workbook that has been written.

    Args:
        names: Of the columns of `sheet`, ours among them.
        places: From each record's number to its row of `sheet`.
    """
    book = XlsxEditor(path)
    source = next(one for one in book.sheets if one.name == sheet)
    copies = _copied_rows(book[source.part], {places[number] for number in worklist.numbers})
    picked = [copies.get(places[number], {}) for number in worklist.numbers]
    letters = [get_column_letter(column) for column in range(1, len(names) + 2)]
    header = "".join(new_cell(f"{at}1", name) for at, name in zip(letters, [SOURCE_ROW, *names], strict=True))
    rows = [f'<row r="1">{header}</row>']
    for row, (number, cells) in enumerate(zip(worklist.numbers, picked, strict=True), 2):
        copied = (f'<c r="{letters[at]}{row}"{xml}' for at, xml in sorted(cells.items()) if at <= len(names))
        rows.append(f'<row r="{row}">{new_cell(f"A{row}", number)}{"".join(copied)}</row>')
    answers = names.index(worklist.column) + 1
    # An empty column of labels is hidden, so that there is one place to answer.
    used = {answers, *(column for cells in picked for column in cells)}
    widths = "".join(
        f'<col min="{at + 1}" max="{at + 1}" width="{70 if at - 1 in worklist.texts else 18}" customWidth="1" '
        f'hidden="{at not in used:d}"/>'
        for at in range(1, len(names) + 1)
    )
    span = f"{letters[answers]}2:{letters[answers]}{len(picked) + 1}"
    rule = _dropdown(book, span, worklist.choices) if worklist.choices and picked else ""
    content = "".join([_FROZEN_HEADER, f"<cols>{widths}</cols><sheetData>", *rows, "</sheetData>", rule])
    book.rename(worklist_name(sheet), f"{OLD_WORKLIST} {len(book.sheets) + 1}")
    added = book.put_sheet(worklist_name(sheet), content, worklist.is_first)
    book.open_on(added if worklist.is_first else source)
    book.save(path, {})


def with_answers(table: Table, worklist: Table, adds_rows: bool) -> Table:
    """Return the user's sheet, with the answers that were typed into its worklist. Either may have been sorted since.

    With `adds_rows`, an answered row that has been deleted from the user's sheet comes after the others.
    """
    columns = table.columns if table.has_names else worklist.columns[1:] + table.columns[len(worklist.columns) - 1 :]
    shared = [name for name in columns if name in worklist.columns]

    def last(start: str) -> str | None:
        return next((name for name in reversed(shared) if name.startswith(start)), None)

    answer, order, predicted = map(last, ("corrected_label", "review_order", "predicted_"))
    if not (answer and order and predicted):  # our columns have been taken off the user's sheet
        return worklist
    records = [row._replace(cells=row.cells + [None] * (len(columns) - len(row.cells))) for row in table.records()]
    table = replace(table, columns=columns, records=lambda: iter(records))
    rows = {record.number: table.row(record) for record in records}
    formulas = {name for row in rows.values() for name, cell in row.items() if isinstance(cell, Uncomputed)}
    compared = [name for name in shared[: shared.index(predicted)] if name not in formulas]

    def words(row: Mapping[str, object]) -> tuple[object, ...]:
        """Identify a row by its texts, since a formula may have given its numbers and dates anew."""
        return tuple(row[name] for name in compared if isinstance(row[name], str))

    by_words = {words(row): number for number, row in rows.items()}
    by_order = {row[order]: number for number, row in rows.items() if row[order]}
    cells_of = {record.number: record.cells for record in records}
    edited = []
    for record in (record for record in worklist.records() if filled(record.cells)):
        row = worklist.row(record)
        number = row.get(SOURCE_ROW)
        if not (isinstance(number, int) and number in rows and words(rows[number]) == words(row)):
            number = by_words.get(words(row)) or by_order.get(row[order])
            edited += [record.number] if number and words(row) not in by_words else []
        if cell_text(row[answer]) and number:
            edited += [record.number] if cell_text(rows[number][answer]) not in ("", cell_text(row[answer])) else []
            cells_of[number][columns.index(answer)] = row[answer]
        elif cell_text(row[answer]) and adds_rows:
            records.append(Record(record.number, list(map(row.get, columns))))
    if edited:
        table.doubt(
            f"On {worklist.sheet!r}, {numbered('row', sorted({*edited}))} and {table.sheet!r} now differ. Only "
            f"{answer} is read from the first, where it wins. Make any other change on {table.sheet!r}."
        )
    return table
