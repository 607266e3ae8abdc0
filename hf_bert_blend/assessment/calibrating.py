"""What is fitted after training: the temperature, the label thresholds and the routing threshold."""

from collections.abc import Callable, Sequence

import numpy as np

from ..data.rows import LabelledRows, Text
from ..data.splits import with_new_labels
from ..records import Calibrated, Evidence
from ..scoring.calibration import fit_temperature
from ..scoring.routing import routing_for
from ..tasks import task_of

LogitsOf = Callable[[Sequence[Text]], np.ndarray]
_MIN_ROWS = 10


def calibration_for(
    logits_of: LogitsOf, names: list[str], tuning: LabelledRows, certifying: LabelledRows, target: float
) -> tuple[Calibrated, Evidence]:
    """The config's new fields, and the evidence from which any other target can be certified."""
    task = task_of(tuning.task)
    fields: Calibrated = {"temperature": 1.0, "label_thresholds": None, "routing": None}
    evidence: Evidence = {"confidence": [], "correct": []}
    if not task.routes:
        return fields, evidence
    if len(tuning) >= _MIN_ROWS:
        logits, targets = logits_of(tuning.texts()), tuning.targets(names)
        fields["temperature"] = fit_temperature(task, logits, targets)
        fields["label_thresholds"] = task.thresholds(task.answers(logits / fields["temperature"]).scores, targets)
    if len(certifying):
        answers = task.answers(logits_of(certifying.texts()) / fields["temperature"], fields["label_thresholds"])
        all_names = with_new_labels(names, certifying)
        correct = task.correct(task.widened(answers.predicted, len(all_names)), certifying.targets(all_names))
        evidence = {"confidence": answers.confidence.tolist(), "correct": correct.astype(int).tolist()}
    fields["routing"] = routing_for(evidence, target)
    return fields, evidence
