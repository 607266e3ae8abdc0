import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import BertBlendError
from .objects import class_names
from .table import SAMPLE_ROWS, Added, Answered, Cell, Record, Table, written

SUFFIXES = (".parquet", ".pq")
_SIMPLE_TYPES = ("int64", "float64", "bool")
_ADDED_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_(), list: pa.list_(pa.string())}


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield from file.iter_batches(SAMPLE_ROWS, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise BertBlendError(f"{path} is damaged ({error}). Copy it again.") from None


def parquet_table(path: Path) -> Table:
    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError) as error:
        raise BertBlendError(f"{path} is damaged or is not a Parquet file ({error}).") from None
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})

    def records() -> Iterator[Record]:
        rows = (row for batch in _batches(path) for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
        return (Record(number, list(row)) for number, row in enumerate(rows, 1))

    return Table(str(path), schema.names, records, path=path, class_names=class_names(features))


def _types_for(cell: Cell) -> set[str]:
    """The Arrow types that hold a cell exactly."""
    if type(cell) is int:
        return {kind for kind, bits in (("int64", 63), ("float64", 53)) if abs(cell) < 2**bits}
    return {"bool"} if type(cell) is bool else {"float64"} if isinstance(cell, float) else set()


def _schema(table: Table) -> pa.Schema:
    """A column gets a simple type if one holds all of its cells, and is text otherwise."""
    seen = [set(_SIMPLE_TYPES) for _ in table.columns]
    for record in table.records():
        for fits, cell in zip(seen, record.cells, strict=False):
            if cell is not None:
                fits &= _types_for(cell)
    kinds = [next((kind for kind in _SIMPLE_TYPES if kind in fits), "string") for fits in seen]
    return pa.schema(zip(table.unique_columns(), kinds, strict=True))


def _column(records: tuple[Record, ...], index: int, field: pa.Field) -> list[Cell]:
    cells = [record.cells[index] for record in records]
    if field.type != "string":
        return cells
    return [None if cell is None else written(cell).encode(errors="replace") for cell in cells]


def _common_schema(paths: list[Path]) -> pa.Schema:
    """A column that is empty throughout one shard has no type there."""
    try:
        schemas = [pq.read_schema(path) for path in paths]
        return pa.unify_schemas(schemas, promote_options="permissive") if paths[1:] else schemas[0]
    except pa.ArrowException as error:
        raise BertBlendError(f"A shard in {paths[0].parent} is damaged, or has other types ({error}).") from None


def write_parquet(path: Path, table: Table, added: Added, rows: Answered) -> None:
    files = [file for file in (table.path, *table.shards) if file and file.suffix.lower() in SUFFIXES]
    source = (batch for file in files for batch in _batches(file)) if files else None
    own = _common_schema(files) if files else _schema(table)
    schema = pa.schema([*own, *((name, _ADDED_TYPES[kind]) for name, kind in added.items())], own.metadata)
    rows = iter(rows)
    with pq.ParquetWriter(path, schema) as writer:
        while True:
            batch = next(source, None) if source else None
            if not (chunk := list(islice(rows, len(batch) if batch else SAMPLE_ROWS))):
                break
            records, values = zip(*chunk, strict=True)
            columns = batch.columns if batch else [_column(records, *field) for field in enumerate(own)]
            writer.write_batch(pa.record_batch([*columns, *map(list, zip(*values, strict=True))], schema=schema))
