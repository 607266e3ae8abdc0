"""A CSV file or a sheet as a table: finding the header under any title rows, and laying rows out again."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from statistics import median

from ...base.errors import BertBlendError
from .names import TEXT_NAMES, is_known, plain, rank
from .table import Answered, Cell, Layout, Record, Table, as_number, cell_text, column_values, filled, first_rows

_TITLE_ROWS = 20
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}")
_SURVEY_HEADING = re.compile(r'\{"ImportId"|Open-Ended Response$')  # Qualtrics' and SurveyMonkey's


def used_width(cells: list[Cell]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell_text(cell)), default=0)


def _below(rows: list[Record], index: int) -> list[Record]:
    """Return the rows below one, without its repeats: joined files repeat their header."""
    return [row for row in rows[index + 1 : index + 500] if row.cells != rows[index].cells]


def _names_in(row: Record, below: list[Record], asked: frozenset[str]) -> int:
    """Count the cells of a row that are column names. `question` is none if it is also a label further down."""
    return sum(
        1
        for index, text in enumerate(map(cell_text, row.cells))
        if (is_known(text) or plain(text) in asked) and column_values(below, index).count(text) * 20 <= len(below)
    )


def _looks_like_header(row: Record, below: list[Record]) -> bool:
    cells = [cell_text(cell) for cell in row.cells]
    if [cell for cell in cells if cell] == [str(index) for index in range(max(filled(cells), 2))]:
        return True  # pandas' default names
    differs = False
    for index, cell in enumerate(cells):
        values = column_values(below, index)
        if not cell or not values:
            continue
        if cell in values or as_number(cell) is not None or len(cell) > 60:
            return False
        numeric = all(as_number(value) is not None for value in values)
        repeats = len(set(values)) * 3 <= len(values)
        could_be_name = len(cells) > 1 or rank(cell, TEXT_NAMES) is not None
        much_shorter = could_be_name and len(cell) * 2 < median(map(len, values))
        differs = differs or numeric or repeats or much_shorter
    return differs and all(len(cell.split()) <= 5 for cell in cells)


def _recurs(row: Record, below: list[Record]) -> bool:
    return any(cell_text(cell) in column_values(below, index) for index, cell in enumerate(row.cells))


def _lowest_header(rows: list[Record], index: int, asked: frozenset[str]) -> int:
    """Return the last row of a header that has groups above and names below."""
    while index + 2 < len(rows):
        upper = rows[index]
        lower = rows[index + 1]
        below = _below(rows, index + 1)
        has_groups = filled(upper.cells) < filled(lower.cells) and _looks_like_header(lower, below)
        if _names_in(lower, below, asked) < 2 - has_groups or _recurs(lower, below):
            break
        index += 1
    return index


def _find_start(rows: list[Record], layout: Layout) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header."""
    used = [index for index, row in enumerate(rows) if filled(row.cells)]
    usual = median(filled(rows[index].cells) for index in used)
    wide = [index for index in used[:_TITLE_ROWS] if filled(rows[index].cells) >= min(usual, max(2, usual * 0.6))]
    start = (wide or used)[0]
    if layout.header is False:
        return start, False
    asked = layout.expected
    for index in wide:
        row = rows[index]
        below = _below(rows, index)
        if usual == 1 and index != start and index - 1 in used and rank(cell_text(row.cells[0]), TEXT_NAMES) != 0:
            continue  # among single texts, one may well read "Feedback"
        # Below the first row, only a row that is mostly names can be a header.
        if _names_in(row, below, asked) >= (1 if index == start and len(wide) == 1 else min(2, usual)):
            return _lowest_header(rows, index, asked), True
        if usual > 1 and _recurs(row, below):
            break  # the data has begun
    # A title can fill two cells ("Exported", a date), but then an empty row sets it off.
    gaps = [index for index in wide[1:6] if index - 1 not in used and index + 1 in used]
    if gaps and _looks_like_header(rows[gaps[0]], _below(rows, gaps[0])):
        start = gaps[0]
    row = rows[start]
    below = _below(rows, start)
    named = _names_in(row, below, asked) and all(len(cell_text(cell).split()) <= 3 for cell in row.cells)
    named = named or any(plain(cell_text(cell)) in asked for cell in row.cells)
    return start, bool(layout.header or (named and not _recurs(row, below)) or _looks_like_header(row, below))


