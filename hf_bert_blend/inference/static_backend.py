"""A static export's table, summed by sparse products. Its ONNX graph gives the same, in twice the time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..io.storage.folder import read_arrays
from .backends import Batch, Batches

# Saved tables were hashed with these.
PAIR_BUCKETS = 262_139  # a prime
PAIR_MULTIPLIER = 40_503


def pair_buckets(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * PAIR_MULTIPLIER + second) % PAIR_BUCKETS


def _weighted_sums(table: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum rows of a table into [texts, width]. `rows` and `weights` are [texts, terms]."""
    from scipy.sparse import csr_array

    bounds = np.arange(len(rows) + 1) * rows.shape[1]
    return csr_array((weights.ravel(), rows.ravel(), bounds), (len(rows), len(table))) @ table


class StaticBackend:
    """Runs a static export from its table. `StaticTable` says what the arrays are."""

    batch_tokens = 32_768
    spare_tokens = 4096.0

    def __init__(self, path: Path, temperature: float) -> None:
        arrays = read_arrays(path)
        self._rows = arrays["rows"] / np.float32(temperature)
        self._bias = arrays["bias"] / np.float32(temperature)
        self._weights = arrays["weights"]
        self._slots = arrays["slots"]
        self._embeddings = arrays["embeddings"]
        self._surprise = arrays["surprise"]
        self._max_length = int(arrays["max_length"])

    def _run_one(self, batch: Batch, outputs: Sequence[str]) -> list[np.ndarray]:
        ids = batch["input_ids"]
        is_kept = batch["attention_mask"] > 0
        if ids.shape[1] > self._max_length:
            place = is_kept.cumsum(1)
            head = self._max_length // 2
            is_kept &= (place <= head) | (place[:, -1:] - place < self._max_length - head)
        weights = self._weights[ids] * is_kept

        def logits() -> np.ndarray:
            terms = np.hstack([ids, self._slots[pair_buckets(ids[:, :-1], ids[:, 1:])]])
            is_read = np.hstack([is_kept, is_kept[:, :-1] & is_kept[:, 1:]])
            total = _weighted_sums(self._rows, terms, is_read / _norms(weights))
            total += self._bias
            return total

        def embeddings() -> np.ndarray:
            total = _weighted_sums(self._embeddings, ids, weights)
            total /= _norms(total)
            return total

        def novelty() -> np.ndarray:
            return (self._surprise[ids] * is_kept).sum(1, np.float64) / is_kept.sum(1).clip(min=1)

        return [{"logits": logits, "embeddings": embeddings, "novelty": novelty}[name]() for name in outputs]

    def run(self, batches: Batches, outputs: Sequence[str]) -> list[list[np.ndarray]]:
        return [self._run_one(batch(), outputs) for batch in batches]


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-6)[:, None]
