"""Out-of-distribution detection, which the manual calls novelty. The saved statistics hold no single row."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.folds import cross_fit, deal_folds

NOVEL_SHARE = 0.02  # of texts like the training rows
FEWEST_ROWS = 20
MOST_ROWS = 3000
# With fewer rows behind them, a mean or a direction would give those rows away.
_FEWEST_A_MEAN = 3
_ROWS_A_DIRECTION = 5
_MOST_DIRECTIONS = 160
_FOLDS = 5
# Saved detectors were fitted with this value, so it is part of their format.
_BACKGROUND_WEIGHT = 0.8
_COVARIANCE_FLOOR = 0.003  # of the embeddings' total variance, added in each direction of the detector
_FINE_TUNED_SLACK = 0.3  # of the covariance between labels, as fine-tuning packs each label's rows tightly


def standardised(embeddings: np.ndarray) -> np.ndarray:
    """Centre and normalise each row, after which a backend's embedding equals a frozen pass's last layer."""
    centred = embeddings - embeddings.mean(1, keepdims=True, dtype=np.float64)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)


class OutOfDistributionDetector(NamedTuple):
    """The relative Mahalanobis distance: that to the nearest label's mean, less most of that to the mean of all.

    Without the second part, an odd wording of a known topic would count for more than a plain text on a new one.
    """

    centre: np.ndarray  # [hidden]
    directions: np.ndarray  # [hidden, directions]: the principal ones
    variances: np.ndarray  # along each, and last along any other
    whitening: np.ndarray  # [directions, directions], of the covariance within a label
    means: np.ndarray  # [labels, directions], whitened
    marks: np.ndarray  # the raw scores that are given as 0 and as 1
    leeway: np.ndarray  # how many times further out the second is set, for a fine-tuned model

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        """Score [texts, hidden]: 0 for a typical text like the training rows, and over 1 for a novel one."""
        vectors = standardised(embeddings) - self.centre
        along = vectors @ self.directions
        outside = ((vectors**2).sum(1) - (along**2).sum(1)) / self.variances[-1]
        white = along @ self.whitening
        nearest = (white**2).sum(1) + ((self.means**2).sum(1) - 2 * white @ self.means.T).min(1) + outside
        raw = nearest - _BACKGROUND_WEIGHT * ((along**2 / self.variances[:-1]).sum(1) + outside)
        return (raw - self.marks[0]) / max(self.marks[1] - self.marks[0], 1e-6) / self.leeway

    def allowing(self, embeddings: np.ndarray) -> "OutOfDistributionDetector":
        """Return a detector with the leeway that makes these texts usual too."""
        return self._replace(leeway=self.leeway * np.quantile(self(embeddings), 1 - NOVEL_SHARE).clip(min=1))

    def save(self, path: Path) -> None:
        np.savez(path, **self._asdict())


def _statistics(embeddings: np.ndarray, topics: np.ndarray, slack: float) -> OutOfDistributionDetector:
    vectors = standardised(embeddings)
    centre = vectors.mean(0)
    vectors -= centre
    variances, directions = np.linalg.eigh(vectors.T @ vectors / len(vectors))
    floor = _COVARIANCE_FLOOR * variances.sum() + 1e-9
    count = min(len(vectors) // _ROWS_A_DIRECTION, _MOST_DIRECTIONS)
    along = vectors @ directions[:, -count:]
    # The rarest labels share one mean.
    _, group, sizes = np.unique(topics, return_inverse=True, return_counts=True)
    _, group, sizes = np.unique(np.where(sizes[group] < _FEWEST_A_MEAN, -1, group), False, True, True)
    means = np.array([along[group == index].mean(0) for index in range(len(sizes))])
    within = along - means[group]
    between = means[group]
    spread, axes = np.linalg.eigh((within.T @ within + slack * between.T @ between) / len(along))
    whitening = axes / np.sqrt(spread + floor)
    kept = means[sizes >= _FEWEST_A_MEAN] @ whitening
    parts = (centre, directions[:, -count:], np.append(variances[-count:], 0) + floor, whitening, kept, [0, 1], 1)
    return OutOfDistributionDetector(*(np.array(part, dtype=np.float32) for part in parts))


def fit_detector(
    embeddings: np.ndarray, topics: np.ndarray, is_fine_tuned: bool = False, groups: np.ndarray | None = None
) -> tuple[OutOfDistributionDetector, np.ndarray]:
    """Fit the statistics, and set the threshold by cross-validation.

    Args:
        embeddings: [rows, hidden].
        topics: [rows], as `Task.topics` gives them.
        groups: [rows], equal for rows that must share a fold.

    Returns:
        The detector, and for each row whether it would have been novel, had it not been seen.
    """
    slack = _FINE_TUNED_SLACK if is_fine_tuned else 0
    folds = deal_folds(topics, _FOLDS, groups)
    if np.bincount(folds).max() > len(folds) - _ROWS_A_DIRECTION:  # one group has nearly all the rows
        folds = deal_folds(topics, _FOLDS)
    raw = cross_fit(lambda held: _statistics(embeddings[~held], topics[~held], slack)(embeddings[held]), folds)
    marks = np.quantile(raw, [0.5, 1 - NOVEL_SHARE], method="higher").astype(np.float32)
    return _statistics(embeddings, topics, slack)._replace(marks=marks), raw > marks[1]
