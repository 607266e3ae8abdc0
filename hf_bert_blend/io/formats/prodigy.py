"""Prodigy's `db-out`. A task's `label` is only what was asked: its `answer` says whether it holds."""

from collections import defaultdict
from collections.abc import Sequence

from .annotations import Annotation, Choices, choices_in, decided, majority
from .table import Row, Table, cell_text


def labelled(table: Table) -> Table | None:
    if "answer" not in table.columns or not {"label", "accept"} & set(table.columns):
        return None
    answers = set(table.values[table.columns.index("answer")])
    if not answers or not answers <= {"accept", "reject", "ignore"}:
        return None
    has_options = "accept" in table.columns
    asked = {"" if has_options else cell_text(table.row(record)["label"]) for record in table.records()} - {""}

    def annotations(row: Row) -> list[Annotation]:
        if has_options:
            chosen = row.get("label") if row["accept"] is None else row["accept"]
            return [{"label": choices_in(chosen)}] if row["answer"] == "accept" else []
        return [] if row["answer"] == "ignore" else [{"label": (cell_text(row["label"]), cell_text(row["answer"]))}]

    def accepted(questions: Sequence[Choices]) -> Choices | None:
        """Each of a text's labels was a task of its own. Rejecting some of them says nothing of the others."""
        votes = defaultdict(list)
        for label, answer in questions:
            votes[label].append((answer,))
        verdicts = {label: majority(found) for label, found in votes.items()}
        if None in verdicts.values() or len(asked) == 1:
            return None if len(asked) > 1 else verdicts.popitem()[1]
        chosen = tuple(label for label, verdict in verdicts.items() if verdict == ("accept",))
        return chosen if chosen or verdicts.keys() == asked else None

    keys = [name for name in ("text", "_input_hash") if name in table.columns]
    task_of = (lambda row: cell_text(row[keys[0]])) if keys else None
    found = decided(table, "A Prodigy", ["label"], annotations, task_of, majority if has_options else accepted)
    if len(asked) == 1:
        found.notes.append(f"It asks only about {min(asked)!r}, so the labels are accept and reject.")
    return found
