"""The linear probe: a `blend` head on a frozen encoder's features, from linear models that cross-validation stacks.

`layers` is always [rows, layers, 2, hidden]: each layer's normalised CLS vector and token mean. Each of those vectors
is a *block*.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..base.recipe import current_recipe
from .linear_models import Fit, Linear, linear_models_for
from .objectives import Objective
from .stacking import stack, stacking_weights
from .targets import Targets

# Both decompositions are cubic in the rows, so each reads a sample.
BASIS_ROWS = 1500
_WEIGHTING_ROWS = 1000
_FOLDS = 4
_CHUNK_ROWS = 1000
_CPU = torch.device("cpu")


class CrossValidation(NamedTuple):
    loss: float  # summed over the held-out rows
    scale: float  # the inverse temperature that suits those rows best. A probe's is that of its `fit`
    rows: Tensor  # [held], their indexes
    logits: Tensor  # [held, outputs], scaled and with the prior


@dataclass
class Probe:
    """Call it with `layers` for logits of [rows, outputs], which include the prior."""

    centre: Tensor  # [layers, 2, hidden]
    gain: Tensor  # [layers, 2, hidden]
    linear: Linear
    prior_logits: Tensor  # [outputs]
    name: str  # of the best of the linear models that `linear` stacks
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


def _usual_log_weights(layers: int) -> Tensor:
    """[layers * 2]: the prior's mean. Upper layers suit more tasks than lower ones, and token means than CLS."""
    depth, mean = current_recipe().layer_prior_mean
    return (depth * torch.arange(layers)[:, None] / layers + torch.tensor([0, mean])).flatten()


def _fit_block_weights(blocks: Tensor, usual: Tensor, targets: Targets) -> tuple[Tensor, float]:
    """Multiple kernel learning by the marginal likelihood of a linear model, which needs no held-out rows.

    Args:
        blocks: [rows, blocks, hidden].
        usual: [blocks], the mean of a Gaussian prior on the log weights, which keeps a handful of rows from chance.

    Returns:
        The weights, of [blocks], and the variance of the noise that is left.
    """
    recipe = current_recipe()
    targets = targets[:_WEIGHTING_ROWS]
    blocks = blocks[:_WEIGHTING_ROWS].transpose(0, 1)
    root_weights = targets.weights.sqrt()[:, None]
    kernels = (blocks @ blocks.transpose(1, 2)).mul_(root_weights * root_weights.T)  # [blocks, rows, rows]
    values = (targets.values - targets.mean_of(targets.values)) * root_weights
    log_weights = usual.clone().requires_grad_()
    log_noise = torch.tensor(-1.0, requires_grad=True)
    optimizer = torch.optim.Adam([log_weights, log_noise], lr=0.25, betas=(0.7, 0.9))
    for _ in range(recipe.layer_weighting_steps if values.any() else 0):
        kernel = torch.tensordot(log_weights.softmax(0), kernels, 1) + log_noise.exp() * torch.eye(len(values))
        # The gradient with respect to the kernel has a closed form, which is cheaper than autograd through Cholesky.
        with torch.no_grad():
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            dual = inverse @ values
            gradient = inverse - dual @ dual.T * (len(values) / (dual * values).sum())
        optimizer.zero_grad()
        surprise = (log_weights - usual).square().sum() / recipe.layer_prior_deviation**2
        (max(values.shape[1] - 1, 1) * (gradient * kernel).sum() + surprise).backward()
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


def _with_examples(fit: Fit, examples: Tensor) -> Fit:
    """`fit`, given one more row of each label. `examples` are [labels, width]."""
    return lambda features, targets: fit(torch.cat([features, examples]), targets.followed_by(torch.eye(len(examples))))


