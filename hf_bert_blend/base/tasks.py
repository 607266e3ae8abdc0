"""The three tasks: how each turns labels into targets and logits into answers, and how it is scored, without torch."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Label = str | float | tuple[str, ...]
Counts = tuple[np.ndarray, np.ndarray, np.ndarray]
Confusions = list[tuple[tuple[int, int], int]]

_RARE_ROWS = 10  # a label with fewer may be a typing slip
_THRESHOLD_PRIOR_ROWS = 50  # with this many positives, a label's threshold is half its own and half the common


class Answers(NamedTuple):
    scores: np.ndarray  # [rows, labels]: probabilities, or the value of a regression
    predicted: np.ndarray  # shaped like the targets
    confidence: np.ndarray  # [rows]: the estimated chance that the whole answer is right


def f1(hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return 2 * hits / np.maximum(actual + predicted, 1)


class Task(ABC):
    """What every task can do. A method that is not abstract has the form that most of them share."""

    name: str
    problem_type: str  # as transformers calls it
    title: str  # what a card calls such a model
    headline = "macro_f1"  # the metric that comparisons use
    routes = True  # whether an answer is right or wrong, and so has a confidence
    exclusive = False  # whether labels compete for a row
    takes_several = False  # whether a row can have several labels, or none
    has_classes = True  # whether labels are names, and not amounts
    suspect_doubt = 0.9  # the `doubt` from which a label is worth a look
    tunes_from_rows = float("inf")  # with this many rows, some are spared for `thresholds`

    @abstractmethod
    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        """Turn labels into numbers, in the order of `names`, which must include them all.

        They are [rows] of label indexes, [rows, labels] of flags for multi-label, or [rows] of values.
        """

    @abstractmethod
    def label_of(self, target: np.ndarray, names: Sequence[str]) -> Label:
        """Turn one row's target back into its label."""

    @abstractmethod
    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        """Turn logits of [rows, labels] into answers. `thresholds` are multi-label's, one for each label."""

    @abstractmethod
    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Score predictions. Both arguments are shaped as `targets` gives them."""

    @abstractmethod
    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """Return the mean negative log-likelihood or squared error. `targets` may be [rows, labels] of soft labels."""

    @abstractmethod
    def doubt(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        """Measure how strongly each answer speaks against the row's label, up to 1. It is 0 where they agree."""

    @abstractmethod
    def commonest(self, targets: np.ndarray) -> np.ndarray:
        """Return the best answer that ignores the text."""

    def parse_label(self, parts: tuple[str, ...]) -> Label | None:
        """Return the label that a cell's parts spell, or None if the row is unlabelled. ValueError gives the cause."""
        if len(parts) > 1:
            raise ValueError(f"it has {len(parts)} labels, and the task takes one")
        return parts[0] if parts else None

    def names_in(self, label: Label) -> tuple[str, ...]:
        """List the classes that a row's label gives it."""
        if not self.has_classes:
            return ()
        return label if isinstance(label, tuple) else (str(label),)

    def spelt(self, target: np.ndarray, names: Sequence[str]) -> str:
        """Spell one row's target for a person to read."""
        return " | ".join(self.names_in(self.label_of(target, names))) or "(none)"

    def labelled(self, targets: np.ndarray) -> np.ndarray:
        """Flag the rows that have a label. Hub datasets hide one as -1, and transformers as -100."""
        is_known = targets >= 0 if self.has_classes else np.isfinite(targets)
        return np.asarray(is_known.reshape(len(targets), -1).all(1))

    def widened(self, predicted: np.ndarray, labels: int) -> np.ndarray:
        """Pad multi-label flags, so that they can be scored against rows with labels that the model lacks."""
        return np.pad(predicted, ((0, 0), (0, labels - predicted.shape[1]))) if self.takes_several else predicted

    def thresholds(self, scores: np.ndarray, targets: np.ndarray) -> list[float] | None:
        """Choose the score from which each label counts as present, where the task has such a choice."""
        return None

    def topics(self, targets: np.ndarray) -> np.ndarray:
        """Give each row a number, which rows of one topic share."""
        return targets if self.exclusive else np.zeros(len(targets), dtype=int)

    def uncertainty(self, answers: Answers) -> np.ndarray:
        """Estimate how much each row's label would teach, up to 1, by the answer alone."""
        return 1 - answers.confidence

    def score(self, predicted: np.ndarray, targets: np.ndarray) -> float:
        """Return the headline metric."""
        return self.metrics(predicted, targets)[self.headline]

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> Counts:
        """Count, for each label, the right predictions, the rows that have it, and all its predictions."""
        return np.zeros(0), np.zeros(0), np.zeros(0)

    def correct(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Flag the rows whose whole answer is right."""
        return (predicted == targets).all(1) if self.takes_several else predicted == targets

    def progress(self, before: np.ndarray, after: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Give 1 to each row that a new answer mends, -1 to each that it spoils, and 0 to the rest."""
        return self.correct(after, targets).astype(int) - self.correct(before, targets)

    def confusions(self, predicted: np.ndarray, targets: np.ndarray) -> Confusions:
        """List each (true label, label given instead) with its row."""
        return []

    def worst_rows(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        """List the mistakes, the one most worth a look first."""
        wrong = np.flatnonzero(~self.correct(answers.predicted, targets))
        return wrong[np.argsort(-answers.confidence[wrong])]


class SingleLabel(Task):
    name = "single_label"
    problem_type = "single_label_classification"
    title = "text classifier"
    exclusive = True
    suspect_doubt = 0.75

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
        hits = np.bincount(targets[predicted == targets], minlength=size)
        return hits, np.bincount(targets, minlength=size), np.bincount(predicted, minlength=size)

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits, actual, chosen = self.counts(predicted, targets)
        scores = f1(hits, actual, chosen)
        return {
            "accuracy": float(hits.sum() / len(targets)),
            "macro_f1": float(scores[actual + chosen > 0].mean()),
            "weighted_f1": float(scores @ actual / len(targets)),
        }

    def confusions(self, predicted: np.ndarray, targets: np.ndarray) -> Confusions:
        return [((targets[row], predicted[row]), int(row)) for row in np.flatnonzero(predicted != targets)]

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
        log_scores = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        if targets.ndim == 2:
            return float(-(log_scores * targets).sum(1).mean())
        return float(-log_scores[np.arange(len(targets)), targets].mean())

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

    def commonest(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets).argmax())


class MultiLabel(Task):
    name = "multi_label"
    problem_type = "multi_label_classification"
    title = "multi-label text classifier"
    tunes_from_rows = 300
    takes_several = True

    def parse_label(self, parts: tuple[str, ...]) -> Label:
        return tuple(sorted(set(parts)))

    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        index = {name: position for position, name in enumerate(names)}
        flags = np.zeros((len(labels), len(names)), dtype=bool)
        for row, label in enumerate(labels):
            flags[row, [index[name] for name in self.names_in(label)]] = True
        return flags

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> Label:
        return tuple(names[index] for index in np.flatnonzero(target).tolist())

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        scores = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
        predicted = scores >= (0.5 if thresholds is None else np.asarray(thresholds))
        return Answers(scores, predicted, np.where(predicted, scores, 1 - scores).prod(1))

    def thresholds(self, scores: np.ndarray, targets: np.ndarray) -> list[float]:
        """Choose each threshold for its label's F1. A rare label stays near the best common threshold."""
        grid = np.linspace(0.04, 0.9, 44)
        hits = np.array([((scores >= cut) & targets).sum(0) for cut in grid])  # [grid, labels]
        sizes = np.array([(scores >= cut).sum(0) for cut in grid]) + targets.sum(0)
        curves = 2 * hits / np.maximum(sizes, 1)

        def best(curve: np.ndarray) -> float:
            return float(np.median(grid[curve >= curve.max() - 1e-9]))

        common = best(curves.mean(1) + 2 * hits.sum(1) / np.maximum(sizes.sum(1), 1))
        trust = targets.sum(0) / (targets.sum(0) + _THRESHOLD_PRIOR_ROWS)
        return [float(own * best(curve) + (1 - own) * common) for curve, own in zip(curves.T, trust, strict=True)]

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> Counts:
        return np.logical_and(predicted, targets).sum(0), targets.sum(0), predicted.sum(0)

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        hits, actual, chosen = self.counts(predicted, targets)
        is_met = actual + chosen > 0
        return {
            "accuracy": float(self.correct(predicted, targets).mean()),
            "macro_f1": float(f1(hits, actual, chosen)[is_met].mean()) if is_met.any() else 0.0,
            "micro_f1": float(f1(hits.sum(), actual.sum(), chosen.sum())),
        }

    def confusions(self, predicted: np.ndarray, targets: np.ndarray) -> Confusions:
        added = predicted & ~targets
        missed = np.argwhere(targets & ~predicted).tolist()
        return [((true, int(given)), row) for row, true in missed for given in np.flatnonzero(added[row])]

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float((np.logaddexp(0, logits) - targets * logits).mean())

    def doubt(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        # A rare label scores low on most of its own rows, so there the score is held against the label's share.
        against_given = 1 - answers.scores / np.maximum(targets.mean(0), 1e-9)
        return ((answers.predicted != targets) * np.where(targets, against_given, answers.scores)).max(1).clip(min=0)

    def topics(self, targets: np.ndarray) -> np.ndarray:
        """Number each row by its rarest label."""
        return np.where(targets.any(1), (targets / np.maximum(targets.sum(0), 1)).argmax(1), targets.shape[1])

    def commonest(self, targets: np.ndarray) -> np.ndarray:
        return np.arange(targets.shape[1]) == targets.sum(0).argmax()


class Regression(Task):
    name = problem_type = "regression"
    headline = "spearman"
    title = "text regression model"
    routes = False
    has_classes = False
    suspect_doubt = 1 / 3  # three times the usual error

    def parse_label(self, parts: tuple[str, ...]) -> Label | None:
        if not isinstance(text := super().parse_label(parts), str):
            return None
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise ValueError(
                f"the comma in {text!r} could mark thousands or decimals. Write the numbers without commas"
            )
        is_number = re.fullmatch(r"[+-]?(\d+([.,]\d+|\.)?|\.\d+)([eE][+-]?\d+)?", text)
        if not is_number or not math.isfinite(number := float(text.replace(",", "."))):
            raise ValueError(f"{text!r} is not a number. Mend or empty the cell, or use `--task single_label`")
        return number

    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        return np.array(labels, dtype=np.float64)

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> Label:
        return float(target)

    def progress(self, before: np.ndarray, after: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Count a row as mended or spoilt where its error moves by over half of the targets' spread."""
        gain = np.abs(before - targets) - np.abs(after - targets)
        return np.sign(gain) * (np.abs(gain) > targets.std() / 2)

    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        return Answers(logits, logits[:, 0].astype(np.float64), np.zeros(len(logits)))

    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        predicted = predicted.ravel()
        targets = targets.ravel()
        errors = predicted - targets
        return {
            "spearman": _correlation(_ranks(predicted), _ranks(targets)),
            "pearson": _correlation(predicted, targets),
            "mae": float(np.abs(errors).mean()),
            "rmse": float(np.sqrt((errors**2).mean())),
        }

    def worst_rows(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        return np.argsort(-np.abs(answers.predicted - targets))

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(((logits.reshape(targets.shape) - targets) ** 2).mean())

    def doubt(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        """Doubt a label where the error is over twice the usual size."""
        errors = np.abs(answers.predicted - targets)
        return np.maximum(1 - 2 * np.sqrt((errors**2).mean()) / np.maximum(errors, 1e-12), 0) * (errors > 0)

    def commonest(self, targets: np.ndarray) -> np.ndarray:
        return targets.mean()

    def spelt(self, target: np.ndarray, names: Sequence[str]) -> str:
        return f"{target:,.6g}" if abs(target) >= 100 else f"{target:.3g}"


TASKS: dict[str, Task] = {task.name: task for task in (SingleLabel(), MultiLabel(), Regression())}


def task_of(name: str | None) -> Task:
    """Find a task by our name for it, or by transformers' `problem_type`."""
    for task in TASKS.values():
        if (name or SingleLabel.name) in (task.name, task.problem_type):
            return task
    raise ValueError(f"The task must be one of {', '.join(TASKS)}, not {name!r}.")


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[group]
