"""Sources whose columns have names and types: JSON, Parquet, DataFrames and `datasets` objects."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import BertBlendError
from .decoding import lines_of
from .table import SAMPLE_ROWS, Record, Table

Objects = Callable[[], Iterable[tuple[int, Any]]]


def _flat(item: Any, prefix: str = "") -> dict[str, Any]:
    """Nested objects become columns such as `fields.text`."""
    if not isinstance(item, dict):
        is_row = isinstance(item, list | tuple)
        return {f"column {index}": cell for index, cell in enumerate(item, 1)} if is_row else {"text": item}
    cells = {}
    for key, value in item.items():
        cells.update(_flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value})
    return cells


def objects_table(name: str, kind: str, objects: Objects, columns: list[str] | None = None, **more: Any) -> Table:
    if columns is None:
        columns = list({key: None for _, item in objects() for key in _flat(item)})
    if not columns:
        raise BertBlendError(f"{name} is empty.")

    def records() -> Iterator[Record]:
        for number, item in objects():
            cells = _flat(item)
            yield Record(number, [cells.get(column) for column in columns], item)

    return Table(name, kind, columns, records, **more)


def _document_rows(document: Any) -> list[Any]:
    """The rows of a JSON document: a list, a list under one key, or one of pandas' layouts."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in values[0]):
            return [{name: column.get(index) for name, column in document.items()} for index in values[0]]
        return values
    return [document]


def _is_one_row(line: str) -> bool:
    try:
        item = json.loads(line)
    except ValueError:
        return False
    return isinstance(item, dict) and _document_rows(item) == [item]


def json_table(path: Path, encoding: str) -> Table:
    def parse(text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            where = f"line {first_line + error.lineno - 1}, character {error.colno}"
            raise BertBlendError(f"{path}, {where}: not valid JSON ({error.msg}). Mend or remove it.") from None

    def by_line() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(lines_of(path, encoding), 1):
            if line.strip():
                yield number, parse(line.rstrip(), number)

    first = [line.strip() for line in islice(filter(str.strip, lines_of(path, encoding)), 2)]
    whole_values = len(first) == 2 and first[0][0] + first[0][-1] in ("{}", "[]", '""')
    if not first or whole_values or _is_one_row(first[0]):
        return objects_table(str(path), "json", by_line, path=path)
    rows = _document_rows(parse("".join(lines_of(path, encoding)), 1))
    return objects_table(str(path), "json", lambda: enumerate(rows, 1), path=path)


def _class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column, or list of them, from features as `datasets` serialises them."""
    inner = {column: spec.get("feature", spec) for column, spec in features.items() if isinstance(spec, dict)}
    return {column: spec["names"] for column, spec in inner.items() if isinstance(spec, dict) and "names" in spec}


def parquet_batches(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield from file.iter_batches(SAMPLE_ROWS, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise BertBlendError(f"{path} is damaged ({error}). Copy it again.") from None


def parquet_table(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except pa.ArrowException as error:
        raise BertBlendError(f"{path} is damaged or is not a Parquet file ({error}).") from None
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})

    def records() -> Iterator[Record]:
        rows = (row for batch in parquet_batches(path) for row in batch.to_pylist())
        return (Record(number, list(row.values())) for number, row in enumerate(rows, 1))

    return Table(str(path), "parquet", schema.names, records, path=path, class_names=_class_names(features))


def frame_table(frame: Any) -> Table:
    def records() -> Iterator[Record]:
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        for number, row in enumerate(rows, 1):
            yield Record(number, [cell.tolist() if hasattr(cell, "tolist") else cell for cell in row])

    return Table("the DataFrame", "memory", [str(column) for column in frame.columns], records)


def dataset_table(dataset: Any, name: str = "the dataset") -> Table:
    dataset = dataset.with_format(None)

    def objects() -> Iterator[tuple[int, Any]]:
        return enumerate(dataset, 1)

    columns = list({key: None for _, item in islice(objects(), 100) for key in _flat(item)})
    features = dataset.features.to_dict() if dataset.features else {}
    return objects_table(name, "memory", objects, columns, class_names=_class_names(features))
