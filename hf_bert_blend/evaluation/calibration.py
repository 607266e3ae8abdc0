"""Calibration: temperature scaling, multi-label thresholds and the routing threshold, assembled in one place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..data.rows import LabelledRows, Text
from ..data.splits import known_only, with_new_labels
from ..records import Evidence, Routing, SavedConfig
from ..tasks import Answers, Task, task_of
from .selective_prediction import routing_for

_BINS = 15
_FEWEST_TUNING_ROWS = 10
LogitsOf = Callable[[Sequence[Text]], np.ndarray]


class Scaling(NamedTuple):
    temperature: float = 1.0
    label_thresholds: list[float] | None = None  # multi-label's


class LabelledLogits(NamedTuple):
    """Logits for rows that the model was not trained on, with those rows' labels."""

    logits: np.ndarray  # [rows, labels]
    targets: np.ndarray  # as `Task.targets` gives them. They may include labels that the model lacks
    soft_targets: np.ndarray | None = None  # [rows, labels], where the labels are soft

    @classmethod
    def of(cls, logits: np.ndarray, rows: LabelledRows, names: list[str]) -> "LabelledLogits":
        """`names` are the model's labels."""
        return cls(logits, rows.targets(with_new_labels(names, rows)), rows.soft_targets(names))

    def scaling(self, task: Task) -> Scaling:
        """The temperature and the label thresholds that suit these rows best."""
        if not task.routes:
            return Scaling()
        temperature = fit_temperature(
            task, self.logits, self.targets if self.soft_targets is None else self.soft_targets
        )
        return Scaling(temperature, task.thresholds(task.answers(self.logits / temperature).scores, self.targets))

    def calibrated_answers(self, task: Task) -> Answers:
        """Each half takes its label thresholds from the other, as there are enough thresholds to flatter a score."""
        logits = self.logits / self.scaling(task).temperature
        answers = task.answers(logits)
        is_even = np.arange(len(logits)) % 2 == 0
        for half in (is_even, ~is_even):
            own = task.answers(logits[half], task.thresholds(answers.scores[~half], self.targets[~half]))
            answers.predicted[half] = own.predicted
            answers.confidence[half] = own.confidence
        return answers


@dataclass
class Calibration:
    """All that is fitted after training. The default is a regression's, which has none of it."""

    scaling: Scaling = Scaling()
    routing: Routing | None = None
    # From it, the threshold for any other target precision follows.
    evidence: Evidence = field(default_factory=lambda: Evidence(confidence=[], correct=[]))

    @classmethod
    def assemble(
        cls, task: Task, scaling: Scaling, answers: Answers, targets: np.ndarray, target: float, certifies: bool
    ) -> "Calibration":
        """Add the routing threshold to a scaling.

        Args:
            answers: Calibrated, for the rows that set the threshold.
            targets: Those rows'. A label that the model lacks counts as a wrong answer.
            target: The share of routed answers that must be right.
            certifies: Whether those rows had no part in the model or its scaling. Otherwise it is an estimate.
        """
        if not task.routes:
            return cls()
        correct = task.correct(task.widened(answers.predicted, targets.shape[-1]), targets).astype(int).tolist()
        if certifies:
            evidence = Evidence(confidence=answers.confidence.tolist(), correct=correct)
        else:
            evidence = Evidence(confidence=answers.confidence.round(6).tolist(), correct=correct, out_of_fold=True)
        return cls(scaling, routing_for(evidence, target), evidence)

    def fields(self, config: SavedConfig) -> SavedConfig:
        """The config's new fields. The model's logits were already divided by the temperature that it has."""
        return {
            "temperature": config.get("temperature", 1.0) * self.scaling.temperature,
            "label_thresholds": self.scaling.label_thresholds or config.get("label_thresholds"),
            "routing": self.routing,
        }


def calibrate_on_new_rows(
    logits_of: LogitsOf,
    names: list[str],
    tuning: LabelledRows,
    certifying: LabelledRows,
    target: float,
) -> Calibration:
    """Fit the scaling on `tuning`, and certify the threshold on `certifying`. Either may be empty.

    Args:
        logits_of: Gives [texts, labels].
        names: The model's labels.
    """
    task = task_of(tuning.task)
    if not task.routes:
        return Calibration()
    tuning = known_only(tuning, names)
    scaling = Scaling()
    if len(tuning) >= _FEWEST_TUNING_ROWS:
        scaling = LabelledLogits.of(logits_of(tuning.texts()), tuning, names).scaling(task)
    logits = logits_of(certifying.texts()) if len(certifying) else np.zeros((0, len(names)))
    answers = task.answers(logits / scaling.temperature, scaling.label_thresholds)
    targets = certifying.targets(with_new_labels(names, certifying))
    return Calibration.assemble(task, scaling, answers, targets, target, certifies=True)


def calibrate_out_of_fold(task: Task, scaling: Scaling, routed: LabelledLogits, target: float) -> Calibration:
    """A threshold carries over from `routed` to the model whose `scaling` this is, because each is calibrated."""
    return Calibration.assemble(task, scaling, routed.calibrated_answers(task), routed.targets, target, certifies=False)


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """The divisor of [rows, labels] with the lowest loss on `targets`, which are hard or soft."""
    from scipy.optimize import minimize_scalar

    decisions = len(logits) if task.exclusive else logits.size

    def cost(log_temperature: float) -> float:
        # One row's worth of pull towards 1: with no mistake among the rows, the loss alone would send it to 0.
        return task.loss(logits / np.exp(log_temperature), targets) + log_temperature**2 / decisions

    return float(np.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x))


def reliability(confidence: np.ndarray, correct: np.ndarray) -> list[dict[str, float]]:
    """Rows, mean confidence and accuracy in each of 15 equal bins of confidence that holds a row."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    members = [bins == index for index in np.unique(bins)]
    return [
        {"rows": int(rows.sum()), "confidence": float(confidence[rows].mean()), "accuracy": float(correct[rows].mean())}
        for rows in members
    ]


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected calibration error. Both arguments are [rows]."""
    bins = reliability(confidence, correct)
    return sum(part["rows"] * abs(part["confidence"] - part["accuracy"]) for part in bins) / len(correct)
