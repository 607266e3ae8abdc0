"""Calibration: temperature scaling, multi-label thresholds and the routing threshold, assembled in one place.

Temperature scaling is from Guo et al. 2017.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..base.records import Evidence, Routing, SavedConfig
from ..base.tasks import Answers, Task
from .dataset_shift import novelty_profile
from .intervals import design_effect
from .label_decisions import fit_label_cuts
from .open_set import Boundary
from .recall_floors import fit_floors, is_held_back
from .selective_prediction import TABLE_TARGETS, Goal, Judged, routing_for

_BINS = 15


class Scaling(NamedTuple):
    temperature: float = 1.0
    label_thresholds: list[float] | None = None  # multi-label's

    def fields(self, config: SavedConfig) -> SavedConfig:
        """Return the config's new fields. The model's logits were already divided by the temperature that it has."""
        boundary = config.get("boundary")
        return {
            "temperature": config.get("temperature", 1.0) * self.temperature,
            "label_thresholds": self.label_thresholds or config.get("label_thresholds"),
            "boundary": boundary and Boundary(**boundary).rescaled(self.temperature)._asdict(),
        }


class LabelledLogits(NamedTuple):
    """Logits for rows that the model was not trained on, with those rows' labels."""

    logits: np.ndarray  # [rows, labels]
    targets: np.ndarray  # as `Task.targets` gives them. They may include labels that the model lacks
    soft_targets: np.ndarray | None = None  # [rows, labels], where the labels are soft
    groups: np.ndarray | None = None  # [rows], equal for rows that are not independent

    def scaling(self, task: Task) -> Scaling:
        """Fit the temperature and the label thresholds that suit these rows best."""
        if not task.routes:
            return Scaling()
        temperature = fit_temperature(
            task, self.logits, self.targets if self.soft_targets is None else self.soft_targets
        )
        return Scaling(temperature, task.thresholds(task.answers(self.logits / temperature).scores, self.targets))

    def calibrated_answers(self, task: Task, fitted_on: np.ndarray | None = None) -> Answers:
        """Answer each row after scaling. Each half takes its label thresholds from the other, lest they flatter it.

        Args:
            fitted_on: [rows], flags for those that set the scaling. Without it, all do.
        """
        fitted_on = np.ones(len(self.logits), bool) if fitted_on is None else fitted_on
        logits = self.logits / self.where(fitted_on).scaling(task).temperature
        answers = task.answers(logits)
        places = np.arange(len(logits)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]
        for half in (places % 2 == 0, places % 2 == 1):
            other = ~half & fitted_on
            own = task.answers(logits[half], task.thresholds(answers.scores[other], self.targets[other]))
            answers.predicted[half] = own.predicted
            answers.confidence[half] = own.confidence
        return answers

    def where(self, kept: np.ndarray) -> "LabelledLogits":
        return LabelledLogits(*(None if part is None else part[kept] for part in self))  # type: ignore[arg-type]


@dataclass
class Calibration:
    """All that is fitted after training. The default is a regression's, which has none of it."""

    scaling: Scaling = Scaling()
    routing: Routing | None = None
    # From it, the threshold for any other target precision follows.
    evidence: Evidence = field(default_factory=lambda: Evidence(confidence=[], correct=[]))

    @classmethod
    def assemble(
        cls, task: Task, scaling: Scaling, judged: Judged, rows: LabelledLogits, goal: Goal, tuning_rows: int | None
    ) -> "Calibration":
        """Add the routing to a scaling.

        Args:
            judged: Calibrated, for the `rows` that set the threshold. A label that the model lacks counts as wrong.
            tuning_rows: How many of the first rows fitted the scaling. The others had no part in it or in the model,
                so they can certify. None means that the threshold can only be an estimate.
        """
        if not task.routes:
            return cls()
        answers, novelty, is_unusual = judged
        targets = rows.targets
        correct = task.correct(task.widened(answers.predicted, targets.shape[-1]), targets)
        floors = fit_floors(goal.min_recall or {}, goal.names, answers, targets, rows.groups)
        # A row that is never routed says nothing of a threshold.
        confidence = np.where(is_unusual | is_held_back(floors, answers), 0, answers.confidence)
        effect = design_effect(correct, rows.groups)
        evidence = Evidence(confidence=confidence.tolist(), correct=correct.astype(int).tolist(), design_effect=effect)
        if tuning_rows is None:
            evidence |= {"confidence": confidence.round(6).tolist(), "out_of_fold": True}
        else:
            evidence["tuning_rows"] = tuning_rows
        if len(novelty) and np.isfinite(novelty).all():
            evidence["novelty"] = novelty_profile(novelty)
        if floors:
            evidence["floors"] = floors
        if task.takes_several and len(correct):
            own = targets[:, : len(goal.names)]
            evidence["label_cuts"] = fit_label_cuts(answers, own, [*TABLE_TARGETS, goal.target], effect)
        return cls(scaling, routing_for(evidence, goal.target), evidence)

    def allowing_for(self, unlike_share: float, target: float) -> "Calibration":
        """Return the same, for texts of which a share is unlike the rows behind the threshold."""
        evidence = self.evidence | {"unlike_share": unlike_share}
        return Calibration(self.scaling, routing_for(evidence, target), evidence)

    def fields(self, config: SavedConfig) -> SavedConfig:
        """Return the config's new fields."""
        return self.scaling.fields(config) | {"routing": self.routing}


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """Find the divisor of [rows, labels] with the lowest loss on `targets`, which are hard or soft."""
    from scipy.optimize import minimize_scalar

    decisions = len(logits) if task.exclusive else logits.size

    def cost(log_temperature: float) -> float:
        # A prior towards 1, worth one row: with no mistake among the rows, the loss alone would send it to 0.
        return task.loss(logits / np.exp(log_temperature), targets) + log_temperature**2 / decisions

    return float(np.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x))


def reliability(confidence: np.ndarray, correct: np.ndarray) -> list[dict[str, float]]:
    """Give the rows, mean confidence and accuracy of each of 15 equal bins of confidence that holds a row."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    members = [bins == index for index in np.unique(bins)]
    return [
        {"rows": int(rows.sum()), "confidence": float(confidence[rows].mean()), "accuracy": float(correct[rows].mean())}
        for rows in members
    ]


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return the expected calibration error. Both arguments are [rows]."""
    bins = reliability(confidence, correct)
    return sum(part["rows"] * abs(part["confidence"] - part["accuracy"]) for part in bins) / len(correct)
