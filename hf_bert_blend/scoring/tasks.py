"""How each task turns logits into answers, and answers into scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Answers(NamedTuple):
    scores: np.ndarray  # [rows, labels]: probabilities, or the value of a regression
    predicted: np.ndarray  # shaped like the targets
    confidence: np.ndarray  # [rows]: the estimated chance that the whole answer is right


def _f1(hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return 2 * hits / np.maximum(actual + predicted, 1)


class Task:
    name: str
    problem_type: str
    headline: str  # the metric that comparisons use
    routes = True

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        raise NotImplementedError

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        raise NotImplementedError

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        raise NotImplementedError

    def commonest(self, targets: np.ndarray) -> Any:
        """The best answer that ignores the text."""
        raise NotImplementedError

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each label: the right predictions, the rows that have it, and all its predictions."""
        return np.zeros(0), np.zeros(0), np.zeros(0)

    def correct(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        same = predicted == targets
        return same.all(1) if same.ndim > 1 else same

    def spelt(self, target: Any, names: Sequence[str]) -> str:
        raise NotImplementedError


class SingleLabel(Task):
    name, problem_type, headline = "single_label", "single_label_classification", "macro_f1"

    @staticmethod
    def _log_softmax(logits: np.ndarray) -> np.ndarray:
        shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        scores = np.exp(self._log_softmax(logits))
        return Answers(scores, logits.argmax(1), scores.max(1))

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = int(max(predicted.max(), targets.max())) + 1
        hits, actual, chosen = (
            np.bincount(ids, minlength=size) for ids in (targets[predicted == targets], targets, predicted)
        )
        return hits, actual, chosen

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits, actual, chosen = self.counts(predicted, targets)
        f1 = _f1(hits, actual, chosen)
        return {
            "accuracy": float(hits.sum() / len(targets)),
            "macro_f1": float(f1[actual + chosen > 0].mean()),
            "weighted_f1": float(f1 @ actual / len(targets)),
        }

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(-self._log_softmax(logits)[np.arange(len(targets)), targets].mean())

    def commonest(self, targets: np.ndarray) -> Any:
        return np.bincount(targets).argmax()

    def spelt(self, target: Any, names: Sequence[str]) -> str:
        return names[target]


class MultiLabel(Task):
    name, problem_type, headline = "multi_label", "multi_label_classification", "macro_f1"

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        scores = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
        predicted = scores >= (0.5 if thresholds is None else np.asarray(thresholds))
        return Answers(scores, predicted, np.where(predicted, scores, 1 - scores).prod(1))

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.logical_and(predicted, targets).sum(0), targets.sum(0), predicted.sum(0)

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits, actual, chosen = self.counts(predicted, targets)
        met = actual + chosen > 0
        return {
            "accuracy": float(self.correct(predicted, targets).mean()),
            "macro_f1": float(_f1(hits, actual, chosen)[met].mean()) if met.any() else 0.0,
            "micro_f1": float(_f1(hits.sum(), actual.sum(), chosen.sum())),
        }

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(np.logaddexp(0, np.where(targets, -logits, logits)).mean())

    def commonest(self, targets: np.ndarray) -> Any:
        return np.arange(targets.shape[1]) == targets.sum(0).argmax()

    def spelt(self, target: Any, names: Sequence[str]) -> str:
        return " | ".join(names[index] for index in np.flatnonzero(target).tolist()) or "(none)"


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[group]


class Regression(Task):
    name, problem_type, headline = "regression", "regression", "spearman"
    routes = False

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        return Answers(logits, logits[:, 0].astype(np.float64), np.zeros(len(logits)))

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        errors = predicted - targets
        return {
            "spearman": _correlation(_ranks(predicted), _ranks(targets)),
            "pearson": _correlation(predicted, targets),
            "mae": float(np.abs(errors).mean()),
            "rmse": float(np.sqrt((errors**2).mean())),
        }

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(((logits.reshape(targets.shape) - targets) ** 2).mean())

    def commonest(self, targets: np.ndarray) -> Any:
        return targets.mean()

    def spelt(self, target: Any, names: Sequence[str]) -> str:
        return f"{target:,.6g}" if abs(target) >= 100 else f"{target:.3g}"


TASKS = {task.name: task for task in (SingleLabel(), MultiLabel(), Regression())}


def task_of(name: str | None) -> Task:
    """By our name or by transformers' `problem_type`."""
    for task in TASKS.values():
        if (name or "single_label") in (task.name, task.problem_type):
            return task
    raise ValueError(f"The task must be one of {', '.join(TASKS)}, not {name!r}.")
