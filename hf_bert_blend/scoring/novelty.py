"""How unlike the training rows a text is, from statistics that hold no one row."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

NOVEL_SHARE = 0.02  # of texts like the training rows
FEWEST_ROWS, MOST_ROWS = 20, 3000
_FEWEST_A_MEAN, _ROWS_A_DIRECTION, _MOST_DIRECTIONS, _FOLDS = 3, 5, 160, 5
_FLOOR, _COMMON_PART = 0.003, 0.8
# Fine-tuning packs each label's rows tightly. This much of the spread between labels keeps a text between two usual.
_FINE_TUNED_SLACK = 0.3


def _unit(embeddings: np.ndarray) -> np.ndarray:
    """The same for a backend's embedding and for a frozen pass's last layer."""
    centred = embeddings - embeddings.mean(1, keepdims=True, dtype=np.float64)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)


class Novelty(NamedTuple):
    """The Mahalanobis distance to the nearest label's mean, less most of the distance to the mean of all rows.

    Without the second part, an odd wording of a known topic would count for more than a plain text on a new one.
    """

    centre: np.ndarray
    directions: np.ndarray  # [hidden, directions]: the principal ones
    variances: np.ndarray  # along each, and last along any other
    whitening: np.ndarray  # of the spread within a label
    means: np.ndarray  # [labels, directions], whitened
    marks: np.ndarray  # the raw scores that are given as 0 and as 1
    leeway: np.ndarray  # how many times further out the second is set, for a fine-tuned model

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        """0 for a typical text like the training rows, and over 1 for a novel one."""
        vectors = _unit(embeddings) - self.centre
        along = vectors @ self.directions
        outside = ((vectors**2).sum(1) - (along**2).sum(1)) / self.variances[-1]
        white = along @ self.whitening
        nearest = (white**2).sum(1) + ((self.means**2).sum(1) - 2 * white @ self.means.T).min(1) + outside
        raw = nearest - _COMMON_PART * ((along**2 / self.variances[:-1]).sum(1) + outside)
        return (raw - self.marks[0]) / max(self.marks[1] - self.marks[0], 1e-6) / self.leeway

    def allowing(self, embeddings: np.ndarray) -> "Novelty":
        """With the leeway that makes these texts usual too."""
        return self._replace(leeway=self.leeway * np.quantile(self(embeddings), 1 - NOVEL_SHARE).clip(min=1))

    def save(self, path: Path) -> None:
        np.savez(path, **self._asdict())

    @classmethod
    def load(cls, path: Path) -> "Novelty":
        with np.load(path) as arrays:
            return cls(**arrays)


def _statistics(embeddings: np.ndarray, groups: np.ndarray, slack: float) -> Novelty:
    vectors = _unit(embeddings)
    centre = vectors.mean(0)
    vectors -= centre
    variances, directions = np.linalg.eigh(vectors.T @ vectors / len(vectors))
    floor, count = _FLOOR * variances.sum() + 1e-9, min(len(vectors) // _ROWS_A_DIRECTION, _MOST_DIRECTIONS)
    along = vectors @ directions[:, -count:]
    # The mean of one row or two would give them away, so the rarest labels share one.
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _, group, sizes = np.unique(np.where(sizes[group] < _FEWEST_A_MEAN, -1, group), False, True, True)
    means = np.array([along[group == index].mean(0) for index in range(len(sizes))])
    within, between = along - means[group], means[group]
    spread, axes = np.linalg.eigh((within.T @ within + slack * between.T @ between) / len(along))
    whitening = axes / np.sqrt(spread + floor)
    kept = means[sizes >= _FEWEST_A_MEAN] @ whitening
    parts = (centre, directions[:, -count:], np.append(variances[-count:], 0) + floor, whitening, kept, [0, 1], 1)
    return Novelty(*(np.array(part, dtype=np.float32) for part in parts))


def fit_novelty(embeddings: np.ndarray, groups: np.ndarray, is_fine_tuned: bool = False) -> tuple[Novelty, np.ndarray]:
    """Also which of these rows would have been novel, had they not been seen."""
    slack = _FINE_TUNED_SLACK * is_fine_tuned
    fold, raw = np.argsort(np.argsort(groups, kind="stable")) % _FOLDS, np.empty(len(groups))
    for held in (fold == index for index in range(_FOLDS)):
        raw[held] = _statistics(embeddings[~held], groups[~held], slack)(embeddings[held])
    marks = np.quantile(raw, [0.5, 1 - NOVEL_SHARE], method="higher").astype(np.float32)
    return _statistics(embeddings, groups, slack)._replace(marks=marks), raw > marks[1]
