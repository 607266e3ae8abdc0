"""Prodigy's `db-out`. A task's `label` is only what was asked: its `answer` says whether it holds."""

from dataclasses import replace

from .table import Row, Table, cell_text


def labelled(table: Table) -> Table | None:
    if "answer" not in table.columns or not {"label", "accept"} & set(table.columns):
        return None
    answers = set(table.values[table.columns.index("answer")])
    if not answers or not answers <= {"accept", "reject", "ignore"}:
        return None
    rows = map(table.row, table.records())
    asked = {"" if "accept" in table.columns else cell_text(row["label"]) for row in rows} - {""}

    def verdict(row: Row) -> Row:
        return {"label": None if row["answer"] == "ignore" else row["answer"]}

    def accepted(row: Row) -> Row:
        chosen = row.get("label") if row.get("accept") is None else row["accept"]
        return {"label": chosen if row["answer"] == "accept" else None}

    if len(asked) == 1:
        note = f"A Prodigy export that asks only about {asked.pop()!r}, so the labels are accept and reject."
        return table.with_labels(["label"], verdict, note)
    found = table.with_labels(["label"], accepted, "A Prodigy export. A rejected or ignored text is unlabelled.")
    return replace(found, lists_choices=True)
