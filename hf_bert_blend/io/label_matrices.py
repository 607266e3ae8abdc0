"""Labels that are given as a number for each label: 0s and 1s, or probabilities (soft labels)."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ..base.errors import BertBlendError
from ..base.tasks import TASKS, Label, MultiLabel, SingleLabel, Task

_SUM_TOLERANCE = 0.025  # probabilities are often rounded to two places
_BOOLEANS: dict[object, int] = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}


def as_matrix(lists: Sequence[Sequence[object]]) -> np.ndarray | None:
    """Return [lists, width] where they have one width and hold only numbers from 0 to 1, which names hardly would."""
    width, *others = set(map(len, lists)) or {0}
    if others or width < 2:
        return None
    try:
        matrix = np.fromiter((_BOOLEANS.get(item, item) for item in chain(*lists)), float).reshape(-1, width)
    except ValueError:
        return None
    if not ((matrix >= 0) & (matrix <= 1)).all():
        return None
    # Every row may have the same labels, such as "0" and "1".
    are_names = len(lists) == 1 and len({item for item in lists[0] if isinstance(item, str)}) == width
    return None if are_names and np.isin(matrix, (0, 1)).all() else matrix


def interpret(
    matrix: np.ndarray, names: Sequence[str], task: Task | None
) -> tuple[Task, list[Label], np.ndarray | None]:
    """Return the task, each row's likeliest label or labels and, unless it has only 0s and 1s, the probabilities.

    Without a `task`, probabilities that add up to 1 on every row are single-label, and anything else is multi-label.
    """
    is_soft = not np.isin(matrix, (0, 1)).all()
    sums = matrix.sum(1)
    adds_up = np.abs(sums - 1) <= _SUM_TOLERANCE
    task = task or TASKS[SingleLabel.name if is_soft and adds_up.all() else MultiLabel.name]
    if not task.has_classes:
        raise BertBlendError(f"A regression takes one number for each row, and these have {matrix.shape[1]}.")
    if task.takes_several:
        present = (sorted(task.names_in(task.label_of(row >= 0.5, names))) for row in matrix)
        return task, list(map(tuple, present)), matrix if is_soft else None
    if not adds_up.all():
        raise BertBlendError(
            f"With one label a text, each row of probabilities must add up to 1, and one adds up to "
            f"{sums[~adds_up][0]:.3g}. Normalise them, or give `--task multi_label`."
        )
    return task, [names[index] for index in matrix.argmax(1)], matrix / sums[:, None] if is_soft else None
