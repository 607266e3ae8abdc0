"""The report's `suspects.csv`, once a person has gone through it, as corrections to the rows that it was made from."""

from dataclasses import replace

import numpy as np

from ..base.cautions import listed
from ..base.tasks import Label, task_of
from ..base.texts import text_key
from .columns import TextColumns, locate, require
from .formats.table import Table
from .labels import Labelling
from .options import ReadOptions
from .reviewed import CORRECTED, correction_columns
from .rows import LabelledRows
from .spelling import clean_label

SUGGESTED = "suggested_label"


def is_suspect_sheet(table: Table) -> bool:
    return {"row", "text", "label", SUGGESTED} <= set(table.columns)


def _answers(rows: LabelledRows, table: Table) -> tuple[dict[int, Label], set[int]]:
    """Return each label that was corrected or edited, by its text's key, and the keys of the corrected ones."""
    task = task_of(rows.task)
    names = rows.label_names
    texts = TextColumns(table, [require(table, "text")], locate(table, "text_pair"))
    column = require(table, "label")
    options = ReadOptions(task=rows.task, label_sep="|")
    labelling = Labelling(table, [column], options, names if task.has_classes else (), correction_columns(table))
    label_of = dict(zip(rows.keys[::-1].tolist(), rows.labels[::-1], strict=True))
    answered = {}
    corrected = set()
    for record in table.records():
        key = text_key(texts.of(record))
        typed = clean_label(record.cells[column])
        written = task.spelt(task.targets([label_of[key]], names)[0], names) if key in label_of else typed
        if labelling.correction(record) is not None:
            corrected.add(key)
            answered[key] = record
        elif key in label_of and rows.columns.get("renames", {}).get(typed, typed) not in ("", written):
            answered[key] = record
    records = answered.values()
    labels = labelling.settle(list(map(labelling.raw_label, records)), [record.number for record in records]).labels
    return {key: label for key, label in zip(answered, labels, strict=True) if label is not None}, corrected


def with_checks(rows: LabelledRows, table: Table) -> LabelledRows:
    """Replace or confirm each label that has a filled `corrected_label` in the sheet, or an edited `label`.

    The rows keep their numbers, their groups and their standing as fair or chosen.
    """
    task = task_of(rows.task)
    answers, corrected = _answers(rows, table)
    keys = rows.keys.tolist()
    labels = [answers.get(key, label) for key, label in zip(keys, rows.labels, strict=True)]
    changed = [row for row, label in enumerate(labels) if label != rows.labels[row]]
    edited = {keys[row] for row in changed} - corrected
    confirmed = edited | corrected.intersection(keys)
    doubts = []
    if new := sorted({name for row in changed for name in task.names_in(labels[row])} - set(rows.label_names)):
        doubts.append(f"{listed(new)}: a label that only {table.name} has. If that is a slip, mend it and train again.")
    if unmatched := len(corrected - confirmed):
        doubts.append(f"{unmatched:,} corrected row(s) of {table.name} have a text that no other file has: not used.")
    if edited:
        doubts.append(
            f"{len(edited):,} label(s) in {table.name} differ from your other files', and win. If those files have "
            f"the newer labels, copy them into its {CORRECTED}, or leave it out."
        )
    note = f"{table.name}: {len(confirmed):,} label(s) were checked, and {len(changed):,} row(s) change."
    rows = replace(
        rows,
        labels=labels,
        label_names=rows.label_names + new,
        notes=[*rows.notes, note],
        doubts=rows.doubts + doubts,
        provenance=replace(rows.provenance, confirmed=rows.provenance.confirmed | confirmed),
    )
    if rows.soft_labels is not None:
        rows.soft_labels = np.pad(rows.soft_labels, ((0, 0), (0, len(new))))
        hard = rows.select(changed).targets(rows.label_names)
        rows.soft_labels[changed] = np.eye(len(rows.label_names))[hard] if task.exclusive else hard
    return rows
