"""The order in which `review` asks for a file's rows: herding's picks, with random rows among them."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from .herding import POOL_ROWS, herd

_MOST_PICKS = 1000  # the other rows follow by their uncertainty
_RANDOM_STEP = 3  # every third row is random, and can score the model
_SHARPNESS = 3  # the power on cosine similarity
_NEAR_DUPLICATE_SIMILARITY = 0.95


class ReviewOrder(NamedTuple):
    """Each field holds row indexes."""

    order: list[int]
    drawn: list[int]  # those of them that are random
    drawn_and_known: list[int]  # rows that the draw fell on and that have a label already
    twins: dict[int, int]  # a near-duplicate, and the earlier row that it repeats


def _herded(
    rows: np.ndarray, embeddings: np.ndarray, uncertainty: np.ndarray, count: int
) -> tuple[list[int], dict[int, int]]:
    """Put `rows` in order, and take out the near-duplicates of the first `count`."""
    rows = rows[np.argsort(-uncertainty[rows], kind="stable")]
    pool = rows[:POOL_ROWS]
    vectors = embeddings[pool].astype(np.float32)
    # Some encoders put all texts close together. A few rows have no mean worth taking off.
    vectors -= vectors.sum(0) / (len(vectors) + 2)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    kernel = (vectors @ vectors.T).clip(0, 1) ** _SHARPNESS
    is_settled = np.zeros(len(pool), bool)
    picks = []
    twins: dict[int, int] = {}
    places = herd(kernel, uncertainty[pool], is_settled, np.zeros_like(is_settled), is_batch=True)
    for place in islice(places, count):
        picks.append(int(pool[place]))
        is_twin = (kernel[place] >= _NEAR_DUPLICATE_SIMILARITY**_SHARPNESS) & ~is_settled
        twins |= dict.fromkeys(pool[is_twin].tolist(), picks[-1])
        is_settled |= is_twin
    return picks + rows[~np.isin(rows, pool[is_settled])].tolist(), twins


def review_order(
    keys: np.ndarray,
    is_known: np.ndarray,
    embeddings: np.ndarray,
    uncertainty: np.ndarray,
    count: int | None = None,
    only_random: bool = False,
) -> ReviewOrder:
    """Choose `count` rows to label, or put all in order. Near-duplicates and known rows come last.

    The random rows are those with the lowest `keys`, which are hashes. Each round so carries on the last one's sample,
    and an earlier pick that falls in it is fair after all. Without those, what is left to draw from would be too easy.
    """
    count = count or len(keys)
    _, distinct, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    fresh = distinct[~is_known[distinct]]
    drawn = fresh[: min(count, len(fresh)) // (1 if only_random else _RANDOM_STEP)].tolist()
    sample = distinct[keys[distinct] < keys[drawn[-1]]] if drawn else distinct[:0]
    drawn_and_known = sample[is_known[sample]].tolist()
    if only_random:
        return ReviewOrder(drawn, drawn, drawn_and_known, {})

    picks = min(count - len(drawn), _MOST_PICKS)
    order, twins = _herded(fresh[len(drawn) :], embeddings, uncertainty, picks)
    twins |= {row: first for row, first in enumerate(distinct[copy_of].tolist()) if row != first and not is_known[row]}
    order += [*twins, *np.flatnonzero(is_known).tolist()]
    for number, row in enumerate(drawn, 1):
        order.insert(number * _RANDOM_STEP - 1, row)
    return ReviewOrder(order[:count], drawn, drawn_and_known, twins)
