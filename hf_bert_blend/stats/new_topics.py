"""New topics: groups of a file's rows that have no earlier neighbours. It is a scan statistic (Kulldorff 1997).

Were nothing new, a row's nearest neighbours would be from either file in proportion. A known label that grows breaks
that too, but its earlier rows then lie among the new ones, and the model is as sure of those as usual.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..base.near_duplicates import similar, terms_of
from ..base.texts import Text
from .out_of_distribution import unit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_ROWS = 4000  # of each file, that are searched
FEWEST_ROWS = 20  # likewise
MOST_TOPICS = 12
EDGE_SHARE = 0.6  # of a topic's rows: as many again may lie outside its edge
STRAY_SHARE = 0.25  # of them may be of a known label
_MOST_LOOKS = 60
_BLOCK = 500
_REFINEMENTS = 3
_FEWEST_MEMBERS = 8
_AMPLE_SURPRISE = 14
_FLOOD = 20  # near-duplicates that are a topic in themselves
# These were tuned on simulated weeks of banking77, clinc150, trec and thucnews.
_TOPIC_SCAN_ROWS = (8, 12, 16, 24, 32)  # earlier rows that a neighbourhood would hold by chance
_TOPIC_RISK = 0.03  # the chance of any crowd in a week with nothing new
_RESENDS_PER_ROW = 0.25  # beyond chance, from which near-duplicates count once. It was not tuned
_TOPIC_RIVALS = 5  # the earlier rows nearest to a topic
_TOPIC_CONTRAST = 0.45  # how much of their mean is taken off its direction
_TOPIC_PURITY_ODDS = 6.0  # at its edge, the file's rows are this many times as common as earlier ones
# How familiar a topic's rows may be, as a rank from 0 to 1: a base, and more for each nat of the crowd's surprise that
# its labels' growth does not explain.
_TOPIC_USUALNESS = (0.1, 0.035)
# The nats of surprise that TF-IDF must confirm: a base, and a second term that is divided by the number of labels.
_TOPIC_SURPRISE_IN_WORDS = (1.0, 25.0)


class Sample(NamedTuple):
    """Distinct texts, as one model reads them."""

    texts: Sequence[Text]
    embeddings: np.ndarray  # [rows, hidden]
    labels: np.ndarray  # [rows], as `Task.topics` gives them

    def select(self, rows: np.ndarray) -> "Sample":
        return Sample([self.texts[row] for row in rows.tolist()], self.embeddings[rows], self.labels[rows])


class Topic(NamedTuple):
    """A cap on the sphere of embeddings, so that it can take in rows that were not searched."""

    origin: np.ndarray
    direction: np.ndarray
    threshold: float

    def depth(self, embeddings: np.ndarray) -> np.ndarray:
        """Score each row: above 0 for the topic's rows, and highest for the most typical."""
        return unit(embeddings.astype(np.float32) - self.origin) @ self.direction - self.threshold


def _neighbours(vectors: np.ndarray, rows: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the `count` nearest of each of the first `rows`, and every row's similarity to its nearest after those."""
    nearest = []
    familiarity = []
    for start in range(0, len(vectors), _BLOCK):
        similarity = vectors[start : start + _BLOCK] @ vectors.T
        np.fill_diagonal(similarity[:, start:], -2)
        familiarity.append(similarity[:, rows:].max(1))
        similarity = similarity[: max(rows - start, 0)]
        top = np.argpartition(similarity, -count, axis=1)[:, -count:]
        nearest.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(similarity, top, 1), 1), 1))
    return np.concatenate(nearest), np.concatenate(familiarity)


def _surprise(hits: np.ndarray | int, trials: int, chance: float) -> np.ndarray:
    """Return minus the log of the chance of that many hits or more."""
    from scipy.special import bdtrc

    return -np.log(bdtrc(np.arange(trials + 1) - 1, trials, chance).clip(min=1e-300))[hits]


