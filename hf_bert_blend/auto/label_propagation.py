"""Label propagation over a nearest-neighbour graph."""

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from ..base.recipe import current_recipe

_CHUNK_ROWS = 1000
_DIFFUSION_STEPS = 25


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
    return links / links.sum(1).clip(min=1e-12)[:, None]


def smooth(transitions: csr_array, values: Tensor, clamped: int = 0) -> Tensor:
    """[rows, width], each row drawn towards its neighbours'. The first `clamped` rows stay as they are."""
    recipe = current_recipe()
    result = own = values.numpy()
    for _ in range(recipe.propagation_steps):
        result = (1 - recipe.propagation_alpha) * own + recipe.propagation_alpha * (transitions @ result)
        result[:clamped] = own[:clamped]
    return torch.from_numpy(result).float()


def mass_normalised(reach: Tensor) -> Tensor:
    """[rows, labels] of shares. Each label first gets the same total, so that one with few rows keeps its own."""
    reach = reach / reach.sum(0).clamp(min=1e-12)
    return reach / reach.sum(1, keepdim=True).clamp(min=1e-12)


def effective_labels(counts: Tensor) -> float:
    """Their number, were they all as common as a typical row's. One large `other` makes many labels count as few."""
    return float(counts.sum() ** 2 / counts.square().sum().clamp(min=1e-12))


def diffusion_weight(counts: Tensor) -> float:
    """Of diffused labels, beside a linear model's. Many labels of like size are topics, which the graph follows."""
    labels = effective_labels(counts)
    return labels / (labels + current_recipe().diffusion_labels)


def diffuse_labels(vectors: Tensor, known: Tensor) -> Tensor:
    """[rows, labels] of shares, from the graph alone. `known` is [labelled, labels], for the first rows."""
    recipe = current_recipe()
    transitions = transition_matrix(vectors, recipe.graph_neighbours).astype("float32").tocsr()
    reach = seeds = F.pad(known, (0, 0, 0, len(vectors) - len(known))).numpy()
    for _ in range(_DIFFUSION_STEPS):
        reach = seeds + recipe.diffusion_alpha * (transitions @ reach)
    return torch.cat([known, mass_normalised(torch.from_numpy(reach))[len(known) :]])
