"""A stream of predictions held against earlier rows, for new topics. `predict` and `summarise` share it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base.texts import Text, shown, text_key
from ..io.other_label import is_labelled
from ..stats.clustering import keywords, typical
from ..stats.new_topics import FEWEST_ROWS, MOST_ROWS, Sample, Topic, find_topics, topic_of
from ..stats.out_of_distribution import standardised
from .kept_rows import kept_embeddings, kept_training
from .predictor import Predictor

_EXAMPLES = 5
_KEPT_CHARACTERS = 2000


class Found(NamedTuple):
    topic: Topic
    share: float  # of the sample
    keywords: list[str]
    examples: list[str]


class _Row(NamedTuple):
    text: str
    embedding: np.ndarray
    label: int
    certainty: float


class RowSample:
    """Of all the texts that are added, the distinct ones with the lowest keys. Keys are hashes, so that is random."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.rows: dict[int, _Row] = {}
        self.is_memorised = False
        self._highest = np.inf

    @classmethod
    def kept(cls, predictor: Predictor, most_read: int = MOST_ROWS) -> "RowSample":
        """Sample the training rows. Where the folder lacks their embeddings, up to `most_read` are read again."""
        sample = cls(predictor)
        rows = kept_training(predictor)
        rows = rows and rows.select(np.flatnonzero(~is_labelled(rows, predictor.other)))
        results = predictor.results() if rows else {}
        if not rows or results.get("from_names"):
            return sample
        sample.is_memorised = "settings" not in results or bool(results["settings"].get("steps", 1))
        if known := kept_embeddings(predictor.folder):
            rows = rows.select(np.flatnonzero(np.isin(rows.keys, list(known)))).sample(MOST_ROWS)
            embeddings = np.array([known[key] for key in rows.keys.tolist()])
        else:
            rows = rows.sample(most_read)
            embeddings = predictor.logits(rows.texts(), "embeddings", is_whole=True)
        if rows:
            sample._keep(rows.texts(), embeddings, rows.targets(predictor.labels), np.ones(len(rows)))
        return sample

    def add(self, texts: Sequence[Text], logits: np.ndarray, novelty: np.ndarray, embeddings: np.ndarray) -> None:
        if new := [row for row, key in enumerate(map(text_key, texts)) if key < self._highest and key not in self.rows]:
            answers = self.predictor.answers(logits[new])
            certainty = 1 - self.predictor.uncertainty(logits[new], novelty[new])
            self._keep([texts[row] for row in new], embeddings[new], answers.predicted, certainty)

    def _keep(self, texts: Sequence[Text], embeddings: np.ndarray, targets: np.ndarray, certainty: np.ndarray) -> None:
        # Of several labels, the first. `Task.topics` takes the rarest, which differs from one file to the next.
        labels = (targets.argmax(1) + 1) * targets.any(1) if targets.ndim == 2 else self.predictor.task.topics(targets)
        for row, (text, vector) in enumerate(zip(texts, standardised(embeddings), strict=True)):
            sampled = _Row(shown(text, _KEPT_CHARACTERS), vector.astype(np.float16), labels[row], certainty[row])
            self.rows.setdefault(text_key(text), sampled)
        if len(self.rows) > MOST_ROWS:
            self.rows = {key: self.rows[key] for key in sorted(self.rows)[:MOST_ROWS]}
            self._highest = max(self.rows)

    def _sample(self, keys: list[int]) -> tuple[Sample, np.ndarray]:
        texts, *arrays = zip(*(self.rows[key] for key in keys), strict=True)
        embeddings, labels, certainty = map(np.array, arrays)
        return Sample(texts, embeddings, labels), certainty

    def searchable(self, earlier: "RowSample") -> list[int]:
        """List the keys of the rows that could be new, or none if either side has too few."""
        keys = sorted(self.rows.keys() - earlier.rows.keys())
        return keys if min(len(keys), len(earlier.rows)) >= FEWEST_ROWS else []

    def new_topics(self, earlier: "RowSample") -> list[Found]:
        """Find the topics that `earlier` lacks, each with its keywords and its most typical texts."""
        if not (keys := self.searchable(earlier)):
            return []
        now, certainty = self._sample(keys)
        before = earlier._sample(sorted(earlier.rows))[0]
        topics = find_topics(now, before, certainty, earlier.is_memorised)
        if not topics:
            return []
        topic = topic_of(topics, now.embeddings)
        groups = [np.flatnonzero(topic == index) for index in range(len(topics))]
        texts = [[str(now.texts[row]) for row in group.tolist()] for group in (*groups, np.flatnonzero(topic < 0))]
        words = keywords([*texts[:-1], [*texts[-1], *map(str, before.texts)]])
        described = []
        for own, group, members, terms in zip(topics, groups, texts, words, strict=False):
            examples = typical(now.embeddings[group] - own.origin, _EXAMPLES)
            described.append(Found(own, len(group) / len(self.rows), terms, [shown(members[row]) for row in examples]))
        return described
