"""Linear models on frozen features."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


class Linear(NamedTuple):
    weight: Tensor  # [features, outputs]
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


Fit = Callable[[Tensor, Tensor], Linear]


def _penalised_solve(features: Tensor, right: Tensor, penalty: float) -> Tensor:
    gram = features.T @ features + penalty * torch.eye(features.shape[1])
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


def ridge(features: Tensor, targets: Tensor, penalty: float) -> Linear:
    centre, mean = features.mean(0), targets.mean(0)
    weight = _penalised_solve(features - centre, (features - centre).T @ (targets - mean), penalty)
    return Linear(weight, mean - centre @ weight)


def discriminant(features: Tensor, targets: Tensor, penalty: float) -> Linear:
    """Linear discriminant analysis with shrinkage. With few labels it beats logistic regression; with many, not."""
    means = targets.T @ features / targets.sum(0).clamp(min=1)[:, None]
    weight = _penalised_solve(features - targets @ means, means.T, penalty) * len(features)
    return Linear(weight, -0.5 * (means * weight.T).sum(1))


def logistic(features: Tensor, targets: Tensor, penalty: float, loss: Loss, base: Callable[[Tensor], Tensor]) -> Linear:
    """Like the discriminant, it leaves the labels' base rates out of its logits."""
    offset = base(targets)
    # The features are principal components, so scaling each by its curvature makes L-BFGS converge in a few steps.
    step = (features.square().sum(0) / targets.shape[1] + penalty).rsqrt()[:, None]
    weight = torch.zeros(features.shape[1], targets.shape[1], requires_grad=True)
    bias = torch.zeros(targets.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, history_size=8, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        logits = features @ (weight * step) + 0.3 * bias + offset
        total = loss(logits, targets) + penalty / 2 * (weight * step).square().sum()
        total.backward()
        return total.detach()

    optimizer.step(closure)
    return Linear((weight * step).detach(), 0.3 * bias.detach())