def _ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Rank each value `among` the others, from 0 to 1."""
    ordered = np.sort(among)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2 / len(among)


class _Scan:
    def __init__(self, now: Sample, earlier: Sample, certainty: np.ndarray) -> None:
        self.rows = len(now.labels)
        vectors = np.concatenate([now.embeddings, earlier.embeddings], dtype=np.float32)
        self.origin = vectors.mean(0)
        self.vectors = unit(vectors - self.origin)
        self.texts = [*now.texts, *earlier.texts]
        self.labels = np.concatenate([now.labels, earlier.labels])
        self.share = self.rows / len(vectors)
        sizes = (np.array(_TOPIC_SCAN_ROWS) / (1 - self.share)).round().astype(int)
        self.sizes = np.unique(sizes.clip(max=len(vectors) // 3))
        self.nearest, familiarity = _neighbours(self.vectors, self.rows, self.sizes[-1])
        self.familiarity = _ranks(familiarity[: self.rows], familiarity[self.rows :])
        self.certainty = _ranks(certainty, certainty)

    def crowds(self) -> Iterator[np.ndarray]:
        """Yield the neighbourhoods with too many of the file's rows, allowing for each look, the clearest first."""
        hits = (self.nearest < self.rows).cumsum(1)
        surprise = np.stack([_surprise(hits[:, size - 1], size, self.share) for size in self.sizes], 1)
        bar = np.log(self.rows / _TOPIC_RISK)
        for row in np.argsort(-surprise.max(1), kind="stable")[: (surprise.max(1) > bar).sum()]:
            yield self.nearest[row, : self.sizes[surprise[row].argmax()]]

    def refined(self, crowd: np.ndarray) -> tuple[Topic, np.ndarray]:
        """Return a topic and its members. It turns from the nearest earlier rows, and grows until they are common."""
        members = crowd[crowd < self.rows]
        earlier = self.vectors[self.rows :]
        cost = _TOPIC_PURITY_ODDS * self.share / (1 - self.share)
        for _ in range(_REFINEMENTS):
            centre = self.vectors[members].mean(0)
            rivals = earlier[np.argsort(-(earlier @ centre))[:_TOPIC_RIVALS]].mean(0)
            direction = unit(centre - _TOPIC_CONTRAST * rivals)
            depth = self.vectors @ direction
            order = np.argsort(-depth)
            last = np.where(order < self.rows, 1, -cost).cumsum()[:-1].argmax()
            threshold = float(depth[order[last : last + 2]].mean())
            inside = np.flatnonzero(depth[: self.rows] > threshold)
            members = inside if len(inside) else members
        return Topic(self.origin, direction, threshold), inside

    def is_more_than_growth(self, crowd: np.ndarray, members: np.ndarray) -> bool:
        """Tell whether the rows are unfamiliar enough: the more so, the better their labels' growth explains them."""
        now = np.bincount(self.labels[: self.rows], minlength=self.labels.max() + 1)
        shares = (now + self.share) / (np.bincount(self.labels) + 1)
        unexplained = _surprise((crowd < self.rows).sum(), len(crowd), shares[self.labels[crowd]].mean())
        usualness = self.familiarity[members].mean() ** 0.25 * self.certainty[members].mean() ** 0.75
        lowest, step = _TOPIC_USUALNESS
        return bool(usualness < lowest + step * min(float(unexplained), _AMPLE_SURPRISE))

    @cached_property
    def _tf_idf(self) -> "csr_array":
        from scipy.sparse import csr_array

        terms = list(map(terms_of, self.texts))
        _, columns, counts = np.unique(np.concatenate(terms), return_inverse=True, return_counts=True)
        rows = np.repeat(np.arange(len(terms)), list(map(len, terms)))
        weights = np.log(len(terms) / counts[columns]) * (counts[columns] > 1)
        weights /= np.sqrt(np.bincount(rows, weights**2)[rows] + 1e-9)
        return csr_array((weights, (rows, columns)))

    def surprise_in_words(self, members: np.ndarray) -> float:
        """Test whether the rows that are worded most like the members are from this file. Words are not memorised."""
        words = self._tf_idf
        likeness = words @ words[members].sum(0)
        likeness[members] -= 1  # to itself
        order = np.argsort(-likeness, kind="stable")[: max(2 * len(members), self.sizes[0])]
        hits = (order < self.rows).cumsum()
        return max(float(_surprise(hits[size - 1], size, self.share)) for size in (len(order) // n for n in (1, 2, 3)))


def _one_of_each(families: np.ndarray) -> np.ndarray:
    """Return the indexes of one row of each small family, and of all the rows of a large one."""
    _, first, family, sizes = np.unique(families, return_index=True, return_inverse=True, return_counts=True)
    return np.union1d(first, np.flatnonzero(sizes[family] >= _FLOOD))


def _without_resends(now: Sample, earlier: Sample) -> tuple[np.ndarray, np.ndarray] | None:
    """Pick the rows to keep of each, since a few resends of one message are no crowd. None means hardly any.

    People who write alike by chance do so in both files, and leaving them out would only hide a topic.
    """
    texts = [*now.texts, *earlier.texts]
    own, others = np.split(similar(texts.__getitem__, len(texts)), [len(now.texts)])
    here, there = (np.bincount(families, minlength=max(own.max(), others.max()) + 1)[own] for families in (own, others))
    excess = np.mean((here - 1 - there * len(own) / len(others)) * (here < _FLOOD))
    return (_one_of_each(own), _one_of_each(others)) if excess > _RESENDS_PER_ROW else None


def find_topics(now: Sample, earlier: Sample, certainty: np.ndarray, is_memorised: bool = False) -> list[Topic]:
    """Find the topics of `now` that `earlier` lacks, the clearest first.

    Args:
        certainty: [rows of now]: how sure the model is of each.
        is_memorised: Whether the model was fine-tuned on the earlier rows. They then huddle by label, above all where
            labels are few, and any doubtful rows of the file would pass for a topic. So its words must agree.
    """
    if min(len(now.labels), len(earlier.labels)) < FEWEST_ROWS:
        return []
    least, for_few_labels = _TOPIC_SURPRISE_IN_WORDS
    least += for_few_labels / max(len(np.unique(earlier.labels)), 2)
    scan = _Scan(now, earlier, certainty)
    if next(scan.crowds(), None) is not None and (kept := _without_resends(now, earlier)):
        if min(map(len, kept)) < FEWEST_ROWS:
            return []
        scan = _Scan(now.select(kept[0]), earlier.select(kept[1]), certainty[kept[0]])
    is_seen = np.zeros(scan.rows, bool)
    is_taken = np.zeros(scan.rows, bool)
    topics: list[Topic] = []
    unseen = (crowd for crowd in scan.crowds() if is_seen[crowd[crowd < scan.rows]].mean() <= 0.25)
    for crowd in islice(unseen, _MOST_LOOKS):
        topic, members = scan.refined(crowd)
        is_seen[crowd[crowd < scan.rows]] = is_seen[members] = True
        is_fresh = len(members) >= _FEWEST_MEMBERS and is_taken[members].mean() < 0.5
        is_new = is_fresh and scan.is_more_than_growth(crowd, members)
        if is_new and (not is_memorised or scan.surprise_in_words(members) >= least):
            topics.append(topic)
            is_taken[members] = True
    return topics[:MOST_TOPICS]


def topic_of(topics: Sequence[Topic], embeddings: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first topic that holds it, or -1."""
    owners = np.full(len(embeddings), -1)
    for index, topic in reversed(list(enumerate(topics))):
        owners[topic.depth(embeddings) > 0] = index
    return owners


def smallest_share(rows: int, earlier: int) -> float:
    """Estimate the least share of the `rows` that a topic must have to be found, beside that many `earlier` ones."""
    # Twice what would do if no earlier row came near it, since some do.
    needed = 2 * np.log(rows / _TOPIC_RISK) / np.log(1 + earlier / rows)
    return float(np.clip(needed / rows, 0.01, 1))
