"""doccano's exports. A text that nobody touched has an empty list, so that never means that no label applies."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .annotations import Annotation, Choices, choices_in, decided, majority, objects_in
from .table import Row, Table, cell_text


def _task_of(row: Row) -> tuple[str, str]:
    return cell_text(row["id"]), cell_text(row.get("text", row.get("data")))


def _marks(row: Row) -> list[Annotation]:
    """The first releases have a mark for each person and label, with the label's number for its name."""
    marks = objects_in(row["annotations"]) if "annotations" in row else [row]
    return [{"label": (cell_text(mark.get("user")), cell_text(mark.get("label")))} for mark in marks]


def _by_person(marks: Sequence[Choices]) -> Choices | None:
    chosen: dict[str, Choices] = defaultdict(tuple)
    for person, label in marks:
        chosen[person] += (label,)
    return majority(list(chosen.values()))


def labelled(table: Table) -> Table | None:
    names = set(table.columns)
    rows = [table.row(record) for record in table.sample]
    if "id" not in names or not names & {"text", "data"}:
        return None
    marks = [mark for row in rows for mark in objects_in(row.get("annotations"))]
    is_early_csv = table.columns[:4] == ["id", "text", "label", "user"] and "".join(table.values[2]).isdecimal()
    if is_early_csv or (marks and all("user" in mark and "start_offset" not in mark for mark in marks)):
        return decided(table, "An early doccano", ["label"], _marks, _task_of, _by_person)

    column = "cats" if "cats" in names else "label"
    is_sure = bool(names & {"Comments", "entities", "data"})
    cells = [row.get(column) for row in rows]
    is_json = any(isinstance(cell, list) for cell in cells) and (is_sure or names == {"id", "text", "label"})
    is_csv = bool(table.delimiter) and table.columns[:2] + table.columns[-2:] == ["id", "text", "label", "Comments"]
    if is_json:
        has_names = all(isinstance(item, str) for cell in cells if isinstance(cell, list) for item in cell)
        if not has_names or not (is_sure or table.verbatim):
            return replace(table, lists_choices=True)
    elif not is_csv or any(re.search(r"[|;,]| #", cell_text(cell)) for cell in cells):  # someone's own table
        return None

    def annotations(row: Row) -> list[Annotation]:
        chosen = choices_in(row[column] if is_json else re.split(r"#(?!#|$)", cell_text(row[column])))
        return [{column: chosen}] if chosen else []

    found = decided(table, "A doccano", [column], annotations, _task_of)
    if not is_sure and [] in cells and any(isinstance(cell, list) and len(cell) > 1 for cell in cells):
        found.doubt(
            "An empty list is read as unlabelled. If it means that no label applies, rename `label` to `labels`."
        )
    return found
