"""Labels as Python gives them, of any type and shape, and answers given back in the same form."""

import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import Columns
from ..base.tasks import TASKS, Label, MultiLabel, Regression, SingleLabel, Task
from .columns import SHEET_ERRORS
from .labels import MAX_LABELS
from .options import ReadOptions
from .soft_labels import are_soft, interpret
from .spelling import clean_label, respellings, split_labels

_TYPES = {"bool": lambda name: name == "True", "int": int, "float": float}


class ArrayLabels(NamedTuple):
    task: Task
    names: list[str]
    labels: list[Label | None]  # None for a row that is unlabelled
    values: dict[str, object]  # the user's own value for each name
    probabilities: np.ndarray | None = None  # [rows, names], where the labels are soft
    is_matrix: bool = False

    def form(self) -> Columns:
        """What a saved model needs, to answer in this form."""
        form = Columns(label_matrix=True) if self.is_matrix else Columns()
        kinds = {type(value).__name__ for value in self.values.values()}
        if kinds and kinds <= _TYPES.keys():
            form["label_type"] = "float" if len(kinds) > 1 else kinds.pop()
        return form


def as_list(values: Any) -> list[Any]:
    """From a list, an array, a sparse matrix, a tensor, a Series, a DataFrame or a column of `datasets`."""
    for method in ("toarray", "to_numpy"):
        if hasattr(values, method) and not (hasattr(values, "tolist") and method == "to_numpy"):
            values = getattr(values, method)()
    if hasattr(values, "__array__") and not hasattr(values, "__iter__"):
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return list(values)  # `tolist` would make integers of these
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, np.datetime64) else value
    return clean_label(value) if type(value) is str else value


def _is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value or value in SHEET_ERRORS
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def name_of(value: object) -> str:
    """1.0 is the label 1, since pandas makes floats of a column of integers that has a gap."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def typed(names: Sequence[str], columns: Columns) -> list[object]:
    """A saved model's labels, as the type that they were given in."""
    with suppress(ValueError):  # label names may have been added to them
        return [_TYPES.get(columns.get("label_type", ""), str)(name) for name in names]
    return list(names)


def _named(values: set[Any]) -> dict[str, object]:
    """In scikit-learn's order, which is the sorted one."""
    kinds = {"number" if isinstance(value, numbers.Real) else type(value).__name__ for value in values}
    if len(kinds) > 1:
        raise BertBlendError(
            f"The labels must be of one type, and these are {' and '.join(sorted(kinds))}. Convert them."
        )
    if len(values) > MAX_LABELS:
        raise BertBlendError(
            f"There are {len(values):,} different labels, over the limit of {MAX_LABELS:,}. If they are amounts, give "
            "`--task regression`."
        )
    try:
        ordered = sorted(values)
    except TypeError:  # such as the members of an Enum
        ordered = sorted(values, key=str)
    return {name_of(value): value for value in ordered}


def _from_scalars(given: list[Any], task: Task | None) -> ArrayLabels:
    present = {value for value in given if value is not None}
    are_numbers = all(isinstance(value, numbers.Real) for value in present)
    if are_numbers and not all(map(math.isfinite, present)):
        raise BertBlendError("A label is infinite. Mend it, or mark its row as unlabelled with None or NaN.")
    if task is None:
        is_regression = are_numbers and any(value % 1 for value in present)
        task = TASKS[Regression.name if is_regression else SingleLabel.name]
    if task.takes_several:
        return _from_lists([None if value is None else [value] for value in given], task)
    if not task.has_classes:
        if not are_numbers:
            raise BertBlendError("A regression's labels must be numbers. Convert them, or give `--task single_label`.")
        return ArrayLabels(task, ["value"], [None if value is None else float(value) for value in given], {})
    values = _named(present)
    return ArrayLabels(task, list(values), [None if value is None else name_of(value) for value in given], values)


def _from_lists(given: list[Any], task: Task | None) -> ArrayLabels:
    if task and not task.takes_several:
        raise BertBlendError(
            f"The labels are lists, and the task {task.name} takes one a row. Give `--task multi_label`."
        )
    task = TASKS[MultiLabel.name]
    values = _named({value for row in given if row is not None for value in row})
    labels = [None if row is None else task.parse_label(tuple(map(name_of, row))) for row in given]
    return ArrayLabels(task, list(values), labels, values)


