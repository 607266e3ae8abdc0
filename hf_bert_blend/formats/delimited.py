"""CSV and TSV, including the quotes that people leave unbalanced."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import clevercsv

from ..errors import BertBlendError
from .decoding import lines_of
from .grid import grid_table, laid_out, used_width
from .table import (
    MAX_CHARACTERS,
    SAMPLE_ROWS,
    Added,
    Answered,
    Cell,
    Layout,
    Record,
    Table,
    cell_text,
    check_width,
    column_values,
    filled,
    written,
)

DELIMITERS, ONE_COLUMN = ",\t;|", "\x1f"
_EXCEL_HINT = re.compile(r"sep=(.)\s*")
_QUOTED = re.compile(r'"[^"]*"')
_SINGLE_QUOTED = re.compile(r"(?<![^,\t;|\r\n])'(?:[^']|'')*+'(?![^,\t;|\r\n])")
# What a spreadsheet would try to compute, and the part of that which it would succeed with.
_SIGNED = re.compile(r"\s*+(=.|[+-](?![\d\s.,()%-]*$|[\d.]+[eE][+-]?\d+$)|@[\w.]+\()", re.DOTALL)
_FORMULA = re.compile(r"\s*+(=.|[+@-](.*?(\w\(|\|\s?')|[\d.]+[+*^]\d|\$?[A-Z]+\$?\d+\b))", re.DOTALL)


def detect_delimiter(lines: list[str]) -> str | None:
    """The separator that splits most of these lines into the same number of cells, if there is one."""
    if hint := _EXCEL_HINT.fullmatch(lines[0]):
        return hint[1]
    text = "".join(lines)
    for unquoted in (_SINGLE_QUOTED.sub("x", _QUOTED.sub("x", text)), text):
        # Only the shape matters. Without the words, apostrophes and slashes cannot pass for quotes and escapes.
        rows = [row for row in re.sub(r"[^,\t;|\r\n]+", "x", unquoted).splitlines() if row.strip(DELIMITERS)][:300]
        candidates = [mark for mark in DELIMITERS if _splits_evenly(rows, mark)]
        candidates = [mark for mark in candidates if not is_punctuation(lines, mark)] or candidates
        if len(candidates) > 1 and "\t" not in candidates:
            dialect = clevercsv.Detector().detect("\n".join(rows)[:100_000], delimiters=candidates)
            if dialect is not None and dialect.delimiter:
                return dialect.delimiter
        if candidates:
            return "\t" if "\t" in candidates else candidates[0]
    return None


def _splits_evenly(rows: list[str], mark: str) -> bool:
    counts = Counter(row.count(mark) for row in rows if mark in row)
    return bool(counts) and max(counts.values()) >= 0.6 * len(rows)


def is_punctuation(lines: list[str], mark: str) -> bool:
    """A sentence has a space after its commas, and a program writes none between cells."""
    rows = _QUOTED.sub("x", "".join(lines)).splitlines()
    tight = re.compile(rf'{mark}(?! [^"]|\d{{3}}\b)' if mark in ",;" else re.escape(mark))
    return sum(bool(tight.search(row)) for row in rows) <= 0.2 * sum(bool(row.strip()) for row in rows)


class _Rows:
    """Splits lines into rows. A line whose quotes do not pair up, and which fits without them, is taken literally."""

    def __init__(self, path: Path, encoding: str, delimiter: str) -> None:
        self.path, self.encoding, self.delimiter, self.mark = path, encoding, delimiter, re.escape(delimiter)
        csv.field_size_limit(max(csv.field_size_limit(), 10 * MAX_CHARACTERS))
        first = [line for line in islice(lines_of(path, encoding), SAMPLE_ROWS) if line.strip()]
        check_width(str(path), min((line.count(delimiter) + 1 for line in first), default=0))
        double, single = (self._enclosed(first, quote) for quote in "\"'")
        needed = any(delimiter in cell or "''" in cell[1:-1] or "\n" in cell for cell in single)
        self.quote = "'" if len(single) > len(double) and (needed or len(single) >= 0.9 * len(first)) else '"'
        self.always_quotes = max(len(double), len(single)) >= 0.9 * len(first)
        balanced = [line for line in first if delimiter in line and line.count(self.quote) % 2 == 0]
        split = [cells for line in balanced if (cells := self._parsed(line, [line]))]
        self.width = max(Counter(map(len, split)).items(), key=lambda item: item[1], default=(0, 0))[0]
        whole = [cells for cells in split if len(cells) == self.width]
        columns = [Counter(filter(str.strip, column)) for column in zip(*whole, strict=True)]
        # The columns that are filled from a short list, such as the label.
        self.categories = {
            index: seen for index, seen in enumerate(columns) if seen.total() >= max(2 * len(seen), 0.9 * len(whole))
        }

    def _enclosed(self, lines: list[str], quote: str) -> list[str]:
        edge = rf"[^{self.mark}\r\n]"
        return re.findall(rf"(?<!{edge}){quote}(?:[^{quote}]|{quote * 2})*+{quote}(?!{edge})", "".join(lines))

    def _split(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.delimiter)

    def _is_whole_row(self, line: str) -> bool:
        cells = self._split(line)
        fits = len(cells) == self.width and bool(self.categories)
        return fits and all(cells[index] in seen for index, seen in self.categories.items())

    def _parsed(self, line: str, lines: Iterable[str], escape: str | None = None) -> list[str] | None:
        if self.quote not in line:
            return self._split(line)
        spaced = f"{self.delimiter} {self.quote}" in line and self.delimiter + self.quote not in line
        rows = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=escape,
            skipinitialspace=spaced,
            strict=True,
        )
        try:
            return next(rows)
        except csv.Error:
            return None

    def __call__(self) -> Iterator[Record]:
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
            cells = self._parsed(line, following(taken))
            # Two stray quotes can pair up and swallow the rows between them.
            if cells is None or (len(taken) > 1 and sum(map(self._is_whole_row, taken)) > 1):
                ahead.extendleft(reversed(taken[1:]))
                taken, cells = [line], self._mended(line, line_number)
            if line_number > 1 or not _EXCEL_HINT.fullmatch(line):
                number += 1
                yield Record(number, [*cells], line=line_number)
            line_number += len(taken)

    def _mended(self, line: str, line_number: int) -> list[str]:
        quote, mark, split = self.quote, self.mark, self._split(line)
        tidy = re.sub(rf"{quote} ++(?={mark}|[\r\n]*$)", quote, line)  # a space typed after a closing quote
        readings = [self._parsed(tidy, [tidy]), self._parsed(tidy, [tidy], "\\") if "\\" + quote in line else None]
        readings.append([self._unquoted(cell) for cell in split])
        if len(split) < self.width + 100:  # a quoted cell with both a separator and a bare quote in it
            cell = rf"(?:^|{mark})(?:{quote}(.*?){quote}(?={mark}|$)|([^{mark}{quote}]*)(?={mark}|$))"
            found = list(re.finditer(cell, tidy.rstrip("\r\n")))
            if "".join(match[0] for match in found) == tidy.rstrip("\r\n"):
                readings.append([(match[1] or match[2] or "").replace(quote * 2, quote) for match in found])
        for cells in readings:
            if cells and len(cells) == (self.width or 1):
                return cells
        raise BertBlendError(
            f"{self.path}, line {line_number}: a quote ({quote}) is opened and not closed where its cell ends, or the "
            f"cell has over {MAX_CHARACTERS:,} characters. Put the cell in quotes and double each quote inside it."
        )

    def _unquoted(self, cell: str) -> str:
        inner, is_enclosed = cell[1:-1], len(cell) > 1 and cell[0] == cell[-1] == self.quote
        # In a file that does not quote, `"Yes" or "no"` is the text itself.
        is_speech = self.quote in inner and inner.count(self.quote) % 2 == 0 and not self.always_quotes
        return inner.replace(self.quote * 2, self.quote) if is_enclosed and not is_speech else cell


def delimited_table(path: Path, encoding: str, delimiter: str, layout: Layout) -> Table:
    table = grid_table(str(path), _Rows(path, encoding, delimiter), layout)
    width = len(table.columns)
    # Excel pads every line to the widest one, so a text that spilled over ends up under an empty name.
    named = used_width(table.header.cells) if table.header else width
    fitting = [row for row in table.sample if not filled(row.cells[named:])]
    checked = named if len(fitting) >= 0.9 * len(table.sample) else width
    last_values = set(column_values(fitting, checked - 1))

    def records() -> Iterator[Record]:
        for row in table.records():
            # Where the last named column holds one of its usual values, what follows it is only a note.
            is_long = len(row.cells) > checked and filled(row.cells[checked:])
            if is_long and (filled(row.cells[width:]) or cell_text(row.cells[checked - 1]) not in last_values):
                raise BertBlendError(
                    f"{path}, line {row.line}: {used_width(row.cells)} cells where the other rows have {checked}. "
                    f"A text probably contains {delimiter!r}: put it in double quotes."
                )
            yield row

    shape = "one column" if delimiter == ONE_COLUMN else f"separator {delimiter!r}"
    note = f"Encoding {encoding}, {shape} (--encoding and --delimiter choose others)."
    return replace(table, records=records, notes=[note, *table.notes], delimiter=delimiter)


def _as_text(cell: Cell, formula: re.Pattern[str] = _SIGNED) -> str:
    """An apostrophe, the spreadsheets' own mark for text, goes before a would-be formula."""
    return f"'{cell}" if isinstance(cell, str) and formula.match(cell) else written(cell)


