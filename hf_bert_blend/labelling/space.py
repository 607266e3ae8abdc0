"""The vectors that the live model works on, and what is known of the pool's shape before any label."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..auto.label_graph import ALPHA, GRAPH_LAYERS, diffuse, transition_matrix

_LIVE_WIDTH = 384  # principal components. 256 loses half a point on intents
_SMOOTHING_ALPHA = 0.7
_SMOOTHING_STEPS = 10
_HERDING_SHARPNESS = 6  # the power on cosine similarity


def _joined(blocks: Tensor, centre: Tensor) -> Tensor:
    return F.normalize(blocks.float() - centre, dim=2).flatten(1)


class Space:
    """A projection that is fitted to the pool: the first rows read. It never changes.

    Throughout, `blocks` is [rows, layers, hidden], the token means of a few layers.

    Attributes:
        pool: [pool], the indexes of its texts.
        vectors: [pool, width], each of length 1.
        smoothed: The top layers alone, drawn towards their neighbours', so that a topic's texts lie closer together.
        kernel: [pool, pool], how well one text stands for another, from 0 to 1.
        diffusion: [pool, pool], how much of one text's label reaches another over the graph of neighbours.
    """

    def __init__(self, pool: np.ndarray, blocks: Tensor) -> None:
        self.pool = pool
        self._centre = blocks.float().mean(0)
        joined = _joined(blocks, self._centre)
        # A randomised range finder with a generator of its own: `svd_lowrank` would draw from the caller's.
        basis = torch.randn(joined.shape[1], min(_LIVE_WIDTH, *joined.shape), generator=torch.Generator())
        for _ in range(3):
            basis = torch.linalg.qr(joined.T @ (joined @ basis)).Q
        self._basis = basis
        self.vectors = self.project(blocks)
        self.gram = self.vectors.T @ self.vectors
        topics = F.normalize(joined[:, : GRAPH_LAYERS * blocks.shape[2]])
        transitions = transition_matrix(topics)
        self.smoothed = F.normalize(diffuse(transitions, topics, _SMOOTHING_ALPHA, _SMOOTHING_STEPS))
        self.kernel = (self.smoothed @ self.smoothed.T).clamp_(min=0).pow_(_HERDING_SHARPNESS)
        # `diffuse` in closed form, so that a refit only adds up rows of it.
        system = torch.eye(len(pool)) - ALPHA * torch.from_numpy(transitions.toarray())
        self.diffusion = torch.linalg.inv(system).T.contiguous()

    def project(self, blocks: Tensor) -> Tensor:
        """[rows, width]."""
        return F.normalize(_joined(blocks, self._centre) @ self._basis)

    def project_names(self, blocks: Tensor) -> Tensor:
        """Names are all unlike sentences in the same way, so they have their own mean taken off."""
        return F.normalize(_joined(blocks, blocks.float().mean(0)) @ self._basis)
