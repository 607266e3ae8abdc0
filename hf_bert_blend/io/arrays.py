"""Rows from Python's own containers, as scikit-learn passes them: texts in `X`, and the rest in arrays beside it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import Columns
from ..base.texts import Text, text_key
from .array_labels import as_list, parse_labels
from .columns import as_given, clean_text, is_whole
from .formats.decoding import suffix_of
from .formats.files import DATA_SUFFIXES
from .labels import Labels
from .options import MAX_CHARACTERS, ReadOptions
from .reading import open_texts, read_dataset
from .rows import LabelledRows
from .store import TextStore


def is_table(source: object) -> bool:
    """Tell whether it has named columns: a DataFrame, a `datasets` object, a dict of columns or a list of dicts."""
    is_records = isinstance(source, list | tuple) and bool(source) and isinstance(source[0], Mapping)
    return is_records or isinstance(source, Mapping) or hasattr(source, "itertuples") or hasattr(source, "column_names")


def are_texts(source: object) -> bool:
    """Tell whether it is a column of texts, and not a source or a list of sources."""
    if is_table(source) or isinstance(source, str | os.PathLike | LabelledRows) or not hasattr(source, "__iter__"):
        return False
    if not isinstance(source, list | tuple):
        return True

    def names_a_source(item: object) -> bool:
        if not isinstance(item, str):
            return isinstance(item, os.PathLike) or is_table(item)
        with suppress(OSError, ValueError):  # a text may be too long for a path
            if (item and Path(item).exists()) or item.startswith("~") or suffix_of(Path(item)) in DATA_SUFFIXES:
                return True
        return bool(re.fullmatch(r"[\w.-]+/[\w.:-]+", item))

    # A few texts among many may look like a file's name.
    return 2 * sum(map(names_a_source, source[:100])) < len(source[:100])


def _text_of(item: Any, number: int) -> Text:
    item = item.tolist() if hasattr(item, "tolist") else item
    parts = list(item) if isinstance(item, list | tuple) else [item]
    if len(parts) not in (1, 2):
        raise BertBlendError(
            f"Row {number} of X has {len(parts)} values. Give one text or a pair of texts for each row, and not "
            "features such as a vectoriser makes."
        )
    parts = [clean_text(as_given(part)).replace("\xa0", " ").strip() for part in parts]
    if max(map(len, parts)) > MAX_CHARACTERS:
        raise BertBlendError(f"Text {number} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    return parts[0] if len(parts) == 1 else (parts[0], parts[1])


def check_has_texts(items: list[Any]) -> None:
    """Refuse numbers alone, which are some other column. A number among texts is read as it is written."""
    cells = [cell for item in items[:1000] for cell in (item if isinstance(item, list | tuple) else [item])]
    if any(isinstance(cell, int | float) and cell == cell for cell in cells) and not any(
        isinstance(cell, str) for cell in cells
    ):
        raise BertBlendError("X holds numbers, and no text. Is it the wrong column, or are X and y swapped?")


def column_of(table: Any, given: Any, keyword: str) -> Any:
    """Return `given` or, where it is a string, that column of `table`. A `ClassLabel` column gives its names."""
    if not isinstance(given, str):
        return given
    try:
        values = [row[given] for row in table] if isinstance(table, list | tuple) else table[given]
    except (LookupError, TypeError, ValueError):
        raise BertBlendError(f"{keyword}={given!r} names no column of X. Give one, or a value for each row.") from None
    features = getattr(table, "features", {}) if hasattr(table, "column_names") else {}
    names = getattr(features.get(given), "names", None)
    return [names[value] if value >= 0 else None for value in values] if names else values


def texts_in(x: Any, options: ReadOptions, trained_on: Columns | None = None) -> tuple[list[Text], Columns]:
    """Return a text or a pair for every row of `x`, blank ones too, and the columns that they came from."""
    if isinstance(x, str | bytes | os.PathLike) or not hasattr(x, "__iter__"):
        raise BertBlendError(
            f"X must hold a text for each row, as a list or a Series does, not be a {type(x).__name__}."
        )
    if hasattr(x, "toarray"):
        raise BertBlendError("X must hold the texts themselves, and is a sparse matrix. Leave the vectoriser out.")
    if hasattr(x, "itertuples") and x.shape[1] == 1:
        if x.columns[0] in (trained_on or {}).get("label", []):
            raise BertBlendError(
                f"The only column, {x.columns[0]!r}, held the model's labels. Give the column of texts."
            )
        check_has_texts(as_list(x))
        options = replace(options, text=1)
    if is_table(x):
        text_columns = open_texts(x, options, trained_on)
        return list(text_columns), text_columns.remembered()
    items = as_list(x)
    texts = [_text_of(item, number) for number, item in enumerate(items, 1)]
    check_has_texts(items)
    are_pairs = {isinstance(text, tuple) for text in texts if is_whole(text)}
    if len(are_pairs) > 1:
        raise BertBlendError("Some rows of X are pairs, and others are single texts. Give one kind.")
    name = getattr(x, "name", None)  # a Series remembers its column
    return texts, Columns(
        text=[name if isinstance(name, str) else "text"], text_pair="text_pair" if True in are_pairs else None
    )


def check_length(name: str, values: list[Any], count: int) -> list[Any]:
    """Return `values`, if there is one for each of X's `count` rows."""
    if len(values) != count:
        raise BertBlendError(f"X has {count:,} rows, and {name} has {len(values):,}. Give one for each row.")
    return values


