"""Batches with a budget of tokens."""

import numpy as np


def token_batches(lengths: np.ndarray, budget: int, most_padding: float = np.inf) -> list[np.ndarray]:
    """Group rows of similar length, the longest first.

    Args:
        lengths: [rows], in tokens.
        budget: The most tokens in a padded batch. A longer row gets a batch to itself.
        most_padding: The most tokens in a batch that may be padding.

    Returns:
        Each batch's row indexes.
    """
    order = np.argsort(-lengths, kind="stable")
    lengths = lengths[order].clip(min=1)
    batches = []
    start = 0
    while start < len(order):
        fitting = lengths[start : start + max(budget // lengths[start], 1)]
        end = start + int(((fitting[0] - fitting).cumsum() <= most_padding).sum())
        batches.append(order[start:end])
        start = end
    return batches
