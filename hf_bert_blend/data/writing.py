"""A table written back whole, with new columns after its own."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ..errors import BertBlendError
from .grid import used_width
from .labels import DECIMAL_COMMA
from .sheet_columns import add_columns, escaped
from .structured import parquet_batches
from .table import SAMPLE_ROWS, Record, Table, cell_text, is_missing

Rows = Iterable[tuple[Record, list[Any]]]
# What a spreadsheet would compute. Negative numbers, phone numbers and @mentions are left as they are.
_FORMULA = re.compile(r"\s*(=.|[+-](?![\d\s.,()%-]*$|[\d.]+[eE][+-]?\d+$)|@[\w.]+\()", re.DOTALL)
_SIMPLE_TYPES = ("int64", "float64", "bool")
_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767


def as_text(cell: Any) -> str:
    """A CSV cell. An apostrophe, the spreadsheets' own mark for text, goes before a would-be formula."""
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    if not isinstance(cell, str):
        return "" if is_missing(cell) else str(cell)
    return f"'{cell}" if _FORMULA.match(cell) else cell


def free_names(table: Table, names: Iterable[str]) -> list[str]:
    """The names, all with the first suffix that makes none of them an existing column."""
    taken, names, suffix, attempt = {name.casefold() for name in table.columns}, list(names), "", 1
    while any(f"{name}{suffix}".casefold() in taken for name in names):
        attempt += 1
        suffix = f"_{attempt}"
    return [f"{name}{suffix}" for name in names]


def _unique_columns(table: Table) -> list[str]:
    names = table.columns
    return [name if name not in names[:index] else f"{name} ({index + 1})" for index, name in enumerate(names)]


def _grid(table: Table, added: dict[str, type], rows: Rows) -> Iterator[list[Any]]:
    width = len(table.columns)
    yield from (title.cells for title in table.titles)
    if table.has_names:
        header = table.header.cells if table.header else table.columns
        yield [*header[:width], *[None] * (width - len(header)), *added]
    for record, values in rows:
        yield [*record.cells[:width], *values, *record.cells[width : used_width(record.cells)]]


def write_csv(file: TextIO, rows: Iterable[list[Any]], delimiter: str = ",") -> int:
    """Returns the number of cells that were given an apostrophe."""
    writer, marked = csv.writer(file, delimiter=delimiter), 0
    for row in rows:
        cells = [as_text(cell) for cell in row]
        marked += sum(isinstance(old, str) and new != old for old, new in zip(row, cells, strict=True))
        writer.writerow(cells)
    return marked


def _delimited(path: Path, table: Table, added: dict[str, type], rows: Rows) -> None:
    delimiter = table.delimiter if table.kind == "delimited" and table.delimiter != "\x1f" else ","
    delimiter = "\t" if path.suffix.lower() in (".tsv", ".tab") else delimiter
    if delimiter == ";" and any(DECIMAL_COMMA.fullmatch(cell_text(c)) for row in table.sample for c in row.cells):
        # An Excel that writes decimal commas would read 0.913 as 913.
        rows = (
            (record, [f"{v}".replace(".", ",") if isinstance(v, float) else v for v in new]) for record, new in rows
        )
    # Without the byte-order mark, Excel reads UTF-8 in the machine's old code page.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        if marked := write_csv(file, _grid(table, added, rows), delimiter):
            table.notes.append(
                f"{marked:,} cell(s) that a spreadsheet would run as a formula now start with an apostrophe. "
                "An .xlsx or .jsonl output needs none."
            )


def _json(path: Path, table: Table, added: dict[str, type], rows: Rows) -> None:
    columns, as_array = _unique_columns(table), path.suffix.lower() == ".json"
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write("[\n" * as_array)
        for index, (record, values) in enumerate(rows):
            item = record.original
            if not isinstance(item, dict):
                item = {name: None if is_missing(c) else c for name, c in zip(columns, record.cells, strict=False)}
            line = json.dumps(item | dict(zip(added, values, strict=True)), ensure_ascii=False, default=str)
            file.write((",\n" * bool(index) + line) if as_array else f"{line}\n")
        file.write("\n]\n" * as_array)


