"""What new rows add to a linear head whose own training rows are gone.

*Anchors* stand in for those rows, and ask only that the answers near them stay as they were: pseudo-rehearsal (Robins
1995), with the loss of Li and Hoiem 2016. A label that is new starts from nothing, and no anchor has it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .linear_models import Likelihood, Linear, logistic, ridge
from .objectives import MultiLabel, Objective, SingleLabel
from .targets import Targets

# The first was chosen on training rows of banking77, clinc150, trec and ag_news, with one label held out.
_PENALTY = 0.01
_RIDGE_PENALTY = 1.0


@dataclass
class _FromLogits:
    """A likelihood that starts from each row's own logits, and not from the labels' priors."""

    likelihood: Likelihood
    logits: Tensor

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        return self.likelihood.loss(logits, targets)

    def prior_logits(self, targets: Targets) -> Tensor:
        return self.logits

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.likelihood.probabilities(logits)

    def curvature(self, probabilities: Tensor, change: Tensor) -> Tensor:
        return self.likelihood.curvature(probabilities, change)


def fit_residual(features: Tensor, logits: Tensor, targets: Targets, objective: Objective) -> Linear:
    """Fit what to add to the `logits` of the new rows and the anchors, whose [rows, width] are about of unit length."""
    if not isinstance(objective, SingleLabel | MultiLabel):
        return ridge(features, Targets(targets.values - logits, targets.weights, targets.groups), _RIDGE_PENALTY)
    directions = torch.linalg.eigh(features.T @ features)[1]
    linear = logistic(features @ directions, targets, _PENALTY, _FromLogits(objective, logits))
    return linear._replace(weight=directions @ linear.weight)