def _labelled_rows(x: Any, labels: Labels, options: ReadOptions) -> LabelledRows:
    """Pair the texts of `x` with their `labels`. Rows are numbered from 1."""
    texts, columns = texts_in(x, options)
    rows = LabelledRows(
        source="the data",
        task=labels.task.name,
        label_names=labels.names,
        columns=columns | labels.columns,
        store=TextStore(texts),
        places=np.arange(len(texts)),
        numbers=np.arange(len(texts)) + 1,
        keys=np.fromiter(map(text_key, texts), np.int64),
        labels=check_length("y", labels.labels, len(texts)),
        is_corrected=np.zeros(len(texts), bool),
        notes=list(labels.doubts),
        doubts=list(labels.doubts),
        soft_labels=labels.probabilities,
    )
    blank = {row: "blank text" for row, text in enumerate(texts) if not is_whole(text)}
    return rows.leaving_out(blank).without_unlabelled()


def _with_weights_and_groups(rows: LabelledRows, count: int, sample_weight: Any, groups: Any) -> LabelledRows:
    """Add whichever is given, with a value for all `count` rows of X. A row that weighs 0 is left out."""
    if groups is not None:
        names = [str(group) for group in check_length("groups", as_list(groups), count)]
        rows = replace(rows, groups=np.fromiter(map(text_key, names), np.int64)[rows.numbers - 1])
    if sample_weight is None:
        return rows
    weights = np.array([sample_weight] * count if np.isscalar(sample_weight) else as_list(sample_weight), float)
    if weights.shape != (count,):
        raise BertBlendError(
            f"sample_weight must have the shape ({count},), a number for each row, not {weights.shape}."
        )
    weights = weights[rows.numbers - 1]
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise BertBlendError("Each sample_weight must be finite and not negative, and not all weights can be zero.")
    return replace(rows, weights=weights).select(np.flatnonzero(weights))


def _with_label_type(rows: LabelledRows, table: Any) -> LabelledRows:
    """Record the type of the table's label column, where the labels are its plain numbers or booleans."""
    with suppress(LookupError, TypeError, ValueError):
        [name] = rows.columns["label"]
        column = [row.get(name) for row in table] if isinstance(table, list | tuple) else table[name]
        own = parse_labels(column, ReadOptions(task=rows.task))
        if set(rows.label_names) <= set(own.values):
            return replace(rows, columns=own.columns | rows.columns)
    return rows


def read_training_rows(
    x: Any,
    y: Any,
    options: ReadOptions,
    sample_weight: Any = None,
    groups: Any = None,
    has_names: bool = False,
    known: Sequence[str] = (),
) -> tuple[Any, Mapping[str, object]]:
    """Read the arguments of `TextClassifier.fit` as rows.

    Args:
        has_names: Whether there are label names, with which `x` needs no labels.
        known: The labels of a model that is being updated, which name the columns of a matrix with no headings.

    Returns:
        The rows, and the user's own value for each label's name. With label names, a source comes back unread.
    """
    sample_weight = column_of(x, sample_weight, "sample_weight")
    groups = column_of(x, groups, "groups")
    if isinstance(y, str) and not are_texts(x):
        return read_training_rows(x, None, replace(options, label=y), sample_weight, groups, has_names)
    if y is None and are_texts(x):
        if not has_names:
            raise BertBlendError("y should be a 1d array of labels, and is None. With no labels, give `names`.")
        x = as_list(x)
        y = [None] * len(x)
    if y is not None:
        groups = column_of(x, options.group, "group") if groups is None else groups
        labels = parse_labels(column_of(x, y, "y"), options)
        is_matrix = labels.probabilities is not None or "label_matrix" in labels.columns
        if is_matrix and labels.names == [str(place) for place in range(len(known))] != list(known):
            labels = parse_labels(column_of(x, y, "y"), options, known)
        rows = _labelled_rows(x, labels, options)
        return _with_weights_and_groups(rows, len(labels.labels), sample_weight, groups), labels.values

    has_arrays = sample_weight is not None or groups is not None
    if has_arrays and not (is_table(x) and not isinstance(x, Mapping)):
        raise BertBlendError("sample_weight and groups go with rows in memory. Read them into a DataFrame first.")
    if has_names and not has_arrays:
        return x, {}
    rows = read_dataset(x, **options.reading())
    rows = _with_label_type(rows, x) if is_table(x) and rows.soft_labels is None else rows
    return _with_weights_and_groups(rows, len(x), sample_weight, groups) if has_arrays else rows, {}


def read_companion(given: Any, training: Any, options: ReadOptions) -> Any:
    """Read a pair `(X, y)` of test or validation rows like the `training` rows. A source stays as it is."""
    if not (isinstance(given, tuple) and len(given) == 2 and (are_texts(given[0]) or is_table(given[0]))):
        return given
    is_read = isinstance(training, LabelledRows)
    task, known = (training.task, training.label_names) if is_read else (options.task, [])
    labels = parse_labels(column_of(given[0], given[1], "y"), replace(options, task=task), known)
    return _labelled_rows(given[0], labels, options)
