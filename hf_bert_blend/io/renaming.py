"""`--rename OLD=NEW`: labels renamed or merged as they are read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.shell import command
from ..base.tasks import Label, Task, task_of
from .other_label import NONE_OF_THESE
from .rows import LabelledRows
from .spelling import clean_label


def parse_renames(given: Mapping[object, object] | Sequence[str] | str | None) -> dict[str, str] | None:
    words = [given] if isinstance(given, str) else given or []
    pairs = given.items() if isinstance(given, Mapping) else [str(word).rpartition("=")[::2] for word in words]
    renames: dict[str, str] = {}
    for old, new in ((clean_label(old), clean_label(new)) for old, new in pairs):
        if not (old and new):
            raise BertBlendError(f"--rename takes two labels, as refunds=refund, not {old + '=' * bool(old) + new!r}.")
        if renames.setdefault(old, new) != new:
            raise BertBlendError(f"--rename gives {old!r} two names, {renames[old]!r} and {new!r}. Choose one.")
    renames = {old: new for old, new in renames.items() if old != new}
    if both := sorted(renames.keys() & set(renames.values())):
        raise BertBlendError(
            f"--rename has {both[0]!r} as an old name and as a new one, so a later file could mean either. Give each "
            "label its final name."
        )
    return renames or None


def with_new_names(task: Task, label: Label, renames: Mapping[str, str]) -> Label:
    parts = sorted({renames.get(name, name) for name in task.names_in(label)})
    return parts[0] if task.exclusive else tuple(parts) if task.has_classes else label


def renamed(rows: LabelledRows, renames: Mapping[str, str] | None) -> LabelledRows:
    """Rename labels, and record in `columns` the renames that applied, so that a model reads later files alike."""
    task = task_of(rows.task)
    applied = {old: new for old, new in (renames or {}).items() if old in rows.label_names and task.has_classes}
    if not applied:
        return rows
    spelt = [applied.get(name, name) for name in rows.label_names]
    names = list(dict.fromkeys(spelt))
    labels = [with_new_names(task, label, applied) for label in rows.labels]
    soft = rows.soft_labels
    if soft is not None:
        merge = np.sum if task.exclusive else np.max
        soft = np.stack([merge(soft[:, np.array(spelt) == name], axis=1) for name in names], 1)
        labels = [names[best] for best in soft.argmax(1)] if task.exclusive else labels
    columns = rows.columns | {"renames": rows.columns.get("renames", {}) | applied}
    columns.pop("label_type", None)
    return replace(
        rows,
        labels=labels,
        label_names=names,
        soft_labels=soft,
        columns=columns,
        notes=[*rows.notes, "Renamed: " + ", ".join(f"{old!r} to {new!r}" for old, new in applied.items()) + "."],
        # A doubt about a spelling that is gone has been answered.
        doubts=[doubt for doubt in rows.doubts if not any(repr(old) in doubt for old in applied)],
    )


def check_renames_applied(rows: LabelledRows, renames: Mapping[str, str] | None) -> None:
    if renames and not task_of(rows.task).has_classes:
        raise BertBlendError("--rename is for labels, and this is a regression.")
    if unknown := [old for old in renames or {} if old not in rows.columns.get("renames", {})]:
        close = get_close_matches(unknown[0], rows.label_names, 3)
        known = f"The nearest: {listed(close)}." if close else f"There are {listed(rows.label_names, 30)}."
        raise BertBlendError(f"--rename names {unknown[0]!r}, which is not a label in {rows.source}. {known}")


def stray_label_doubts(rows: LabelledRows, names: Sequence[str]) -> list[str]:
    """Return a question about each label that is not among `names`."""
    by_case = {name.casefold(): name for name in names}
    doubts = []
    for label, count in rows.label_counts().items():
        if label not in (*names, NONE_OF_THESE):
            close = [by_case[name] for name in get_close_matches(label.casefold(), by_case, 1)]
            doubts.append(
                f"{label!r} is not among --names, and is learnt as a label of its own, from {count:,} row(s), such as "
                f"{rows.whereabouts(rows.labels.index(label))}. Is it a slip? Then add "
                f"{command(['--rename', label + '=' + [*close, 'NAME'][0]])}."
            )
    return doubts
