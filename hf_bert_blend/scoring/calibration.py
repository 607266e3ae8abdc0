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


def fit_label_thresholds(scores: np.ndarray, targets: np.ndarray) -> list[float]:
    """A threshold for each label that favours F1. A rare label stays near the best common threshold."""
    grid = np.linspace(0.04, 0.9, 44)
    hits = np.array([((scores >= cut) & targets).sum(0) for cut in grid])  # [grid, labels]
    sizes = np.array([(scores >= cut).sum(0) for cut in grid]) + targets.sum(0)
    f1 = 2 * hits / np.maximum(sizes, 1)

    def best(curve: np.ndarray) -> float:
        return float(np.median(grid[curve >= curve.max() - 1e-9]))

    common = best(f1.mean(1) + 2 * hits.sum(1) / np.maximum(sizes.sum(1), 1))
    trust = targets.sum(0) / (targets.sum(0) + 50)
    return [float(weight * best(curve) + (1 - weight) * common) for curve, weight in zip(f1.T, trust, strict=True)]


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
