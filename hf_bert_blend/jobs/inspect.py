from itertools import islice
from typing import Any

from ..data.reading import read_dataset
from ..records import Inspection
from ..reporting.terminal import describe_rows


def inspect(data: object, **read_options: Any) -> tuple[Inspection, list[str]]:
    """What `train` would read, as data and in words."""
    read = read_dataset(data, **read_options)
    rows = read.without_repeats()
    summary: Inspection = {
        "rows": len(read),
        "task": read.task,
        "labels": read.label_counts(),
        "examples": list(islice(read, 3)),
        "used": len(rows),
        "left_out": rows.left_out_rows(),
        "columns": read.columns,
        "splits": {name: len(split) for name, split in read.splits.items()},
        "notes": read.notes,
    }
    return summary, describe_rows(read, rows)
