"""What is fitted after training: the temperature, the label thresholds and the routing threshold."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data.rows import LabelledRows
from ..scoring.calibration import fit_label_thresholds, fit_temperature
from ..scoring.routing import routing_for
from ..tasks import task_of

LogitsOf = Callable[[Sequence[Any]], np.ndarray]
_MIN_ROWS = 10


def with_new_labels(names: list[str], rows: LabelledRows) -> list[str]:
    """The model's labels, then those that only these rows have."""
    return names + [name for name in rows.label_counts() if name not in names]


def known_only(rows: LabelledRows, names: list[str]) -> LabelledRows:
    new = set(with_new_labels(names, rows)[len(names) :])
    return rows.select(
        index
        for index, label in enumerate(rows.labels)
        if new.isdisjoint(label if isinstance(label, tuple) else [label])
    )


def widened(predicted: np.ndarray, width: int) -> np.ndarray:
    """Multi-label predictions, with a column of no for each label that the model lacks."""
    return np.pad(predicted, ((0, 0), (0, width - predicted.shape[1]))) if predicted.ndim > 1 else predicted


def calibrate(
    logits_of: LogitsOf, names: list[str], tuning: LabelledRows, certifying: LabelledRows, target: float
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The config's new fields, and the evidence from which any other target can be certified."""
    task = task_of(tuning.task)
    fields: dict[str, Any] = {"temperature": 1.0, "label_thresholds": None, "routing": None}
    evidence: dict[str, list[Any]] = {"confidence": [], "correct": []}
    if not task.routes:
        return fields, evidence
    if len(tuning) >= _MIN_ROWS:
        logits, targets = logits_of(tuning.texts()), tuning.targets(names)
        fields["temperature"] = fit_temperature(task, logits, targets)
        if task.name == "multi_label":
            scores = task.answers(logits / fields["temperature"]).scores
            fields["label_thresholds"] = fit_label_thresholds(scores, targets)
    if len(certifying):
        answers = task.answers(logits_of(certifying.texts()) / fields["temperature"], fields["label_thresholds"])
        all_names = with_new_labels(names, certifying)
        correct = task.correct(widened(answers.predicted, len(all_names)), certifying.targets(all_names))
        evidence = {"confidence": answers.confidence.tolist(), "correct": correct.astype(int).tolist()}
    return fields | {"routing": routing_for(evidence, target)}, evidence
