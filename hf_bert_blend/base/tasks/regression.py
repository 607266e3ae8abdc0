"""A number for each text."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..records import Prediction, Results
from .base import AddedColumn, Answers, Label, Task, scored_rows

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[group]


def _error(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Regression(Task):
    name = "regression"
    problem_type = "regression"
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

    def names_in(self, label: Label) -> tuple[str, ...]:
        return ()

    def targets(self, labels: Sequence[Label], names: Sequence[str]) -> np.ndarray:
        return np.array(labels, dtype=np.float64)

    def label_of(self, target: np.ndarray, names: Sequence[str]) -> Label:
        return float(target)

    def progress(self, before: np.ndarray, after: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Where the error moves by over half of the targets' spread."""
        gain = np.abs(before - targets) - np.abs(after - targets)
        return np.sign(gain) * (np.abs(gain) > targets.std() / 2)

    def labelled(self, targets: np.ndarray) -> np.ndarray:
        return np.isfinite(targets).reshape(len(targets))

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
        """For errors of over twice the usual size."""
        errors = np.abs(answers.predicted - targets)
        return np.maximum(1 - 2 * np.sqrt((errors**2).mean()) / np.maximum(errors, 1e-12), 0) * (errors > 0)

    def uncertainty(self, answers: Answers) -> np.ndarray:
        return np.ones(len(answers.predicted))

    def commonest(self, targets: np.ndarray) -> np.ndarray:
        return targets.mean()

    def spelt(self, target: np.ndarray, names: Sequence[str]) -> str:
        return f"{target:,.6g}" if abs(target) >= 100 else f"{target:.3g}"

    def details(self, answers: Answers, row: int, names: Sequence[str]) -> Prediction:
        return {"value": float(answers.predicted[row])}

    def added_columns(self, separator: str | None) -> dict[str, AddedColumn]:
        return {"predicted_value": (float, lambda found: found["value"])}

    def keyword_model(self) -> "BaseEstimator":
        from sklearn.linear_model import Ridge

        return Ridge()

    def sentences(self, results: Results) -> list[str]:
        metrics = results["metrics"]
        (low, high) = results["intervals"]["mae"]
        others = {kind: _error(found["metrics"]["mae"]) for kind, found in results["yardsticks"].items()}
        keywords = f", and a keyword model by {others['keywords']}" if "keywords" in others else ""
        likely = f"likely {_error(low)} to {_error(high)}"
        ends = [self.spelt(np.array(end), []) for end in results.get("value_range", [])]
        scale = " The true values run from {} to {}.".format(*ends) if ends else ""
        return [
            f"On {scored_rows(results)}, the model is off by {_error(metrics['mae'])} on average ({likely})." + scale,
            f"The rank correlation of its answers with the true values is {metrics['spearman']:.2f}, where 1 is best.",
            f"Always answering the average is off by {others['commonest']}{keywords}.",
        ]
