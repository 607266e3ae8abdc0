"""Calibrating a model on labelled rows that it has not seen."""

from collections.abc import Callable, Sequence

import numpy as np

from ..base.texts import Text
from ..io.joining import joined
from ..io.rows import LabelledRows
from ..io.splits import known_only, with_new_labels
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.selective_prediction import Goal
from .predictor import Predictor

_FEWEST_TUNING_ROWS = 10


LogitsOf = Callable[[Sequence[Text]], np.ndarray]
Reader = Callable[[Sequence[Text]], list[np.ndarray]]  # gives logits and novelty


def labelled_logits(logits: np.ndarray, rows: LabelledRows, names: list[str]) -> LabelledLogits:
    """Join a model's logits for `rows` to those rows' labels. `names` are the model's labels."""
    return LabelledLogits(logits, rows.targets(with_new_labels(names, rows)), rows.soft_targets(names), rows.groups)


def scaling_on(predictor: Predictor, rows: LabelledRows, logits: np.ndarray) -> Scaling:
    """Fit the scaling of a model's `logits` for `rows`. Rows that fit no label, and their logit, have no part."""
    labels = predictor.labels[:-1] if predictor.other else predictor.labels
    known = known_only(rows, labels)
    if len(known) < _FEWEST_TUNING_ROWS:
        return Scaling()
    own = logits[np.isin(rows.places, known.places), : len(labels)]
    return labelled_logits(own, known, labels).scaling(predictor.task)


def calibrate_on_new_rows(
    predictor: Predictor, tuning: LabelledRows, certifying: LabelledRows, goal: Goal, read: Reader | None = None
) -> Calibration:
    """Fit the scaling on `tuning`, and certify the threshold on `certifying`. Either may be empty.

    Args:
        read: In place of the predictor's own `logits_and_novelty`.
    """
    if not predictor.task.routes:
        return Calibration()
    # Rows that were spared only for tuning may have chosen the model, so they set no threshold.
    tuning_rows = len(tuning) if certifying else 0
    texts = [*tuning.texts(), *certifying.texts()]
    logits, novelty = (read or predictor.logits_and_novelty)(texts)
    scaling = scaling_on(predictor, tuning, logits[: len(tuning)])
    rows = joined([tuning, certifying]) if certifying else certifying
    kept = slice(len(texts) - len(rows), None)
    is_overlong = predictor.truncation(texts)[1]
    judged = predictor.rescaled(scaling).judge(logits[kept] / scaling.temperature, novelty[kept], is_overlong[kept])
    labelled = labelled_logits(logits[kept], rows, goal.names)
    return Calibration.assemble(predictor.task, scaling, judged, labelled, goal, tuning_rows)
