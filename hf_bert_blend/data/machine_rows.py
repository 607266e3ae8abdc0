"""Reading the rows that a machine labelled: an LLM, a rule or an older model."""

from dataclasses import replace
from typing import NamedTuple

from ..cautions import Caution, listed
from ..errors import BertBlendError
from ..tasks import Label, task_of
from .joining import joined
from .options import ReadOptions
from .reading import read_like
from .rows import LabelledRows
from .sources import several
from .splits import known_only

# An LLM now and then answers with an apology or a label of its own.
_NEW_LABEL_ROWS = 5


class MachineRows(NamedTuple):
    rows: LabelledRows  # all of them, to be held against the people's labels
    usable: LabelledRows  # with the labels that the model will have, the people's first
    cautions: list[Caution]


def _spelt_like(rows: LabelledRows, names: list[str]) -> LabelledRows:
    """An LLM gives `Card arrival.` for `card_arrival`."""

    def loose(name: str) -> str:
        return " ".join(name.casefold().replace("_", " ").split()).strip("*.\"'")

    spellings = {loose(name): name for name in reversed([*names, *rows.label_names])}
    spelt = {name: name if name in names else spellings[loose(name)] for name in rows.label_names}
    task = task_of(rows.task)
    labels: list[Label] = [
        spelt[str(label)] if task.exclusive else tuple(sorted({spelt[name] for name in task.names_in(label)}))
        for label in rows.labels
    ]
    is_same = all(name == own for name, own in spelt.items())
    return (
        rows
        if is_same
        else replace(rows, labels=labels, label_names=[*dict.fromkeys(spelt.values())], soft_labels=None)
    )


def read_machine_rows(sources: object, options: ReadOptions, people: LabelledRows) -> MachineRows:
    """They are read as `people` were. Of several sources, the later label wins."""
    names = people.label_names
    parts = [read_like(one, options, people.columns, people.task, names, "train") for one in several(sources)]
    rows = parts[0] if len(parts) == 1 else joined(parts)
    if not task_of(people.task).has_classes:
        rows = rows.without_repeats()
        return MachineRows(rows, replace(rows, label_names=names), [])
    rows = _spelt_like(rows, names).without_repeats()
    counts = {name: count for name, count in rows.label_counts().items() if count}
    if not counts.keys() & set(names):
        raise BertBlendError(
            f"The machine labels in {rows.source} are {listed(list(counts), 3)}, and none is among the people's, "
            f"{listed(names, 3)}. Spell them alike, and give their column the same name in both files."
        )
    new = [name for name, count in counts.items() if name not in names and count >= _NEW_LABEL_ROWS]
    stray = [name for name in counts if name not in (*names, *new)]
    usable = replace(known_only(rows, names + new), label_names=names + new)
    cautions = []
    if new:
        text = f"Only the machine gave {listed(new)}. The model learns such labels, but no person's row can score them."
        cautions.append(Caution("machine_labels", text))
    if stray:
        text = f"{len(rows) - len(usable):,} machine labels are left out, as no person and few rows have them"
        cautions.append(Caution("machine_labels", f"{text}: {listed(stray)}."))
    return MachineRows(rows, usable, cautions)
