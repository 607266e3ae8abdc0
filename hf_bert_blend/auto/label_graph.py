"""Label diffusion over a nearest-neighbour graph (Zhou et al. 2004), for self-training and the labelling page."""

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

GRAPH_LAYERS = 2  # the top ones, whose token means make the graph. A lower one costs a point on banking77
ALPHA = 0.9  # the share of a row's value that passes to its neighbours in each step

_NEIGHBOURS = 10
_STEPS = 25
_EVEN_LABELS = 20  # with this many, the graph counts as much as a linear model does
_CHUNK_ROWS = 1000


def transition_matrix(vectors: Tensor) -> csr_array:
    """Link each row to and from its nearest neighbours by cosine. Each row of the sparse result adds up to 1."""
    count = len(vectors)
    vectors = F.normalize(vectors - vectors.mean(0))
    nearest = [(part @ vectors.T).topk(min(_NEIGHBOURS + 1, count)) for part in vectors.split(_CHUNK_ROWS)]
    weights = torch.cat([near.values[:, 1:] for near in nearest]).clamp(min=0.01) ** 3
    others = torch.cat([near.indices[:, 1:] for near in nearest])
    own = torch.arange(count).repeat_interleave(others.shape[1])
    links = csr_array((weights.flatten(), (own, others.flatten())), (count, count))
    links = links + links.T
    return (links / links.sum(1).clip(min=1e-12)[:, None]).astype("float32").tocsr()


def diffuse(transitions: csr_array, values: Tensor, alpha: float = ALPHA, steps: int = _STEPS) -> Tensor:
    """Draw each row of [rows, width] towards its neighbours'."""
    result = seeds = values.numpy()
    for _ in range(steps):
        result = (1 - alpha) * seeds + alpha * (transitions @ result)
    return torch.from_numpy(result)


def effective_labels(counts: Tensor) -> float:
    """Count the labels as if all were as common as a typical row's. One large `other` makes many count as few."""
    return float(counts.sum() ** 2 / counts.square().sum().clamp(min=1e-12))


def graph_weight(counts: Tensor) -> float:
    """Return how far to trust the graph, from 0 to 1. Many labels of like size are topics, which it follows."""
    labels = effective_labels(counts)
    return labels / (labels + _EVEN_LABELS)


def mixed_with_diffusion(scores: Tensor, diffused: Tensor, counts: Tensor, weight: float) -> Tensor:
    """Mix a linear model's [rows, labels] of scores with the labels that were diffused from `counts` rows of each."""
    # Each label gets the same total mass, so that one with few rows keeps its own cluster (Zhu et al. 2003).
    shares = diffused / diffused.sum(0).clamp(min=1e-12)
    shares = shares / shares.sum(1, keepdim=True).clamp(min=1e-12)
    # A label that has only its name, or a machine's rows, reaches nothing, and keeps the rows that it has.
    has_seeds = counts[scores.argmax(1), None] > 0
    return torch.where(has_seeds, (1 - weight) * scores + weight * shares, scores)
