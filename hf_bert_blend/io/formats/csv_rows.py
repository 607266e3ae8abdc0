"""A CSV or TSV file's rows. The standard comes first, and only a file that it does not fit is repaired.

There is one exception. A valid file is still repaired if every row, the header too, would keep single quotes around a
cell, or a space and then quotes.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from ...base.errors import BertBlendError
from .decoding import lines_of
from .table import MAX_CHARACTERS, numbered

DELIMITERS = ",\t;|"
ONE_COLUMN = "\x1f"
EXCEL_HINT = re.compile(r"sep=(.)\s*")
_SAMPLE_ROWS = 300
# Each row's first line, and its cells. They are None where the row's quotes break the rules.
Parsed = Iterator[tuple[int, list[str] | None]]
# What other programs write: what to call it, its sign in a line, and how the csv module reads it.
_DIALECTS: list[tuple[str, str, dict[str, Any]]] = [
    ("a space before a quoted cell", '{0} +"', {"skipinitialspace": True}),
    ("cells in single quotes", "(^|{0})'", {"quotechar": "'"}),
    ("a backslash before a quote", r'\\"', {"escapechar": "\\"}),
]


def parsed(lines: Iterable[str], delimiter: str, **dialect: Any) -> Parsed:
    csv.field_size_limit(max(csv.field_size_limit(), 10 * MAX_CHARACTERS))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, **dialect)
    while True:
        line = reader.line_num + 1
        try:
            yield line, next(reader)
        except csv.Error:
            yield line, None
        except StopIteration:
            return


def _widths(rows: Parsed) -> Iterator[tuple[int, int]]:
    """Yield the line and the width of each row that is not blank. A broken row's width is 0."""
    return ((line, len(cells or ())) for line, cells in rows if cells is None or "".join(cells).strip())


def usual_width(rows: Parsed) -> tuple[int, float]:
    """Return the commonest width above one among the first rows, and the share of them that have it."""
    widths = [width for _, width in islice(_widths(rows), _SAMPLE_ROWS)]
    [(width, count)] = Counter(width for width in widths if width > 1).most_common(1) or [(1, 0)]
    return width, count / max(len(widths), 1)


def _misfits(rows: Parsed, width: int) -> Iterator[tuple[int, int]]:
    """Yield the rows that are broken or have another width, apart from titles above the table."""
    below_titles = dropwhile(lambda row: 0 < row[1] < width, _widths(rows))
    return (row for row in below_titles if row[1] != width)


def _line_by_line(lines: Iterable[str], delimiter: str, width: int, mended: set[int]) -> Parsed:
    """Read each line as one row. Where it does not fit, a quote ends a cell only if a delimiter follows it."""
    mark = re.escape(delimiter)
    speech = rf'[^"]*[^" ]"[^"{mark}]+"[^"{mark}]*"'  # as in: "Yes" or "no"
    cell = re.compile(rf'(?:"(?!{speech})(.*?)" *(?={mark})|([^{mark}]*)){mark}')
    for number, line in enumerate(lines, 1):
        _, cells = next(parsed([line], delimiter))
        if '"' in line and len(cells or ()) != width and line.count(delimiter) < width + 100:
            matches = cell.findall(line.rstrip("\r\n") + delimiter)
            cells = [quoted.replace('""', '"') or bare for quoted, bare in matches]
            mended.add(number)
            if delimiter != "\t" and line.count('"') == 1 and re.search(rf"{mark}(\s|$)", line):
                cells = None  # as likely the first line of a letter: "Hello,
        yield number, cells


def _is_quoted_otherwise(rows: Parsed) -> bool:
    """Return whether every row, the header too, keeps quotes around a cell, as a misread dialect's do."""
    return all(any(re.fullmatch("'.*'| +\".*\"", cell) for cell in cells or ()) for _, cells in islice(rows, 20))


def csv_rows(path: Path, encoding: str, delimiter: str) -> tuple[Callable[[], Parsed], list[str]]:
    """Return a function that gives the rows, and a note on any repair. Rows may still differ in width."""
    lines = partial(lines_of, path, encoding)

    def read(**dialect: Any) -> Parsed:
        return parsed(lines(), delimiter, **dialect)

    width = usual_width(read())[0]
    first = next(_misfits(read(), width), None)
    if first is None and (width == 1 or not _is_quoted_otherwise(read())):
        return read, []
    start = first[0] if first else 1
    line = next(islice(lines(), start - 1, None))
    for name, sign, dialect in _DIALECTS:
        has_sign = re.search(sign.format(re.escape(delimiter)), line) or (not first and "quotechar" in dialect)
        if has_sign and not any(_misfits(read(**dialect), usual_width(read(**dialect))[0])):
            return partial(read, **dialect), [f"Line {start} has {name}, and the whole file is read that way."]
    broken = next((number for number, cells in read() if cells is None), None)
    if broken is None:
        return read, []

    # A line's end is known to end a row only if every line is one. A line of prose may have a row's commas, and any
    # line passes for a row of one cell, so one well-formed cell with a line break rules this out. Prose has no tabs.
    width = usual_width(_line_by_line(lines(), delimiter, 0, set()))[0]
    mended: set[int] = set()
    breaks = (re.search("[\r\n]", cell) for _, cells in read() if cells and len(cells) == width for cell in cells)
    has_breaks = (delimiter != "\t" or width == 1) and any(breaks)
    if has_breaks or any(_misfits(_line_by_line(lines(), delimiter, width, mended), width)):
        raise BertBlendError(
            f"{path}, line {broken}: a quote is opened and not closed where its cell ends, or the cell has over "
            f"{MAX_CHARACTERS:,} characters. Put the cell in quotes and double each quote inside it."
        )
    note = f"A quote that is not doubled or not closed is kept as text, on {numbered('line', sorted(mended))}."
    return lambda: _line_by_line(lines(), delimiter, width, set()), [note]
