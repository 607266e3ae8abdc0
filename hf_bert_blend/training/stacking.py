"""Stacking: several models' logits as one ensemble's. All logits are [rows, outputs], and include the prior."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from ..recipe import current_recipe
from .objectives import Objective
from .targets import Targets


def stack(members: Sequence[Tensor], weights: Tensor, prior_logits: Tensor) -> Tensor:
    """The members' evidence, weighted by [members], with the prior counted once."""
    return (torch.stack(list(members), -1) - prior_logits[:, None]) @ weights + prior_logits


@torch.enable_grad()
def stacking_weights(members: Sequence[Tensor], targets: Targets, prior_logits: Tensor, objective: Objective) -> Tensor:
    """[members]: non-negative weights, fitted to each member's logits on rows that it did not see."""
    equal = 1 / len(members)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        loss = objective.loss(stack(members, weights, prior_logits), targets)
        loss = loss + current_recipe().stacking_prior * (weights - equal).square().sum()
        return loss.item(), torch.autograd.grad(loss, weights)[0].double().numpy()

    best = minimize(loss_and_gradient, np.full(len(members), equal), jac=True, bounds=[(0, 5)] * len(members))
    return torch.tensor(best.x, dtype=torch.float32)
