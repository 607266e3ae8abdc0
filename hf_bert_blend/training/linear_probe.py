"""The linear probe: the `blend` head that best fits a frozen encoder's features, chosen by cross-validation.

`layers` is always [rows, layers, 2, hidden]: each layer's normalised CLS vector and token mean. Each of those vectors
is a *block*.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..recipe import current_recipe
from .linear_models import Fit, Linear
from .objectives import Objective
from .targets import Targets

# Both decompositions are cubic in the rows, so each reads a sample.
BASIS_ROWS = 1500
_WEIGHTING_ROWS = 1000
_FOLDS = 4
_CHUNK_ROWS = 1000
_CPU = torch.device("cpu")


class CrossValidation(NamedTuple):
    loss: float  # summed over the held-out rows
    scale: float  # the inverse temperature that suits those rows best
    rows: Tensor  # [held], their indexes
    logits: Tensor  # [held, outputs], scaled and with the prior


@dataclass
class Probe:
    """Call it with `layers` for logits of [rows, outputs], which include the prior."""

    centre: Tensor  # [layers, 2, hidden]
    gain: Tensor  # [layers, 2, hidden]
    linear: Linear
    prior_logits: Tensor  # [outputs]
    name: str  # of the linear model that won
    fit: Fit  # that model, for fitting it again on principal components
    block_weights: Tensor  # [layers * 2], which add up to 1
    held_out: CrossValidation
    machine_weight: float | None = None  # from 0 to 1, where it learnt from machine labels

    def features(self, layers: Tensor) -> Tensor:
        """[rows, layers * 2 * hidden]."""
        return ((layers - self.centre) * self.gain).flatten(1)

    def __call__(self, layers: Tensor) -> Tensor:
        return self.linear(self.features(layers)) + self.prior_logits


def chunked(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`function` of half-precision rows, which are widened a part at a time to save memory."""
    return torch.cat([function(part.float()) for part in rows.split(_CHUNK_ROWS)])


def _fit_block_weights(blocks: Tensor, targets: Targets) -> tuple[Tensor, float]:
    """Multiple kernel learning: maximise the marginal likelihood of a linear model, which needs no held-out rows.

    Args:
        blocks: [rows, blocks, hidden].

    Returns:
        The weights, of [blocks], and the variance of the noise that is left.
    """
    targets = targets[:_WEIGHTING_ROWS]
    blocks = blocks[:_WEIGHTING_ROWS].transpose(0, 1)
    root_weights = targets.weights.sqrt()[:, None]
    kernels = (blocks @ blocks.transpose(1, 2)).mul_(root_weights * root_weights.T)  # [blocks, rows, rows]
    values = (targets.values - targets.mean_of(targets.values)) * root_weights
    log_weights = torch.zeros(len(kernels), requires_grad=True)
    log_noise = torch.tensor(-1.0, requires_grad=True)
    optimizer = torch.optim.Adam([log_weights, log_noise], lr=0.25, betas=(0.7, 0.9))
    for _ in range(current_recipe().layer_weighting_steps if values.any() else 0):
        kernel = torch.tensordot(log_weights.softmax(0), kernels, 1) + log_noise.exp() * torch.eye(len(values))
        # The gradient with respect to the kernel has a closed form, which is cheaper than autograd through Cholesky.
        with torch.no_grad():
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            dual = inverse @ values
            gradient = inverse - dual @ dual.T * (len(values) / (dual * values).sum())
        optimizer.zero_grad()
        (gradient * kernel).sum().backward()
        optimizer.step()
    return log_weights.detach().softmax(0), float(log_noise.detach().exp())


def _principal_mixes(gram: Tensor) -> Tensor:
    """[rows, directions]: the mixes of some rows that are their principal directions, from their Gram matrix."""
    variances, mixes = torch.linalg.eigh(gram)
    kept = variances > variances[-1].abs() * 1e-6 + 1e-12
    return mixes[:, kept] / variances[kept].sqrt() if kept.any() else torch.zeros(len(gram), 1)


def principal_basis(features: Tensor) -> Tensor:
    """[width, directions]: an orthonormal basis of the space that [rows, width] spans."""
    return features.T @ _principal_mixes(features @ features.T)


