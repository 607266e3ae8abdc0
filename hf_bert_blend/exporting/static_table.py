"""A linear model of a text's tokens and token pairs, held as one table. docs/speed.md gives the method."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto
from scipy import sparse

from ..base.texts import FEWEST_TEXTS
from ..inference.static_backend import PAIR_BUCKETS, PAIR_MULTIPLIER, pair_buckets
from .graph_writer import GraphWriter

_EMBEDDING_WIDTH = 64
_SOLVER_STEPS = 60
_TOLERANCE = 1e-3
# These were tuned on training rows of banking77, sst2 and thucnews.
_STATIC_PENALTY = 0.3  # of the ridge regression on the teacher's logits
_STATIC_OWN_WEIGHT = 0.5  # of a token's or a pair's own row, beside what its embedding gives it


class StaticTable(NamedTuple):
    """A text's logits are the sum of its tokens' and pairs' rows, over the root of its tokens' squared weights."""

    rows: np.ndarray  # [tokens + pairs + 1, outputs]. The last is zeros
    bias: np.ndarray  # [outputs]
    weights: np.ndarray  # [tokens]
    slots: np.ndarray  # [buckets]: each hashed pair's row
    max_length: int

    def mapped(self, scale: np.ndarray | float, shift: np.ndarray | float = 0) -> "StaticTable":
        """With `scale * logits + shift` as its logits."""
        return self._replace(rows=self.rows * scale, bias=self.bias * scale + shift)

    def save(self, path: Path, embeddings: np.ndarray, surprise: np.ndarray) -> None:
        """For `StaticBackend`, with each token's part in a text's embedding and in its novelty."""
        arrays = self._replace(rows=self.rows.astype(np.float32), bias=self.bias.astype(np.float32))._asdict()
        np.savez(path, embeddings=embeddings.astype(np.float32), surprise=surprise, **arrays)

    def write(self, graph: GraphWriter, embeddings: np.ndarray | None = None) -> tuple[str, str]:
        """Add it to a graph with the usual inputs. Returns the names of the logits and of any unit embeddings."""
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
        total = graph("ReduceSum", graph("Gather", self.rows.astype(np.float32), terms), [1], keepdims=0)
        weights = graph("Where", is_kept, graph("Gather", self.weights, "input_ids"), 0.0)
        logits = graph("Add", graph("Div", total, graph("Max", graph("ReduceL2", weights, [1]), 1e-6)), self.bias)
        if embeddings is None:
            return logits, ""
        mean = graph("MatMul", graph("Unsqueeze", weights, [1]), graph("Gather", embeddings, "input_ids"))
        return logits, graph("LpNormalization", graph("Squeeze", mean, [1]))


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
        tokens, pairs = self.counts(ids)
        having = [np.bincount(part.indices, minlength=part.shape[1]) for part in (tokens, pairs)]
        self.pairs = np.flatnonzero(having[1] >= FEWEST_TEXTS)
        frequencies = np.concatenate([having[0] * (having[0] >= FEWEST_TEXTS), having[1][self.pairs]])
        self.recurs = frequencies > 0
        self.weights = (np.log((len(ids) + 1) / (frequencies + 1)) + 0.5).astype(np.float32)

    def counts(self, ids: list[np.ndarray]) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        """[texts, tokens] and [texts, buckets]. A long text keeps its start and its end."""
        lengths = np.array([len(row) for row in ids])
        flat = np.concatenate(ids)
        text = np.repeat(np.arange(len(ids)), lengths)
        to_end = lengths.cumsum()[text] - 1 - np.arange(len(flat))
        head = self.max_length // 2
        is_kept = (lengths[text] - to_end <= head) | (to_end < self.max_length - head)
        is_pair = is_kept[:-1] & is_kept[1:] & (to_end[:-1] > 0)
        buckets = pair_buckets(flat[:-1], flat[1:])

        def counted(rows: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_matrix:
            return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (len(ids), width))

        tokens = counted(text[is_kept], flat[is_kept], len(self.embeddings))
        return tokens, counted(text[:-1][is_pair], buckets[is_pair], PAIR_BUCKETS)

    def __call__(self, ids: list[np.ndarray]) -> sparse.csr_matrix:
        """[texts, tokens + pairs]: what multiplies each row of a table, had it no weights."""
        tokens, pairs = self.counts(ids)
        norms = np.sqrt(tokens @ self.weights[: tokens.shape[1]] ** 2).clip(min=1e-6)
        return sparse.diags(1 / norms) @ sparse.hstack([tokens, pairs[:, self.pairs]], "csr")

    def narrow_embeddings(self, features: sparse.csr_matrix) -> np.ndarray:
        """[tokens, width]: along the directions in which these texts differ most, for topics and `embed`."""
        means = self._means(features @ sparse.diags(self.weights))
        directions = np.linalg.eigh(means.T @ means)[1][:, -_EMBEDDING_WIDTH:]
        return self.embeddings @ directions

    def _means(self, weighted: sparse.csr_matrix) -> np.ndarray:
        return weighted[:, : len(self.embeddings)] @ self.embeddings

    def fit(self, features: sparse.csr_matrix, targets: np.ndarray) -> StaticTable:
        """Ridge regression on [texts, outputs], by conjugate gradients on its dual."""
        terms = (features @ sparse.diags(self.weights)).tocsr()
        means = self._means(terms)
        centre = means.mean(0)
        means -= centre
        used = np.flatnonzero(self.recurs)
        terms = _STATIC_OWN_WEIGHT * terms[:, used]
        transposed = terms.T.tocsr()
        mean = targets.mean(0)
        residual = (targets - mean).astype(np.float32)
        dual = np.zeros_like(residual)
        direction = residual.copy()
        first = size = (residual**2).sum(0)
        for _ in range(_SOLVER_STEPS):
            change = means @ (means.T @ direction) + terms @ (transposed @ direction)
            change += _STATIC_PENALTY * direction
            step = size / np.maximum((direction * change).sum(0), 1e-20)
            dual += step * direction
            residual -= step * change
            size, earlier = (residual**2).sum(0), size
            if (size <= _TOLERANCE**2 * first).all():
                break
            direction = residual + size / np.maximum(earlier, 1e-20) * direction

        shared = means.T @ dual
        rows = np.zeros((len(self.weights) + 1, targets.shape[1]), np.float32)
        rows[: len(self.embeddings)] = self.embeddings @ shared
        rows[used] += _STATIC_OWN_WEIGHT * (transposed @ dual)
        rows[:-1] *= self.weights[:, None]
        slots = np.full(PAIR_BUCKETS, len(rows) - 1, np.int32)
        slots[self.pairs] = len(self.embeddings) + np.arange(len(self.pairs))
        bias = (mean - centre @ shared).astype(np.float32)
        return StaticTable(rows, bias, self.weights[: len(self.embeddings)], slots, self.max_length)


def static_logits(table: StaticTable, features: sparse.csr_matrix) -> np.ndarray:
    """[texts, outputs], as the graph gives them."""
    return features @ table.rows[:-1] + table.bias
