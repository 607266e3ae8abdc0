"""Reading the rows that a machine labelled: an LLM, a rule or an older model."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..cautions import Caution, listed
from ..errors import BertBlendError
from ..tasks import Label, task_of
from .formats.table import Table, cell_text
from .joining import joined
from .options import ReadOptions
from .reading import read_like
from .renaming import renamed
from .reviewed import correction_columns
from .rows import LabelledRows
from .sources import open_source, several
from .splits import apart_from, known_only

# An LLM now and then answers with an apology or a label of its own.
_NEW_LABEL_ROWS = 5
_APOLOGY = re.compile(
    r"^\W*(sorry|i (can|am|do|apolog)|i['’]m|as an ai|unable "
    r"|抱歉|对不起|无法(分类|归类|判断|确定|识别|回答|提供))",
    re.IGNORECASE,
)


class MachineRows(NamedTuple):
    rows: LabelledRows  # all of them, to be held against the people's labels
    usable: LabelledRows  # with the labels that the model will have, the people's first
    cautions: list[Caution]


def _loose(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|[+#]|(?<!\w)-(?=\d)", name.casefold())) or name


def _spelt_like(rows: LabelledRows, names: list[str]) -> LabelledRows:
    """An LLM gives `Card-arrival.` or `Intent: card_arrival` for `card_arrival`."""
    spellings = {_loose(name): name for name in reversed([*names, *rows.label_names])}
    own = {_loose(name): name for name in reversed(names)}
    # A start that one of the people's labels has, as in `Billing: Refund`, is part of the name.
    starts = {_loose(name.partition(":")[0]) for name in names}

    def respelt(name: str) -> str:
        start, _, rest = name.partition(":")
        if _loose(name) not in own and _loose(start) not in starts and _loose(rest) in own:
            return own[_loose(rest)]
        return name if name in names else spellings[_loose(name)]

    spelt = {name: respelt(name) for name in rows.label_names}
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


def _read(source: object, options: ReadOptions, people: LabelledRows) -> LabelledRows:
    if isinstance(source, Table) and source.label_columns:
        people = replace(people, columns=people.columns | {"label": [*source.label_columns]})
    return renamed(read_like(source, options, people.columns, people.task, people.label_names, "train"), options.rename)


def with_columns(sources: object, data: object, options: ReadOptions) -> object:
    """A name that is no file, but a column of the data, stands for the data with that column as its labels."""

    def resolved(source: object) -> object:
        if not isinstance(source, str) or os.access(source, os.F_OK) or isinstance(data, LabelledRows):
            return source
        for one in several(data):
            table = next(iter(open_source(one, options.layout({})).values()))
            if source in table.columns:
                return replace(table, label_columns=[source], notes=[], doubts=[])
        return source

    found = list(map(resolved, several(sources)))
    return found if found[1:] else found[0]


def _is_sheet_of(sheet: Table, original: Table) -> bool:
    """Whether `review` made `sheet` from `original`. Rows may since have been sorted or deleted."""
    if not correction_columns(sheet) or not set(original.columns) < set(sheet.columns):
        return False
    rows = {hash(tuple(map(cell_text, row.cells))) for row in original.records()}
    places = [sheet.columns.index(name) for name in original.columns]
    return all(hash(tuple(cell_text(row.cells[at]) for at in places)) in rows for row in sheet.records())


def with_sheets_marked(data: object, sources: object, options: ReadOptions) -> object:
    """A sheet that `review` made from a file of machine labels still has them, and they must not pass for people's."""

    def table_of(source: object) -> Table | None:
        is_file = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_file()
        return next(iter(open_source(source, options.layout({})).values())) if is_file else None

    originals = [table for table in map(table_of, several(sources)) if table]

    def marked(source: object) -> object:
        sheet = table_of(source)
        is_copy = sheet and any(_is_sheet_of(sheet, original) for original in originals)
        return replace(sheet, has_machine_labels=True) if sheet and is_copy else source

    given = several(data)
    found = list(map(marked, given)) if originals else given
    return data if all(new is old for new, old in zip(found, given, strict=True)) else found


def read_machine_rows(sources: object, options: ReadOptions, people: LabelledRows) -> MachineRows:
    """They are read as `people` were. Of several sources, the later label wins."""
    names = people.label_names
    parts = [_read(one, options, people) for one in several(sources)]
    rows = parts[0] if len(parts) == 1 else joined(parts)
    if not task_of(people.task).has_classes:
        rows = rows.without_repeats()
        return MachineRows(rows, replace(rows, label_names=names), [])
    rows = _spelt_like(rows, names).without_repeats()
    counts = {name: count for name, count in rows.label_counts().items() if count}
    if not counts.keys() & set(names):
        raise BertBlendError(
            f"The machine labels in {rows.source} are {listed(list(counts), 3)}, and none is among the people's, "
            f"{listed(names, 3)}. Spell them alike, and "
            f"check that their column was the one read, {rows.columns['label']}."
        )
    learnt = apart_from(rows, people.keys)
    counts = {name: count for name, count in learnt.label_counts().items() if count and name not in names}
    new = [name for name, count in counts.items() if count >= _NEW_LABEL_ROWS and not _APOLOGY.match(name)]
    stray = [name for name in counts if name not in new]
    usable = replace(known_only(rows, names + new), label_names=names + new)
    cautions = []
    if new:
        text = f"Only the machine gave {listed(new)}. The model learns such labels, but no person's row can score them."
        cautions.append(Caution("machine_labels", f"{text} If one is a slip, mend or empty its cells."))
    if stray:
        count = len(learnt) - len(known_only(learnt, names + new))
        text = f"{count:,} machine labels are left out, as no person gave them and they are rare or no answer"
        cautions.append(Caution("machine_labels", f"{text}: {listed(stray)}."))
    return MachineRows(rows, usable, cautions)
