"""The one shape that every source is read into."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

SAMPLE_ROWS = 2000


class Record(NamedTuple):
    number: int  # as the user's spreadsheet or editor counts it
    cells: list[Any]
    original: Any = None  # the JSON object, where there was one


@dataclass
class Table:
    name: str
    kind: str  # delimited, lines, workbook, json, parquet or memory
    columns: list[str]
    records: Callable[[], Iterator[Record]]  # each call starts again, and includes empty rows
    header: Record | None = None
    titles: list[Record] = field(default_factory=list)
    has_names: bool = True
    notes: list[str] = field(default_factory=list)
    path: Path | None = None
    delimiter: str = ","
    sheet: str = ""  # its place in the workbook's archive
    class_names: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def sample(self) -> list[Record]:
        """The first rows that hold something."""
        return list(islice((record for record in self.records() if filled(record.cells)), SAMPLE_ROWS))

    def values(self, column: int) -> list[str]:
        return [text for record in self.sample if (text := cell_text(record.cells[column]))]


def is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def cell_text(cell: Any) -> str:
    """A cell as the user sees it. pandas and Excel store whole numbers as floats."""
    if isinstance(cell, str):
        return cell.strip()
    if is_missing(cell):
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def filled(cells: list[Any]) -> int:
    return sum(1 for cell in cells if cell_text(cell))


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None
