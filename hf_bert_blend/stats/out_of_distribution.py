"""Out-of-distribution detection, which the manual calls novelty: how far a text is from the nearest label's rows.

The saved statistics hold no single row.

The distance is the cosine to the nearest of many centres (after Sun et al. 2022). Each centre is the mean of a separate
group of three rows or more, which is microaggregation (Domingo-Ferrer and Mateo-Sanz 2002).
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..base.folds import cross_fit, deal_folds

NOVEL_SHARE = 0.02  # of texts like the training rows
FEWEST_ROWS = 20
MOST_ROWS = 6000  # that the centres are made from
OTHER_TOPIC = -1  # of a row that fits no label
_FEWEST_A_CENTRE = 3  # with fewer rows behind it, a centre would give them away
_MOST_CENTRES = 1000
_HALF_TRUSTED_ROWS = 10  # this many rows that fit no label count half as much as a label's
_FOLDS = 5
_BACKGROUND_WEIGHT = 0.8  # part of the format of a `Mahalanobis`


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def standardised(embeddings: np.ndarray) -> np.ndarray:
    """Centre and normalise each row, after which a backend's embedding equals a frozen pass's last layer."""
    embeddings = embeddings.astype(np.float32, copy=False)
    return unit(embeddings - embeddings.mean(1, keepdims=True))


def _microaggregated(vectors: np.ndarray, size: int) -> np.ndarray:
    """Part unit vectors into groups of `size` or a few more, from the outside in, and return each one's direction."""
    similarity = vectors @ vectors.T
    is_left = np.ones(len(vectors), bool)
    centres = [np.zeros((0, vectors.shape[1]), np.float32)]
    for row in np.argsort(similarity.sum(1)):
        if is_left[row] and (left := is_left.sum()) >= _FEWEST_A_CENTRE:
            members = np.argsort(np.where(is_left, -similarity[row], np.inf))[: size if left >= 2 * size else left]
            is_left[members] = False
            centres.append(vectors[members].mean(0, keepdims=True))
    return unit(np.concatenate(centres))


