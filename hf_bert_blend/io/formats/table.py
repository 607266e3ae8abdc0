"""The one shape that every source is read into."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...base.errors import BertBlendError

SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 1_000_000
_SAMPLE_CHARACTERS = 20_000_000
MAX_CHARACTERS = 1_000_000
MAX_COLUMNS = 16_384
Cell = object
Row = dict[str, Cell]


class Uncomputed(str):
    """A formula whose result the workbook does not store."""


class Layout(NamedTuple):
    """What is known of a file before it is opened. Whatever is None is guessed."""

    sheet: str | int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    expected: frozenset[str] = frozenset()  # column names that were asked for or used in training
    inherited: bool = False  # these were given for another file
    labelled: bool = True


class Record(NamedTuple):
    number: int  # as the user's spreadsheet or editor counts it
    cells: list[Cell]
    original: object = None  # the JSON value, where there was one
    line: int = 0  # where a CSV row starts
    typed: Sequence[Cell] = ()  # a CSV row's cells with their apostrophes, where it has any


# The columns to write after a table's own, or in place of those with their names, and each record with its cells.
Added = dict[str, type]
Answered = Iterable[tuple[Record, list[Cell]]]

SOURCE_ROW = "source_row"


class Worklist(NamedTuple):
    """The rows to label, which a workbook gets as a sheet of their own."""

    numbers: Sequence[int]  # of the records, in the order to label them in
    texts: Sequence[int]  # the indexes of the columns to read
    column: str  # for the answers
    choices: Sequence[str]  # of its dropdown
    is_first: bool


@dataclass
class Table:
    name: str
    columns: list[str]
    records: Callable[[], Iterator[Record]]  # each call starts again, and includes empty rows
    header: Record | None = None
    titles: list[Record] = field(default_factory=list)
    subheaders: list[Record] = field(default_factory=list)  # further header rows, under the names
    has_names: bool = True
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # the notes that are worth a caution
    sheet: str | None = None
    sheets: list[str] = field(default_factory=list)  # the visible ones that hold something
    # What the format says about texts and labels.
    text_columns: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    label_columns: list[str] = field(default_factory=list)
    has_machine_labels: bool = False  # in a reviewed sheet, whose corrections are then the only people's labels
    labels_in_doubt: bool = False  # some of `label_columns` were imported with the texts, and names cannot tell which
    lists_choices: bool = False  # an empty list is a label only where other rows have several
    verbatim: bool = False  # no spreadsheet has respelt its strings
    # What it takes to write the source again in its own shape.
    path: Path | None = None
    shards: list[Path] = field(default_factory=list)
    delimiter: str | None = None
    sheet_part: str | None = None
    rebuilt: Callable[[list[Row]], object] | None = None  # the JSON document, with cells added to each row

    def __post_init__(self) -> None:
        check_width(self.name, len(self.columns))

    @cached_property
    def sample(self) -> list[Record]:
        """The first rows that hold something."""
        return first_rows(record for record in self.records() if filled(record.cells))

    @cached_property
    def values(self) -> list[list[str]]:
        """The filled cells of each column of the sample."""
        return [column_values(self.sample, index) for index in range(len(self.columns))]

    def doubt(self, note: str) -> None:
        self.notes.append(note)
        self.doubts.append(note)

    def row(self, record: Record) -> Row:
        return dict(zip(self.columns, record.cells, strict=False))

    def with_labels(self, names: Sequence[str], labels: Callable[[Record], Row], *notes: str) -> "Table":
        """Return the table with label columns worked out from each row of a labelling tool's export."""
        columns = list(dict.fromkeys([*self.columns, *names]))

        def records() -> Iterator[Record]:
            for record in self.records():
                yield record._replace(cells=list(map((self.row(record) | labels(record)).get, columns)))

        return replace(self, columns=columns, records=records, label_columns=list(names), notes=[*notes, *self.notes])

    def unique_columns(self) -> list[str]:
        first = {name: index for index, name in reversed(list(enumerate(self.columns)))}
        return [name if first[name] == index else f"{name} ({index + 1})" for index, name in enumerate(self.columns)]


def first_rows(records: Iterable[Record]) -> list[Record]:
    """Take enough rows to guess from, and fewer where they are wide or long."""
    rows = []
    cells = 0
    characters = 0
    for record in records:
        rows.append(record)
        cells += len(record.cells)
        characters += sum(len(cell) for cell in record.cells if isinstance(cell, str))
        if len(rows) == SAMPLE_ROWS or cells > _SAMPLE_CELLS or characters > _SAMPLE_CHARACTERS:
            break
    return rows


def numbered(noun: str, numbers: Sequence[int], most: int = 12) -> str:
    more = f" and {len(numbers) - most:,} more" if len(numbers) > most else ""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:most]))}{more}"


def check_width(name: str, columns: int) -> None:
    if not columns:
        raise BertBlendError(f"{name} is empty.")
    if columns > MAX_COLUMNS:
        raise BertBlendError(f"{name} is over the limit of {MAX_COLUMNS:,} columns. Keep only those that you need.")


def is_missing(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def cell_text(cell: Cell) -> str:
    """Return a cell as the user sees it. pandas and Excel store whole numbers as floats."""
    if isinstance(cell, str):
        return cell.strip()
    if is_missing(cell):
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def written(cell: Cell) -> str:
    """Spell a cell for a format that has only text."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if is_missing(cell) else str(cell)


def filled(cells: Iterable[Cell]) -> int:
    return sum(1 for cell in cells if cell is not None and cell_text(cell))


def column_values(rows: Iterable[Record], index: int) -> list[str]:
    return [text for row in rows if index < len(row.cells) and (text := cell_text(row.cells[index]))]


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None
