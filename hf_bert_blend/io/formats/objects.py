"""Rows that are Python objects: parsed JSON, DataFrames and `datasets` objects."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from .table import Record, Row, Table, check_width

if TYPE_CHECKING:
    from datasets import Dataset
    from pandas import DataFrame

Objects = Callable[[], Iterable[tuple[int, object]]]


def _flat(item: object, prefix: str = "") -> Row:
    """Flatten an object, whose nested ones become columns such as `fields.text`."""
    if isinstance(item, list | tuple):
        item = {f"column {index}": cell for index, cell in enumerate(item, 1)}
    if not isinstance(item, dict):
        return {"text": item}
    cells: Row = {}
    for key, value in item.items():
        cells |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return cells


def objects_table(name: str, objects: Objects, alike_after: int | None = None) -> Table:
    """Make a table of numbered objects. All are searched for columns, unless they are alike after the first few."""
    columns: Row = {}
    for _, item in islice(objects(), alike_after):
        columns |= _flat(item)
        check_width(name, len(columns) or 1)

    def records() -> Iterator[Record]:
        return (Record(number, list(map(_flat(item).get, columns)), item) for number, item in objects())

    return Table(name, list(columns), records)


def class_names(features: Mapping[str, object]) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` column, or list of them, from features as `datasets` serialises them."""
    inner = {column: spec.get("feature", spec) for column, spec in features.items() if isinstance(spec, dict)}
    return {column: spec["names"] for column, spec in inner.items() if isinstance(spec, dict) and "names" in spec}


def frame_table(frame: "DataFrame") -> Table:
    def records() -> Iterator[Record]:
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        for number, row in enumerate(rows, 1):
            yield Record(number, [cell.tolist() if hasattr(cell, "tolist") else cell for cell in row])

    return Table("the DataFrame", [str(column) for column in frame.columns], records)


def dataset_table(dataset: "Dataset", name: str = "the dataset") -> Table:
    plain = dataset.with_format(None)
    table = objects_table(name, lambda: enumerate(plain, 1), alike_after=100)
    return replace(table, class_names=class_names(plain.features.to_dict() if plain.features else {}))