def write_csv(file: TextIO, rows: Iterable[Sequence[Cell]]) -> None:
    """For a file that is all ours, so that every cell stays text."""
    csv.writer(file).writerows(map(_as_text, row) for row in rows)


def write_delimited(path: Path, table: Table, added: Added, rows: Answered) -> None:
    delimiter = table.delimiter if table.delimiter and table.delimiter != ONE_COLUMN else ","
    delimiter = "\t" if path.suffix.lower() in (".tsv", ".tab") else delimiter
    # An Excel that writes decimal commas would read 0.913 as 913.
    has_commas = delimiter == ";" and any(re.fullmatch(r"-?\d+,\d+", cell) for cells in table.values for cell in cells)
    marked = 0
    # Without the byte-order mark, Excel reads UTF-8 in the machine's old code page.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for own, new in laid_out(table, [*added], rows):
            # A CSV's own cells do in a spreadsheet what they did before. Text from elsewhere must not start to run.
            cells = [written(cell) if table.delimiter else _as_text(cell, _FORMULA) for cell in own]
            cells += [str(c).replace(".", ",") if has_commas and isinstance(c, float) else _as_text(c) for c in new]
            marked += sum(isinstance(old, str) and old != cell for old, cell in zip(own + new, cells, strict=True))
            writer.writerow(cells)
    if marked:
        table.notes.append(
            f"{marked:,} cell(s) that a spreadsheet would run as a formula now start with an apostrophe. "
            "An .xlsx or .jsonl output needs none."
        )
