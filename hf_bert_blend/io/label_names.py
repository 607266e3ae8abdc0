"""A list of labels with optional descriptions, as rows to learn from."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ..base.errors import BertBlendError
from .formats.decoding import encoding_of, lines_of
from .formats.files import read_table
from .formats.names import LABEL_NAMES, is_id, plain, rank
from .formats.table import Layout, cell_text
from .options import SINGLE_LABEL
from .reading import read_dataset
from .rows import LabelledRows
from .spelling import clean_label

_NAMES = ("name", "names", "label name", "名称")
_DESCRIPTIONS = ("description", "definition", "meaning", "explanation", "example", "examples", "描述", "说明", "定义")
_COLON = re.compile(r":\s|：")


def _split_lines(lines: list[str]) -> list[list[str]]:
    """Part each name from its description. A name may hold a comma, or a colon as in `Billing: Refund`."""
    if all("," in line and "\t" not in line and not _COLON.search(line) for line in lines):
        return [re.split(r",\s*", line, maxsplit=1) for line in lines]
    starts = Counter(_COLON.split(line)[0] for line in set(lines) if "\t" not in line and _COLON.search(line))
    has_groups = any(count > 1 for count in starts.values())

    def split(line: str) -> list[str]:
        if "\t" in line:
            return line.split("\t")
        start, *more = _COLON.split(line)
        is_grouped = more and (starts[start] > 1 or (has_groups and len(more[0].split()) <= 3))
        colons = list(_COLON.finditer(line))[1 if is_grouped else 0 :]
        return [line[: colons[0].start()], line[colons[0].end() :]] if colons else [line]

    return list(map(split, lines))


def _rows_in(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise BertBlendError(f"{path} does not exist.")
    if path.suffix.lower() in ("", ".txt"):
        return _split_lines([line.strip() for line in lines_of(path, encoding_of(path, None)) if line.strip()])
    table = read_table(path, Layout(header=False))
    if len(table.sample) == 1 and isinstance(described := table.sample[0].original, dict):
        return [[name, cell_text(description)] for name, description in described.items()]
    keys = [table.columns] if table.has_names and table.columns != ["text"] else []  # JSON's and Parquet's
    return [cells for cells in [*keys, *([*map(cell_text, row.cells)] for row in table.records())] if any(cells)]


def _name_first(rows: list[list[str]]) -> list[list[str]]:
    """Drop the header and any column of ids, and put the labels' column in front."""
    top = [plain(cell) for cell in rows[0]]
    ranks: dict[int, float] = {
        index: tier for index, cell in enumerate(top) if (tier := rank(cell, LABEL_NAMES[:2])) is not None
    }
    ranks |= {index: 0.5 for index, cell in enumerate(top) if cell in _NAMES}
    ids = {index for index, cell in enumerate(top) if is_id(cell) or cell == "code"}
    is_sure = {*top} & {*LABEL_NAMES[0].split(), *_NAMES, "category", "intent"}
    if not is_sure and not (top[1:] and ({*top[1:]} & {*_DESCRIPTIONS} or (ranks and ids))):
        is_numbered = all(len(row) > 2 and row[0].isdecimal() for row in rows)
        return [row[is_numbered:] for row in rows]
    others = [index for index, cell in enumerate(top) if index not in ids and cell not in _DESCRIPTIONS]
    first = min(ranks, key=ranks.__getitem__) if ranks else [*others, 0][0]
    order = [first, *(index for index in range(len(top)) if index not in {first, *ids})]
    return [[row[index] if index < len(row) else "" for index in order] + row[len(top) :] for row in rows[1:]]


def _entries(source: object) -> Iterable[list[str]]:
    if isinstance(source, str | os.PathLike):
        rows = _rows_in(Path(source).expanduser())
        return _name_first(rows) if rows else []
    if isinstance(source, Mapping):
        return ([cell_text(name), cell_text(text)] for name, text in source.items())
    if isinstance(source, list | tuple):
        return ([cell_text(name)] for name in source)
    raise BertBlendError(f"names must be a path, a list, or a dict of descriptions, not {type(source).__name__}.")


def described_labels(source: object) -> dict[str, list[str]]:
    """Return each label, in the order given, with any descriptions."""
    described: dict[str, list[str]] = {}
    for name, *more in _entries(source):
        if not (name := clean_label(name)):
            raise BertBlendError(f"--names has a description with no label in front of it: {' '.join(more)[:60]!r}.")
        described.setdefault(name, []).extend(filter(None, map(str.strip, more)))
    if len(described) < 2:
        raise BertBlendError(f"--names needs two labels or more, one on each line or row, and has {len(described)}.")
    return described


def read_names(source: object) -> LabelledRows:
    """Make a row for each label, whose text is its name in plain words and then its description."""
    described = described_labels(source)
    if bare := [name for name, more in described.items() if not more and not re.search(r"[^\W\d_]", name)]:
        raise BertBlendError(
            f"The label {bare[0]!r} says nothing of its texts. Describe it: `{bare[0]}: late delivery`."
        )
    worded = {name: ([plain(name)] if not name.isdigit() else []) + more for name, more in described.items()}
    rows = [{"text": ": ".join(parts), "label": name} for name, parts in worded.items()]
    return replace(read_dataset(rows, text="text", label="label", task=SINGLE_LABEL), source="--names", are_names=True)
