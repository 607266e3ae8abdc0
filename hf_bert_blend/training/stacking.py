"""Stacking: several models' logits as one ensemble's. All logits are [rows, outputs], and include the prior."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..base.recipe import current_recipe
from .objectives import Objective
from .targets import Targets

_MOST_WEIGHT = 5


def stack(members: Sequence[Tensor], weights: Tensor, prior_logits: Tensor) -> Tensor:
    """The members' evidence, weighted by [members], with the prior counted once."""
    return (torch.stack(list(members), -1) - prior_logits[:, None]) @ weights + prior_logits


@torch.enable_grad()
def likeliest_weights(
    members: Sequence[Tensor], targets: Targets, prior_logits: Tensor, objective: Objective, usual: Tensor, pull: Tensor
) -> tuple[Tensor, float]:
    """[members] of non-negative weights, and their cost: the loss, with `pull` times each squared move from `usual`."""

    def cost_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        cost = objective.loss(stack(members, weights, prior_logits), targets) + (pull * (weights - usual) ** 2).sum()
        return cost.item(), torch.autograd.grad(cost, weights)[0].double().cpu().numpy()

    best = minimize(cost_and_gradient, usual.cpu().numpy(), jac=True, bounds=[(0, _MOST_WEIGHT)] * len(members))
    return torch.tensor(best.x, dtype=torch.float32), float(best.fun)


def stacking_weights(members: Sequence[Tensor], targets: Targets, prior_logits: Tensor, objective: Objective) -> Tensor:
    """[members], fitted to each member's logits on rows that it did not see, with a pull towards equal ones."""
    equal = torch.full([len(members)], 1 / len(members))
    pull = torch.tensor(current_recipe().stacking_prior)
    return likeliest_weights(members, targets, prior_logits, objective, equal, pull)[0]
