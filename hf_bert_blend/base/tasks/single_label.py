"""Exactly one label for each text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..records import Results
from .base import Answers, Counts, Label, Task, accuracy_sentences, f1

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_RARE_ROWS = 10  # a label with fewer may be a typing slip


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


class SingleLabel(Task):
    name = "single_label"
    problem_type = "single_label_classification"
    headline = "macro_f1"
    title = "text classifier"
    exclusive = True
    suspect_doubt = 0.75

    def names_in(self, label: Label) -> tuple[str, ...]:
        return (str(label),)

    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        index: dict[Label, int] = {name: position for position, name in enumerate(names)}
        return np.array([index[label] for label in labels], dtype=np.int64)

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> Label:
        return names[int(target)]

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        best = logits.argmax(1)
        scores = logits.astype(np.float64)
        scores -= np.take_along_axis(scores, best[:, None], 1)
        confidence = 1 / np.exp(scores, out=scores).sum(1)
        scores *= confidence[:, None]
        return Answers(scores, best, confidence)

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> Counts:
        size = int(max(predicted.max(), targets.max())) + 1
        hits, actual, chosen = (
            np.bincount(ids, minlength=size) for ids in (targets[predicted == targets], targets, predicted)
        )
        return hits, actual, chosen

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits, actual, chosen = self.counts(predicted, targets)
        scores = f1(hits, actual, chosen)
        return {
            "accuracy": float(hits.sum() / len(targets)),
            "macro_f1": float(scores[actual + chosen > 0].mean()),
            "weighted_f1": float(scores @ actual / len(targets)),
        }

    def confusions(self, predicted: np.ndarray, targets: np.ndarray) -> list[tuple[tuple[int, int], int]]:
        return [((targets[row], predicted[row]), int(row)) for row in np.flatnonzero(predicted != targets)]

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        if targets.ndim == 2:
            return float(-(_log_softmax(logits) * targets).sum(1).mean())
        return float(-_log_softmax(logits)[np.arange(len(targets)), targets].mean())

    def doubt(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        own = answers.scores[np.arange(len(targets)), targets]
        # Among many labels a slip is spread over many, so a right one may have a low score too.
        # So may a rare label's, which the model doubts for being rare.
        counts = np.bincount(targets)[targets]
        odds_against = (len(targets) / counts - 1) * (counts >= _RARE_ROWS)
        rivals = np.maximum(answers.scores.shape[1] - 1, odds_against) ** 0.75
        return (answers.predicted != targets) * np.maximum(1 - rivals * own / answers.confidence**0.5, 0)

    def uncertainty(self, answers: Answers) -> np.ndarray:
        return 1 - np.diff(np.sort(answers.scores, 1)[:, -2:])[:, 0]

    def topics(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def commonest(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())

    def spelt(self, target: np.ndarray, names: Sequence[str]) -> str:
        return names[int(target)]

    def keyword_model(self) -> "BaseEstimator":
        from sklearn.svm import LinearSVC

        return LinearSVC(random_state=0)

    def sentences(self, results: Results) -> list[str]:
        return accuracy_sentences("is right on", results)
