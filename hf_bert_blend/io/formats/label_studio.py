"""Label Studio's exports: the full JSON, and the flat JSON-MIN and CSV, which have a row for each annotation."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from ...base.errors import BertBlendError
from .annotations import Annotation, Choices, choices_in, decided, objects_in
from .table import Cell, Row, Table, cell_text

_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "history"}
_KINDS = ("choices", "taxonomy", "rating", "number")
_TEMPLATE_CONTROLS = {"sentiment", "choice"}  # most projects keep the name from the template that they began with
_NO_LABELS = (
    "{} is a Label Studio export in which no whole text has a label: it has only spans, or no finished annotation. "
    "Label the texts with Choices, Taxonomy or Rating, and export again."
)


def _chosen(value: Cell) -> Choices:
    """What one control says of the whole text. One that has a `start` speaks of a span."""
    if not isinstance(value, dict) or "start" in value:
        return ()
    found: Cell = next((value[kind] for kind in _KINDS if kind in value), [])
    items = found if isinstance(found, list) else [found]
    return choices_in([" > ".join(map(str, item)) if isinstance(item, list) else item for item in items])


def _annotations(row: Row) -> list[Annotation]:
    """Skipped ones, drafts and a model's predictions are no labels."""
    done = objects_in(row.get("annotations") or row.get("completions"))
    done = [found for found in done if not found.get("was_cancelled") and not found.get("skipped")]
    done = [found for found in done if found.get("ground_truth")] or done
    results = [objects_in(found.get("result")) for found in done]
    return [
        {str(r.get("from_name")): chosen for r in result if (chosen := _chosen(r.get("value")))} for result in results
    ]


def _values(row: Row, name: str) -> list[Row] | None:
    """A flat cell as the control's own values. None where it is plain, as a single choice and imported data are."""
    cell = {"choices": several} if (several := row.get(f"{name}.choices")) else row.get(name)
    if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    values = objects_in(cell if isinstance(cell, list) else [cell])
    return values if any(value.keys() & {"start", *_KINDS} for value in values) else None


def _flat_choices(row: Row, name: str) -> Choices:
    values = _values(row, name)
    return choices_in(row.get(name)) if values is None else tuple(c for value in values for c in _chosen(value))


def _flat(table: Table) -> Table:
    """Controls and imported columns stand side by side here, and only their cells can tell them apart."""
    names = [
        name for name in dict.fromkeys(c.removesuffix(".choices") for c in table.columns) if name not in _BOOKKEEPING
    ]
    sample = [table.row(record) for record in table.sample]
    distinct = {name: {cell_text(row.get(name)) for row in sample} - {""} for name in names}
    plain = [name for name in names if not any(_values(row, name) for row in sample)]
    text = max(plain, key=lambda name: sum(map(len, distinct[name])), default="annotation_id")

    def task_of(row: Row) -> tuple[str, str]:
        return cell_text(row.get("id")), cell_text(row.get(text))

    def is_annotated(row: Row) -> bool:
        return bool(cell_text(row["annotation_id"]))

    seen: dict[str, dict[object, Choices]] = defaultdict(dict)
    controls = set()
    on_untouched = set()
    for row in map(table.row, table.records()):
        for name in set(names) - {text}:
            if not is_annotated(row):
                on_untouched |= {name} if cell_text(row.get(name)) else {"id"}
            elif chosen := _flat_choices(row, name):
                is_disputed = seen[name].setdefault(task_of(row), chosen) != chosen
                controls |= {name} if is_disputed or _values(row, name) else set()
    candidates = [name for name in names if seen[name] and name not in on_untouched]
    if table.verbatim and "id" in table.columns[table.columns.index(text) + 1 :] and table.columns[0] in names:
        controls |= set(candidates) - set(table.columns[: table.columns.index("id")])  # JSON-MIN has the data first
    controls |= {name for name in candidates if f"_data_{name}" in names}  # it gave way to a control of its name
    controls |= set(candidates) if on_untouched else set()
    repeating = [name for name in candidates if len(distinct[name]) * 2 <= len(sample)]
    guessed = _TEMPLATE_CONTROLS.intersection(candidates) - controls
    questions = [name for name in candidates if name in controls | guessed] or repeating or candidates
    if not questions:
        raise BertBlendError(_NO_LABELS.format(table.name))

    def annotations(row: Row) -> list[Annotation]:
        return [{name: _flat_choices(row, name) for name in questions}] if is_annotated(row) else []

    found = decided(table, "A Label Studio", questions, annotations, task_of)
    if others := [name for name in repeating if name not in questions and guessed]:
        found.doubt(
            f"This export does not say which columns your annotators filled. {min(guessed)!r} is taken for theirs, and "
            f"{others[0]!r} for imported. If that is wrong, give --label, or export the full JSON."
        )
    return replace(found, labels_in_doubt=not controls and not guessed)


def labelled(table: Table) -> Table | None:
    names = set(table.columns)
    if not (names & {"annotations", "completions"} and any(name.startswith("data.") for name in names)):
        return _flat(table) if {"annotation_id", "annotator"} <= names and table.sample else None
    controls = list({name: None for r in table.records() for found in _annotations(table.row(r)) for name in found})
    if not controls:
        raise BertBlendError(_NO_LABELS.format(table.name))
    return decided(table, "A Label Studio", controls, _annotations)
