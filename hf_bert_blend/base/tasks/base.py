"""What every task can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..records import Prediction, Results

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Label = str | float | tuple[str, ...]
Counts = tuple[np.ndarray, np.ndarray, np.ndarray]
# A column that `predict` adds to a file: its type, and its cell for a prediction.
AddedColumn = tuple[type, Callable[[Prediction], object]]


class Answers(NamedTuple):
    scores: np.ndarray  # [rows, labels]: probabilities, or the value of a regression
    predicted: np.ndarray  # shaped like the targets
    confidence: np.ndarray  # [rows]: the estimated chance that the whole answer is right


def f1(hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return 2 * hits / np.maximum(actual + predicted, 1)


class Task(ABC):
    name: str
    problem_type: str  # as transformers calls it
    title: str  # what a card calls such a model
    headline: str  # the metric that comparisons use
    routes = True  # whether an answer is right or wrong, and so has a confidence
    exclusive = False  # whether labels compete for a row
    takes_several = False  # whether a row can have several labels, or none
    has_classes = True  # whether labels are names, and not amounts
    suspect_doubt = 0.9  # the `doubt` from which a label is worth a look
    tunes_from_rows = float("inf")  # with this many rows, some are spared for `thresholds`

    def parse_label(self, parts: tuple[str, ...]) -> Label | None:
        """The label that a cell's parts spell, or None if the row is unlabelled. ValueError gives the cause."""
        if len(parts) > 1:
            raise ValueError(f"it has {len(parts)} labels, and the task takes one")
        return parts[0] if parts else None

    @abstractmethod
    def names_in(self, label: Label) -> tuple[str, ...]:
        """The classes that a row's label gives it."""

    @abstractmethod
    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        """The labels as numbers, in the order of `names`, which must include them all.

        They are [rows] of label indexes, [rows, labels] of flags for multi-label, or [rows] of values.
        """

    @abstractmethod
    def label_of(self, target: np.ndarray, names: Sequence[str]) -> Label:
        """`targets` in reverse, for one row."""

    @abstractmethod
    def answers(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> Answers:
        """From logits of [rows, labels]. `thresholds` are multi-label's, one for each label."""

    @abstractmethod
    def metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Both arguments are shaped as `targets` gives them."""

    @abstractmethod
    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """The mean negative log-likelihood or squared error. `targets` may be [rows, labels] of probabilities."""

    @abstractmethod
    def doubt(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        """How strongly each answer speaks against the row's label, up to 1. It is 0 where they agree."""

    @abstractmethod
    def uncertainty(self, answers: Answers) -> np.ndarray:
        """How much each row's label would teach, up to 1, by the answer alone."""

    @abstractmethod
    def commonest(self, targets: np.ndarray) -> np.ndarray:
        """The best answer that ignores the text."""

    @abstractmethod
    def spelt(self, target: np.ndarray, names: Sequence[str]) -> str:
        """One row's target, for a person to read."""

    @abstractmethod
    def keyword_model(self) -> "BaseEstimator":
        """The linear model of the TF-IDF baseline."""

    @abstractmethod
    def sentences(self, results: Results) -> list[str]:
        """How good the model is and how the baselines do, in plain words."""

    def score(self, predicted: np.ndarray, targets: np.ndarray) -> float:
        """The headline metric."""
        return self.metrics(predicted, targets)[self.headline]

    def topics(self, targets: np.ndarray) -> np.ndarray:
        """A number for each row, which rows of one topic share."""
        return np.zeros(len(targets), dtype=int)

    def counts(self, predicted: np.ndarray, targets: np.ndarray) -> Counts:
        """For each label: the right predictions, the rows that have it, and all its predictions."""
        return np.zeros(0), np.zeros(0), np.zeros(0)

    def correct(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return predicted == targets

    def progress(self, before: np.ndarray, after: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """1 for each row that a new answer mends, -1 for each that it spoils, and 0 for the rest."""
        return self.correct(after, targets).astype(int) - self.correct(before, targets)

    def confusions(self, predicted: np.ndarray, targets: np.ndarray) -> list[tuple[tuple[int, int], int]]:
        """Each (true label, label given instead) with its row."""
        return []

    def worst_rows(self, answers: Answers, targets: np.ndarray) -> np.ndarray:
        """The mistakes, the one most worth a look first."""
        wrong = np.flatnonzero(~self.correct(answers.predicted, targets))
        return wrong[np.argsort(-answers.confidence[wrong])]

    def labelled(self, targets: np.ndarray) -> np.ndarray:
        """Which rows have a label. Hub datasets hide one as -1, and transformers as -100."""
        return np.asarray((targets >= 0).reshape(len(targets), -1).all(1))

    def widened(self, predicted: np.ndarray, labels: int) -> np.ndarray:
        """Predictions that can be scored against rows with labels that the model lacks."""
        return predicted

    def thresholds(self, scores: np.ndarray, targets: np.ndarray) -> list[float] | None:
        """The score from which each label counts as present, where the task has such a choice."""
        return None

    def details(self, answers: Answers, row: int, names: Sequence[str]) -> Prediction:
        """What a prediction holds beyond its label, score and decision."""
        return {}

    def added_columns(self, separator: str | None) -> dict[str, AddedColumn]:
        """`separator` joins several labels in a cell. None means that the file's cells can hold lists."""
        return {
            "predicted_label": (str, lambda found: found["label"]),
            "score": (float, lambda found: round(found["score"] or 0, 6)),
        }


def scored_rows(results: Results) -> str:
    return f"{results['rows']['test']:,} {'rows, each judged unseen' if results.get('out_of_fold') else 'test rows'}"


def accuracy_sentences(verb: str, results: Results) -> list[str]:
    # Rounded first, so that 0.8625 is not 0.863 in a table and 86.2% here.
    accuracy, low, high = (
        round(value, 3) for value in (results["metrics"]["accuracy"], *results["intervals"]["accuracy"])
    )
    others = {kind: round(found["metrics"]["accuracy"], 3) for kind, found in results["yardsticks"].items()}
    keywords = f", and a keyword model {others['keywords']:.1%}" if "keywords" in others else ""
    beaten = " So the commonest label is right more often than this model, though it finds no other label."
    return [
        f"The model {verb} {accuracy:.1%} of {scored_rows(results)} (likely {low:.1%} to {high:.1%}).",
        f"Always answering the commonest label gets {others['commonest']:.1%}{keywords}."
        + beaten * (others["commonest"] > accuracy),
    ]