def cross_validate(fit: Fit, features: Tensor, targets: Targets, objective: Objective) -> CrossValidation:
    """Score a linear model on [rows, width]. With many rows, one fold is enough."""
    strata = objective.strata(targets.values)
    folds = objective.folds(targets, _FOLDS)
    logits = [targets.values[:0]]
    rows = [strata[:0]]
    for fold in range(_FOLDS if len(targets) < 2 * BASIS_ROWS else 1):
        rest = folds != fold
        held = ~rest & torch.isin(strata, strata[rest])  # a label that the other folds lack cannot be learnt
        if held.any():
            logits.append(fit(features[rest], targets[rest])(features[held]))
            rows.append(held.nonzero()[:, 0])
    predicted = torch.cat(logits)
    held = torch.cat(rows)
    if not len(held):
        return CrossValidation(torch.inf, 1.0, held, predicted)
    prior = objective.prior_logits(targets)
    loss, scale = objective.best_scale(predicted, prior, targets[held])
    return CrossValidation(loss, scale, held, scale * predicted + prior)


def _best_linear_model(
    components: Tensor, targets: Targets, objective: Objective, noise: float
) -> tuple[Linear, str, CrossValidation]:
    """The objective's model with the lowest cross-validated loss on [rows, width], fitted to all rows and scaled."""
    fits = objective.linear_models(noise)
    trials = {name: cross_validate(fit, components, targets, objective) for name, fit in fits.items()}
    name = min(trials, key=lambda name: trials[name].loss)
    return fits[name](components, targets).scaled(trials[name].scale), name, trials[name]


def fit_probe(
    layers: Tensor, targets: Targets, objective: Objective, last_layer_only: bool = False, device: torch.device = _CPU
) -> Probe:
    """Fit the head. It comes back on the CPU.

    Args:
        layers: In random order of rows. It is overwritten, so that there is never a second copy.
        last_layer_only: Read only the last layer's token mean.
        device: Where to work, if it is a CUDA GPU. Others lack the decompositions.
    """
    device = device if device.type == "cuda" else _CPU
    with torch.enable_grad(), torch.autocast(device.type, enabled=False), device:
        found = _fit_probe(layers.to(device), targets.to(device), objective, last_layer_only)
    return Probe(
        centre=found.centre.cpu(),
        gain=found.gain.cpu(),
        linear=Linear(found.linear.weight.cpu(), found.linear.bias.cpu()),
        prior_logits=found.prior_logits.cpu(),
        name=found.name,
        fit=found.fit,
        block_weights=found.block_weights.cpu(),
        held_out=found.held_out._replace(rows=found.held_out.rows.cpu(), logits=found.held_out.logits.cpu()),
    )


def _fit_probe(layers: Tensor, targets: Targets, objective: Objective, last_layer_only: bool) -> Probe:
    recipe = current_recipe()
    centre = layers.mean(0)
    variance = layers.sub_(centre).var(0, correction=0)
    gain = 1 / ((variance + recipe.deviation_floor**2).sqrt() * layers.shape[-1] ** 0.5)
    blocks = layers.mul_(gain).flatten(1, 2)
    weights, noise = _fit_block_weights(blocks[:, -1:] if last_layer_only else blocks, targets)
    weights = F.pad(weights, (blocks.shape[1] - len(weights), 0))
    features = blocks.mul_(weights.sqrt()[:, None]).flatten(1)

    # The basis itself is never formed, since the features are far wider than the rows are many.
    anchors = features[:BASIS_ROWS]
    gram = features @ anchors.T
    mixes = _principal_mixes(gram[:BASIS_ROWS])
    best, name, held_out = _best_linear_model(gram @ mixes, targets, objective, noise)
    return Probe(
        centre=centre,
        gain=gain * weights.sqrt().view(-1, 2, 1),
        linear=Linear(anchors.T @ (mixes @ best.weight), best.bias),
        prior_logits=objective.prior_logits(targets),
        name=name,
        fit=objective.linear_models(noise)[name],
        block_weights=weights,
        held_out=held_out,
    )
