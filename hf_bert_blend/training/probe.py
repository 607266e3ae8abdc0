"""The `blend` head that best fits frozen features, chosen by cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .linear import Fit, Linear
from .objectives import Objective

_WEIGHTING_ROWS, BASIS_ROWS, _FOLDS = 1000, 1500, 4
# A lower layer's CLS vector hardly varies between texts. Scaled up without this floor, dropout would swamp it.
_DEVIATION_FLOOR = 0.15
_CPU = torch.device("cpu")


class Trial(NamedTuple):
    loss: float  # summed over the held-out rows, at the scale of the logits that suits them best
    scale: float
    rows: Tensor  # those that were held out
    logits: Tensor  # theirs, scaled and with the base rates


@dataclass
class Probe:
    """A fitted head. It takes normalised layers of [rows, layers, 2, hidden]."""

    centre: Tensor
    gain: Tensor
    linear: Linear
    base_rates: Tensor
    name: str
    fit: Fit  # what made `linear`, from principal components
    block_weights: Tensor
    held_out: Trial

    def features(self, layers: Tensor) -> Tensor:
        return ((layers - self.centre) * self.gain).flatten(1)

    def __call__(self, layers: Tensor) -> Tensor:
        return self.linear(self.features(layers)) + self.base_rates


def _block_weights(blocks: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """How much each block of [rows, blocks, width] should count, and the noise that is left.

    They maximise the marginal likelihood of a linear model, which needs no held-out rows and drops what does not help.
    """
    blocks, targets = blocks[:_WEIGHTING_ROWS].transpose(0, 1), targets[:_WEIGHTING_ROWS]
    kernels, targets = blocks @ blocks.transpose(1, 2), targets - targets.mean(0)
    log_weights, log_noise = torch.zeros(len(kernels), requires_grad=True), torch.tensor(-1.0, requires_grad=True)
    optimizer = torch.optim.Adam([log_weights, log_noise], lr=0.25, betas=(0.7, 0.9))
    for _ in range(15 if targets.any() else 0):
        kernel = torch.tensordot(log_weights.softmax(0), kernels, 1) + log_noise.exp() * torch.eye(len(targets))
        with torch.no_grad():
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            dual = inverse @ targets
            slope = inverse - dual @ dual.T * (len(targets) / (dual * targets).sum())
        optimizer.zero_grad()
        (slope * kernel).sum().backward()
        optimizer.step()
    return log_weights.detach().softmax(0), float(log_noise.detach().exp())


def principal_mixes(kernel: Tensor) -> Tensor:
    """[rows, components]: each principal direction as a mix of the rows whose products `kernel` holds."""
    variances, directions = torch.linalg.eigh(kernel)
    kept = variances > variances[-1].abs() * 1e-6 + 1e-12
    return directions[:, kept] / variances[kept].sqrt() if kept.any() else torch.zeros(len(kernel), 1)


def principal_basis(anchors: Tensor) -> Tensor:
    return anchors.T @ principal_mixes(anchors @ anchors.T)


def folds_of(strata: Tensor, folds: int) -> Tensor:
    return strata.argsort(stable=True).argsort() % folds


@torch.enable_grad()
def predict_in_turn(
    probe: Probe, components: Tensor, targets: Tensor, objective: Objective, folds: int, taught: int
) -> Tensor:
    """Every row's logits, on the probe's own scale, from its like that learnt from `taught` of the other folds.

    A label's only row is included, though it cannot be right: it stands for new rows with a label that these lack.
    """
    fold, logits = folds_of(objective.strata(targets), folds), torch.empty_like(targets)
    for index in fold.unique():
        rest, held = (fold - index - 1) % folds < taught, fold == index
        found = probe.fit(components[rest], targets[rest])(components[held])
        logits[held] = probe.held_out.scale * found + objective.base_rates(targets[rest])
    return logits


def cross_validate(fit: Fit, features: Tensor, targets: Tensor, objective: Objective) -> Trial:
    strata = objective.strata(targets)
    fold, logits, rows = folds_of(strata, _FOLDS), [targets[:0]], [strata[:0]]
    for index in range(_FOLDS if len(targets) < 2 * BASIS_ROWS else 1):
        rest = fold != index
        held = ~rest & torch.isin(strata, strata[rest])  # a label's only row cannot be learnt
        if held.any():
            logits.append(fit(features[rest], targets[rest])(features[held]))
            rows.append(held.nonzero()[:, 0])
    predicted, held, base = torch.cat(logits), torch.cat(rows), objective.base_rates(targets)
    if not len(held):
        return Trial(torch.inf, 1.0, held, predicted)
    loss, scale = min(
        (float(objective.loss(s * predicted + base, targets[held])), s) for s in objective.scales(predicted)
    )
    return Trial(loss, scale, held, scale * predicted + base)


@torch.enable_grad()
def best_linear(components: Tensor, targets: Tensor, objective: Objective, noise: float) -> tuple[Linear, str, Trial]:
    fits = objective.probes(noise)
    trials = {name: cross_validate(fit, components, targets, objective) for name, fit in fits.items()}
    name = min(trials, key=lambda name: trials[name].loss)
    best, scale = fits[name](components, targets), trials[name].scale
    return Linear(best.weight * scale, best.bias * scale), name, trials[name]


def fit_probe(
    layers: Tensor, targets: Tensor, objective: Objective, last_layer_only: bool = False, device: torch.device = _CPU
) -> Probe:
    """Rows must be in random order. `layers` may be overwritten, so that there is never a second copy.

    The work is done on `device` if it is a CUDA GPU, as others lack the decompositions. The probe is on the CPU.
    """
    device = device if device.type == "cuda" else _CPU
    with torch.enable_grad(), torch.autocast(device.type, enabled=False), device:
        found = _fit_probe(layers.to(device), targets.to(device), objective, last_layer_only)
    trial = found.held_out._replace(rows=found.held_out.rows.cpu(), logits=found.held_out.logits.cpu())
    centre, gain, weight, bias, base_rates, weights = (
        part.cpu() for part in (found.centre, found.gain, *found.linear, found.base_rates, found.block_weights)
    )
    return Probe(centre, gain, Linear(weight, bias), base_rates, found.name, found.fit, weights, trial)


def _fit_probe(layers: Tensor, targets: Tensor, objective: Objective, last_layer_only: bool) -> Probe:
    centre = layers.mean(0)
    deviation = layers.sub_(centre).var(0, correction=0).sqrt()
    deviation = ((deviation + 0.1 * deviation.mean(-1, keepdim=True)) ** 2 + _DEVIATION_FLOOR**2).sqrt()
    gain = 1 / (deviation * layers.shape[-1] ** 0.5)
    blocks = layers.mul_(gain).flatten(1, 2)
    weights, noise = _block_weights(blocks[:, -1:] if last_layer_only else blocks, targets)
    weights = F.pad(weights, (blocks.shape[1] - len(weights), 0))
    features = blocks.mul_(weights.sqrt()[:, None]).flatten(1)

    basis = principal_basis(features[:BASIS_ROWS])
    best, name, trial = best_linear(features @ basis, targets, objective, noise)
    gain, linear = gain * weights.sqrt().view(-1, 2, 1), Linear(basis @ best.weight, best.bias)
    return Probe(
        centre, gain, linear, objective.base_rates(targets), name, objective.probes(noise)[name], weights, trial
    )
