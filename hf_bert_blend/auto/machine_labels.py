"""Learning from labels that a machine made, as far as people's rows bear them out.

A probe that learnt only the machine's labels is the prior mean of a Gaussian process on the people's rows. Its kernel
has a term on that probe's answers, which mends labels that the machine confuses, and one on the texts' features.
The result is then stacked with the people's own probe.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ..base.recipe import current_recipe
from ..modeling.remote.losses import REGRESSION, SINGLE_LABEL
from ..training.linear_models import Linear
from ..training.linear_probe import Probe, chunked
from ..training.objectives import Objective
from ..training.stacking import likeliest_weights, stack
from ..training.targets import Targets
from .self_training import self_train

_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_CONFUSION_VARIANCES = (0.0, 0.3, 1.0, 3.0, 10.0)
_FEATURE_VARIANCES = (0.0, 0.3, 1.0)
_NOISES = (0.1, 0.3)
_BIAS_VARIANCE = 0.03
_SEARCH_ROWS = 300


class MachineProbe(NamedTuple):
    """It has read no person's label, so every fold of cross-validation may share it."""

    probe: Probe
    layers: Tensor  # [machine-labelled rows, layers, 2, hidden], in half precision


class _Prior(NamedTuple):
    weight: float  # of the machine's answers, against the people's mean
    confusion: float
    features: float
    noise: float

    def mean(self, answers: Tensor, targets: Targets) -> Tensor:
        return self.weight * answers + (1 - self.weight) * targets.mean_of(targets.values)

    def kernel(self, answer_gram: Tensor, feature_gram: Tensor) -> Tensor:
        return self.confusion * answer_gram + self.features * feature_gram + _BIAS_VARIANCE


def _likeliest_prior(answers: Tensor, feature_gram: Tensor, targets: Targets, outputs: int) -> _Prior:
    """By the marginal likelihood, with the overall scale integrated out. `outputs` counts the independent ones."""
    leaning = current_recipe().machine_log_odds
    costs = {}
    for variances in product(_CONFUSION_VARIANCES, _FEATURE_VARIANCES, _NOISES):
        prior = _Prior(0, *variances)
        kernel = prior.kernel(answers @ answers.T, feature_gram) + torch.diag(prior.noise / targets.weights)
        lower = torch.linalg.cholesky(kernel)
        for found in (prior._replace(weight=weight) for weight in _WEIGHTS):
            whitened = torch.linalg.solve_triangular(lower, targets.values - found.mean(answers, targets), upper=False)
            fit = len(targets) / 2 * whitened.square().sum().clamp(min=1e-9).log() + lower.diag().log().sum()
            doubt = 1 - found.weight + (found.confusion > 0) + (found.features > 0)
            costs[found] = outputs * float(fit) + leaning * doubt
    return min(costs, key=costs.__getitem__)


def _corrected(answers: Tensor, feature_gram: Tensor, targets: Targets, prior: _Prior) -> tuple[Tensor, Tensor]:
    """The posterior mean at every row, and at each of the people's rows had that one been left out."""
    rows = len(targets)
    mean = prior.mean(answers, targets)
    kernel = prior.kernel(answers @ answers[:rows].T, feature_gram)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel[:rows] + torch.diag(prior.noise / targets.weights)))
    dual = inverse @ (targets.values - mean[:rows])
    return mean + kernel @ dual, targets.values - dual / inverse.diag()[:, None]


def _on_prior(probe: Probe, factor: float, prior_logits: Tensor) -> Probe:
    """The same logits times `factor`, from a probe that has other `prior_logits`."""
    weight, bias = probe.linear
    linear = Linear(factor * weight, factor * (bias + probe.prior_logits) - prior_logits)
    return replace(probe, linear=linear, prior_logits=prior_logits)


def with_machine_labels(
    probe: Probe, layers: Tensor, machine: MachineProbe, targets: Targets, objective: Objective
) -> Probe:
    """The machine's probe, corrected if that does better on the people's rows, and stacked with their own `probe`.

    Args:
        layers: [rows, layers, 2, hidden] of the people's rows, in half precision.
    """
    recipe = current_recipe()
    rows = len(targets)
    layers = torch.cat([layers, machine.layers])
    plain = chunked(machine.probe, layers)
    answers = objective.probabilities(plain)
    own = probe.features(layers[:rows].float())
    feature_gram = chunked(lambda part: probe.features(part) @ own.T, layers)
    some = slice(min(rows, _SEARCH_ROWS))
    outputs = min(answers.shape[1] - (objective.problem_type == SINGLE_LABEL), recipe.machine_outputs)
    prior = _likeliest_prior(answers[some], feature_gram[some, some], targets[some], outputs)
    no_prior = torch.zeros(answers.shape[1])
    plain_loss, plain_scale = objective.best_scale(plain[:rows], no_prior, targets)
    # A probe of random labels answers with their mean, which the marginal likelihood has no reason to refuse.
    chance = float(objective.loss(probe.prior_logits.repeat(rows, 1), targets))
    beats_chance = plain_loss < max(chance - recipe.machine_log_odds, chance / 2)  # two or three rows hold no more
    if not ((prior.weight and beats_chance) or prior.confusion):
        return probe

    midpoint = 0 if objective.problem_type == REGRESSION else 0.5
    corrected, left_out = (values - midpoint for values in _corrected(answers, feature_gram, targets, prior))
    loss, scale = objective.best_scale(left_out, no_prior, targets)
    # With nothing to correct, a head that learnt the posterior would only be a worse copy.
    is_plain = plain_loss < loss or (prior.weight == 1 and not (prior.confusion or prior.features))
    logits = plain_scale * plain if is_plain else scale * corrected
    unseen = logits[:rows] if is_plain else scale * left_out
    held = probe.held_out
    # The people's probe could not answer a label's only row, and would have known no more than the prior.
    own_unseen = probe.prior_logits.repeat(rows, 1).index_copy(0, held.rows, held.logits)
    usual, pull = torch.tensor([1.0, 0]), torch.tensor(recipe.machine_stacking_prior)
    weights, _ = likeliest_weights([unseen, own_unseen], targets, no_prior, objective, usual, pull)
    theirs, ours = weights.tolist()
    both = stack([unseen, own_unseen], weights, no_prior)
    if not theirs or objective.loss(both, targets) > objective.loss(own_unseen, targets) + 2 * recipe.machine_log_odds:
        return probe

    held_logits = both[held.rows]
    start, factor = (probe, ours) if ours > theirs else (machine.probe, theirs * (plain_scale if is_plain else 1))
    start = replace(
        _on_prior(start, factor, probe.prior_logits),
        held_out=held._replace(loss=float(objective.loss(held_logits, targets[held.rows])), logits=held_logits),
        machine_weight=theirs / (theirs + ours) * (1.0 if is_plain else prior.weight),
    )
    if is_plain and not ours:
        return start
    logits = stack([logits, chunked(probe, layers)], weights, no_prior)
    return self_train(start, layers, logits, targets, is_exclusive=False)