class Centres(NamedTuple):
    """Several centres for each label. The remote code and `exporting/open_set_graph.py` compute the same novelty."""

    origin: np.ndarray  # [hidden]
    centres: np.ndarray  # [centres, hidden]
    other_centres: np.ndarray  # [centres, hidden], of the rows that fit no label. The first is zeros
    marks: np.ndarray  # the distances that are given as a novelty of 0 and of 1

    @classmethod
    def fit(cls, embeddings: np.ndarray, topics: np.ndarray) -> "Centres":
        """Find the centres of [rows, hidden]. `topics` are as `Task.topics` gives them, or `OTHER_TOPIC`."""
        kept = np.random.default_rng(0).permutation(len(topics))[:MOST_ROWS]
        vectors, topics = standardised(embeddings[kept]), topics[kept]
        is_other = topics == OTHER_TOPIC
        # The rarest labels share their centres.
        _, group, sizes = np.unique(topics[~is_other], return_inverse=True, return_counts=True)
        group = np.where(sizes[group] < _FEWEST_A_CENTRE, -1, group)
        origin = vectors[~is_other].mean(0)
        own, others = unit(vectors[~is_other] - origin), unit(vectors[is_other] - origin)
        size = max(_FEWEST_A_CENTRE, -(-len(vectors) // _MOST_CENTRES))
        centres = np.concatenate([_microaggregated(own[group == index], size) for index in np.unique(group)])
        trust = len(others) / (len(others) + _HALF_TRUSTED_ROWS)
        other_centres = np.pad(trust * _microaggregated(others, size), ((1, 0), (0, 0)))
        return cls(origin, centres, other_centres, np.array([0, 1], np.float32))

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Measure how much nearer each of [texts, hidden] is to the rows that fit no label than to any label's."""
        vectors = unit(standardised(embeddings) - self.origin)
        return (vectors @ self.other_centres.T).max(1) - (vectors @ self.centres.T).max(1, initial=-1)

    def examples(self) -> np.ndarray:
        """Return [examples, hidden] that stand for the training rows, as `standardised` would give them."""
        return self.origin + self.centres * np.sqrt(max(1 - self.origin @ self.origin, 0))

    def extended(self, embeddings: np.ndarray, topics: np.ndarray) -> "Centres":
        """Add the centres of more rows."""
        own = unit(standardised(embeddings) - self.origin)
        size = max(_FEWEST_A_CENTRE, -(-len(own) // _MOST_CENTRES))
        more = [_microaggregated(own[topics == topic], size) for topic in np.unique(topics)]
        return self._replace(centres=np.concatenate([self.centres, *more]))

    def marked(self, usual: np.ndarray) -> "Centres":
        """Set the scale of novelty from the distances of rows that fit a label and are not among the centres'."""
        low, high = np.quantile(usual, [0.5, 1 - NOVEL_SHARE], method="higher")
        return self._replace(marks=np.array([low, max(high, low + 1e-3)], np.float32))

    def scaled(self, distances: np.ndarray) -> np.ndarray:
        return (distances - self.marks[0]) / (self.marks[1] - self.marks[0])

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        """Score [texts, hidden]: 0 for a typical text like the training rows, and over 1 for a novel one."""
        return self.scaled(self.distances(embeddings))


class Mahalanobis(NamedTuple):
    """The relative Mahalanobis distance (Ren et al. 2021), which models of formats up to 7 have in place of centres."""

    centre: np.ndarray  # [hidden]
    directions: np.ndarray  # [hidden, directions]: the principal ones
    variances: np.ndarray  # along each, and last along any other
    whitening: np.ndarray  # [directions, directions], of the covariance within a label
    means: np.ndarray  # [labels, directions], whitened
    marks: np.ndarray
    leeway: np.ndarray  # how many times further out the second mark is set

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        vectors = standardised(embeddings).astype(float) - self.centre
        along = vectors @ self.directions
        outside = ((vectors**2).sum(1) - (along**2).sum(1)) / self.variances[-1]
        white = along @ self.whitening
        nearest = (white**2).sum(1) + ((self.means**2).sum(1) - 2 * white @ self.means.T).min(1) + outside
        return nearest - _BACKGROUND_WEIGHT * ((along**2 / self.variances[:-1]).sum(1) + outside)

    def examples(self) -> np.ndarray:
        """Draw [examples, hidden] like the training rows, as `standardised` would give them."""
        generator = np.random.default_rng(0)
        means = np.resize(self.means, (max(_MOST_CENTRES, len(self.means)), self.means.shape[1]))
        along = (means + generator.standard_normal(means.shape)) @ np.linalg.pinv(self.whitening)
        return unit(self.centre + along @ self.directions.T).astype(np.float32)

    def extended(self, embeddings: np.ndarray, topics: np.ndarray) -> "Mahalanobis":
        """Add the mean of each topic that has enough of these rows."""
        white = (standardised(embeddings) - self.centre) @ self.directions @ self.whitening
        members = [white[topics == topic] for topic in np.unique(topics)]
        more = [rows.mean(0, keepdims=True) for rows in members if len(rows) >= _FEWEST_A_CENTRE]
        return self._replace(means=np.concatenate([self.means, *more]).astype(self.means.dtype))

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return (self.distances(embeddings) - self.marks[0]) / max(self.marks[1] - self.marks[0], 1e-6) / self.leeway


Detector = Centres | Mahalanobis


def detector_of(arrays: Mapping[str, np.ndarray]) -> Detector:
    """Make a detector from its saved fields."""
    return Centres(**arrays) if "centres" in arrays else Mahalanobis(**arrays)


def held_out_distances(embeddings: np.ndarray, topics: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Measure each row against centres that were made without it. `groups` are equal for rows that share a fold."""
    folds = deal_folds(topics, _FOLDS, groups)
    if np.bincount(folds[topics != OTHER_TOPIC]).max() > np.sum(topics != OTHER_TOPIC) - 2 * _FEWEST_A_CENTRE:
        folds = deal_folds(topics, _FOLDS)  # one group has nearly all the rows
    return cross_fit(lambda held: Centres.fit(embeddings[~held], topics[~held]).distances(embeddings[held]), folds)
