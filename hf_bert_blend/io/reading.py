"""A source to checked rows."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ..base.errors import BertBlendError, NoLabels
from ..base.records import Columns
from ..base.shell import command
from ..base.texts import Text, shown, text_key
from .columns import (
    ColumnDoubt,
    TextColumns,
    find_text,
    group_column,
    is_whole,
    labels_among,
    locate,
    note_unused_text,
    reference,
    with_remembered,
)
from .formats.labelling_tools import with_tool_labels
from .formats.table import Table, as_number, cell_text, filled
from .joining import joined, with_rows_joined
from .label_columns import find_labels
from .labels import Labelling, RawLabel
from .options import REGRESSION, ReadOptions
from .projects import with_persons_labels
from .provenance import ProvenanceReader, labeller_filter
from .renaming import renamed
from .reviewed import correction_columns
from .rows import LabelledRows, LeftOut
from .sources import open_source, projects_among, several, training_table
from .store import TextStore
from .suspect_sheet import is_suspect_sheet, with_checks


def read_dataset(source: object, **options: Any) -> LabelledRows:
    """Read labelled rows from a file, a folder, a DataFrame, a `datasets` object, a Hub dataset id or a list of them.

    The options are `text`, `label`, `text_pair`, `label_sep`, `missing_label`, `people`, `task`, `sheet`, `delimiter`,
    `encoding`, `header`, `group` and `rename`, a dict. Blank rows are listed in `left_out`; `without_repeats()` drops
    duplicates and conflicts too. Texts with an empty label are in `unlabelled`, and other splits are in `splits`.
    """
    if isinstance(source, LabelledRows):
        return source
    sources = several(source)
    chosen = ReadOptions(**options)
    inherited = replace(chosen, inherited=True)
    corrections = [
        label
        for other in sources[1:]
        if not isinstance(other, LabelledRows)
        for label in _corrections_in(other, inherited)
    ]
    parts: list[LabelledRows] = []
    sheets: list[Table] = []
    without_labels: list[tuple[object, NoLabels]] = []
    for one in sources:
        try:
            if isinstance(one, LabelledRows):
                parts.append(one)
            elif parts:
                first = parts[0]
                table = with_tool_labels(training_table(one, inherited.layout(first.columns)))
                if is_suspect_sheet(table):
                    sheets.append(table)
                else:
                    parts.append(_labelled_like(table, inherited, first.columns, first.task, first.label_names))
            else:
                parts.append(_read_first(one, chosen, corrections))
        except NoLabels as error:
            without_labels.append((one, error))
    if not parts:
        raise without_labels[0][1]
    rows = joined(parts + [_unlabelled(one, error, inherited, parts[0]) for one, error in without_labels])
    return reduce(with_checks, sheets, rows)


def _corrections_in(source: object, options: ReadOptions) -> set[str]:
    """Return the labels in a reviewed sheet, which show whether a column of another file holds labels too."""
    with suppress(BertBlendError):  # it is met again when the source is read
        table = training_table(source, options.layout({}))
        return {cell_text(row.cells[index]) for index in correction_columns(table) for row in table.records()} - {""}
    return set()


def _unlabelled(source: object, error: NoLabels, options: ReadOptions, like: LabelledRows) -> LabelledRows:
    """Read one of several sources that has no labels, such as the file that the first `review` was made from."""
    texts = open_texts(source, options, like.columns)
    flags = error.flags if isinstance(error, ColumnDoubt) else []
    advice = f" If {flags[1]!r} holds its labels, add {command(flags)}." if flags else ""
    doubt = f"{texts.table.name} has no labels that could be found, so its texts count as unlabelled.{advice}"
    return replace(
        like.select([]),
        source=texts.table.name,
        left_out=[],
        notes=[*texts.table.notes, doubt],
        doubts=[*texts.table.doubts, doubt],
        unlabelled=list(filter(is_whole, texts)),
        pool="",
        files=None,
    )


def _read_first(source: object, chosen: ReadOptions, expected: Sequence[str]) -> LabelledRows:
    tables = open_source(source, chosen.layout({}))
    if "train" not in tables:
        raise BertBlendError(f"Found only {' and '.join(tables)} rows, and none named train. Give the file itself.")
    rows = _labelled(with_tool_labels(tables.pop("train")), chosen, {}, (), expected)
    if not rows and projects_among(source):
        raise NoLabels(f"{rows.source} has no answer that a person gave. Give some: `bert-blend label -o {source}`.")
    if not rows:
        raise NoLabels(f"{rows.source} has no row with both a text and a label. Check --text and --label.")
    for split, table in tables.items():
        table = with_tool_labels(table)
        is_there = all(locate(table, name) is not None for name in rows.columns["label"])
        if is_there or (not table.has_names and len(table.columns) > 1):
            other = _labelled_like(
                table, ReadOptions(label=chosen.label, people=chosen.people), rows.columns, rows.task, rows.label_names
            )
            rows.splits |= {split: other} if _shows_labels(other) else {}
        if split not in rows.splits:
            rows.notes.append(f"The {split} split has no labels, or hides them as -1, and is not used.")
    return rows


def read_like(
    source: object, options: ReadOptions, columns: Columns | None, task: str, names: Sequence[str], split: str
) -> LabelledRows:
    """Read rows that go with a model or with its training rows: same task and, where they exist, same columns."""
    if isinstance(source, LabelledRows):
        return source
    tables = open_source(source, options.layout(columns or {}))
    held_out = [name for name in dict.fromkeys((split, "validation")) if name in tables]
    for tried, name in enumerate(held_out or [min(tables, key="train".__ne__)]):
        rows = _labelled_like(with_tool_labels(tables[name]), options, columns or {}, task, names)
        if _shows_labels(rows):
            if tried:
                rows.notes.append(f"The {split} split has no labels, or hides them as -1, so this is {name}.")
            return joined([rows])
    raise BertBlendError(
        f"{rows.source} has no row with both a text and a label: its labels are empty, or are all -1, which is how "
        "a benchmark hides them. Give rows whose labels are known, or check --text and --label. On a sheet from "
        "review, fill corrected_label."
    )


def open_texts(source: object, options: ReadOptions, columns: Columns | None) -> TextColumns:
    """Open a source that needs no labels, and find its texts."""
    tables = open_source(source, options.layout(columns or {}, labelled=False))
    split = "test" if "test" in tables else next(iter(tables))
    table = tables.pop(split)
    if tables:
        table.doubt(f"This is the {split} split alone. For the {' or '.join(tables)} rows, give their own file.")
    options = with_remembered(table, options, columns or {})
    texts = find_text(table, options, columns or {})
    note_unused_text(texts, labels_among(table, options.labels))
    return texts


def read_texts(source: object, options: ReadOptions, columns: Columns | None) -> Iterator[Text]:
    """Yield the texts of a source that are not blank, found as `predict` finds them."""
    return filter(is_whole, open_texts(source, options, columns))


def _shows_labels(rows: LabelledRows) -> bool:
    """Tell whether any row has a label other than -1, which is how a benchmark hides them."""
    labels = (label if isinstance(label, tuple) else (label,) for label in set(rows.labels))
    return any(not parts or as_number(str(parts[0])) != -1 for parts in labels)


def _labelled_like(
    table: Table, options: ReadOptions, columns: Columns, task: str, names: Sequence[str]
) -> LabelledRows:
    options = with_remembered(table, options, columns)
    options = replace(options, task=task, label_sep=options.label_sep or columns.get("label_sep"))
    options = replace(options, missing_label=options.missing_label or columns.get("missing_labels"))
    options = replace(options, rename=options.rename or columns.get("renames"))
    names = [*names, *(old for old in options.rename or () if old not in names and task != REGRESSION)]
    if options.group is None and isinstance(group := columns.get("group"), str) and group in table.columns:
        options = replace(options, group=group)
    return _labelled(table, options, columns, names, () if task == REGRESSION else names)


def _labelled(
    table: Table, options: ReadOptions, trained_on: Columns, known: Sequence[str], expected: Sequence[str]
) -> LabelledRows:
    table = with_persons_labels(table)
    texts = find_text(table, options, trained_on)
    label_columns = find_labels(texts, options, expected)
    corrections = correction_columns(table)
    labelling = Labelling(table, label_columns or corrections[:1], options, known, corrections)
    provenance = ProvenanceReader(table, label_columns, corrections)
    is_read = labeller_filter(table, options)
    group = group_column(table, options)
    note_unused_text(texts, [*labelling.columns, group])
    header = table.header
    numbers, keys, groups, is_corrected = array("q"), array("q"), array("q"), array("b")
    cells: list[RawLabel] = []
    distinct: dict[RawLabel, RawLabel] = {}  # so that rows with one label share one object
    left_out = []

    def whole_texts() -> Iterator[Text]:
        for record in table.records():
            if not is_whole(text := texts.of(record)):
                reason = "blank text" if filled(record.cells) else "blank row"
                left_out.append(LeftOut(record.number, reason, shown(text)))
            elif header and record.cells[: len(header.cells)] == header.cells:
                left_out.append(LeftOut(record.number, f"duplicate of the header, row {header.number}", shown(text)))
            else:
                numbers.append(record.number)
                keys.append(text_key(text))
                provenance.take(record, keys[-1])
                if group is not None:
                    groups.append(text_key(name) if (name := cell_text(record.cells[group])) else keys[-1])
                is_corrected.append(labelling.correction(record) is not None)
                cell = labelling.raw_label(record) if is_corrected[-1] or is_read(record) else None
                cells.append(distinct.setdefault(cell, cell))
                yield text

    store = TextStore(whole_texts())
    labels = labelling.settle(cells, numbers)
    columns = texts.remembered() | labels.columns
    columns["label"] = [reference(table, index) for index in label_columns]
    if group is not None:
        columns["group"] = reference(table, group)
    rows = LabelledRows(
        source=table.name,
        task=labels.task.name,
        label_names=labels.names,
        columns=columns,
        store=store,
        places=np.arange(len(store)),
        numbers=np.asarray(numbers),
        keys=np.asarray(keys),
        labels=labels.labels,
        is_corrected=np.array(is_corrected, bool),
        left_out=left_out,
        notes=[*table.notes],
        doubts=[*table.doubts],
        soft_labels=labels.probabilities,
        groups=None if group is None else np.array(groups),
        provenance=provenance.result(),
    )
    return renamed(with_rows_joined(rows.without_unlabelled()), options.rename)
