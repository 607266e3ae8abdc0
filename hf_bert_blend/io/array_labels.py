"""Labels as Python gives them, of any type and shape. They become raw labels, which `Labelling` settles."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import Columns
from ..base.tasks import TASKS
from .columns import SHEET_ERRORS
from .formats.table import Table
from .labels import Labelling, Labels, RawLabel, joined_label_doubt
from .options import REGRESSION, SINGLE_LABEL, ReadOptions
from .spelling import SEPARATORS, clean_label, joins_labels

_TYPES: dict[str, Callable[[str], object]] = {
    "bool": lambda name: bool(("False", "True").index(name)),
    "int": int,
    "float": float,
}
_LISTS = (tuple, frozenset)  # as `_plain` gives them


def as_list(values: Any) -> list[Any]:
    """Convert a list, an array, a sparse matrix, a tensor, a Series, a DataFrame or a column of `datasets`."""
    for method in ("toarray", "to_numpy"):
        if hasattr(values, method) and not (hasattr(values, "tolist") and method == "to_numpy"):
            values = getattr(values, method)()
    if hasattr(values, "__array__") and not hasattr(values, "__iter__"):
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return list(values)  # `tolist` would make integers of these
    return values.tolist() if hasattr(values, "tolist") else list(values)


def typed(names: Sequence[str], columns: Columns) -> list[object]:
    """Return a saved model's labels as the type that they were given in."""
    with suppress(ValueError):  # label names may have been added to them
        return [_TYPES.get(columns.get("label_type", ""), str)(name) for name in names]
    return list(names)


def _plain(value: Any) -> Any:
    """Return a hashable Python value, with its strings cleaned, or None where it is missing."""
    if type(value) is float:  # first, since a matrix has millions
        return value if value == value else None
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, np.datetime64) else value
    if isinstance(value, list | tuple | set | frozenset):
        items = tuple(map(_plain, value))
        is_missing = items and all(item is None for item in items)
        return None if is_missing else frozenset(items) if isinstance(value, set | frozenset) else items
    if type(value) is str:
        return None if (name := clean_label(value)) in SHEET_ERRORS else name or None
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value


def _in_order(values: Collection[Any]) -> list[Any]:
    """Sort labels, as scikit-learn does."""
    try:
        return sorted(values)
    except TypeError:  # such as the members of an Enum
        return sorted(values, key=str)


def _values_of(y: Any) -> tuple[list[Any], list[Any]]:
    """Return each row's plain value, and any headings that name a matrix's columns."""
    rows = as_list(y)
    if getattr(y, "shape", ())[1:] == (1,):
        return [_plain(row[0]) for row in rows], []
    headings = list(map(_plain, y.columns)) if hasattr(y, "itertuples") else []
    rows = [{_plain(key): share for key, share in row.items()} if isinstance(row, Mapping) else row for row in rows]
    if keys := {key for row in rows if isinstance(row, dict) for key in row}:
        headings = _in_order(keys)
    if len(set(map(clean_label, headings))) < len(headings):
        raise BertBlendError("Two columns of the labels have the same heading. Rename one.")
    rows = [[row.get(key) or 0.0 for key in headings] if isinstance(row, dict) else row for row in rows]
    return list(map(_plain, rows)), headings


def _matrix_width(y: Any, distinct: Collection[Any], splits_strings: bool) -> int:
    """Return it where the rows hold a number from 0 to 1 for each label, and 0 where they are labels or their lists."""
    lists = [value for value in distinct if isinstance(value, _LISTS)]
    if lists and not all(isinstance(value, (str, *_LISTS) if splits_strings else _LISTS) for value in distinct):
        raise BertBlendError("Some labels are lists, and others are not. Give every row a list, or none.")
    items = list(chain(*lists))
    widths = {len(value) if isinstance(value, tuple) else 0 for value in lists}
    are_shares = all(item is None or (isinstance(item, int | float) and 0 <= item <= 1) for item in items)
    is_matrix = are_shares and len(lists) == len(distinct) and len(widths) == 1 and min(widths) > 1
    if is_matrix and None in items:
        raise BertBlendError("A row of the labels is partly NaN. Fill it, or make all of it NaN if it is unlabelled.")
    has_fractions = any(isinstance(item, float) and item % 1 for item in items)
    if lists and not is_matrix and (has_fractions or len(getattr(y, "shape", ())) == 2):
        raise BertBlendError(
            "A matrix of labels must hold 0s and 1s, or probabilities, with as many in every row. For scores or "
            "logits, apply a softmax first."
        )
    return min(widths) if is_matrix else 0


