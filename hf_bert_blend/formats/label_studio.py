"""Label Studio's exports: the full JSON, and the flat JSON-MIN and CSV."""

import json
from collections import Counter
from dataclasses import replace

from ..errors import BertBlendError
from .table import Cell, Row, Table, cell_text

_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}


def _objects(cell: Cell) -> list[Row]:
    return [item for item in cell if isinstance(item, dict)] if isinstance(cell, list) else []


def _chosen(value: Cell) -> tuple[str, ...]:
    """What one control says of the whole text. One that has a `start` speaks of a span."""
    if not isinstance(value, dict) or "start" in value:
        return ()
    found: Cell = next((value[kind] for kind in ("choices", "taxonomy", "rating", "number") if kind in value), [])
    items = found if isinstance(found, list) else [found]
    return tuple(sorted(" > ".join(map(str, item)) if isinstance(item, list) else cell_text(item) for item in items))


def _annotations(row: Row) -> list[dict[str, tuple[str, ...]]]:
    """Each annotation's choices by control. Skipped ones, drafts and a model's predictions are no labels."""
    done = _objects(row.get("annotations") or row.get("completions"))
    done = [found for found in done if not found.get("was_cancelled") and not found.get("skipped")]
    done = [found for found in done if found.get("ground_truth")] or done
    results = [_objects(found.get("result")) for found in done]
    return [
        {str(r.get("from_name")): chosen for r in result if (chosen := _chosen(r.get("value")))} for result in results
    ]


def _agreed(annotations: list[dict[str, tuple[str, ...]]], control: str) -> Cell:
    votes = Counter(found.get(control, ()) for found in annotations)
    return next((list(chosen) for chosen, count in votes.items() if count * 2 > len(annotations)), None)


def _full(table: Table) -> Table:
    controls = list({name: None for r in table.records() for found in _annotations(table.row(r)) for name in found})
    if not controls:
        raise BertBlendError(
            f"{table.name} is a Label Studio export in which no whole text has a label: it has only spans, or no "
            "finished annotation. Label the texts with Choices, Taxonomy or Rating, and export again."
        )

    def labels(row: Row) -> Row:
        annotations = _annotations(row)
        return {control: _agreed(annotations, control) for control in controls}

    note = "A Label Studio export. A text that was skipped, or whose annotations have no majority, is unlabelled."
    return replace(table.with_labels(controls, labels, note), lists_choices=True)


def _flat(table: Table) -> Table:
    """One choice is a string here, and several are `{"choices": [...]}`."""
    controls = {name.removesuffix(".choices") for name in table.columns if name.endswith(".choices")}
    for name, values in zip(table.columns, table.values, strict=True):
        controls |= {name} if any(value.startswith('{"choices"') for value in values) else set()

    def choices(cell: Cell) -> Cell:
        try:
            return json.loads(cell)["choices"] if isinstance(cell, str) and cell.startswith('{"choices"') else cell
        except (ValueError, RecursionError):
            raise BertBlendError(f"{table.name}: the choices {cell_text(cell)[:60]!r} are not valid JSON.") from None

    def labels(row: Row) -> Row:
        return {name: row.get(f"{name}.choices") or choices(row.get(name)) for name in controls}

    others = [name for name in table.columns if name not in _BOOKKEEPING and not name.endswith(".choices")]
    found = table.with_labels(sorted(controls), labels, "A Label Studio export.")
    return replace(found, label_columns=list(dict.fromkeys([*others, *sorted(controls)])))


def labelled(table: Table) -> Table | None:
    names = set(table.columns)
    if names & {"annotations", "completions"} and any(name.startswith("data.") for name in names):
        return _full(table)
    return _flat(table) if {"annotation_id", "annotator"} <= names else None