def _from_matrix(given: list[Any], headings: Sequence[object], task: Task | None) -> ArrayLabels:
    """Rows of probabilities, or of 0s and 1s."""
    has_label = np.array([row is not None for row in given])
    matrix = np.array([row for row in given if row is not None], dtype=float)
    if np.isnan(matrix).any():
        raise BertBlendError(
            "A row of the labels is partly NaN. Fill it, or make all of it NaN to leave it unlabelled."
        )
    values = {name_of(heading): heading for heading in headings}
    if len(values) < matrix.shape[1]:
        raise BertBlendError("Two columns of the labels have the same heading. Rename one.")
    is_soft = are_soft(matrix)
    task, matrix, hard = interpret(matrix, list(values), task or (None if is_soft else TASKS[MultiLabel.name]))
    if task.exclusive:  # scikit-learn's scorers take the columns of `predict_proba` to be in sorted order
        given_order = list(values)
        values = _named(set(values.values()))
        matrix = matrix[:, [given_order.index(name) for name in values]]
    probabilities = np.zeros((len(given), len(values)))
    probabilities[has_label] = matrix
    remaining = iter(hard)
    labels = [next(remaining) if is_labelled else None for is_labelled in has_label]
    return ArrayLabels(task, list(values), labels, values, probabilities if is_soft else None, task.takes_several)


def _is_matrix(rows: list[Any]) -> bool:
    """Lists of labels could be of one width too, but would hardly hold only numbers from 0 to 1."""
    if any(isinstance(row, set | frozenset) or len(row) != len(rows[0]) for row in rows) or len(rows[0]) < 2:
        return False
    return all(
        isinstance(cell, numbers.Real) and not (float(cell) < 0 or float(cell) > 1) for row in rows for cell in row
    )


def parse_labels(y: Any, options: ReadOptions, known: Sequence[str] = ()) -> ArrayLabels:
    """Decide what `y` holds.

    Args:
        y: For each row: a label, a list of labels, a number, a row of 0s and 1s, a row of probabilities, or a dict of
            each label's probability. None or NaN marks an unlabelled row. A DataFrame's headings name its labels.
        options: Of these, `task`, `label_sep` and `missing_label` count.
        known: A model's labels, which name the columns of a matrix that has no headings.
    """
    given_task = TASKS.get(options.task or "")
    missing = options.missing_labels
    headings = list(map(_plain, y.columns)) if hasattr(y, "itertuples") else None
    given = [_plain(value) for value in as_list(y)]
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 1:
        given = [_plain(row[0]) for row in given]
    given = [{_plain(k): v for k, v in row.items()} if isinstance(row, Mapping) else row for row in given]
    if mappings := [row for row in given if isinstance(row, Mapping)]:
        headings = list(_named({key for row in mappings for key in row}).values())
        given = [[row.get(key) or 0.0 for key in headings] if isinstance(row, Mapping) else row for row in given]

    def cleaned(value: Any) -> Any:
        if isinstance(value, list | tuple | set | frozenset):
            items = [_plain(item) for item in value]
            is_unlabelled = items and all(map(_is_missing, items))
            items = [item for item in items if item != ""]
            return None if is_unlabelled else set(items) if isinstance(value, set | frozenset) else items
        if _is_missing(value) or name_of(value) in missing:
            return None
        if options.label_sep and isinstance(value, str):
            return list(split_labels(value, options.label_sep, known))
        return value

    given = list(map(cleaned, given))
    present = [value for value in given if value is not None]
    rows = [value for value in present if isinstance(value, list | set)]
    if not rows:
        spelt = respellings({value for value in present if type(value) is str}, known)
        return _from_scalars([spelt[value] if type(value) is str else value for value in given], given_task)
    if len(rows) < len(present):
        raise BertBlendError("Some labels are lists, and others are not. Give every row a list, or none.")
    if _is_matrix(rows):
        width = len(rows[0])
        return _from_matrix(given, headings or (known if len(known) == width else range(width)), given_task)
    cells = [cell for row in rows for cell in row]
    if len(getattr(y, "shape", ())) == 2 or any(isinstance(cell, float) and cell % 1 for cell in cells):
        raise BertBlendError(
            "A matrix of labels must hold 0s and 1s, or probabilities, with as many in every row. For scores or "
            "logits, apply a softmax first."
        )
    return _from_lists(given, given_task)
