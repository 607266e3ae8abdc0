"""How far a score, or a difference between two, could be from the truth."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..tasks import Task

RESAMPLES = 500
_FEW_ROWS = 5


def bootstrap(statistic: Callable[[np.ndarray], object], rows: int, resamples: int) -> np.ndarray:
    """[resamples, ...]: the statistic of each resampling, given its row indexes. Every call draws the same ones."""
    generator = np.random.default_rng(0)
    return np.array([statistic(generator.integers(rows, size=rows)) for _ in range(resamples)])


def share_interval(hits: int, rows: int) -> list[float]:
    """Wilson's 95% interval."""
    from scipy.stats import binomtest

    interval = binomtest(hits, rows).proportion_ci(method="wilson")
    return [float(interval.low), float(interval.high)]


def _t_quantile(level: float, freedom: ArrayLike) -> np.ndarray:
    from scipy.stats import t

    return t.ppf((1 + level) / 2, freedom)


def metric_intervals(task: Task, predicted: np.ndarray, targets: np.ndarray) -> dict[str, list[float]]:
    """95% intervals: Wilson's for accuracy, the bootstrap over rows for the others."""
    draws = bootstrap(lambda rows: task.metrics(predicted[rows], targets[rows]), len(targets), RESAMPLES)
    intervals = {}
    for name, value in task.metrics(predicted, targets).items():
        values = np.array([draw[name] for draw in draws])
        # Resampling loses rare labels, which drags macro-F1 down: keep the spread, and centre it on the estimate.
        low, high = np.quantile(values, [0.025, 0.975]) - np.median(values) + value
        intervals[name] = [float(max(low, 0) if value >= 0 and "f1" in name else low), float(high)]
        if name not in ("mae", "rmse"):
            intervals[name][1] = min(intervals[name][1], 1.0)
    if "accuracy" in intervals:
        hits = int(task.correct(predicted, targets).sum())
        intervals["accuracy"] = share_interval(hits, len(targets))
        # A label with few test rows, or none, scores lower than it deserves, and no resampling of these rows shows by
        # how much. It may be as good as the rest, so the interval reaches towards the scores that pool all labels.
        _, actual, chosen = task.counts(predicted, targets)
        doubt = min(2 * float((actual[actual + chosen > 0] < _FEW_ROWS).mean()), 1) if actual.any() else 0
        intervals["macro_f1"][1] += doubt * (max(high for _, high in intervals.values()) - intervals["macro_f1"][1])
        if hits == len(targets):
            # With no mistake to resample, the bootstrap would claim certainty.
            intervals = dict.fromkeys(intervals, intervals["accuracy"])
    return intervals


class Difference(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def is_shown(self) -> bool:
        return self.low > 0 or self.high < 0


def paired_interval(
    score: Callable[[np.ndarray, np.ndarray], float], first: np.ndarray, second: np.ndarray, targets: np.ndarray
) -> Difference:
    """First minus second, for two models as they are: only the choice of rows is left to chance."""
    mean = score(first, targets) - score(second, targets)
    draws = bootstrap(lambda r: score(first[r], targets[r]) - score(second[r], targets[r]), len(targets), RESAMPLES)
    # Where few answers differ, the spread itself rests on those few.
    changed = int((first != second).reshape(len(targets), -1).any(1).sum())
    margin = float(_t_quantile(0.95, max(changed - 1, 1)) * np.std(draws, ddof=1))
    return Difference(mean, mean - margin, mean + margin)


def paired_difference(
    score: Callable[[np.ndarray, np.ndarray], float],
    first: Sequence[np.ndarray],
    second: Sequence[np.ndarray],
    targets: np.ndarray,
    level: float = 0.95,
    resamples: int = RESAMPLES,
) -> Difference:
    """First minus second, each given as the predictions of two or more seeds on the same rows.

    The variance has three parts: each system's seeds, and the choice of rows, which is resampled for both at once.
    """

    def scores(rows: np.ndarray) -> list[np.ndarray]:
        return [np.array([score(run[rows], targets[rows]) for run in runs]) for runs in (first, second)]

    whole = scores(np.arange(len(targets)))
    mean = float(whole[0].mean() - whole[1].mean())
    means = bootstrap(lambda rows: [values.mean() for values in scores(rows)], len(targets), resamples)
    by_rows = (means[:, 0] - means[:, 1]).var(ddof=1)
    parts = np.array([*(values.var(ddof=1) / len(values) for values in whole), by_rows])
    if not parts.any():
        return Difference(mean, mean, mean)
    # Few seeds give a poor estimate of their own spread. Weighting each part's t quantile (Banerjee's interval)
    # stays safe there, where Welch's degrees of freedom do not.
    freedom = [len(first) - 1, len(second) - 1, len(targets) - 1]
    margin = float(np.sqrt(parts @ _t_quantile(level, freedom) ** 2))
    return Difference(mean, mean - margin, mean + margin)
