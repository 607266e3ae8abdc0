"""Active learning, by greedy facility location. It picks uncertain rows, spread over the common kinds of text."""

from typing import NamedTuple

import numpy as np

_POOL = 4000
_MOST_CHOSEN = 2000
_RANDOM_ROW_STEP = 3  # every third row that `review` asks for is random, and can score the model
_NEAR_DUPLICATE_SIMILARITY = 0.95
_EXPLORATION = 0.1  # added to each row's uncertainty, so that confident regions are visited too


class Order(NamedTuple):
    rows: list[int]
    twins: dict[int, int]  # a near-duplicate, and the earlier row that it repeats


def review_order(embeddings: np.ndarray, uncertainty: np.ndarray) -> Order:
    """Each pick is the row that best stands for the uncertain rows which no earlier pick stands for.

    Args:
        embeddings: [rows, hidden].
        uncertainty: [rows], from 0 to 1.
    """
    by_uncertainty = np.argsort(-uncertainty, kind="stable")
    # Copies of one text would crowd the pool, and count as many rows.
    _, first, same = np.unique(embeddings[by_uncertainty].round(3), axis=0, return_index=True, return_inverse=True)
    twins = {
        int(by_uncertainty[at]): int(by_uncertainty[own]) for at, own in enumerate(first[same.ravel()]) if at != own
    }
    distinct = by_uncertainty[np.sort(first)]
    pool = distinct[:_POOL]
    vectors = embeddings[pool].astype(np.float32)
    # Some encoders put all texts close together. A few rows have no mean worth taking off.
    vectors -= vectors.sum(0) / (len(vectors) + 2)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    similarity = np.maximum(vectors @ vectors.T, 0) ** 2
    weights = (uncertainty[pool] + _EXPLORATION).astype(np.float32)
    covered = np.zeros(len(pool), np.float32)
    gains = similarity @ weights * weights
    chosen = list[int]()
    while len(chosen) < _MOST_CHOSEN and gains.max() >= 0:
        # Lazy greedy: a row's gain only falls as others are picked, so only the leader's is brought up to date.
        row = int(gains.argmax())
        gains[row] = np.maximum(similarity[row] - covered, 0) @ weights * weights[row]
        if gains.argmax() == row:
            chosen.append(int(pool[row]))
            covered = np.maximum(covered, similarity[row])
            gains[row] = -1
            repeats = (similarity[row] >= _NEAR_DUPLICATE_SIMILARITY**2) & (gains >= 0)
            twins |= dict.fromkeys(pool[repeats].tolist(), chosen[-1])
            gains[repeats] = -1
    taken = {*chosen, *twins}
    return Order([*chosen, *(row for row in distinct.tolist() if row not in taken), *twins], twins)


class Picks(NamedTuple):
    """Each field holds row indexes."""

    order: list[int]
    drawn: list[int]  # those of them that are random
    drawn_and_known: list[int]  # rows that the draw fell on and that have a label already
    twins: dict[int, int]


def choose_rows(
    keys: np.ndarray,
    is_known: np.ndarray,
    embeddings: np.ndarray,
    uncertainty: np.ndarray,
    count: int | None,
    only_random: bool,
) -> Picks:
    """`count` rows to label, or all of them: `review_order`'s, with random rows at even steps among them.

    The random rows are those with the lowest `keys`, which are hashes. Each round so carries on the last one's sample,
    and an earlier pick that falls in it is fair after all. Without those, what is left to draw from would be too easy.
    """
    step = 1 if only_random else _RANDOM_ROW_STEP
    distinct = np.unique(keys, return_index=True)[1]
    fresh = distinct[~is_known[distinct]]
    drawn = fresh[: min(count or len(fresh), len(fresh)) // step].tolist()
    in_sample = distinct[: np.searchsorted(keys[distinct], keys[drawn[-1]])] if drawn else distinct[:0]
    drawn_and_known = in_sample[is_known[in_sample]].tolist()
    if only_random:
        return Picks(drawn, drawn, drawn_and_known, {})

    drawn_with = dict(zip(keys[drawn].tolist(), drawn, strict=True))
    twins = {row: drawn_with[key] for row, key in enumerate(keys.tolist()) if drawn_with.get(key, row) != row}
    rest = np.flatnonzero(~is_known & ~np.isin(keys, keys[drawn])).tolist()
    found = review_order(embeddings[rest], uncertainty[rest]) if rest else Order([], {})
    order = [*(rest[row] for row in found.rows), *twins]
    for number, row in enumerate(drawn, 1):
        order.insert(number * step - 1, row)
    twins |= {rest[row]: rest[twin] for row, twin in found.twins.items()}
    return Picks([*order, *np.flatnonzero(is_known).tolist()][:count], drawn, drawn_and_known, twins)
