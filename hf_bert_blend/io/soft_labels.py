"""Soft labels: a probability for each label, in place of a choice among them."""

from collections.abc import Sequence

import numpy as np

from ..base.errors import BertBlendError
from ..base.tasks import TASKS, Label, MultiLabel, SingleLabel, Task

_SUM_TOLERANCE = 0.025  # probabilities are often rounded to two places


def are_soft(values: np.ndarray) -> bool:
    """Whether [rows, labels] holds probabilities, and not only zeros and ones."""
    is_between = (values >= 0) & (values <= 1)
    return values.shape[1] > 1 and bool(is_between.all()) and not np.isin(values, (0, 1)).all()


def interpret(values: np.ndarray, names: Sequence[str], task: Task | None) -> tuple[Task, np.ndarray, list[Label]]:
    """Decide what rows of probabilities mean.

    Args:
        values: [rows, labels].
        names: One for each column.
        task: If the user gave none, it is single-label where every row adds up to 1, and otherwise multi-label.

    Returns:
        The task, the probabilities, and each row's likeliest label or labels.
    """
    sums = values.sum(1)
    adds_up = np.abs(sums - 1) <= _SUM_TOLERANCE
    task = task or TASKS[SingleLabel.name if adds_up.all() else MultiLabel.name]
    if task.takes_several:
        return task, values, [task.parse_label(task.names_in(task.label_of(row >= 0.5, names))) or () for row in values]
    if not task.has_classes:
        raise BertBlendError(f"A regression takes one number for each row, and these have {values.shape[1]}.")
    if not adds_up.all():
        raise BertBlendError(
            f"With one label a text, each row of probabilities must add up to 1, and one adds up to "
            f"{sums[~adds_up][0]:.3g}. Normalise them, or give `--task multi_label`."
        )
    return task, values / sums[:, None], [names[index] for index in values.argmax(1)]