def _cells_of(distinct: set[Any], options: ReadOptions) -> tuple[dict[Any, RawLabel], set[Any], str | None]:
    """Return the raw label for each value that is a label or a list of them, all the labels, and the task."""
    items = {value: value if isinstance(value, _LISTS) else (value,) for value in distinct}
    own = set(chain(*items.values())) - {None}
    kinds = {"number" if isinstance(value, numbers.Real) else type(value).__name__ for value in own}
    if len(kinds) > 1:
        raise BertBlendError(f"The labels must be of one type, and are {' and '.join(sorted(kinds))}. Convert them.")
    # Unlike a string, a list of one is never searched for brackets or separators.
    cells: dict[Any, RawLabel] = {value: tuple(filter(None, map(clean_label, items[value]))) for value in distinct}
    if options.label_sep and kinds == {"str"}:
        return cells | {value: value for value in distinct if isinstance(value, str)}, own, options.task
    has_lists = any(isinstance(value, _LISTS) for value in distinct)
    return cells, own, options.task or (None if has_lists else SINGLE_LABEL)


def _are_amounts(distinct: set[Any], task: str | None) -> bool:
    """Tell whether the values are a regression's: numbers, of which some have fractions if no task is given."""
    if not all(isinstance(value, numbers.Real) for value in distinct):
        return False
    if not all(map(math.isfinite, distinct)):
        raise BertBlendError("A label is infinite. Mend it, or mark its row as unlabelled with None or NaN.")
    return task == REGRESSION if task else any(value % 1 for value in distinct)


def _with_values(labels: Labels, own: Collection[Any], is_matrix: bool) -> Labels:
    """Give the labels their `own` values and their form. All but a matrix's are sorted, as scorers assume."""
    by_name = {clean_label(value): value for value in own}
    name_of = {by_name.get(name, name): name for name in labels.names}
    values = {name_of[value]: value for value in (name_of if is_matrix else _in_order(name_of))}
    columns = labels.columns | Columns(label_matrix=True) if is_matrix else labels.columns
    kinds = {type(value).__name__ for value in name_of}
    if kinds and kinds <= _TYPES.keys():
        columns["label_type"] = "float" if len(kinds) > 1 else kinds.pop()
    if labels.probabilities is not None:
        labels = labels._replace(probabilities=labels.probabilities[:, list(map(labels.names.index, values))])
    return labels._replace(names=list(values), values=values, columns=columns)


def parse_labels(y: Any, options: ReadOptions, known: Sequence[str] = ()) -> Labels:
    """Decide what `y` holds.

    Args:
        y: For each row: a label, a list of labels, a number, a row of 0s and 1s, a row of probabilities, or a dict of
            each label's probability. None or NaN marks an unlabelled row. A DataFrame's headings name its labels.
        options: Of these, `task`, `label_sep` and `missing_label` count.
        known: A model's labels, which name the columns of a matrix that has no headings.
    """
    values, headings = _values_of(y)
    missing = options.missing_labels
    values = [None if clean_label(value) in missing else value for value in values] if missing else values
    distinct = set(values)
    distinct.discard(None)
    if _are_amounts(distinct, options.task):
        amounts = [None if value is None else float(value) for value in values]
        return Labels(TASKS[REGRESSION], ["value"], amounts, Columns(missing_labels=missing) if missing else Columns())
    own: Collection[Any]
    if width := _matrix_width(y, distinct, bool(options.label_sep)):
        own = headings or (known if len(known) == width else range(width))
        known = list(map(clean_label, own))
        cells, task = {row: row for row in distinct}, options.task
    else:
        cells, own, task = _cells_of(distinct, options)
    table = Table("y", ["value"], lambda: iter(()))
    labelling = Labelling(table, [0], replace(options, task=task), known, are_names=not width)
    labels = labelling.settle(list(map(cells.get, values)), range(1, len(values) + 1))
    if not labels.task.has_classes:
        return labels
    marks = (mark for mark in SEPARATORS if labels.task.exclusive and joins_labels(labels.names, mark))
    if mark := next(marks, None):
        table.doubt(joined_label_doubt(next(name for name in labels.names if mark in name), mark))
    return _with_values(labels._replace(doubts=table.doubts), own, bool(width) and labels.task.takes_several)
