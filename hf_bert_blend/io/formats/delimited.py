"""CSV and TSV as a table, and a table as CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TextIO, cast

from ...base.errors import BertBlendError
from .csv_rows import DELIMITERS, EXCEL_HINT, ONE_COLUMN, csv_rows, parsed, usual_width
from .decoding import lines_of
from .grid import grid_table, laid_out, used_width
from .table import MAX_COLUMNS, Added, Answered, Cell, Layout, Record, Table, check_width, filled, numbered, written

_QUOTED = re.compile(r'"[^"]*"')
# What a spreadsheet would try to compute, and the part of that which it would succeed with.
_SIGNED = re.compile(r"\s*+(=.|[+-](?![\d\s.,()%-]*$|[\d.]+[eE][+-]?\d+$)|@[\w.]+\()", re.DOTALL)
_FORMULA = re.compile(r"\s*+(=.|[+@-](.*?(\w\(|\|\s?')|[\d.]+[+*^]\d|\$?[A-Z]+\$?\d+\b))", re.DOTALL)


def unmarked(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running the cell as a formula."""
    is_marked = cell[:1] == "'" and (_SIGNED.match(bare := cell.lstrip("'")) or _FORMULA.match(bare))
    return cell[1:] if is_marked else cell


def detect_delimiter(path: Path, encoding: str, first: list[str]) -> str | None:
    """Return the separator that splits the most rows into the same number of cells, if one splits enough of them."""
    if hint := EXCEL_HINT.fullmatch(first[0]):
        return hint[1]
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        share = {mark: usual_width(parsed(lines_of(path, encoding), mark, quoting=quoting))[1] for mark in DELIMITERS}
        even = [mark for mark in DELIMITERS if share[mark] >= 0.6]
        even = [mark for mark in even if not is_punctuation(first, mark)] or even
        best = [mark for mark in even if share[mark] == max(map(share.__getitem__, even))]
        if len(best) > 1 and "\t" not in best:
            raise BertBlendError(f"{path} splits evenly at {best[0]!r} and at {best[1]!r}. Choose with --delimiter.")
        if best:
            return "\t" if "\t" in best else best[0]
    return None


def is_punctuation(lines: list[str], mark: str) -> bool:
    """Return whether a mark is mostly followed by a space, as in a sentence. A program writes none between cells."""
    rows = _QUOTED.sub("x", "".join(lines)).splitlines()
    tight = re.compile(rf'{mark}(?! [^"]|\d{{3}}\b)' if mark in ",;" else re.escape(mark))
    return sum(bool(tight.search(row)) for row in rows) <= 0.2 * sum(bool(row.strip()) for row in rows)


def _check_rows(table: Table, delimiter: str) -> None:
    """Refuse a row that is too long, and point out those that are valid and were probably not meant."""
    width = len(table.columns)
    named = (used_width(table.header.cells) if table.header else 0) or width
    usual = [{value for value, count in Counter(values).items() if count > 1} for values in table.values]
    short = []
    spilt = []
    swallowed = []

    def holds_rows(index: int, cell: str) -> bool:
        inner = (cells for line in cell.splitlines() if len(cells := line.split(delimiter)) == width)
        return any(part in usual[place] for cells in inner for place, part in enumerate(cells) if place != index)

    for row in table.records():
        is_whole = len(row.cells) == named == width and row.cells[-1] is not None
        if is_whole and "\n" not in "".join(cast(list[str], row.cells)):
            continue
        if len(row.cells) > width and filled(row.cells[width:]):
            raise BertBlendError(
                f"{table.name}, line {row.line}: {used_width(row.cells)} cells where the other rows have {width}. "
                f"A text probably contains {delimiter!r}: put it in double quotes."
            )
        if row.cells[named - 1] is None and filled(row.cells):
            short.append(row.line)
        # Excel pads every line to the widest one, so a text that spilt over ends up under an empty name.
        if named < width and filled(row.cells[named:]) and row.cells[named - 1] not in usual[named - 1]:
            spilt.append(row.line)
        if any(
            holds_rows(index, cell)
            for index, cell in enumerate(row.cells[:width])
            if isinstance(cell, str) and "\n" in cell
        ):
            swallowed.append(row.line)
    if short:
        table.notes.append(f"Cells are missing from the end of {numbered('line', short)}, and are taken as empty.")
    if spilt and len(spilt) <= max(0.1 * len(table.sample), 1):
        table.doubt(f"A text may have spilt into the next cell, on {numbered('line', spilt)}. If so, put it in quotes.")
    if swallowed:
        table.doubt(
            f"A quoted cell holds lines that look like rows, from {numbered('line', swallowed)}. If they are, a stray "
            "quote has joined them: remove it."
        )


