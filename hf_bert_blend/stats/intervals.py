"""How far a score, or a difference between two, could be from the truth.

A share has Wilson's interval (Wilson 1927), and other metrics the bootstrap over rows or groups (Efron 1979). Seeds and
rows are joined by Banerjee's t interval (Banerjee 1961).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..base.tasks import Task

Score = Callable[[np.ndarray, np.ndarray], float]  # of predictions and targets
RESAMPLES = 500
_PAIRED_RESAMPLES = 150  # a spread takes fewer than a tail does
_FEW_ROWS = 5
_SUPPOSED_MISTAKES = 2
_METRIC_RANGES = {"spearman": (-1, 1), "pearson": (-1, 1), "mae": (0, None), "rmse": (0, None)}  # others are shares
_Z = 1.959964  # the normal quantile for 95%
_UNSTEADY_ROWS = 400  # up to which an out-of-fold score has twice the variance of a test score. Then it tapers


def bootstrap(
    statistic: Callable[[np.ndarray], object], rows: int, resamples: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return the statistic of each resampling, which it gets as row indexes. Every call draws the same ones.

    Rows that are equal in `groups` are drawn together.
    """
    generator = np.random.default_rng(0)
    group_of = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    count = group_of.max() + 1
    draws = (np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(resamples))
    return np.array([statistic(np.repeat(np.arange(rows), times[group_of])) for times in draws])


def design_effect(hits: np.ndarray, groups: np.ndarray | None) -> float:
    """Estimate how many times the groups inflate the variance of the share of `hits`. It is 1 at least."""
    if groups is None or not len(hits):
        return 1.0
    group_of = np.unique(groups, return_inverse=True)[1]
    residuals = hits - hits.mean()
    # Few mistakes say little of how they cluster, so a few more are supposed, each of which takes its whole group.
    supposed = _SUPPOSED_MISTAKES * (np.bincount(group_of) ** 2).sum() / len(hits)
    by_group = (np.bincount(group_of, residuals) ** 2).sum()
    return max(float((by_group + supposed) / ((residuals**2).sum() + _SUPPOSED_MISTAKES)), 1.0)


def share_interval(hits: np.ndarray, groups: np.ndarray | None = None, inflation: float = 1) -> list[float]:
    """Return Wilson's 95% interval for the share of [rows] of flags that are set, at their effective number."""
    share = float(hits.mean())
    weight = _Z**2 * inflation * design_effect(hits, groups) / len(hits)
    margin = (weight * share * (1 - share) + weight**2 / 4) ** 0.5
    return [min(max((share + weight / 2 + side * margin) / (1 + weight), 0.0), 1.0) for side in (-1, 1)]


def out_of_fold_inflation(rows: int) -> float:
    """Return the factor on a score's variance. Rows that train each other's models are right and wrong together."""
    return 1 + min(_UNSTEADY_ROWS / rows, 1)


def _t_quantile(level: float, freedom: ArrayLike) -> np.ndarray:
    from scipy.stats import t

    return t.ppf((1 + level) / 2, freedom)


def metric_intervals(
    task: Task, predicted: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None, inflation: float = 1
) -> dict[str, list[float]]:
    """Return 95% intervals: Wilson's for accuracy, the bootstrap over rows or their `groups` for the others."""
    draws = bootstrap(lambda rows: task.metrics(predicted[rows], targets[rows]), len(targets), RESAMPLES, groups)
    intervals = {}
    for name, value in task.metrics(predicted, targets).items():
        values = np.array([draw[name] for draw in draws])
        # Resampling loses rare labels, which drags macro-F1 down: keep the spread, and centre it on the estimate.
        ends = (np.quantile(values, [0.025, 0.975]) - np.median(values)) * inflation**0.5 + value
        intervals[name] = ends.clip(*_METRIC_RANGES.get(name, (0, 1))).tolist()
    if "accuracy" in intervals:
        hits = task.correct(predicted, targets)
        intervals["accuracy"] = share_interval(hits, groups, inflation)
        # A label with few test rows, or none, scores lower than it deserves, and no resampling of these rows shows by
        # how much. It may be as good as the rest, so the interval reaches towards the scores that pool all labels.
        _, actual, chosen = task.counts(predicted, targets)
        doubt = min(2 * float((actual[actual + chosen > 0] < _FEW_ROWS).mean()), 1) if actual.any() else 0
        intervals["macro_f1"][1] += doubt * (max(high for _, high in intervals.values()) - intervals["macro_f1"][1])
        if hits.all():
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


def paired_standard_error(
    score: Score, first: np.ndarray, second: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None
) -> float:
    """Bootstrap the standard error of the difference between two models' scores on the same rows."""

    def difference(rows: np.ndarray) -> float:
        return score(first[rows], targets[rows]) - score(second[rows], targets[rows])

    return float(np.std(bootstrap(difference, len(targets), _PAIRED_RESAMPLES, groups), ddof=1))


def paired_interval(
    score: Score, first: np.ndarray, second: np.ndarray, targets: np.ndarray, groups: np.ndarray | None = None
) -> Difference:
    """Estimate first minus second, for two models as they are: only the choice of rows is left to chance."""
    mean = score(first, targets) - score(second, targets)
    # Where few answers differ, the spread itself rests on those few.
    changed = int((first != second).reshape(len(targets), -1).any(1).sum())
    error = paired_standard_error(score, first, second, targets, groups)
    margin = float(_t_quantile(0.95, max(changed - 1, 1)) * error)
    return Difference(mean, mean - margin, mean + margin)


def paired_difference(
    score: Score,
    first: Sequence[np.ndarray],
    second: Sequence[np.ndarray],
    targets: np.ndarray,
    level: float = 0.95,
    resamples: int = RESAMPLES,
) -> Difference:
    """Estimate first minus second, each given as the predictions of two or more seeds on the same rows.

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
