"""Text with no separator: fastText lines, a label then a text, plain lines, and a folder per class."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import BertBlendError
from .decoding import encoding_of, lines_of
from .options import ReadOptions
from .table import SAMPLE_ROWS, Record, Table

FASTTEXT_MARK = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?:^|\s){FASTTEXT_MARK}(\S+)")


def _table(path: Path, encoding: str, columns: list[str], split: Callable[[str], list[Any]], note: str) -> Table:
    def records() -> Iterator[Record]:
        for number, line in enumerate(lines_of(path, encoding), 1):
            yield Record(number, split(line.rstrip("\r\n")))

    return Table(str(path), "lines", columns, records, notes=[f"Encoding {encoding}, {note}."], path=path)


def fasttext_table(path: Path, encoding: str) -> Table:
    several = any(line.count(FASTTEXT_MARK) > 1 for line in lines_of(path, encoding))

    def split(line: str) -> list[Any]:
        labels = _FASTTEXT_LABEL.findall(line)
        return [_FASTTEXT_LABEL.sub("", line).strip(), (labels if several else labels[0]) if labels else None]

    return _table(path, encoding, ["text", "label"], split, "fastText lines")


def starts_with_labels(lines: list[str]) -> bool:
    """Whether the first word of each line is one of a few values, with a text after it."""
    split = [line.split(None, 1) for line in islice(filter(str.strip, lines), SAMPLE_ROWS)]
    words = [parts[0] for parts in split if len(parts) == 2]
    return len(words) >= 0.9 * len(split) and 2 <= len(set(words)) <= len(words) / 2


def label_first_table(path: Path, encoding: str) -> Table:
    def split(line: str) -> list[Any]:
        label, text = [*line.split(None, 1), "", ""][:2]
        return [label, text]

    return _table(path, encoding, ["label", "text"], split, "a label and then a text on each line")


def plain_table(path: Path, encoding: str) -> Table:
    return _table(path, encoding, ["text"], lambda line: [line], "a text on each line")


def visible(folder: Path) -> list[Path]:
    """A folder's entries, without what operating systems and Office leave there."""
    litter = ("thumbs.db", "desktop.ini", "__macosx")
    entries = sorted(folder.iterdir())
    return [path for path in entries if not path.name.startswith((".", "~$")) and path.name.lower() not in litter]


def _files_under(folder: Path) -> list[Path]:
    return [file for path in visible(folder) for file in (_files_under(path) if path.is_dir() else [path])]


def class_folders_table(folder: Path, options: ReadOptions) -> Table:
    files = [(path.name, file) for path in visible(folder) if path.is_dir() for file in _files_under(path)]
    if not files:
        raise BertBlendError(
            f"{folder} has neither a subfolder of text files for each class, nor files named train and test. "
            "Give the file itself."
        )

    def records() -> Iterator[Record]:
        for number, (label, file) in enumerate(files, 1):
            text = "".join(lines_of(file, encoding_of(file, options.encoding)))
            yield Record(number, [file.relative_to(folder).as_posix(), text, label])

    note = "A folder for each class. Rows are its files, in order of name."
    return Table(str(folder), "memory", ["file", "text", "label"], records, notes=[note], path=folder)
