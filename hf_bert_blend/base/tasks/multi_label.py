"""Any number of labels for each text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..records import Prediction, Results
from .base import AddedColumn, Answers, Counts, Label, Task, accuracy_sentences, f1

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
_THRESHOLD_PRIOR_ROWS = 50  # with this many positives, a label's threshold is half its own and half the common


class MultiLabel(Task):
    name = "multi_label"
    problem_type = "multi_label_classification"
    headline = "macro_f1"
    title = "multi-label text classifier"
    tunes_from_rows = 300
    takes_several = True

    def parse_label(self, parts: tuple[str, ...]) -> Label:
        return tuple(sorted(set(parts)))

    def names_in(self, label: Label) -> tuple[str, ...]:
        return label if isinstance(label, tuple) else (str(label),)

    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        index = {name: position for position, name in enumerate(names)}
        flags = np.zeros((len(labels), len(names)), dtype=bool)
        for row, label in enumerate(labels):
            flags[row, [index[name] for name in self.names_in(label)]] = True
        return flags

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(names[index] for index in np.flatnonzero(target).tolist())

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        scores = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
        predicted = scores >= (0.5 if thresholds is None else np.asarray(thresholds))
        return Answers(scores, predicted, np.where(predicted, scores, 1 - scores).prod(1))

    def thresholds(self, scores: np.ndarray, targets: np.ndarray) -> list[float]:
        """Each favours its label's F1. A rare label stays near the best common threshold."""
        grid = np.linspace(0.04, 0.9, 44)
        hits = np.array([((scores >= cut) & targets).sum(0) for cut in grid])  # [grid, labels]
        sizes = np.array([(scores >= cut).sum(0) for cut in grid]) + targets.sum(0)
        curves = 2 * hits / np.maximum(sizes, 1)

        def best(curve: np.ndarray) -> float:
            return float(np.median(grid[curve >= curve.max() - 1e-9]))

        common = best(curves.mean(1) + 2 * hits.sum(1) / np.maximum(sizes.sum(1), 1))
        trust = targets.sum(0) / (targets.sum(0) + _THRESHOLD_PRIOR_ROWS)
        return [float(own * best(curve) + (1 - own) * common) for curve, own in zip(curves.T, trust, strict=True)]

    def correct(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (predicted == targets).all(1)

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> Counts:
        return np.logical_and(predicted, targets).sum(0), targets.sum(0), predicted.sum(0)

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits, actual, chosen = self.counts(predicted, targets)
        met = actual + chosen > 0
        return {
            "accuracy": float(self.correct(predicted, targets).mean()),
            "macro_f1": float(f1(hits, actual, chosen)[met].mean()) if met.any() else 0.0,
            "micro_f1": float(f1(hits.sum(), actual.sum(), chosen.sum())),
        }

    def confusions(self, predicted: np.ndarray, targets: np.ndarray) -> list[tuple[tuple[int, int], int]]:
        missed = targets & ~predicted
        added = predicted & ~targets
        return [
            ((int(true), int(given)), row)
            for row in range(len(targets))
            for true in np.flatnonzero(missed[row])
            for given in np.flatnonzero(added[row])
        ]

    def widened(self, predicted: np.ndarray, labels: int) -> np.ndarray:
        return np.pad(predicted, ((0, 0), (0, labels - predicted.shape[1])))

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float((np.logaddexp(0, logits) - targets * logits).mean())

    def doubt(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        """A rare label scores low on most of its own rows, so there the score is held against the label's share."""
        against_given = 1 - answers.scores / np.maximum(targets.mean(0), 1e-9)
        return ((answers.predicted != targets) * np.where(targets, against_given, answers.scores)).max(1).clip(min=0)

    def uncertainty(self, answers: Answers) -> np.ndarray:
        return 1 - answers.confidence

    def topics(self, targets: np.ndarray) -> np.ndarray:
        """By its rarest label."""
        return np.where(targets.any(1), (targets / np.maximum(targets.sum(0), 1)).argmax(1), targets.shape[1])

    def commonest(self, targets: np.ndarray) -> np.ndarray:
        return np.arange(targets.shape[1]) == targets.sum(0).argmax()

    def spelt(self, target: np.ndarray, names: Sequence[str]) -> str:
        return " | ".join(self.label_of(target, names)) or "(none)"

    def details(self, answers: Answers, row: int, names: Sequence[str]) -> Prediction:
        present = [names[index] for index in np.argsort(-answers.scores[row]) if answers.predicted[row, index]]
        return {"labels": present, "confidence": float(answers.confidence[row])}

    def added_columns(self, separator: str | None) -> dict[str, AddedColumn]:
        joined: AddedColumn = (str, lambda found: str(separator).join(found["labels"]))
        return {
            "predicted_label": joined if separator else (list, lambda found: found["labels"]),
            "score": (float, lambda found: round(found["confidence"], 6)),
        }

    def keyword_model(self) -> "BaseEstimator":
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.svm import LinearSVC

        return OneVsRestClassifier(LinearSVC(class_weight="balanced", C=0.3, random_state=0))

    def sentences(self, results: Results) -> list[str]:
        return accuracy_sentences("gets every label right on", results)
