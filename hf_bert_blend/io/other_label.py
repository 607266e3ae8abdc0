"""The label of texts that fit none of the others."""

from dataclasses import replace

import numpy as np

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.tasks import Label, task_of
from .rows import LabelledRows

NONE_OF_THESE = "none of these"  # as the labelling page and a review sheet offer it


def other_label(rows: LabelledRows, given: str | None) -> str | None:
    """Return the label as the rows spell it. Where none is given, it is `NONE_OF_THESE` if the rows have that."""
    spellings = [name for name in rows.label_names if name.casefold() == (given or NONE_OF_THESE).casefold()]
    other = given if given in rows.label_names or not spellings else spellings[0]
    if not task_of(rows.task).exclusive or rows.soft_labels is not None:
        problem = "--other needs exactly one label for each row. With several labels, a text that fits none gets none."
    elif len(set(rows.label_counts()) - {other, NONE_OF_THESE}) < 2:
        problem = f"--other needs two labels or more beside {other!r}. Leave it out, and that is learnt as a label."
    else:
        return other
    if given:
        raise BertBlendError(problem)
    return None


def is_labelled(rows: LabelledRows, label: str | None) -> np.ndarray:
    return np.array([own == label for own in rows.labels], bool)


def without_label(rows: LabelledRows, label: str | None) -> LabelledRows:
    """Leave out a label, and its rows."""
    if label is None:
        return rows
    names = [name for name in rows.label_names if name != label]
    return replace(rows.select(np.flatnonzero(~is_labelled(rows, label))), label_names=names)


def unknown_as_other(rows: LabelledRows, names: list[str], other: str | None) -> LabelledRows:
    """Give `other` to the rows whose label is not among `names`, since it is the right answer for them."""
    if other is None or not (unknown := [name for name in rows.label_counts() if name not in names]):
        return rows
    labels: list[Label] = [label if label in names else other for label in rows.labels]
    doubt = f"The model lacks {listed(unknown)}, so the right answer for those rows is taken to be {other!r}."
    return replace(rows, labels=labels, label_names=names, soft_labels=None, doubts=[*rows.doubts, doubt])
