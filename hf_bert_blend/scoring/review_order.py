"""Which rows to label next: those that the model is unsure of, spread over the kinds of text that are common."""

from typing import NamedTuple

import numpy as np

_POOL, _MOST_CHOSEN, _NEAR_DUPLICATE, _CURIOSITY = 4000, 2000, 0.95, 0.1


class Order(NamedTuple):
    rows: list[int]
    twins: dict[int, int]  # a near-duplicate, and the earlier row that it repeats


def review_order(embeddings: np.ndarray, uncertainty: np.ndarray) -> Order:
    """Each pick is the row that best stands for the uncertain rows which no earlier pick stands for."""
    by_doubt = np.argsort(-uncertainty, kind="stable")
    # Copies of one text would crowd the pool, and count as many rows.
    _, first, same = np.unique(embeddings[by_doubt].round(3), axis=0, return_index=True, return_inverse=True)
    twins = {int(by_doubt[at]): int(by_doubt[own]) for at, own in enumerate(first[same.ravel()]) if at != own}
    distinct = by_doubt[np.sort(first)]
    pool = distinct[:_POOL]
    vectors = embeddings[pool].astype(np.float32)
    # Some encoders put all texts close together. A few rows have no mean worth taking off.
    vectors -= vectors.sum(0) / (len(vectors) + 2)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    likeness = np.maximum(vectors @ vectors.T, 0) ** 2
    weights, covered = (uncertainty[pool] + _CURIOSITY).astype(np.float32), np.zeros(len(pool), np.float32)
    worth, chosen = likeness @ weights * weights, list[int]()
    while len(chosen) < _MOST_CHOSEN and worth.max() >= 0:
        # A row's worth only falls as others are picked, so only the leader's is brought up to date.
        row = int(worth.argmax())
        worth[row] = np.maximum(likeness[row] - covered, 0) @ weights * weights[row]
        if worth.argmax() == row:
            chosen.append(int(pool[row]))
            covered, worth[row] = np.maximum(covered, likeness[row]), -1
            repeats = (likeness[row] >= _NEAR_DUPLICATE**2) & (worth >= 0)
            twins |= dict.fromkeys(pool[repeats].tolist(), chosen[-1])
            worth[repeats] = -1
    taken = {*chosen, *twins}
    return Order([*chosen, *(row for row in distinct.tolist() if row not in taken), *twins], twins)