def _parquet(path: Path, table: Table, added: dict[str, type], rows: Rows) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), float: pa.float64(), list: pa.list_(pa.string())}
    source = parquet_batches(table.path) if table.kind == "parquet" and table.path else None
    schema = pq.read_schema(table.path) if source else _parquet_schema(table)
    own = list(schema)
    for name, kind in added.items():
        schema = schema.append(pa.field(name, types[kind]))
    rows = iter(rows)
    with pq.ParquetWriter(path, schema) as writer:
        while True:
            batch = next(source, None) if source else None
            chunk = list(islice(rows, len(batch) if batch else SAMPLE_ROWS))
            if not chunk:
                break
            columns = batch.columns if batch else [_column(chunk, index, field) for index, field in enumerate(own)]
            columns += [list(column) for column in zip(*(values for _, values in chunk), strict=True)]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _types_for(cell: Any) -> set[str]:
    """The Arrow types that hold a cell exactly."""
    if type(cell) is int:
        return {kind for kind, bits in (("int64", 63), ("float64", 53)) if abs(cell) < 2**bits}
    return {"bool"} if type(cell) is bool else {"float64"} if isinstance(cell, float) else set()


def _parquet_schema(table: Table) -> Any:
    """A column gets a simple type if one holds all of its cells, and is text otherwise."""
    import pyarrow as pa

    seen = [set(_SIMPLE_TYPES) for _ in table.columns]
    for record in table.records():
        for fits, cell in zip(seen, record.cells, strict=False):
            if cell is not None:
                fits &= _types_for(cell)
    kinds = [next((kind for kind in _SIMPLE_TYPES if kind in fits), "string") for fits in seen]
    return pa.schema(zip(_unique_columns(table), kinds, strict=True))


def _column(chunk: list[tuple[Record, list[Any]]], index: int, field: Any) -> list[Any]:
    cells = [record.cells[index] for record, _ in chunk]
    if field.type != "string":
        return cells
    return [cell if cell is None or isinstance(cell, str) else as_text(cell) for cell in cells]


def _put(sheet: Any, row: int, column: int, value: Any) -> None:
    inexact = isinstance(value, int) and abs(value) >= 10**15  # Excel keeps 15 digits
    if inexact or isinstance(value, list | dict | bytes) or getattr(value, "tzinfo", None):
        value = as_text(value) if isinstance(value, list | dict) else cell_text(value)
    if row > _EXCEL_ROWS or (isinstance(value, str) and len(value) > _EXCEL_CHARACTERS):
        raise BertBlendError(
            f"Row {row:,} does not fit a sheet, which holds {_EXCEL_ROWS:,} rows and {_EXCEL_CHARACTERS:,} characters "
            "a cell. Write a .csv file instead."
        )
    cell = sheet.cell(row, column)
    if isinstance(value, str):
        cell.value = escaped(value)
        cell.data_type = "s"
    elif not is_missing(value):
        cell.value = value


def _workbook(path: Path, table: Table, added: dict[str, type], rows: Rows) -> None:
    import openpyxl

    source = table.path if table.kind == "workbook" else None
    # The ending says whether a workbook has macros, and Excel refuses one that says it wrongly.
    if path.suffix.lower() != (ending := source.suffix.lower() if source else ".xlsx"):
        raise BertBlendError(f"A workbook from {table.name} must end in {ending}.")
    if source:
        add_columns(source, path, table, list(added), {record.number: values for record, values in rows})
        return
    book = openpyxl.Workbook()
    for number, cells in enumerate(_grid(table, added, rows), 1):
        for column, value in enumerate(cells, 1):
            _put(book.active, number, column, value)
    book.save(path)


_WRITERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), _delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    ".parquet": _parquet,
}


def keeps_lists(path: Path) -> bool:
    return _WRITERS.get(path.suffix.lower()) in (_json, _parquet)


def check_output(path: Path, source: Path | None) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise BertBlendError(f"Cannot tell what to write as {path}. End its name with one of {', '.join(_WRITERS)}.")
    if source is not None and path.exists() and source.exists() and path.samefile(source):
        raise BertBlendError(f"{path} is the input, which is never overwritten. Give --output another name.")


def write_table(path: Path, table: Table, added: dict[str, type], rows: Rows) -> None:
    """`rows` pairs each record with its values for the `added` columns. The file appears only once it is whole."""
    partial = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        _WRITERS[path.suffix.lower()](partial, table, added, rows)
        partial.replace(path)
    except OSError as error:
        raise BertBlendError(f"Cannot write {path}: {error.strerror}. Is it open in another program?") from None
    finally:
        if partial.exists():
            partial.unlink()
