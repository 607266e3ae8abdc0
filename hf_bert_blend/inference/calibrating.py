"""Calibrating a model on labelled rows that it has not seen."""

from collections.abc import Callable, Sequence

import numpy as np

from ..base.tasks import task_of
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..io.splits import known_only, with_new_labels
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.selective_prediction import Goal

_FEWEST_TUNING_ROWS = 10


LogitsOf = Callable[[Sequence[Text]], np.ndarray]


def labelled_logits(logits: np.ndarray, rows: LabelledRows, names: list[str]) -> LabelledLogits:
    """Join a model's logits for `rows` to those rows' labels. `names` are the model's labels."""
    return LabelledLogits(logits, rows.targets(with_new_labels(names, rows)), rows.soft_targets(names), rows.groups)


def calibrate_on_new_rows(
    logits_of: LogitsOf, tuning: LabelledRows, certifying: LabelledRows, goal: Goal
) -> Calibration:
    """Fit the scaling on `tuning`, and certify the threshold on `certifying`. Either may be empty.

    Args:
        logits_of: Gives [texts, labels].
    """
    task = task_of(tuning.task)
    if not task.routes:
        return Calibration()
    names = goal.names
    tuning = known_only(tuning, names)
    scaling = Scaling()
    if len(tuning) >= _FEWEST_TUNING_ROWS:
        scaling = labelled_logits(logits_of(tuning.texts()), tuning, names).scaling(task)
    logits = logits_of(certifying.texts()) if len(certifying) else np.zeros((0, len(names)))
    answers = task.answers(logits / scaling.temperature, scaling.label_thresholds)
    return Calibration.assemble(task, scaling, answers, labelled_logits(logits, certifying, names), goal, True)
