"""`bert-blend inspect`: show what would be read."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..base.errors import for_caller
from ..base.options import Data
from ..base.records import Json
from ..io.options import ReadSettings
from ..io.reading import read_dataset
from ..report import terminal
from ..report.terminal import describe_rows, print_json


@dataclass
class InspectSettings(ReadSettings):
    data: Data


def inspect(data: object, **read_options: Any) -> tuple[Json, list[str]]:
    """Return what `train` would read, as data and in words.

    The data is what `--json` prints: `rows`, `task`, `labels`, `examples`, `used`, `left_out`, `columns`, `splits` and
    `notes`.
    """
    read = read_dataset(data, **read_options)
    rows = read.without_repeats()
    summary: Json = {
        "rows": len(read),
        "task": read.task,
        "labels": read.label_counts(),
        "examples": list(islice(read, 3)),
        "used": len(rows),
        "left_out": rows.left_out_rows(),
        "columns": read.columns,
        "splits": {name: len(split) for name, split in read.splits.items()},
        "notes": list(map(for_caller, read.notes)),
    }
    return summary, describe_rows(read, rows)


def run(given: InspectSettings, as_json: bool) -> None:
    """Show what would be read from the data, without training."""

    summary, description = inspect(**vars(given))
    if as_json:
        terminal.note(*description)
        print_json(summary)
    else:
        terminal.show_inspection(summary, description)
