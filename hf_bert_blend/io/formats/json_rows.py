"""JSON Lines, and the layouts that a JSON document holds rows in."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...base.errors import BertBlendError
from .decoding import lines_of
from .names import TEXT_NAMES, is_known, rank
from .objects import objects_table
from .table import Added, Answered, Cell, Row, Table, is_missing

MAX_DEPTH = 100
# A document's rows, and how to make the document again with cells added to each.
Shape = tuple[Sequence[object], Callable[[list[Row]], object]]


def _parse(path: Path, text: str, first_line: int) -> object:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {first_line + error.lineno - 1}, character {error.colno}"
        raise BertBlendError(f"{path}, {where}: not valid JSON ({error.msg}). Mend or remove it.") from None
    except (ValueError, RecursionError):  # Python has limits of its own on digits and on depth
        level: list[object] = [text]
    else:
        level = [document]
        for _ in range(MAX_DEPTH + 1):
            boxes = [
                item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
            ]
            if not (level := [inner for box in boxes for inner in box if isinstance(inner, dict | list)]):
                return document
    raise BertBlendError(
        f"{path}, from line {first_line}: JSON nested over the limit of {MAX_DEPTH} levels, or a number of thousands "
        "of digits. Save the rows as a list of flat objects."
    )


def _joined(row: object, added: Row) -> object:
    if isinstance(row, list):
        return [*row, *added.values()]
    return (row if isinstance(row, dict) else {"text": row}) | added


def _holds_rows(value: object) -> bool:
    """Return whether this is a list of objects, or leads to one."""
    if isinstance(value, dict):
        return any(map(_holds_rows, value.values()))
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _has_text(value: object) -> bool:
    row = value[0] if isinstance(value, list) and value else value
    return isinstance(row, dict) and any(isinstance(cell, str) and rank(k, TEXT_NAMES) == 0 for k, cell in row.items())


def _by_columns(document: Row, keys: Sequence[str | int], columns: Mapping[str, Mapping[str | int, Cell]]) -> Shape:
    def rebuilt(added: list[Row]) -> object:
        new = {name: [row[name] for row in added] for name in added[0]}
        as_lists = isinstance(keys, range)
        return document | {
            name: cells if as_lists else dict(zip(keys, cells, strict=True)) for name, cells in new.items()
        }

    return [{name: column.get(key) for name, column in columns.items()} for key in keys], rebuilt


def _wrapped(path: Path, document: Row, key: str) -> Shape:
    rows, inner = _shape(path, document[key])

    def rebuilt(added: list[Row]) -> object:
        described: Row = {}  # pandas lists the columns apart from the rows
        if isinstance(names := document.get("columns"), list) and isinstance(rows[0], list):
            described["columns"] = [*names, *added[0]]
        if isinstance(schema := document.get("schema"), dict) and isinstance(schema.get("fields"), list):
            described["schema"] = schema | {"fields": schema["fields"] + [{"name": n, "type": "any"} for n in added[0]]}
        return document | described | {key: inner(added)}

    names = document.get("columns")
    if isinstance(names, list):
        return [dict(zip(map(str, names), r, strict=False)) if isinstance(r, list) else r for r in rows], rebuilt
    return rows, rebuilt


def _is_keyed(document: Row) -> bool:
    """Return whether each value is a row under its id."""
    if len(document) > 1 and all(any(map(str.isdigit, key)) for key in document):
        return not any(isinstance(value, list) for value in document.values())
    if not isinstance(first := next(iter(document.values())), dict):
        return False
    is_row = _has_text(first) or not (_holds_rows(document) or any(isinstance(cell, dict) for cell in first.values()))
    return is_row and all(isinstance(value, dict) for value in document.values())


def _keys_of_rows(document: Row) -> list[str]:
    """Return the keys that a wrapper's rows could be under: only those of the likeliest kind that it has."""
    lists = [key for key, value in document.items() if value and isinstance(value, list)]
    inside = [key for key, value in document.items() if _holds_rows(value)]
    if "columns" in lists and "data" in lists:
        return ["data"]
    return (
        [key for key in inside if _has_text(document[key])]
        or [key for key in inside if key in lists]
        or inside
        or [key for key, value in document.items() if value and isinstance(value, dict) and _is_keyed(value)]
        or ([] if any(is_known(key) for key in document.keys() - lists) else lists)
    )


def _shape(path: Path, document: object) -> Shape:
    if isinstance(document, list):
        return document, lambda added: list(map(_joined, document, added))
    one_row: Shape = [document], lambda added: _joined(document, added[0])
    if not isinstance(document, dict) or not document or _has_text(document):
        return one_row
    if not _holds_rows(document) and not {"columns", "data"} <= document.keys():
        first = next(iter(document.values()))
        if all(isinstance(cells, list) and len(cells) == len(first) for cells in document.values()):
            return _by_columns(document, range(len(first)), {k: dict(enumerate(v)) for k, v in document.items()})
        if all(isinstance(cells, dict) for cells in document.values()) and not _has_text(first):
            is_indexed = all(map(str.isdigit, first)) or any(map(is_known, document))
            if is_indexed and not any(isinstance(cell, dict) for cell in first.values()):
                return _by_columns(document, list({k: None for cells in document.values() for k in cells}), document)
    if _is_keyed(document):
        rows = [{"key": key} | (row if isinstance(row, dict) else {"text": row}) for key, row in document.items()]
        return rows, lambda added: dict(zip(document, map(_joined, document.values(), added), strict=True))
    if len(keys := _keys_of_rows(document)) > 1:
        raise BertBlendError(f"{path} has rows under several keys ({', '.join(keys[:8])}). Save one to its own file.")
    return _wrapped(path, document, keys[0]) if keys else one_row


def json_table(path: Path, encoding: str) -> Table:
    def by_line() -> Iterator[tuple[int, object]]:
        for number, line in enumerate(lines_of(path, encoding), 1):
            if line.strip():
                yield number, _parse(path, line.rstrip(), number)

    first = [line.strip() for line in islice(filter(str.strip, lines_of(path, encoding, -1)), 2)]
    if len(first) == 2 and first[0][0] + first[0][-1] in ("{}", "[]", '""'):
        return replace(objects_table(str(path), by_line), verbatim=True)
    if not first:
        raise BertBlendError(f"{path} is empty.")
    rows, rebuilt = _shape(path, _parse(path, "".join(lines_of(path, encoding, -1)), 1))
    return replace(objects_table(str(path), lambda: enumerate(rows, 1)), verbatim=True, rebuilt=rebuilt)


def write_json(path: Path, table: Table, added: Added, rows: Answered) -> None:
    columns = table.unique_columns()
    as_array = path.suffix.lower() == ".json"
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        if as_array and table.rebuilt:
            document = table.rebuilt([dict(zip(added, values, strict=True)) for _, values in rows])
            file.write(json.dumps(document, ensure_ascii=False, indent=1) + "\n")
            return
        file.write("[\n" if as_array else "")
        for index, (record, values) in enumerate(rows):
            item = record.original
            if not isinstance(item, dict):
                item = {name: None if is_missing(c) else c for name, c in zip(columns, record.cells, strict=False)}
            line = json.dumps(item | dict(zip(added, values, strict=True)), ensure_ascii=False, default=str)
            file.write(((",\n" if index else "") + line) if as_array else f"{line}\n")
        file.write("\n]\n" if as_array else "")
