"""The user's data sets, checked before any cell is run on them.

Each is a folder with a UTF-8 `train.csv` and `test.csv`, shuffled once, whose columns are `text` and `label`. A
multi-label set has `labels`, joined by `|`, and pairs add `text_pair`. A paper's fixed split is `train_5.csv`, for 5
rows a label, or `train_16_0.csv` for the first of several.
"""

import codecs
import csv
import io
from functools import cache
from pathlib import Path

from . import UsageError
from .cells import Cell
from .digests import written_once
from .measures.rows import DataSet
from .suites import data_set_of, rows_needed


@cache
def _checked(folder: Path, data_set: DataSet, work: Path) -> tuple[Path, int]:
    """A copy of the set's files without Excel's byte order mark, and how many different texts it can train on."""
    if not (folder / "train.csv").is_file():
        present = sorted(path.parent.name for path in folder.parent.glob("*/train.csv"))
        raise UsageError(f"{folder / 'train.csv'} is missing. The sets in --data are: {', '.join(present) or 'none'}.")
    columns = {"text", "labels" if data_set.task == "multi_label" else "label"}
    files, texts = {}, set()
    for path in [*folder.glob("train*.csv"), *folder.glob("test.csv")]:
        files[f"{folder.name}/{path.name}"] = content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        try:
            lines = csv.DictReader(io.StringIO(content.decode(), newline=""))
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not in UTF-8. Save it as CSV UTF-8.") from None
        if not columns <= set(lines.fieldnames or ()):
            raise UsageError(f"{path} needs the columns {sorted(columns)}, between commas. It has {lines.fieldnames}.")
        if path.name == "train.csv":
            texts = {(line["text"].casefold(), line.get("text_pair")) for line in lines}
    return written_once(files, work / "data") / folder.name, len(texts)


def folder_for(cell: Cell, data: Path, work: Path) -> Path:
    data_set = data_set_of(cell)
    folder, rows = _checked(data / data_set.name, data_set, work)
    if rows < rows_needed(cell):
        raise UsageError(
            f"{cell.set} at {cell.size:,} rows needs {rows_needed(cell):,} different texts in train.csv, with those "
            f"that are held out, and it has {rows:,}."
        )
    return folder
