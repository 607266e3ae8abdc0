"""Linear models on frozen features. Each takes features of [rows, width], their targets, and an L2 penalty."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .targets import Targets

# The bias converges with the preconditioned weights if L-BFGS sees it at this scale.
_BIAS_SCALE = 0.3


class Linear(NamedTuple):
    """Call it with [rows, width] for [rows, outputs]."""

    weight: Tensor  # [width, outputs]
    bias: Tensor  # [outputs]

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def scaled(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)


Fit = Callable[[Tensor, Targets], Linear]


def _penalised_solve(features: Tensor, right: Tensor, penalty: float) -> Tensor:
    gram = features.T @ features + penalty * torch.eye(features.shape[1])
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


def ridge(features: Tensor, targets: Targets, penalty: float) -> Linear:
    """Weighted ridge regression, with a bias that is not penalised."""
    centre = targets.mean_of(features)
    mean = targets.mean_of(targets.values)
    root_weights = targets.weights.sqrt()[:, None]
    centred = (features - centre) * root_weights
    weight = _penalised_solve(centred, centred.T @ ((targets.values - mean) * root_weights), penalty)
    return Linear(weight, mean - centre @ weight)


def discriminant(features: Tensor, targets: Targets, penalty: float) -> Linear:
    """Linear discriminant analysis with shrinkage. Its logits leave out the labels' priors."""
    weights = targets.weights[:, None]
    totals = targets.totals()
    means = (targets.values * weights).T @ features / totals.where(totals > 0, 1)[:, None]  # [labels, width]
    residuals = (features - targets.values @ means) * weights.sqrt()
    weight = _penalised_solve(residuals, means.T, penalty) * len(features)
    return Linear(weight, -0.5 * (means * weight.T).sum(1))


def logistic(
    features: Tensor,
    targets: Targets,
    penalty: float,
    loss: Callable[[Tensor, Targets], Tensor],
    prior_logits: Callable[[Targets], Tensor],
) -> Linear:
    """Logistic regression by L-BFGS. Like the discriminant's, its logits leave out the labels' priors.

    Args:
        features: [rows, width], principal components.
        loss: Of logits and targets, summed over rows.
        prior_logits: Gives the [outputs] that are added to the logits in the loss alone.
    """
    offset = prior_logits(targets)
    outputs = targets.values.shape[1]
    # Principal components are uncorrelated, so scaling each by its curvature makes L-BFGS converge in a few steps.
    preconditioner = (features.square().sum(0) / outputs + penalty).rsqrt()[:, None]
    weight = torch.zeros(features.shape[1], outputs, requires_grad=True)
    bias = torch.zeros(outputs, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, history_size=8, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        logits = features @ (weight * preconditioner) + _BIAS_SCALE * bias + offset
        total = loss(logits, targets) + penalty / 2 * (weight * preconditioner).square().sum()
        total.backward()
        return total.detach()

    optimizer.step(closure)
    return Linear((weight * preconditioner).detach(), _BIAS_SCALE * bias.detach())
