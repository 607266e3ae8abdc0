"""Argilla's records, flat or nested. A suggestion is a model's answer, and never a label."""

import re
from dataclasses import replace

from .annotations import Annotation, Choices, choices_in, decided, objects_in
from .lists import written_list
from .table import Cell, Row, Table, cell_text

_QUESTION = re.compile(r"(.+)\.(?:responses|suggestion)|(?:responses\.(.+)|suggestions\.(.+)\.value)")


def _each(cell: Cell) -> list[Cell]:
    """A flat cell has an item for each person. Saved as CSV, it is the printed form of a list, or of lists in one."""
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, list) else []
    inner = re.findall(r"\[[^][]*\]", cell[1:-1]) if cell.startswith(("[[", "[array(", "[list(")) else []
    lists = [(written_list(part) or ((), False))[0] for part in inner or [cell]]
    return [*lists] if inner else [*lists[0]]


def _responses(row: Row, question: str) -> list[tuple[Cell, Cell]]:
    """Each person's value, and its status where the export has one."""
    if f"{question}.responses" not in row:
        found = objects_in(row.get(f"responses.{question}", row.get(question)))
        return [(response.get("value"), response.get("status")) for response in found]
    values = _each(row[f"{question}.responses"])
    statuses = _each(row.get(f"{question}.responses.status"))
    return list(zip(values, statuses + [None] * len(values), strict=False))


def _choices(table: Table, question: str, value: Cell) -> Choices:
    classes = dict(enumerate(table.class_names.get(f"{question}.responses", table.class_names.get(question, []))))
    chosen = () if objects_in(value) or isinstance(value, dict) else choices_in(value)  # spans and rankings are none
    return tuple(classes.get(int(name), name) if name.isdecimal() else name for name in chosen)


def _validated(table: Table, row: Row) -> list[Annotation]:
    is_done = row.get("status") in (None, "Validated") and cell_text(row["annotation"])
    return [{"annotation": _choices(table, "annotation", row["annotation"])}] if is_done else []


def labelled(table: Table) -> Table | None:
    names = set(table.columns)
    sample = [table.row(record) for record in table.sample]
    if {"annotation", "annotation_agent"} <= names:  # the first releases' text classification
        return decided(table, "An Argilla", ["annotation"], lambda row: _validated(table, row))
    questions = [named[named.lastindex or 0] for name in table.columns if (named := _QUESTION.fullmatch(name))]
    if "status" not in names or not names & {"id", "_server_id"}:
        questions = []
    questions += [name for name in table.columns if f"{name}-suggestion" in names]  # the first releases' feedback
    if not questions:
        return None
    # The nested form does not say which responses are drafts or were discarded, but their records stay pending.
    is_nested = any(name.startswith("responses.") for name in names)
    needs_completed = is_nested and any(row["status"] == "completed" for row in sample)

    def annotations(row: Row) -> list[Annotation]:
        if needs_completed and row["status"] != "completed":
            return []
        given = {
            question: [
                _choices(table, question, value)
                for value, status in _responses(row, question)
                if status in (None, "submitted")
            ]
            for question in questions
        }
        people = range(max(map(len, given.values())))
        return [{name: found[person] for name, found in given.items() if person < len(found)} for person in people]

    found = decided(table, "An Argilla", list(dict.fromkeys(questions)), annotations)
    rule = "Only completed records" if needs_completed else "Only submitted responses"
    return replace(found, notes=[*found.notes, f"{rule} give labels, and suggestions do not."], class_names={})
