"""A source to checked, labelled rows."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import BertBlendError
from .columns import find_labels, find_text, locate, reference
from .labels import (
    Label,
    RawLabel,
    check_count,
    decide_task,
    flag_positions,
    flagged_names,
    label_order,
    parse_label,
    raw_label,
    spelling_notes,
)
from .options import MULTI_LABEL, REGRESSION, ReadOptions
from .rows import LabelledRows, LeftOut, TextStore, shown, text_key
from .sources import open_source
from .table import Table, filled


def read_dataset(source: Any, **options: Any) -> LabelledRows:
    """Read labelled rows from a file, a folder, a DataFrame, a `datasets` object or a Hub dataset id.

    The options are `text`, `label`, `text_pair`, `label_sep`, `task`, `sheet`, `delimiter`, `encoding` and `header`.
    Blank rows are listed in `left_out`; `without_repeats()` drops duplicates and conflicts too. A source's own
    validation and test splits are in `splits`.
    """
    if isinstance(source, LabelledRows):
        return source
    chosen = ReadOptions(**options)
    tables = open_source(source, chosen)
    if "train" not in tables:
        raise BertBlendError(f"Found only {' and '.join(tables)} rows, and none named train. Give the file itself.")
    rows = _labelled(tables.pop("train"), chosen)
    for split, table in tables.items():
        if any(table.values(index) for index in _label_columns(table, rows.columns)):
            other = _labelled_like(table, ReadOptions(), rows.columns, rows.task, rows.label_names, allow_none=True)
            if len(other):
                rows.splits[split] = other
        if split not in rows.splits:
            rows.notes.append(f"The {split} split has no labels, and is not used.")
    return rows


def read_like(
    source: Any, options: ReadOptions, columns: dict[str, Any] | None, task: str, names: Sequence[str], split: str
) -> LabelledRows:
    """Read rows that go with a model or with its training rows: same task and, where they exist, same columns."""
    if isinstance(source, LabelledRows):
        return source
    tables = open_source(source, replace(options, remembered=columns or {}))
    table = tables.get(split) or tables.get("validation") or tables.get("train") or tables["test"]
    return _labelled_like(table, options, columns or {}, task, names)


def with_remembered(table: Table, options: ReadOptions, columns: dict[str, Any]) -> ReadOptions:
    """Fill in the columns used in training, where the user names none and this table has them."""

    def has(names: list[Any]) -> bool:
        # A position means nothing in a file that is laid out differently.
        same_layout = len(table.columns) == columns.get("count") and not table.has_names
        return bool(names) and all(same_layout if isinstance(n, int) else locate(table, n) is not None for n in names)

    text, pair, label = columns.get("text") or [], columns.get("text_pair"), columns.get("label") or []
    if (options.inherited or not options.texts) and has(text):
        options = replace(options, text=text)
    elif not options.texts and len(text) > 1 and any(has([name]) for name in text):
        raise BertBlendError(f"The model joins the columns {text}, and {table.name} lacks some. Choose with --text.")
    if (options.inherited or options.text_pair is None) and pair is not None and has([pair]):
        options = replace(options, text_pair=pair)
    return replace(options, label=label) if (options.inherited or not options.labels) and has(label) else options


def _label_columns(table: Table, columns: dict[str, Any]) -> list[int]:
    found = [index for name in columns["label"] if (index := locate(table, name)) is not None]
    return found or ([] if table.has_names else list(range(len(table.columns))))


def _labelled_like(
    table: Table,
    options: ReadOptions,
    columns: dict[str, Any],
    task: str,
    names: Sequence[str],
    allow_none: bool = False,
) -> LabelledRows:
    options = with_remembered(table, options, columns)
    options = replace(options, task=task, label_sep=options.label_sep or columns.get("label_sep"))
    wants_pair = columns.get("text_pair") is not None
    rows = _labelled(table, options, names, pairs=wants_pair or not columns, allow_none=allow_none)
    if wants_pair and rows.columns["text_pair"] is None:
        raise BertBlendError(
            f"The model takes pairs of texts. Name the second column of {table.name} with --text-pair."
        )
    return rows


def _labelled(
    table: Table, options: ReadOptions, known: Sequence[str] = (), pairs: bool = True, allow_none: bool = False
) -> LabelledRows:
    texts = find_text(table, options, pairs)
    columns = find_labels(table, options, texts)
    store, numbers, keys = TextStore(), array("q"), array("q")
    raw: list[RawLabel] = []
    first_seen: dict[Any, tuple[Any, int]] = {}
    left_out = []
    for record in table.records():
        first, second = texts.of(record)
        label = raw_label(table, columns, record)
        text = first if second is None else (first, second)
        if not first or second == "" or label is None:
            reason = "label" if first and second != "" else "text" if filled(record.cells) else "row"
            left_out.append(LeftOut(record.number, f"blank {reason}", shown(text)))
        elif table.header and record.cells[: len(table.header.cells)] == table.header.cells:
            left_out.append(LeftOut(record.number, f"duplicate of the header, row {table.header.number}", shown(text)))
        else:
            store.append(text)
            numbers.append(record.number)
            keys.append(text_key(text))
            raw.append(first_seen.setdefault(label, (label, record.number))[0])
    if not raw and not allow_none:
        raise BertBlendError(f"{table.name} has no row with both a text and a label. Check --text and --label.")

    positions = flag_positions(list(first_seen), known) if len(columns) == 1 else []
    task, separator = decide_task(table, raw, options)
    # pandas writes 1 as 1.0 in a column that has a blank, so two files of one data set can disagree.
    respelt = {f"{name}.0": name for name in known} | {name[:-2]: name for name in known if name.endswith(".0")}
    respelt |= {name: name for name in known}
    parsed: dict[Any, Label] = {}
    for label, number in first_seen.values():
        try:
            value = parse_label(flagged_names(label, positions) if positions else label, task, separator)
        except ValueError as error:
            raise BertBlendError(f"{table.name}, row {number}: {error}.") from None
        parsed[label] = respelt.get(value, value) if isinstance(value, str) else value

    names = positions or _label_names(table, columns, task, list(parsed.values()))
    if task != REGRESSION:
        table.notes += spelling_notes(names if task == MULTI_LABEL else (s for s in parsed if isinstance(s, str)))
    remembered = {"label": [reference(table, index) for index in columns], "label_sep": separator}
    return LabelledRows(
        source=table.name,
        task=task,
        label_names=names,
        columns={**texts.remembered(), **remembered, "count": len(table.columns)},
        store=store,
        places=np.arange(len(raw)),
        numbers=np.array(numbers),
        keys=np.array(keys),
        labels=[parsed[label] for label in raw],
        left_out=left_out,
        notes=table.notes,
    )


def _label_names(table: Table, columns: list[int], task: str, labels: list[Any]) -> list[str]:
    if task == REGRESSION:
        return [table.columns[columns[0]] if table.has_names else "value"]
    if len(columns) > 1:
        return [table.columns[index] for index in columns]
    names = {name for label in labels for name in label} if task == MULTI_LABEL else set(labels)
    check_count(table, len(names))
    declared = [name for name in table.class_names.get(table.columns[columns[0]], []) if name in names]
    return declared + sorted(names - set(declared), key=label_order)
