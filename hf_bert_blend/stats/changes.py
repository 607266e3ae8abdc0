"""Whether shares differ between sets of rows, beyond chance. The model's mistakes are the same on both sides.

A difference is a linear contrast of the adjusted rows, and all of them share one risk, by Bonferroni's correction.
"""

from statistics import NormalDist

import numpy as np

from .prevalence import RISK, Estimate, Quantifier

_FEWEST_EARLIER = 5  # rows of a label. With fewer, those of all the labels show what is typical
_UNLIKE_RISK = 0.2


def difference_weights(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From two [rows] of flags, make the weights that give the first rows' mean less the second's."""
    return first / first.sum() - second / second.sum()


def slope_weights(times: np.ndarray) -> np.ndarray:
    """Make the weights that give the least-squares line's rise, from first to last. A time of NaN leaves a row out."""
    centred = np.nan_to_num(times - np.nanmean(times))
    return centred / (centred**2).sum() * (np.nanmax(times) - np.nanmin(times))


def critical_value(looks: int) -> float:
    """Return the margin, in standard errors, at which this many intervals hold together (Bonferroni)."""
    return NormalDist().inv_cdf(1 - RISK / 2 / looks)


class Contrasts:
    """Weighted sums of the rows' corrected `values`, [rows, labels], with weights that add up to 0."""

    def __init__(
        self, values: np.ndarray, quantifier: Quantifier | None, are_counts: bool, keys: np.ndarray | None = None
    ) -> None:
        """`keys` is [rows], equal for copies of one text."""
        self.texts = np.arange(len(values)) if keys is None else np.unique(keys, return_inverse=True)[1]
        self.values = values
        self.quantifier = quantifier
        self.are_counts = are_counts
        self.squares = (values - values.mean(0)) ** 2

    def test(self, weights: np.ndarray, looks: int = 1) -> Estimate:
        """Estimate one contrast. The intervals hold together, for all the labels and for `looks` such contrasts."""
        weights = weights.astype(self.values.dtype)
        value = (weights @ self.values).astype(float)
        # The pooled variance is too low where a small group has a rare label, and the rows' own where it has none.
        variance = np.maximum(self.squares.mean(0) * (weights**2).sum(), weights**2 @ self.squares)
        if self.quantifier:
            # The model is right or wrong on all the copies of a text at once.
            repeated = max((np.bincount(self.texts, weights) ** 2).sum() - (weights**2).sum(), 0)
            variance = variance + repeated * self.quantifier.row_variance(self.values.mean(0))
            variance += self.quantifier.correction_variance(value, 0)
        continuity = self.are_counts * np.abs(weights).max() / 2
        margin = critical_value(looks * len(value)) * np.sqrt(variance) + continuity
        return Estimate(value, value - margin, value + margin)


def directions(change: Estimate) -> np.ndarray:
    """Return, for each label, 1 for a rise, -1 for a fall, and 0 where it may be chance."""
    return (change.low > 0).astype(int) - (change.high < 0)


def is_made_of_unlike_rows(is_label: np.ndarray, weights: np.ndarray, misfit: np.ndarray) -> bool:
    """Tell whether a label's rise may be a new topic that is taken for it, and not more of its own kind of text.

    A label that grows has more rows of every kind, its most typical included. A topic adds only rows that fit it worse.

    Args:
        is_label: [rows], flags for those that were given the label.
        weights: [rows], those of the contrast that shows the rise.
        misfit: [rows], higher for a row that fits the labels worse.
    """
    from scipy.stats import mannwhitneyu

    later, earlier = misfit[is_label & (weights > 0)], misfit[is_label & (weights < 0)]
    earlier = earlier if len(earlier) >= _FEWEST_EARLIER else misfit[weights < 0]
    if not len(later) or not mannwhitneyu(later, earlier, alternative="greater").pvalue < _UNLIKE_RISK:
        return False
    is_typical = is_label & (misfit <= np.median(earlier))
    return directions(Contrasts(is_typical[:, None] * 1.0, None, True).test(weights))[0] < 1
