"""Calibration, evidence for routing, and suspect labels, all from out-of-fold predictions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.rows import LabelledRows, shown
from ..fitting.out_of_fold import Part
from ..records import Calibrated, Evidence, Example, Outlook, Results, TwinLabels
from ..scoring.calibration import fit_temperature
from ..scoring.outlook import error_decay, labels_to_reach
from ..scoring.routing import routing_for
from ..scoring.suspects import suspects, twin_labels
from ..tasks import Answers, Task, task_of

# A weak model doubts many right labels, so a row is counted as looking wrong only where the model is sure too.
_STRONG_DOUBT, _SURE, _MOST_TWINS = 0.95, 0.85, 5


class Outcomes(NamedTuple):
    """Out-of-fold logits with their rows' targets. A folder keeps them, so that int8 can be judged by them too."""

    logits: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, part: Part, rows: LabelledRows) -> "Outcomes":
        return cls(part.logits, rows.select(part.places).targets(rows.label_names))

    def fitted(self, task: Task) -> tuple[float, list[float] | None]:
        temperature = fit_temperature(task, self.logits, self.targets) if task.routes else 1.0
        return temperature, task.thresholds(task.answers(self.logits / temperature).scores, self.targets)

    def answers(self, task: Task) -> Answers:
        """Calibrated. Each half takes its label thresholds from the other, as there are enough to flatter a score."""
        logits, is_even = self.logits / self.fitted(task)[0], np.arange(len(self.logits)) % 2 == 0
        answers = task.answers(logits)
        for half in (is_even, ~is_even):
            own = task.answers(logits[half], task.thresholds(answers.scores[~half], self.targets[~half]))
            answers.predicted[half], answers.confidence[half] = own.predicted, own.confidence
        return answers

    def evidence(self, task: Task) -> Evidence:
        answers = self.answers(task)
        correct = task.correct(answers.predicted, self.targets).astype(int)
        return {"confidence": answers.confidence.round(6).tolist(), "correct": correct.tolist(), "out_of_fold": True}


def estimated_calibration(task: Task, raw: Outcomes, routed: Outcomes, target: float) -> tuple[Calibrated, Evidence]:
    """A threshold carries over from `routed` to the model because each is calibrated on its own."""
    if not task.routes:
        return {"temperature": 1.0, "label_thresholds": None, "routing": None}, {"confidence": [], "correct": []}
    (temperature, thresholds), evidence = raw.fitted(task), routed.evidence(task)
    fields = Calibrated(temperature=temperature, label_thresholds=thresholds, routing=routing_for(evidence, target))
    return fields, evidence


def label_doubts(rows: LabelledRows, answers: Answers, names: list[str]) -> tuple[list[Example], Results]:
    task, targets = task_of(rows.task), rows.targets(names)
    places, doubts = suspects(task, answers, targets)
    found: list[Example] = [
        {
            "row": int(rows.numbers[index]),
            "text": shown(rows.text(index), 30_000),  # a spreadsheet's cell holds little more
            "label": task.spelt(targets[index], names),
            "predicted": task.spelt(answers.predicted[index], names),
            "score": float(doubt),
            "file": Path(rows.file_of(index)).name,
        }
        for index, doubt in zip(places, doubts, strict=True)
    ]
    twins = twin_labels(answers.scores, targets)[:_MOST_TWINS] if task.has_classes else []
    return found, {
        "suspects": int(((doubts >= _STRONG_DOUBT) & (answers.confidence[places] >= _SURE)).sum()),
        "twin_labels": [TwinLabels(labels=[names[a], names[b]], confused=share) for a, b, share in twins],
    }


def outlook(curve: list[list[float]], results: Results, evidence: Evidence, rows: int) -> Outlook:
    decay, routing = error_decay(curve), results.get("routing")
    more = None
    if routing and routing["threshold"] is None and evidence.get("out_of_fold"):
        more = labels_to_reach(evidence, routing["target_precision"], rows, decay)
    return {"learning_curve": curve, "gain_if_doubled": (1 - curve[-1][1]) * (1 - 2**-decay), "labels_to_target": more}
