"""Label propagation over a nearest-neighbour graph."""

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from ..recipe import current_recipe

_CHUNK_ROWS = 1000


def transition_matrix(vectors: Tensor, neighbours: int) -> csr_array:
    """[rows, rows], sparse: each row's links to and from its nearest neighbours by cosine, adding up to 1."""
    count = len(vectors)
    vectors = F.normalize(vectors - vectors.mean(0))
    nearest = [(part @ vectors.T).topk(min(neighbours + 1, count)) for part in vectors.split(_CHUNK_ROWS)]
    weights = torch.cat([found.values[:, 1:] for found in nearest]).clamp(min=0.01) ** 3
    others = torch.cat([found.indices[:, 1:] for found in nearest])
    own = torch.arange(count).repeat_interleave(others.shape[1])
    links = csr_array((weights.flatten(), (own, others.flatten())), (count, count))
    links = links + links.T
    return links / links.sum(1)[:, None]


def propagate_labels(vectors: Tensor, probabilities: Tensor, clamped: int) -> Tensor:
    """Draw each row's probabilities towards those of its neighbours.

    Args:
        vectors: [rows, width].
        probabilities: [rows, labels].
        clamped: This many rows at the start have true labels, which stay.

    Returns:
        [rows, labels].
    """
    recipe = current_recipe()
    transitions = transition_matrix(vectors, recipe.propagation_neighbours)
    result = own = probabilities.numpy()
    for _ in range(recipe.propagation_steps):
        result = (1 - recipe.propagation_alpha) * own + recipe.propagation_alpha * (transitions @ result)
        result[:clamped] = own[:clamped]
    return torch.from_numpy(result).float()
