"""Linear models on frozen features. Each takes features of [rows, width], their targets, and an L2 penalty."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from ..modeling.matmuls import product
from .objectives import MultiLabel, Objective, SingleLabel
from .targets import Targets

# Each penalty gives the ensemble one member. Those of the discriminant and the ridge multiply the estimated noise.
_LOGISTIC_PENALTY = 0.01
_DISCRIMINANT_PENALTIES = (1.5, 5)
_MULTI_LABEL_PENALTIES = (0.03, 0.15)
_RIDGE_PENALTIES = (1, 0.3, 3, 10)

_MOST_STEPS = 50
_MOST_HALVINGS = 20
_SUFFICIENT_SHARE = 0.25  # of the gain that the slope promises
_TOLERANCE = 1e-4  # the share of the loss that a step must take off
_TYPICAL_CURVATURE = 0.03  # near the optimum, as a share of that at the start


class Linear(NamedTuple):
    """Call it with [rows, width] for [rows, outputs]."""

    weight: Tensor  # [width, outputs]
    bias: Tensor  # [outputs]

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias

    def scaled(self, factor: float) -> "Linear":
        return Linear(self.weight * factor, self.bias * factor)

    def plus(self, other: "Linear") -> "Linear":
        return Linear(self.weight + other.weight, self.bias + other.bias)

    def to(self, device: torch.device) -> "Linear":
        return Linear(self.weight.to(device), self.bias.to(device))


Fit = Callable[[Tensor, Targets], Linear]


def penalised_solve(features: Tensor, right: Tensor, penalty: float) -> Tensor:
    """Solve the normal equations of ridge regression, for each column of `right`."""
    gram = product(features.T, features) + penalty * torch.eye(features.shape[1])
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


def ridge(features: Tensor, targets: Targets, penalty: float) -> Linear:
    """Fit a weighted ridge regression, with a bias that is not penalised."""
    centre = targets.mean_of(features)
    mean = targets.mean_of(targets.values)
    root_weights = targets.weights.sqrt()[:, None]
    centred = (features - centre) * root_weights
    weight = penalised_solve(centred, centred.T @ ((targets.values - mean) * root_weights), penalty)
    return Linear(weight, mean - centre @ weight)


def discriminant(features: Tensor, targets: Targets, penalty: float) -> Linear:
    """Fit linear discriminant analysis with shrinkage. Its logits leave out the labels' priors."""
    weights = targets.weights[:, None]
    totals = targets.totals()
    means = product((targets.values * weights).T, features) / totals.where(totals > 0, 1)[:, None]  # [labels, width]
    residuals = (features - product(targets.values, means)) * weights.sqrt()
    weight = penalised_solve(residuals, means.T, penalty) * len(features)
    return Linear(weight, -0.5 * (means * weight.T).sum(1))


class Likelihood(Protocol):
    """What logistic regression needs of an objective. All tensors but the priors are [rows, outputs]."""

    def loss(self, logits: Tensor, targets: Targets) -> Tensor: ...
    def prior_logits(self, targets: Targets) -> Tensor: ...
    def probabilities(self, logits: Tensor) -> Tensor: ...
    def curvature(self, probabilities: Tensor, change: Tensor) -> Tensor:
        """Return the second derivative of each row's loss, as its logits move by `change`."""


def logistic(features: Tensor, targets: Targets, penalty: float, likelihood: Likelihood) -> Linear:
    """Fit logistic regression to principal components. Its logits leave out the labels' priors.

    It is solved by conjugate gradients with a Newton step along each direction. Nested cross-validation makes hundreds
    of small fits, in which a general optimiser's overhead would be most of the time.
    """
    rows, outputs = targets.values.shape
    features = F.pad(features, (0, 1), value=1)  # for the bias
    transposed = features.T.contiguous()
    penalties = F.pad(torch.full((features.shape[1] - 1, 1), penalty), (0, 0, 0, 1))
    # Principal components are uncorrelated, so scaling each by its curvature leaves few steps to take.
    preconditioner = 1 / (_TYPICAL_CURVATURE * features.square().sum(0)[:, None] / outputs + penalty)
    weight = direction = previous = torch.zeros(features.shape[1], outputs)
    logits = likelihood.prior_logits(targets).expand(rows, outputs)
    loss = float(likelihood.loss(logits, targets))
    previous_size = math.inf
    was_stalled = False
    for _ in range(_MOST_STEPS):
        probabilities = likelihood.probabilities(logits)
        gradient = (
            product(transposed, (probabilities - targets.values).mul_(targets.weights[:, None])) + penalties * weight
        )
        scaled = preconditioner * gradient
        size = float((scaled * gradient).sum())
        direction = max(size - float((scaled * previous).sum()), 0) / previous_size * direction - scaled
        previous = gradient
        change = product(features, direction)
        curvature = likelihood.curvature(probabilities, change) @ targets.weights + (penalties * direction**2).sum()
        slope = float((gradient * direction).sum())
        step = -slope / max(float(curvature), 1e-30)
        for _ in range(_MOST_HALVINGS):
            moved, moved_logits = weight + step * direction, logits.add(change, alpha=step)
            lower = float(likelihood.loss(moved_logits, targets) + (penalties * moved**2).sum() / 2)
            # Armijo's rule. A step that overshoots, and so gains little, would otherwise pass for convergence.
            if lower <= loss + _SUFFICIENT_SHARE * step * slope:
                break
            step /= 2
        else:
            break
        weight, logits = moved, moved_logits
        is_stalled = loss - lower <= _TOLERANCE * loss
        if is_stalled and was_stalled:
            break
        was_stalled = is_stalled
        previous_size = math.inf if is_stalled else size  # the direction may be to blame, so start afresh
        loss = lower
    return Linear(weight[:-1], weight[-1])


def linear_models_for(objective: Objective, noise: float, has_discriminant: bool = True) -> dict[str, Fit]:
    """Return the task's linear models by name. The first can learn soft labels. `noise` is a variance."""
    if isinstance(objective, MultiLabel):
        penalties = _MULTI_LABEL_PENALTIES
        return {f"logistic {value}": partial(logistic, penalty=value, likelihood=objective) for value in penalties}
    if isinstance(objective, SingleLabel):
        fits: dict[str, Fit] = {"logistic": partial(logistic, penalty=_LOGISTIC_PENALTY, likelihood=objective)}
        for factor in _DISCRIMINANT_PENALTIES if has_discriminant else ():
            fits[f"discriminant {factor}"] = partial(discriminant, penalty=noise * factor)
        return fits
    return {f"ridge {factor}": partial(ridge, penalty=noise * factor) for factor in _RIDGE_PENALTIES}