def delimited_table(path: Path, encoding: str, delimiter: str, layout: Layout) -> Table:
    read, repairs = csv_rows(path, encoding, delimiter)
    has_hint = bool(EXCEL_HINT.fullmatch(next(lines_of(path, encoding))))

    def rows() -> Iterator[Record]:
        for number, (line, cells) in enumerate(islice(read(), has_hint, None), 1):
            if cells and len(cells) > MAX_COLUMNS:
                check_width(str(path), len(cells))
            if cells and "\0'" in "\0" + "\0".join(cells):
                yield Record(number, list(map(unmarked, cells)), None, line, cells)
            else:
                yield Record(number, cast(list[Cell], cells or []), None, line)

    table = grid_table(str(path), rows, layout)
    _check_rows(table, delimiter)
    shape = "one column" if delimiter == ONE_COLUMN else f"separator {delimiter!r}"
    note = f"Encoding {encoding}, {shape} (--encoding and --delimiter choose others)."
    return replace(table, notes=[note, *repairs, *table.notes], delimiter=delimiter)


def _as_text(cell: Cell, formula: re.Pattern[str] = _SIGNED) -> str:
    """Put an apostrophe, the spreadsheets' own mark for text, before a would-be formula."""
    return f"'{cell}" if isinstance(cell, str) and (formula.match(cell) or unmarked(cell) != cell) else written(cell)


def write_csv(file: TextIO, rows: Iterable[Sequence[Cell]]) -> None:
    """Write a file that is all ours, in which every cell stays text."""
    csv.writer(file).writerows(map(_as_text, row) for row in rows)


def write_delimited(path: Path, table: Table, added: Added, rows: Answered) -> None:
    delimiter = table.delimiter if table.delimiter and table.delimiter != ONE_COLUMN else ","
    delimiter = "\t" if path.suffix.lower() in (".tsv", ".tab") else delimiter
    # An Excel that writes decimal commas would read 0.913 as 913.
    has_commas = delimiter == ";" and any(re.fullmatch(r"-?\d+,\d+", cell) for cells in table.values for cell in cells)
    # For speed: the csv module writes these types as we would, and most of our strings are a few labels.
    plain = {bool, int, type(None)} | (set() if has_commas else {float})
    our_text = lru_cache(2000)(_as_text)

    def ours(cell: Cell) -> str:
        return written(cell).replace(".", ",") if has_commas and isinstance(cell, float) else _as_text(cell)

    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        # Without this mark, Excel reads UTF-8 in the machine's old code page. The utf-8-sig codec is slower.
        file.write("\ufeff")
        write_row = csv.writer(file, delimiter=delimiter).writerow
        for own, new in laid_out(table, [*added], rows, as_typed=True):
            # A CSV's own cells do in a spreadsheet what they did before. Text from elsewhere must not start to run.
            cells = own if table.delimiter else [_as_text(cell, _FORMULA) for cell in own]
            new = [our_text(c) if type(c) is str else c if type(c) in plain and c == c else ours(c) for c in new]
            write_row(cells + new)
