"""Parquet files, read and written a batch at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, compress, islice, product, tee
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...base.errors import BertBlendError
from ..memory_cap import Capped, OutOfMemory, Pipe
from .budget import ITEM, Budget
from .objects import class_names
from .table import SAMPLE_ROWS, Added, Answered, Cell, Record, Table, first_rows, written

SUFFIXES = (".parquet", ".pq")
_SIMPLE_TYPES = ("int64", "float64", "bool")
_ADDED_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_(), list: pa.list_(pa.string())}
_BATCH_BYTES = 50_000_000
_TRIAL_MEMORY = 700_000_000


@contextmanager
def _opened(path: Path, **options: object) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20, **options) as file:
            yield file
    except MemoryError:
        raise OutOfMemory(f"{path} needs more memory than there is. Write it with smaller row groups.") from None
    except (pa.ArrowException, OSError) as error:
        raise BertBlendError(f"{path} is damaged or is not a Parquet file ({error}). Copy it again.") from None


def _batches(path: Path, rows: int) -> Iterator[pa.RecordBatch]:
    with _opened(path) as file:
        yield from file.iter_batches(rows, use_threads=False)


def _repeatable(file: pq.ParquetFile, group: int, index: int) -> int:
    """Return the most bytes that a value in a column can take from other values, and so not store."""
    chunk = file.metadata.row_group(group).column(index)
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.num_values:
        return file.schema.column(index).length or 0
    if "DELTA_BYTE_ARRAY" not in chunk.encodings:
        if not any("DICTIONARY" in encoding for encoding in chunk.encodings):
            return 0
        array = next(file.reader.iter_batches(1, [group], [index], use_threads=False)).column(0)
        while isinstance(array, pa.StructArray | pa.ListArray | pa.LargeListArray):
            array = array.field(0) if isinstance(array, pa.StructArray) else array.values
        if isinstance(array, pa.DictionaryArray) and len(array.dictionary):  # the first row brings all of it
            return pc.max(pc.binary_length(array.dictionary)).as_py()
    return chunk.total_uncompressed_size


def _fits(_: Pipe, budget: Budget, rows: int) -> bool:
    for batch in _batches(budget.path, rows):
        size = sum(len(str(c.to_pylist())) if "dictionary" in str(c.type) else c.nbytes for c in batch.columns)
        if size > _BATCH_BYTES:
            return False
        budget.spend(size)
    return True


def _batch_rows(path: Path) -> int:
    """Choose how many rows to expand at once. A file that could expand far is first tried in a capped process."""
    with _opened(path) as file:
        metadata = file.metadata
        budget = Budget(path)
    places = product(range(metadata.num_row_groups), range(metadata.num_columns))
    chunks = {(group, index): metadata.row_group(group).column(index) for group, index in places}
    budget.spend(ITEM * sum(chunk.num_values for chunk in chunks.values()))
    most = sum(chunk.total_uncompressed_size + 8 * chunk.num_values for chunk in chunks.values())
    if most < (safe := budget.limit // 10):
        with _opened(path, metadata=metadata, read_dictionary=range(metadata.num_columns)) as file:
            most += sum(chunk.num_values * _repeatable(file, *place) for place, chunk in chunks.items())
    if most < safe:
        return min(SAMPLE_ROWS, 1 + _BATCH_BYTES * metadata.num_rows // (most + 1))
    for rows in (SAMPLE_ROWS, 40, 1):
        with suppress(OutOfMemory), Capped(_fits, budget, rows, memory=_TRIAL_MEMORY) as child:
            if child.receive():
                return rows
    raise BertBlendError(
        f"{path} has a row that expands to over {_BATCH_BYTES / 1e6:,.0f} MB, or a page that takes over "
        f"{_TRIAL_MEMORY / 1e6:,.0f} MB to read. Delete the longest cells, or save it as CSV."
    )


def parquet_table(path: Path) -> Table:
    with _opened(path) as file:
        schema = file.schema_arrow
    at_once = _batch_rows(path)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})

    def records() -> Iterator[Record]:
        batches = (zip(*(c.to_pylist() for c in batch.columns), strict=True) for batch in _batches(path, at_once))
        return (Record(number, list(row)) for number, row in enumerate(chain.from_iterable(batches), 1))

    return Table(str(path), schema.names, records, path=path, class_names=class_names(features))


def _types_for(cell: Cell) -> set[str]:
    """Return the Arrow types that hold a cell exactly."""
    if type(cell) is int:
        return {kind for kind, bits in (("int64", 63), ("float64", 53)) if abs(cell) < 2**bits}
    return {"bool"} if type(cell) is bool else {"float64"} if isinstance(cell, float) else set()


def _schema(table: Table) -> pa.Schema:
    """Give a column a simple type if one holds all of its cells, and make it text otherwise."""
    seen = [set(_SIMPLE_TYPES) for _ in table.columns]
    for record in table.records():
        for fits, cell in zip(seen, record.cells, strict=False):
            if cell is not None:
                fits &= _types_for(cell)
    kinds = [next((kind for kind in _SIMPLE_TYPES if kind in fits), "string") for fits in seen]
    return pa.schema(zip(table.unique_columns(), kinds, strict=True))


def _column(records: list[Record], index: int, field: pa.Field) -> list[Cell]:
    cells = [record.cells[index] for record in records]
    if field.type != "string":
        return cells
    return [None if cell is None else written(cell).encode(errors="replace") for cell in cells]


def _common_schema(paths: list[Path]) -> pa.Schema:
    """Join the shards' schemas. A column that is empty throughout one shard has no type there."""
    try:
        schemas = [pq.read_schema(path) for path in paths]
        return pa.unify_schemas(schemas, promote_options="permissive") if paths[1:] else schemas[0]
    except pa.ArrowException as error:
        raise BertBlendError(f"A shard in {paths[0].parent} is damaged, or has other types ({error}).") from None


def write_parquet(path: Path, table: Table, added: Added, rows: Answered) -> None:
    files = [file for file in (table.path, *table.shards) if file and file.suffix.lower() in SUFFIXES]
    source = (batch for file in files for batch in _batches(file, _batch_rows(file))) if files else None
    own = _common_schema(files) if files else _schema(table)
    kept = [field.name not in added for field in own]
    schema = pa.schema(
        [*compress(own, kept), *((name, _ADDED_TYPES[kind]) for name, kind in added.items())], own.metadata
    )
    ahead, rows = tee(rows)
    with pq.ParquetWriter(path, schema) as writer:
        while True:
            batch = next(source, None) if source else None
            coming = (record for record, _ in ahead)
            if not (records := list(islice(coming, len(batch))) if batch else first_rows(coming)):
                break
            values = [new for _, new in islice(rows, len(records))]
            columns = batch.columns if batch else [_column(records, *field) for field in enumerate(own)]
            columns = [*compress(columns, kept), *map(list, zip(*values, strict=True))]
            writer.write_batch(pa.record_batch(columns, schema=schema))
