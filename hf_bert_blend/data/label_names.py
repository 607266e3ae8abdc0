"""A list of labels with optional descriptions, as rows to learn from."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ..errors import BertBlendError
from ..formats.decoding import encoding_of, lines_of
from ..formats.files import read_table
from ..formats.names import LABEL_NAMES, plain, rank
from ..formats.table import Layout, cell_text
from .options import SINGLE_LABEL
from .reading import read_dataset
from .rows import LabelledRows

_HEADINGS = ("name", "names", "label name", "description", "名称", "描述", "说明")


def _cells(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise BertBlendError(f"{path} does not exist.")
    if path.suffix.lower() not in ("", ".txt"):
        return [list(map(cell_text, row.cells)) for row in read_table(path, Layout(header=False)).records()]
    lines = [line.strip() for line in lines_of(path, encoding_of(path, None)) if line.strip()]
    # A name may hold a comma, or a colon as in LOC:city.
    mark = r",\s*" if all("," in line and not re.search(r"\t|: |：", line) for line in lines) else r"\t|:\s|："
    return [re.split(mark, line, maxsplit=1) for line in lines]


def _entries(source: object) -> Iterable[list[str]]:
    if isinstance(source, str | os.PathLike):
        rows = [cells for cells in _cells(Path(source).expanduser()) if any(cells)]
        is_header = rows and all(
            plain(cell) in _HEADINGS or rank(cell, LABEL_NAMES[:2]) is not None for cell in rows[0]
        )
        is_sure = is_header and (
            len(rows[0]) > 1 or plain(rows[0][0]) in (*_HEADINGS, *LABEL_NAMES[0].split(), "category", "intent")
        )
        return rows[bool(is_sure) :]
    if isinstance(source, Mapping):
        return ([cell_text(name), cell_text(text)] for name, text in source.items())
    if isinstance(source, list | tuple):
        return ([cell_text(name)] for name in source)
    raise BertBlendError(f"names must be a path, a list, or a dict of descriptions, not {type(source).__name__}.")


def read_names(source: object) -> LabelledRows:
    """A row for each label, whose text is its name in plain words and then its description."""
    described: dict[str, list[str]] = {}
    for name, *more in _entries(source):
        if not name.strip():
            raise BertBlendError(f"--names has a description with no label in front of it: {' '.join(more)[:60]!r}.")
        described.setdefault(name.strip(), []).extend(filter(None, map(str.strip, more)))
    if len(described) < 2:
        raise BertBlendError(f"--names needs two labels or more, one on each line or row, and has {len(described)}.")
    if bare := [name for name, more in described.items() if not more and not re.search(r"[^\W\d_]", name)]:
        raise BertBlendError(
            f"The label {bare[0]!r} says nothing of its texts. Describe it: `{bare[0]}: late delivery`."
        )
    worded = {name: [plain(name)] * (not name.isdigit()) + more for name, more in described.items()}
    rows = [{"text": ": ".join(parts), "label": name} for name, parts in worded.items()]
    return replace(read_dataset(rows, text="text", label="label", task=SINGLE_LABEL), source="--names", are_names=True)
