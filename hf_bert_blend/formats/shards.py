"""A folder of files with the same columns, such as Spark and `datasets` write, as one table."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import BertBlendError
from .files import read_table
from .table import Cell, Layout, Record, Table

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|eval|test)(?:ing|id|idation)?(?![a-z])")


def _in_counting_order(path: Path) -> list[str | int]:
    """So that part-2 comes before part-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def shards_in(folder: Path) -> list[Path]:
    """Those that are not empty. There are none if the folder holds subfolders, several formats or several splits."""
    entries = [path for path in folder.glob("[!._]*") if path.is_dir() or path.suffix.lower() in _SUFFIXES]
    kinds = {(path.is_dir(), path.suffix.lower(), *_SPLIT.findall(path.name.lower())) for path in entries}
    if len(entries) < 2 or len(kinds) > 1 or entries[0].is_dir() or (folder / "dataset_info.json").exists():
        return []
    return sorted((path for path in entries if path.stat().st_size), key=_in_counting_order)


def joined(first: Table, shards: list[Path], layout: Layout) -> Table:
    """`first` is one of the shards, and says how to read the others. Only one is open at a time."""
    if first.delimiter:
        layout = layout._replace(delimiter=first.delimiter, header=first.has_names)

    def cells_of(table: Table, record: Record) -> list[Cell]:
        return record.cells if table.columns == first.columns else list(map(table.row(record).get, first.columns))

    def records() -> Iterator[Record]:
        for path in shards:
            table = read_table(path, layout)
            # JSON rows may leave a key out.
            if table.columns != first.columns and not (table.verbatim and set(table.columns) <= set(first.columns)):
                raise BertBlendError(
                    f"{path} has the columns {table.columns}, and {first.name} has {first.columns}. Give the shards "
                    "the same columns, or predict them one at a time."
                )
            yield from (record._replace(cells=cells_of(table, record)) for record in table.records())

    notes = [f"{len(shards):,} shards, in order of name.", *first.notes]
    return replace(
        first, name=str(shards[0].parent), records=records, notes=notes, path=None, shards=shards, rebuilt=None
    )
