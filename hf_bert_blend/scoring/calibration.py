"""Making a score mean what it says."""

import numpy as np

from ..tasks import Task

_BINS = 15


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    from scipy.optimize import minimize_scalar

    def cost(log_temperature: float) -> float:
        # One row's worth of pull towards 1: with no mistake among the rows, the loss alone would send it to 0.
        return task.loss(logits / np.exp(log_temperature), targets) + log_temperature**2 / targets.size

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
    bins = reliability(confidence, correct)
    return sum(part["rows"] * abs(part["confidence"] - part["accuracy"]) for part in bins) / len(correct)
