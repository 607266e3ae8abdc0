"""CSV and TSV, including the quotes that people leave unbalanced."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import clevercsv

from ..errors import BertBlendError
from .decoding import lines_of
from .grid import grid_table
from .options import MAX_CHARACTERS, ReadOptions
from .table import SAMPLE_ROWS, Record, Table

_DELIMITERS = [",", "\t", ";", "|"]
_EXCEL_HINT = re.compile(r"sep=(.)\s*")
_QUOTED = re.compile(r'"[^"]*"')


def detect_delimiter(lines: list[str]) -> str | None:
    """The separator that splits most of these lines into the same number of cells, if there is one."""
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        return hint[1]
    # Only the shape matters. Without the words, apostrophes and slashes cannot pass for quotes and escapes.
    shapes = [re.sub(r"[^,\t;|\r\n]+", "x", text) for text in (_QUOTED.sub("x", "".join(lines)), "".join(lines))]
    for shape in shapes:
        rows = [row for row in shape.splitlines() if row.strip(",\t;|")][:300]
        candidates = [mark for mark in _DELIMITERS if _splits_evenly(rows, mark)]
        if len(candidates) > 1 and "\t" not in candidates:
            dialect = clevercsv.Detector().detect("\n".join(rows), delimiters=candidates)
            if dialect is not None and dialect.delimiter:
                return dialect.delimiter
        if candidates:
            return "\t" if "\t" in candidates else candidates[0]
    return None


def _splits_evenly(rows: list[str], mark: str) -> bool:
    counts = Counter(row.count(mark) for row in rows if mark in row)
    return bool(counts) and max(counts.values()) >= 0.6 * len(rows)


class _Rows:
    """Splits lines into rows. A line whose quotes do not pair up, and which fits without them, is taken literally."""

    def __init__(self, path: Path, encoding: str, delimiter: str) -> None:
        self.path, self.encoding, self.delimiter = path, encoding, delimiter
        first = islice(lines_of(path, encoding), SAMPLE_ROWS)
        plain = [self._split(line) for line in first if '"' not in line and delimiter in line]
        self.width = max(Counter(map(len, plain)).items(), key=lambda item: item[1], default=(0, 0))[0]
        whole = [cells for cells in plain if len(cells) == self.width]
        columns = [Counter(filter(str.strip, column)) for column in zip(*whole, strict=True)]
        # The columns that are filled from a short list, such as the label.
        self.categories = {
            index: seen for index, seen in enumerate(columns) if seen.total() >= max(2 * len(seen), 0.9 * len(whole))
        }

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.delimiter)

    def _is_whole_row(self, line: str) -> bool:
        cells = self._split(line)
        fits = len(cells) == self.width and bool(self.categories)
        return fits and all(cells[index] in seen for index, seen in self.categories.items())

    def __call__(self) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), 10 * MAX_CHARACTERS))
        source = lines_of(self.path, self.encoding)
        ahead: deque[str] = deque()
        number, line_number = 0, 1

        def following(taken: list[str]) -> Iterator[str]:
            yield taken[0]
            while line := ahead.popleft() if ahead else next(source, ""):
                taken.append(line)
                yield line

        while line := ahead.popleft() if ahead else next(source, ""):
            taken = [line]
            cells = self._quoted(taken, following(taken)) if '"' in line else self._split(line)
            if cells is None:
                ahead.extendleft(reversed(taken[1:]))
                taken, cells = [line], self._literal(line, line_number)
            if line_number > 1 or not _EXCEL_HINT.fullmatch(line):
                number += 1
                yield Record(number, cells, line_number)
            line_number += len(taken)

    def _quoted(self, taken: list[str], lines: Iterator[str]) -> list[str] | None:
        spaced = f'{self.delimiter} "' in taken[0] and f'{self.delimiter}"' not in taken[0]
        try:
            cells = next(csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=spaced))
        except csv.Error:
            return None
        # Two stray quotes can pair up and swallow the rows between them.
        swallowed = len(taken) > 1 and sum(map(self._is_whole_row, taken)) > 1
        return None if swallowed else cells

    def _literal(self, line: str, line_number: int) -> list[str]:
        mark = re.escape(self.delimiter)
        # A space typed after a closing quote.
        tidy = re.sub(rf'" +(?={mark}|[\r\n]*$)', '"', line)
        if tidy != line and (cells := self._quoted([tidy], iter([tidy]))) and len(cells) == self.width:
            return cells
        cells = self._split(line)
        if len(cells) != self.width and (self.width or len(cells) > 1):
            raise BertBlendError(
                f"{self.path}, line {line_number}: a double quote is opened and not closed where its cell ends, or the "
                f"cell has over {MAX_CHARACTERS:,} characters. Put the cell in quotes and double each quote inside it."
            )
        return cells


def delimited_table(path: Path, encoding: str, delimiter: str, options: ReadOptions) -> Table:
    rows = _Rows(path, encoding, delimiter)
    table = grid_table(str(path), "delimited", rows, options, path=path, delimiter=delimiter)
    table.notes.insert(0, f"Encoding {encoding}, separator {delimiter!r} (--encoding and --delimiter choose others).")
    return table
