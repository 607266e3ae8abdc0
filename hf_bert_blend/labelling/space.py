"""The vectors that the live model works on, and what is known of the pool's shape before any label."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn import functional as F

from ..auto.label_graph import GRAPH_LAYERS, diffuse, transition_matrix

_WIDTH = 384  # principal components. 256 loses half a point on intents
_SMOOTHING_ALPHA = 0.7
_SMOOTHING_STEPS = 10
_SHARPNESS = 6  # the power on the smoothed vectors' cosine similarity


def _joined(blocks: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(blocks.float() - centre, dim=2).flatten(1)


class Space:
    """A project's texts, in a projection that is fitted to the pool: the first of them that were read.

    Throughout, `blocks` is [rows, layers, hidden], the token means of a few layers.

    Attributes:
        pool: [pool], the indexes of its texts.
        vectors: [texts, width], each of length 1 once `is_read` marks it.
        transitions: [pool, pool], the graph of neighbours.
        smoothed: The pool's top layers, drawn towards their neighbours', so that a topic's texts lie closer together.
        kernel: [pool, pool], for herding.
    """

    def __init__(self, pool: list[int], blocks: Tensor, text_count: int) -> None:
        self.pool = np.array(pool)
        self._centre = blocks.float().mean(0)
        joined = _joined(blocks, self._centre)
        self._basis = torch.from_numpy(randomized_svd(joined.numpy(), _WIDTH, n_iter=2, random_state=0)[2]).T
        self.vectors = torch.zeros(text_count, self._basis.shape[1])
        self.is_read = np.zeros(text_count, bool)
        self.add(pool, blocks)
        self.pool_vectors = self.vectors[pool]
        self.gram = self.pool_vectors.T @ self.pool_vectors
        topics = F.normalize(joined[:, : GRAPH_LAYERS * blocks.shape[2]])
        self.transitions = transition_matrix(topics)
        self.smoothed = F.normalize(diffuse(self.transitions, topics, _SMOOTHING_ALPHA, _SMOOTHING_STEPS))
        self.kernel = (self.smoothed @ self.smoothed.T).clamp_(0, 1).pow_(_SHARPNESS).numpy()

    def add(self, indexes: list[int], blocks: Tensor) -> None:
        self.vectors[indexes] = self.project(blocks)
        self.is_read[indexes] = True

    def project(self, blocks: Tensor) -> Tensor:
        return F.normalize(_joined(blocks, self._centre) @ self._basis)

    def project_names(self, blocks: Tensor) -> Tensor:
        """Project labels' names. They are all unlike sentences in the same way, so their own mean is taken off."""
        return F.normalize(_joined(blocks, blocks.float().mean(0)) @ self._basis)
