"""The report's `suspects.csv`, once a person has gone through it, as corrections to the rows that it was made from."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..base.cautions import listed
from ..base.tasks import task_of
from ..base.texts import text_key
from .columns import TextColumns, locate, require
from .formats.table import Table
from .labels import Labelling
from .options import ReadOptions
from .reviewed import CORRECTED, NO_LABELS, correction_columns
from .rows import LabelledRows
from .spelling import clean_label

SUGGESTED = "suggested_label"


def is_suspect_sheet(table: Table) -> bool:
    return {"row", "text", "label", SUGGESTED} <= set(table.columns)


def with_checks(rows: LabelledRows, table: Table) -> LabelledRows:
    """A filled `corrected_label` replaces or confirms a row's label, and so does an edited `label`.

    The rows keep their numbers, their groups and their standing as fair or chosen.
    """
    task = task_of(rows.task)
    names = rows.label_names
    texts = TextColumns(table, [require(table, "text")], locate(table, "text_pair"))
    column = require(table, "label")
    options = ReadOptions(task=rows.task, label_sep="|")
    labelling = Labelling(table, [column], options, names if task.has_classes else (), correction_columns(table))
    copies = defaultdict(list)
    for index, key in enumerate(rows.keys.tolist()):
        copies[key].append(index)

    answers = {}
    unmatched = edited = 0
    for record in table.records():
        key = text_key(texts.of(record))
        is_corrected = labelling.correction(record) is not None
        if key not in copies:
            unmatched += is_corrected
            continue
        spelt = task.spelt(rows.select(copies[key][:1]).targets(names)[0], names)
        typed = clean_label(record.cells[column])
        is_edited = not is_corrected and rows.columns.get("renames", {}).get(typed, typed) not in ("", spelt)
        if is_corrected or is_edited:
            answers[key] = labelling.take(record), is_edited

    meanings = labelling.settle()[3] if answers else {}
    labels = list(rows.labels)
    changed = []
    confirmed = set()
    for key, (raw, is_edited) in answers.items():
        label = () if task.takes_several and raw == NO_LABELS else meanings.get(raw, labels[copies[key][0]])
        differing = [index for index in copies[key] if labels[index] != label]
        edited += is_edited and bool(differing)
        confirmed |= {key} if differing or not is_edited else set()
        changed += differing
        for index in differing:
            labels[index] = label

    doubts = []
    if new := sorted({name for index in changed for name in task.names_in(labels[index])} - set(names)):
        doubts.append(f"{listed(new)}: a label that only {table.name} has. If that is a slip, mend it and train again.")
    if unmatched:
        doubts.append(f"{unmatched:,} corrected row(s) of {table.name} have a text that no other file has: not used.")
    if edited:
        doubts.append(
            f"{edited:,} label(s) in {table.name} differ from your other files', and win. If those files have the "
            f"newer labels, copy them into its {CORRECTED}, or leave it out."
        )
    note = f"{table.name}: {len(confirmed):,} label(s) were checked, and {len(changed):,} row(s) change."
    rows = replace(
        rows,
        labels=labels,
        label_names=names + new,
        notes=[*rows.notes, note],
        doubts=rows.doubts + doubts,
        provenance=replace(rows.provenance, confirmed=rows.provenance.confirmed | confirmed),
    )
    if rows.soft_labels is not None:
        rows.soft_labels = np.pad(rows.soft_labels, ((0, 0), (0, len(new))))
        hard = rows.select(changed).targets(rows.label_names)
        rows.soft_labels[changed] = np.eye(len(rows.label_names))[hard] if task.exclusive else hard
    return rows
