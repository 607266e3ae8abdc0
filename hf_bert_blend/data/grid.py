"""Finding the header, under any title rows, in a CSV file or a sheet."""

from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from typing import Any

from ..errors import BertBlendError
from .names import TEXT_NAMES, is_known, plain, rank
from .options import ReadOptions
from .table import SAMPLE_ROWS, Record, Table, as_number, cell_text, filled

_TITLE_ROWS = 20


def used_width(cells: list[Any]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell_text(cell)), default=0)


def _column(rows: list[Record], index: int) -> list[str]:
    return [text for row in rows if index < len(row.cells) and (text := cell_text(row.cells[index]))]


def _below(rows: list[Record], index: int) -> list[Record]:
    """Joined files repeat their header, which is not evidence against it."""
    return [row for row in rows[index + 1 : index + 500] if row.cells != rows[index].cells]


def _names_in(row: Record, below: list[Record], asked: set[str]) -> int:
    """How many of a row's cells are column names. `question` is none if it is also a label further down."""
    return sum(
        1
        for index, text in enumerate(map(cell_text, row.cells))
        if (is_known(text) or plain(text) in asked) and _column(below, index).count(text) * 20 <= len(below)
    )


def _looks_like_header(row: Record, below: list[Record]) -> bool:
    cells = [cell_text(cell) for cell in row.cells]
    if [cell for cell in cells if cell] == [str(index) for index in range(max(filled(cells), 2))]:
        return True  # pandas' default names
    differs = False
    for index, cell in enumerate(cells):
        values = _column(below, index)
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
    return any(cell_text(cell) in _column(below, index) for index, cell in enumerate(row.cells))


def find_start(rows: list[Record], options: ReadOptions) -> tuple[int, bool]:
    """The index of the table's first row, and whether it is a header."""
    used = [index for index, row in enumerate(rows) if filled(row.cells)]
    usual = median(filled(rows[index].cells) for index in used)
    wide = [index for index in used[:_TITLE_ROWS] if filled(rows[index].cells) >= min(usual, max(2, usual * 0.6))]
    start = (wide or used)[0]
    if options.header is False:
        return start, False
    asked = options.expected_names
    for index in wide:
        row, below = rows[index], _below(rows, index)
        if usual == 1 and index != start and index - 1 in used and rank(cell_text(row.cells[0]), TEXT_NAMES) != 0:
            continue  # among single texts, one may well read "Feedback"
        # Below the first row, only a row that is mostly names can be a header.
        if _names_in(row, below, asked) >= (1 if index == start and len(wide) == 1 else min(2, usual)):
            return index, True
        if usual > 1 and _recurs(row, below):
            break  # the data has begun
    # A title can fill two cells ("Exported", a date), but then an empty row sets it off.
    gaps = [index for index in wide[1:6] if index - 1 not in used and index + 1 in used]
    if gaps and _looks_like_header(rows[gaps[0]], _below(rows, gaps[0])):
        start = gaps[0]
    row, below = rows[start], _below(rows, start)
    named = _names_in(row, below, asked) and all(len(cell_text(cell).split()) <= 3 for cell in row.cells)
    named = named or any(plain(cell_text(cell)) in asked for cell in row.cells)
    return start, bool(options.header or (named and not _recurs(row, below)) or _looks_like_header(row, below))


def grid_table(name: str, kind: str, rows: Callable[[], Iterator[Record]], options: ReadOptions, **more: Any) -> Table:
    first = list(islice(rows(), SAMPLE_ROWS))
    if not any(filled(row.cells) for row in first):
        raise BertBlendError(f"{name} is empty.")
    start, has_header = find_start(first, options)
    header = first[start] if has_header else None
    if kind == "workbook":
        width = max(used_width(row.cells) for row in first[start:])
    else:
        width = len(header.cells) if header else round(median(len(r.cells) for r in first[start:] if filled(r.cells)))
    names = [cell_text(cell) for cell in header.cells] if header else []
    names += [""] * (width - len(names))
    # Excel pads every line to the widest one, so a text that spilled over ends up under an empty name.
    checked = used_width(names) if header and _rarely_used(first[start + 1 :], used_width(names)) else width
    last_values = set(_column([row for row in first[start:] if not filled(row.cells[checked:])], checked - 1))

    def has_spilled(cells: list[Any]) -> bool:
        """Where the last named column holds one of its usual values, what follows it is only a note."""
        if len(cells) <= checked or not filled(cells[checked:]):
            return False
        return bool(filled(cells[width:])) or cell_text(cells[checked - 1]) not in last_values

    def records() -> Iterator[Record]:
        for row in islice(rows(), start + has_header, None):
            if kind == "delimited" and has_spilled(row.cells):
                raise BertBlendError(
                    f"{name}, line {row.original or row.number}: {used_width(row.cells)} cells where the other rows "
                    f"have {checked}. A text probably contains {more['delimiter']!r}: put it in double quotes."
                )
            yield Record(row.number, row.cells + [None] * (width - len(row.cells)))

    table = Table(
        name,
        kind,
        [column or f"column {index}" for index, column in enumerate(names[:width], 1)],
        records,
        header=header,
        titles=first[:start],
        has_names=has_header,
        **more,
    )
    if skipped := [str(row.number) for row in table.titles if filled(row.cells)]:
        table.notes.append(f"Skipped as a title: row {', '.join(skipped)}.")
    if options.header is None:
        table.notes.append(f"Header: row {header.number}." if header else "No header (--header says there is one).")
    return table


def _rarely_used(rows: list[Record], column: int) -> bool:
    return sum(1 for row in rows if filled(row.cells[column:])) * 10 <= len(rows)
