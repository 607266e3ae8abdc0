"""Several files with the same columns, such as Spark and `datasets` write, as one table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...base.errors import BertBlendError
from .decoding import lines_of, suffix_of
from .files import read_table
from .table import Layout, Record, Table

_MOST_NOTES = 20


def _in_counting_order(path: Path) -> list[str | int]:
    """Return a key that sorts part-2 before part-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def _is_empty(path: Path) -> bool:
    return path.stat().st_size < 100 and not any(lines_of(path, "latin-1"))


def _read_again(path: Path, layout: Layout) -> Iterator[Record]:
    return read_table(path, layout).records()


def joined(name: str, paths: list[Path], layout: Layout) -> Table:
    """Join shards. A file that is not in the commonest format, such as `info.json`, is skipped if it does not fit."""
    paths = sorted([path for path in paths if not _is_empty(path)] or paths[:1], key=_in_counting_order)
    if len(paths) == 1:
        return read_table(paths[0], layout)
    formats = Counter(map(suffix_of, paths))
    main = suffix_of(max(paths, key=lambda path: (formats[suffix_of(path)], path.stat().st_size)))
    tables = (read_table(path, layout) for path in paths if suffix_of(path) == main)
    first = next((table for table in tables if table.sample), None) or read_table(paths[0], layout)
    columns = list(first.columns)
    notes = list(first.notes)
    doubts = list(first.doubts)
    parts: dict[Path, tuple[list[str], Callable[[], Iterator[Record]]]] = {}
    for path in paths:
        is_main = suffix_of(path) == main
        like = layout._replace(delimiter=first.delimiter, header=first.has_names) if is_main else layout
        try:
            table = read_table(path, like)
            own = set(table.columns)
            theirs = set(first.columns)
            is_ragged = table.verbatim and first.verbatim and (own <= theirs or theirs <= own)  # JSON may omit a key
            if own != theirs and not is_ragged:
                raise BertBlendError(f"{path} has the columns {table.columns}, and {first.name} has {first.columns}.")
        except BertBlendError as error:
            if is_main:
                raise BertBlendError(f"{error} Mend that shard, or move it out of the folder.") from None
            doubts.append(f"Skipped: {error}")
            notes.append(doubts[-1])
            continue
        columns += [column for column in table.columns if column not in columns]
        doubts += [f"{path.name}: {doubt}" for doubt in table.doubts if table.name != first.name]
        notes += [
            f"{path.name}: {note}" for note in table.notes if note not in first.notes and not note.startswith("Header")
        ]
        # A workbook or a JSON document is held in memory, so only one is open at a time.
        parts[path] = table.columns, partial(_read_again, path, like) if table.sheet or table.rebuilt else table.records

    def records() -> Iterator[Record]:
        rows = ((names, record) for names, read in parts.values() for record in read())
        for number, (names, record) in enumerate(rows, 2 if first.header else 1):
            cells = record.cells
            if names != columns:
                cells = list(map(dict(zip(names, cells, strict=False)).get, columns))
            yield record._replace(number=number, cells=cells)

    names = ", ".join(path.name for path in [*parts][:5]) + (", ..." if len(parts) > 5 else "")
    more = [f"And {len(notes) - _MOST_NOTES:,} more notes."] if len(notes) > _MOST_NOTES else []
    notes = [f"{len(parts):,} file(s), in order of name: {names}.", *notes[:_MOST_NOTES], *more]
    is_uniform = all(suffix_of(path) == main for path in parts)
    table = replace(first, name=name, columns=columns, records=records, notes=notes, doubts=doubts[:_MOST_NOTES])
    # Only files that are all alike can be written back as they were.
    is_alike = is_uniform and all(names == columns for names, _ in parts.values())
    delimiter = first.delimiter if is_uniform else None
    return replace(
        table, path=None, sheet_part=None, rebuilt=None, shards=[*parts] if is_alike else [], delimiter=delimiter
    )