def _stacked(
    fits: dict[str, Fit], trials: dict[str, CrossValidation], components: Tensor, targets: Targets, objective: Objective
) -> tuple[Linear, float, Tensor]:
    """The linear models as one, fitted to all of [rows, width], with its loss and its logits on the held-out rows."""
    prior = objective.prior_logits(targets)
    held = targets[next(iter(trials.values())).rows]
    members = [trial.logits for trial in trials.values()]
    weights = stacking_weights(members, held, prior, objective)
    parts = [
        fits[name](components, targets).scaled(weight * trial.scale)
        for (name, trial), weight in zip(trials.items(), weights.tolist(), strict=True)
    ]
    logits = stack(members, weights, prior)
    linear = Linear(*(torch.stack(tensors).sum(0) for tensors in zip(*parts, strict=True)))
    return linear, float(objective.loss(logits, held)) if len(held) else torch.inf, logits


def fit_probe(
    layers: Tensor,
    targets: Targets,
    objective: Objective,
    last_layer_only: bool = False,
    device: torch.device = _CPU,
    names: Tensor | None = None,
) -> Probe:
    """Fit the head. It comes back on the CPU.

    Args:
        layers: In random order of rows. It is overwritten, so that there is never a second copy.
        last_layer_only: Read only the last layer's token mean.
        device: Where to work, if it is a CUDA GPU. Others lack the decompositions.
        names: [labels, layers, 2, hidden]. One more linear model then reads each label's name as a row of that label.
    """
    device = device if device.type == "cuda" else _CPU
    # Within a device's context every operation passes through Python, which a small probe's time is made of.
    placed = nullcontext() if device == torch.get_default_device() else device
    with torch.enable_grad(), torch.autocast(device.type, enabled=False), placed:
        names = None if names is None else names.to(device)
        found = _fit_probe(layers.to(device), names, targets.to(device), objective, last_layer_only)
    return replace(
        found,
        centre=found.centre.cpu(),
        gain=found.gain.cpu(),
        linear=Linear(found.linear.weight.cpu(), found.linear.bias.cpu()),
        prior_logits=found.prior_logits.cpu(),
        block_weights=found.block_weights.cpu(),
        held_out=found.held_out._replace(rows=found.held_out.rows.cpu(), logits=found.held_out.logits.cpu()),
    )


def _fit_probe(
    layers: Tensor, names: Tensor | None, targets: Targets, objective: Objective, last_layer_only: bool
) -> Probe:
    recipe = current_recipe()
    centre = layers.mean(0)
    variance = layers.sub_(centre).var(0, correction=0)
    gain = 1 / ((variance + recipe.deviation_floor**2).sqrt() * layers.shape[-1] ** 0.5)
    blocks = layers.mul_(gain).flatten(1, 2)
    read = slice(-1 if last_layer_only else 0, None)
    weights, noise = _fit_block_weights(blocks[:, read], _usual_log_weights(layers.shape[1])[read], targets)
    weights = F.pad(weights, (blocks.shape[1] - len(weights), 0))
    features = blocks.mul_(weights.sqrt()[:, None]).flatten(1)

    gain = gain * weights.sqrt().view(-1, 2, 1)
    # All names differ from texts in the same way, which their own mean takes off.
    examples = features[:0] if names is None else ((names - names.mean(0)) * gain).flatten(1)

    # The basis itself is never formed, since the features are far wider than the rows are many.
    anchors = features[:BASIS_ROWS] if names is None else torch.cat([features[:BASIS_ROWS], examples])
    gram = features @ anchors.T
    example_gram = examples @ anchors.T
    mixes = _principal_mixes(torch.cat([gram[:BASIS_ROWS], example_gram]))
    components = gram @ mixes
    fits = linear_models_for(objective, noise)
    plain = list(fits)
    if names is not None:
        fits["named"] = _with_examples(fits[plain[0]], example_gram @ mixes)
    trials = {name: cross_validate(fit, components, targets, objective) for name, fit in fits.items()}
    best = min(plain, key=lambda name: trials[name].loss)
    if not len(trials[best].rows):  # nothing can scale or weigh the others
        trials = {best: trials[best]}
    linear, loss, logits = _stacked(fits, trials, components, targets, objective)
    return Probe(
        centre=centre,
        gain=gain,
        linear=Linear(anchors.T @ (mixes @ linear.weight), linear.bias),
        prior_logits=objective.prior_logits(targets),
        name=best,
        fit=fits[best],
        block_weights=weights,
        held_out=trials[best]._replace(loss=loss, logits=logits),
    )