def _subheaders(rows: list[Record]) -> list[Record]:
    """Return the rows under a header in which a survey tool words its questions. They have words for a date."""
    top = rows[:2]
    below = rows[2:]
    marked = [place for place, row in enumerate(top, 1) if any(map(_SURVEY_HEADING.match, map(cell_text, row.cells)))]
    if marked or len(below) < 5:
        return top[: max(marked, default=0)]
    columns = enumerate(column_values(below[:50], index) for index in range(len(below[0].cells)))
    dates = [index for index, values in columns if values and all(map(_DATE.match, values))]

    def is_heading(row: Record) -> bool:
        cells = [text for index in dates for text in column_values([row], index)]
        return bool(cells) and not re.search(r"\d", "".join(cells)) and filled(row.cells) == len(row.cells) > 2

    return list(takewhile(lambda row: is_heading(row) and not _recurs(row, below), top))


def grid_table(name: str, rows: Callable[[], Iterator[Record]], layout: Layout, width: int = 0) -> Table:
    """Find the table in rows of cells. Without a `width`, it is as wide as its header or its usual row."""
    first = first_rows(rows())
    if not any(filled(row.cells) for row in first):
        raise BertBlendError(f"{name} is empty.")
    start, has_header = _find_start(first, layout)
    header = first[start] if has_header else None
    subheaders = _subheaders(first[start + 1 :]) if header else []
    names = [cell_text(cell) for cell in header.cells] if header else []
    width = width or len(names) or round(median(len(row.cells) for row in first[start:] if filled(row.cells)))
    names += [""] * (width - len(names))

    def records() -> Iterator[Record]:
        for row in islice(rows(), start + has_header + len(subheaders), None):
            yield row if len(row.cells) >= width else row._replace(cells=row.cells + [None] * (width - len(row.cells)))

    columns = [column or f"column {index}" for index, column in enumerate(names, 1)]
    table = Table(name, columns, records, header, first[:start], subheaders, has_header)
    if skipped := [str(row.number) for row in table.titles if filled(row.cells)]:
        table.notes.append(f"Skipped as a title: row {', '.join(skipped)}.")
    if subheaders:
        table.notes.append(f"Skipped as more of the header: row {', '.join(str(row.number) for row in subheaders)}.")
    if layout.header is None:
        table.notes.append(f"Header: row {header.number}." if header else "No header (--header says there is one).")
    return table


def laid_out(
    table: Table, added: list[Cell], rows: Answered, as_typed: bool = False
) -> Iterator[tuple[list[Cell], list[Cell]]]:
    """Yield each row to write, titles and header included: the user's cells, and ours."""
    width = len(table.columns)
    replaced = {index for index, name in enumerate(table.columns) if name in added}

    def cells_of(record: Record) -> list[Cell]:
        return [*record.typed, *record.cells[len(record.typed) :]] if as_typed and record.typed else record.cells

    def own(cells: list[Cell]) -> list[Cell]:
        return [cell for index, cell in enumerate(cells) if index not in replaced] if replaced else cells

    yield from ((cells_of(title), []) for title in table.titles)
    if table.has_names:
        header = cells_of(table.header) if table.header else table.columns
        yield own([*header, *[None] * (width - len(header))]), added
    yield from ((own(cells_of(row)), list[Cell]([None] * len(added))) for row in table.subheaders)
    yield from ((own(cells_of(record)[:width]), values) for record, values in rows)
