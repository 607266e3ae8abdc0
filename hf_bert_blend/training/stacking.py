"""Stacking: the one way that several models' logits become an ensemble's.

A model's *evidence* is its [rows, outputs] of logits without the labels' prior, which the ensemble adds once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from .linear_models import Linear
from .objectives import Objective
from .targets import Targets

_MAX_WEIGHT = 8


class WeightPrior(NamedTuple):
    """A Gaussian prior on a member's weight, cut off below.

    On standardised evidence, a useful member gets about 1 with two labels, and about 3 with dozens. A mean of 0 leaves
    a member out until the rows show its worth.
    """

    mean: float
    deviation: float
    minimum: float = 0.0


_ANY_WEIGHT = WeightPrior(1, 3, minimum=0.3)


class Member(NamedTuple):
    """One model of an ensemble."""

    held_out: Tensor  # its evidence for each row, made without that row's label
    linear: Linear | None  # gives its evidence for new rows. None where the caller only wants the weights
    weight_prior: WeightPrior

    def standardised(self, objective: Objective) -> "Member":
        """Scale the evidence to unit deviation, so that one prior suits any encoder and any number of rows."""
        spread = objective.spread(self.held_out) or 1.0
        return self._replace(held_out=self.held_out / spread, linear=self.linear and self.linear.scaled(1 / spread))


def stack(evidence: Sequence[Tensor], weights: Tensor, prior_logits: Tensor) -> Tensor:
    """Return the ensemble's logits, for [members] of weights."""
    return torch.stack(list(evidence), -1) @ weights + prior_logits


@torch.enable_grad()
def fit_weights(
    members: Sequence[Member], targets: Targets, prior_logits: Tensor, objective: Objective
) -> tuple[Tensor, float]:
    """Return the most probable [members] of weights, and their cost: the held-out loss plus the priors' penalty."""
    means, deviations, _ = torch.tensor([member.weight_prior for member in members]).T
    evidence = torch.stack([member.held_out for member in members], -1)

    def cost_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        penalty = ((weights - means) / deviations).square().sum() / 2
        cost = objective.loss(evidence @ weights + prior_logits, targets) + penalty
        return cost.item(), torch.autograd.grad(cost, weights)[0].double().cpu().numpy()

    bounds = [(member.weight_prior.minimum, _MAX_WEIGHT) for member in members]
    best = minimize(cost_and_gradient, means.cpu().numpy(), jac=True, bounds=bounds)
    return torch.tensor(best.x, dtype=torch.float32), float(best.fun)


def best_scale(evidence: Tensor, targets: Targets, prior_logits: Tensor, objective: Objective) -> tuple[float, float]:
    """Return the inverse temperature that suits one model's evidence best, and the loss at it."""
    spread = objective.spread(evidence) or 1.0
    weights, loss = fit_weights([Member(evidence / spread, None, _ANY_WEIGHT)], targets, prior_logits, objective)
    return float(weights) / spread, loss
