"""A linear model of a text's tokens and token pairs, held as one table.

It is fastText's model (Joulin et al. 2017), distilled by matching logits (Ba and Caruana 2014). Its features are TF-IDF
weights of tokens and pairs, and the weighted mean of the encoder's token embeddings, which carries what is learnt over
to words that no text had.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ..base.texts import FEWEST_TEXTS
from ..inference.bert_weights import Affine
from ..inference.static_backend import PAIR_BUCKETS, PAIR_MULTIPLIER, pair_buckets
from .graph_writer import GraphWriter

_EMBEDDING_WIDTH = 64
_SOLVER_STEPS = 60
_TOLERANCE = 1e-3
# These were tuned on training rows of banking77, sst2 and thucnews.
_PENALTY = 0.3  # of the ridge regression on the teacher's logits
_OWN_WEIGHT = 0.5  # of a token's or a pair's own row, beside what its embedding gives it


class StaticTable(NamedTuple):
    """A text's logits are the sum of its tokens' and pairs' rows, over the root of its tokens' squared weights."""

    rows: np.ndarray  # [tokens + pairs + 1, outputs]. The last is zeros
    bias: np.ndarray  # [outputs]
    weights: np.ndarray  # [tokens]
    slots: np.ndarray  # [buckets]: each hashed pair's row
    max_length: int

    def save(self, path: Path, embeddings: np.ndarray, surprise: np.ndarray) -> None:
        """Write it for `StaticBackend`, with each token's part in a text's embedding and in its novelty."""
        np.savez(path, embeddings=embeddings.astype(np.float32), surprise=surprise, **self._asdict())

    def write(self, graph: GraphWriter, embeddings: np.ndarray | None = None) -> tuple[str, str, str]:
        """Add it to a graph with the usual inputs.

        Returns:
            The names of the logits, of any unit embeddings, and of the [rows, tokens] of flags for what is read.
        """
        real = graph("Min", "attention_mask", 1)
        place = graph("CumSum", real, 1)
        to_end = graph("Sub", graph("ReduceSum", real, [1]), place)
        head = self.max_length // 2
        is_near_an_end = graph("Or", graph("LessOrEqual", place, head), graph("Less", to_end, self.max_length - head))
        is_kept = graph("And", graph("Greater", real, 0), is_near_an_end)

        def neighbours(name: str) -> tuple[str, str]:
            return graph("Slice", name, [0], [-1], [1]), graph("Slice", name, [1], [2**31], [1])

        first, second = neighbours("input_ids")
        buckets = graph("Mod", graph("Add", graph("Mul", first, PAIR_MULTIPLIER), second), PAIR_BUCKETS)
        pairs = graph("Cast", graph("Gather", self.slots, buckets), to=TensorProto.INT64)
        is_read = graph("Concat", is_kept, graph("And", *neighbours(is_kept)), axis=1)
        terms = graph("Where", is_read, graph("Concat", "input_ids", pairs, axis=1), len(self.rows) - 1)
        total = graph("ReduceSum", graph("Gather", self.rows, terms), [1], keepdims=0)
        weights = graph("Where", is_kept, graph("Gather", self.weights, "input_ids"), 0.0)
        logits = graph("Add", graph("Div", total, graph("Max", graph("ReduceL2", weights, [1]), 1e-6)), self.bias)
        if embeddings is None:
            return logits, "", is_kept
        mean = graph("MatMul", graph("Unsqueeze", weights, [1]), graph("Gather", embeddings, "input_ids"))
        return logits, graph("LpNormalization", graph("Squeeze", mean, [1])), is_kept


class StaticFeatures:
    """TF-IDF over tokens and frequent pairs, and the mean of the tokens' pretrained embeddings under those weights.

    The embeddings carry what was learnt about one word over to others that no text had. A rare token is treated as
    one of those, so that the table does not show it.
    """

    def __init__(self, ids: list[np.ndarray], embeddings: np.ndarray, max_length: int) -> None:
        """`ids` are of the user's own texts, and `embeddings` is the encoder's [tokens, hidden]."""
        self.max_length = max_length
        centred = embeddings - embeddings.mean(0)
        self.embeddings = centred / np.linalg.norm(centred, axis=1).mean()
        text_counts = self.counts(ids).getnnz(0)
        text_counts[text_counts < FEWEST_TEXTS] = 0
        self.pairs = np.flatnonzero(text_counts[len(embeddings) :])
        self._columns = np.append(np.arange(len(embeddings)), len(embeddings) + self.pairs)
        self._recurring = np.flatnonzero(text_counts[self._columns])
        self.weights = (np.log((len(ids) + 1) / (text_counts[self._columns] + 1)) + 0.5).astype(np.float32)

    def _terms(self, ids: np.ndarray) -> np.ndarray:
        head = self.max_length // 2
        parts = [ids] if len(ids) <= self.max_length else [ids[:head], ids[head - self.max_length :]]
        return np.concatenate([*parts, *(len(self.embeddings) + pair_buckets(part[:-1], part[1:]) for part in parts)])

    def counts(self, ids: list[np.ndarray]) -> sparse.csr_matrix:
        """Count the terms of each text, as [texts, tokens + buckets]. A long text keeps its start and its end."""
        terms = [self._terms(row) for row in ids]
        texts = np.repeat(np.arange(len(ids)), [len(row) for row in terms])
        shape = len(ids), len(self.embeddings) + PAIR_BUCKETS
        return sparse.csr_matrix((np.ones(len(texts), np.float32), (texts, np.concatenate(terms))), shape)

    def __call__(self, ids: list[np.ndarray]) -> sparse.csr_matrix:
        """Return the [texts, tokens + pairs] that multiply the rows of a table."""
        counts = self.counts(ids)[:, self._columns]
        tokens = len(self.embeddings)
        norms = np.sqrt(counts[:, :tokens] @ self.weights[:tokens] ** 2).clip(min=1e-6)
        return sparse.diags(1 / norms) @ counts

    def _mean_embeddings(self, features: sparse.csr_matrix) -> np.ndarray:
        return (features @ sparse.diags(self.weights))[:, : len(self.embeddings)] @ self.embeddings

    def narrow_embeddings(self, ids: list[np.ndarray]) -> np.ndarray:
        """Project the tokens' embeddings on the directions in which these texts differ most, for topics and `embed`."""
        means = self._mean_embeddings(self(ids))
        return self.embeddings @ np.linalg.eigh(means.T @ means)[1][:, -_EMBEDDING_WIDTH:]

    def fit(self, features: sparse.csr_matrix, targets: np.ndarray) -> Affine:
        """Fit a ridge regression to [texts, outputs], and fold its two kinds of feature into one row for each term.

        scikit-learn would solve each output apart, and take the dense features as sparse ones, many times as slowly.
        """
        means = self._mean_embeddings(features)
        centre = means.mean(0)
        means -= centre
        terms = (features @ sparse.diags(_OWN_WEIGHT * self.weights))[:, self._recurring]

        def times_kernel(flat: np.ndarray) -> np.ndarray:
            dual = flat.reshape(targets.shape)
            return (means @ (means.T @ dual) + terms @ (terms.T @ dual) + _PENALTY * dual).ravel()

        kernel = LinearOperator((targets.size, targets.size), times_kernel, dtype=np.float32)
        centred = (targets - targets.mean(0)).astype(np.float32)
        dual = cg(kernel, centred.ravel(), rtol=_TOLERANCE, maxiter=_SOLVER_STEPS)[0].reshape(targets.shape)
        shared = means.T @ dual
        rows = np.pad(self.embeddings @ shared, ((0, len(self.pairs)), (0, 0)))
        rows[self._recurring] += _OWN_WEIGHT * (terms.T @ dual)
        return Affine(rows * self.weights[:, None], targets.mean(0) - centre @ shared)

    def table(self, linear: Affine) -> StaticTable:
        """Return a linear model of these features as a table."""
        rows = np.pad(linear.weight.astype(np.float32), ((0, 1), (0, 0)))
        slots = np.full(PAIR_BUCKETS, len(rows) - 1, np.int32)
        slots[self.pairs] = len(self.embeddings) + np.arange(len(self.pairs))
        weights = self.weights[: len(self.embeddings)]
        return StaticTable(rows, linear.bias.astype(np.float32), weights, slots, self.max_length)
