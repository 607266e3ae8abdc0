"""Floors on recall: no text is routed away from a label unless that label's rows would seldom be.

The cut-off is a 95% tolerance bound (Wilks 1941) on the held-out scores of the label's rows. Where those are too few
for that, their log-odds are taken to be normal.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ..base.records import RecallFloor
from ..base.tasks import Answers

_RISK = 0.05  # the chance that a floor does not hold
FEWEST_ROWS = 5


def lowest_usual_score(scores: np.ndarray, min_recall: float) -> float:
    """Return a tolerance bound: with 95% certainty, `min_recall` of a label's rows score at least this for it.

    It is an order statistic of [rows] of their scores. Where those are too few, their log-odds are taken to be normal.
    """
    from scipy.special import expit, logit
    from scipy.stats import binom, nct, norm

    count = len(scores)
    rank = int((binom.cdf(np.arange(count), count, 1 - min_recall) <= _RISK).sum())
    if rank:
        return float(np.sort(scores)[rank - 1])
    if count < FEWEST_ROWS:
        return 0.0
    odds = logit(scores.clip(1e-12, 1 - 1e-12))
    factor = nct.ppf(1 - _RISK, count - 1, norm.ppf(min_recall) * count**0.5) / count**0.5
    return float(min(expit(odds.mean() - factor * odds.std(ddof=1)), scores.min()))


def fit_floors(
    wanted: Mapping[object, float], names: list[str], answers: Answers, targets: np.ndarray, groups: np.ndarray | None
) -> list[RecallFloor]:
    """Fit the floors on calibrated answers for rows that the model never saw. A group counts once, by its first row."""
    floors = []
    for label, share in wanted.items():
        index = names.index(str(label))
        rows = np.flatnonzero(has_label(targets, index))
        rows = rows if groups is None else rows[np.unique(groups[rows], return_index=True)[1]]
        below = lowest_usual_score(answers.scores[rows, index], share)
        floors.append(RecallFloor(label=str(label), index=index, min_recall=share, below=below, rows=len(rows)))
    return floors


def has_label(targets: np.ndarray, index: int) -> np.ndarray:
    """Flag the rows with a label, in targets or predictions of either kind of classification."""
    return targets == index if targets.ndim == 1 else targets[:, index]


def is_held_back(floors: Sequence[RecallFloor], answers: Answers) -> np.ndarray:
    """Flag the rows that lack a label that has a floor, and might have it."""
    held = np.zeros(len(answers.scores), bool)
    for floor in floors:
        index = floor["index"]
        held |= ~has_label(answers.predicted, index) & (answers.scores[:, index] >= floor["below"])
    return held
