"""Which rows to label next, on the page and in `review`: uncertainty herding (Bae et al. 2025)."""

from collections.abc import Iterator

import numpy as np

POOL_ROWS = 4000  # the kernel takes memory by the square of this

_CANDIDATES = 400
_EXPLORATION = 0.15  # added to each row's uncertainty, so that confident regions are visited too


def herd(
    kernel: np.ndarray, uncertainty: np.ndarray, is_settled: np.ndarray, is_reserved: np.ndarray, is_batch: bool = False
) -> Iterator[int]:
    """Pick, again and again, the row that best stands for the uncertain rows which no settled row stands for.

    With few answers nothing is stood for, so the picks cover the data. Later only the uncertain rows are left.

    Args:
        kernel: [pool, pool], how well one row stands for another, from 0 to 1.
        uncertainty: [pool], from 0 to 1.
        is_settled: [pool]. Each pick is set in it, and the caller may set more between picks.
        is_reserved: [pool]. These are never picked, and stand for no other row.
        is_batch: The model will not learn between picks. A row's own uncertainty then counts too.

    Yields:
        Places in the pool.
    """
    weights = uncertainty.astype(np.float32) + _EXPLORATION
    covered = np.zeros_like(weights)
    is_counted = is_reserved.copy()
    while len(free := np.flatnonzero(~(is_settled | is_reserved))):
        for place in np.flatnonzero(is_settled & ~is_counted):
            covered = np.maximum(covered, kernel[place])
        is_counted |= is_settled
        chances = (weights * (1.01 - covered))[free]
        generator = np.random.default_rng(is_settled.sum())
        candidates = generator.choice(free, min(_CANDIDATES, len(free)), replace=False, p=chances / chances.sum())
        coverage = kernel[candidates]
        gains = np.maximum(coverage, covered, out=coverage) @ weights - covered @ weights
        place = candidates[(gains * weights[candidates] if is_batch else gains).argmax()]
        is_settled[place] = True
        yield int(place)
