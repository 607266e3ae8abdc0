"""Text with no separator: fastText lines, a label then a text, and plain lines."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from .csv_rows import ONE_COLUMN, csv_rows
from .decoding import lines_of
from .table import Cell, Record, Table, as_number

FASTTEXT_MARK = "__label__"
_LABEL_FIRST = re.compile(r"([+-]?\d+(?:\.\d+)?|\d*[^\W\d](?:[\w:./&-]*\w)?)\s+(\S)")
_OPENERS = re.compile("(?i)a|an|the|i|my|we|you|it|this|is|do|can|how|what|why|where|when|who|please|hi|hello")


def _table(path: Path, encoding: str, columns: list[str], split: Callable[[str], list[Cell]], note: str) -> Table:
    def records() -> Iterator[Record]:
        for number, line in enumerate(lines_of(path, encoding), 1):
            yield Record(number, split(line.rstrip("\r\n")))

    return Table(str(path), columns, records, notes=[f"Encoding {encoding}, {note}."])


def is_fasttext(lines: list[str], is_table: bool) -> bool:
    """Recognise fastText. doccano's starts an unlabelled text with a space, and quotes a line as a CSV's one cell."""
    marked = sum(line.removeprefix('"').startswith(FASTTEXT_MARK) for line in lines)
    starts = sum(line.startswith(FASTTEXT_MARK) for line in lines)
    return starts * 2 > len(lines) or (marked > 0 and not is_table and not any('",' in line for line in lines[:1]))


def fasttext_table(path: Path, encoding: str, first: list[str]) -> Table:
    lines = [line for line in first if FASTTEXT_MARK in line]
    several = any(line.count(FASTTEXT_MARK) > 1 for line in lines_of(path, encoding))
    # Saved from a table, the labels end at its separator, and the text may be in quotes.
    ends = Counter(match[1] for line in lines if (match := re.match(rf"{FASTTEXT_MARK}[^\s,;|]+ ?([,;|])", line)))
    mark = "".join(mark for mark, count in ends.items() if count >= 0.9 * len(lines))
    label = re.compile(rf"{FASTTEXT_MARK}([^\s{mark}]+?)(?=[\s{mark}]|$|[,;|]?{FASTTEXT_MARK})[,;|]?")

    def split(line: str) -> list[Cell]:
        line = line.partition(" __comment__")[0]  # doccano's
        labels = label.findall(line)
        text = label.sub("", line).strip().removeprefix(mark).strip()
        if mark and len(text) > 1 and text[0] == text[-1] == '"':
            text = text[1:-1].replace('""', '"')
        return [text, (labels if several else labels[0]) if labels else None]

    table = _table(path, encoding, ["text", "label"], split, "fastText lines")
    if any(line.startswith((f'"{FASTTEXT_MARK}', '" ')) for line in lines_of(path, encoding)):
        read, repairs = csv_rows(path, encoding, ONE_COLUMN)
        table.records = lambda: (Record(line, split("".join(cells or ()))) for line, cells in read())
        table.notes += repairs
    return table


def starts_with_labels(lines: list[str]) -> bool:
    """Return whether the first word of each line is one of a few values, and is not just how a sentence begins."""
    starts = [match for line in lines if (match := _LABEL_FIRST.match(line))]
    words = Counter(match[1] for match in starts)
    if len(starts) < 0.98 * len(lines) or not 2 <= len(words) <= len(starts) / 2:
        return False
    if all(as_number(word) is not None for word in words):
        return True
    sentences = sum(bool(_OPENERS.fullmatch(match[1])) or match[1].istitle() and match[2].islower() for match in starts)
    return (sentences + sum(count == 1 for count in words.values())) * 5 <= len(starts)


def label_first_table(path: Path, encoding: str) -> Table:
    def split(line: str) -> list[Cell]:
        label, text = [*line.split(None, 1), "", ""][:2]
        return [label, text]

    return _table(path, encoding, ["label", "text"], split, "a label and then a text on each line")


def plain_table(path: Path, encoding: str) -> Table:
    return _table(path, encoding, ["text"], lambda line: [line], "a text on each line")
