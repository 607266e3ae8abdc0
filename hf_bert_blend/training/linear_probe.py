"""The linear probe: a `blend` head on a frozen encoder's features, fitted as a stacked ensemble of linear models.

`layers` is always [rows, layers, 2, hidden]: each layer's normalised CLS vector and token mean. Each of those vectors
is a *block*.

The probe is that of Alain and Bengio 2016. A block's weight comes from the marginal likelihood of a linear model
(Rasmussen and Williams 2006, chapter 5), which needs no held-out rows. A prior favours the upper layers' token means.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..base.folds import cross_fit, deal_folds
from ..modeling.matmuls import product
from .linear_models import Fit, Linear, linear_models_for
from .objectives import Objective
from .recipe import DEFAULT_RECIPE, Recipe
from .stacking import Member, WeightPrior, fit_weights, stack
from .targets import Targets

# Both decompositions are cubic in the rows, so each reads a sample.
BASIS_ROWS = 1500
_WEIGHTING_ROWS = 1000
_WEIGHTING_STEPS = 15
_DEVIATION_FLOOR = 0.15  # a low layer's CLS vector hardly varies, and must not be scaled up into noise
# The prior on the blocks' log weights: their rise from the first layer to the last, and a token mean's lead over CLS.
_DEPTH_LEAD = 3.0
_TOKEN_MEAN_LEAD = 3.0
# On the linear models' total weight. Without the minimum, a few unlucky held-out rows could leave a head that ignores
# its rows.
_TOTAL_WEIGHT = WeightPrior(mean=0.5, deviation=1.4, minimum=0.25)
_FOLDS = 4
_CHUNK_ROWS = 1000
_CPU = torch.device("cpu")


@dataclass
class Probe:
    """Call it with `layers` for logits of [rows, outputs], which include the prior."""

    centre: Tensor  # [layers, 2, hidden]
    gain: Tensor  # [layers, 2, hidden]
    linear: Linear  # on `features`
    prior_logits: Tensor  # [outputs]
    block_weights: Tensor  # [layers * 2], which add up to 1
    member_weights: dict[str, float]
    # The rows that weighed the members: nearly all, unless they are thousands. With one row a label there are none.
    held_rows: Tensor  # [held], their indexes
    held_logits: Tensor  # [held, outputs], out of fold
    loss: float  # summed over them

    def features(self, layers: Tensor) -> Tensor:
        """Standardise and weigh the layers, and flatten them to [rows, layers * 2 * hidden]."""
        return ((layers - self.centre) * self.gain).flatten(1)

    def __call__(self, layers: Tensor) -> Tensor:
        return self.linear(self.features(layers)) + self.prior_logits

    def on_layers(self) -> Linear:
        """Return the same logits as one linear map of the flattened `layers`."""
        weight = self.gain.flatten()[:, None] * self.linear.weight
        return Linear(weight, self.linear.bias + self.prior_logits - self.centre.flatten() @ weight)


def on_features(linear: Linear, centre: Tensor, gain: Tensor) -> Linear:
    """Turn a linear map of the flattened `layers` into the same map of features with this centre and gain."""
    return Linear(linear.weight / gain.flatten()[:, None], linear(centre.flatten()))


class Basis(NamedTuple):
    """The principal directions of some rows' features. Call it with `layers` for [rows, components].

    The directions themselves are never formed, since the features are far wider than those rows are many.
    """

    centre: Tensor  # [layers, 2, hidden]
    gain: Tensor  # [layers, 2, hidden]
    block_weights: Tensor  # [layers * 2]
    noise: float  # the variance of the targets that the features leave
    anchors: Tensor  # [anchors, features]
    mixes: Tensor  # [anchors, components]
    examples: Tensor | None  # [labels, components]

    def __call__(self, layers: Tensor) -> Tensor:
        features = ((layers.to(self.centre) - self.centre) * self.gain).flatten(1)
        return product(product(features, self.anchors.T), self.mixes).cpu()

    def to(self, device: torch.device) -> "Basis":
        device = device if device.type == "cuda" else _CPU
        return Basis._make(part.to(device) if isinstance(part, Tensor) else part for part in self)

    def projected(self, probe: Probe) -> Linear:
        """Return a probe's logits as a map of the components. It is exact where the probe was fitted to them."""
        weight, bias = on_features(probe.on_layers().to(self.centre.device), self.centre, self.gain)
        return Linear(self.mixes.T @ (self.anchors @ weight), bias).to(_CPU)


def chunked(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply `function` to half-precision rows, which are widened a part at a time to save memory."""
    return torch.cat([function(part.float()) for part in rows.split(_CHUNK_ROWS)])


def _prior_log_weights(layers: int) -> Tensor:
    """Return a prior for each block. Upper layers suit more tasks than lower ones, and token means more than CLS."""
    return (_DEPTH_LEAD * torch.arange(layers)[:, None] / layers + torch.tensor([0, _TOKEN_MEAN_LEAD])).flatten()


def _fit_block_weights(blocks: Tensor, prior_mean: Tensor, targets: Targets) -> tuple[Tensor, float]:
    """Weigh the blocks by a linear model's marginal likelihood (multiple kernel learning), with no held-out rows.

    Args:
        blocks: [rows, blocks, hidden].
        prior_mean: [blocks], of a Gaussian prior on the log weights, which steadies a handful of rows.

    Returns:
        The weights, of [blocks], and the variance of the noise that is left.
    """
    targets = targets[:_WEIGHTING_ROWS]
    blocks = blocks[:_WEIGHTING_ROWS].transpose(0, 1)
    root_weights = targets.weights.sqrt()[:, None]
    kernels = torch.empty(len(blocks), len(targets), len(targets))
    for kernel, block in zip(kernels, blocks, strict=True):
        torch.mul(product(block, block.contiguous().T), root_weights * root_weights.T, out=kernel)
    values = (targets.values - targets.mean_of(targets.values)) * root_weights
    log_weights = prior_mean.clone().requires_grad_()
    log_noise = torch.tensor(-1.0, requires_grad=True)
    optimizer = torch.optim.Adam([log_weights, log_noise], lr=0.25, betas=(0.7, 0.9))
    for _ in range(_WEIGHTING_STEPS if values.any() else 0):
        kernel = torch.tensordot(log_weights.softmax(0), kernels, 1) + log_noise.exp() * torch.eye(len(values))
        # The gradient with respect to the kernel has a closed form, which is cheaper than autograd through Cholesky.
        with torch.no_grad():
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            dual = inverse @ values
            gradient = inverse - dual @ dual.T * (len(values) / (dual * values).sum())
        optimizer.zero_grad()
        prior_penalty = (log_weights - prior_mean).square().sum()
        (max(values.shape[1] - 1, 1) * (gradient * kernel).sum() + prior_penalty).backward()
        optimizer.step()
    return log_weights.detach().softmax(0), float(log_noise.detach().exp())


def _principal_mixes(gram: Tensor) -> Tensor:
    """Find the [rows, directions] mixes of some rows that are their principal directions, from their Gram matrix."""
    variances, mixes = torch.linalg.eigh(gram)
    kept = variances > variances[-1].abs() * 1e-6 + 1e-12
    return mixes[:, kept] / variances[kept].sqrt() if kept.any() else torch.zeros(len(gram), 1)


def stratified_folds(targets: Targets, objective: Objective, count: int) -> np.ndarray:
    """Deal the rows into folds. They must be in random order."""
    return deal_folds(objective.strata(targets.values).cpu(), count, targets.groups.cpu())


def _inner_folds(targets: Targets, objective: Objective) -> np.ndarray:
    """Deal the folds that weigh the members. With thousands of rows, one fold is enough."""
    folds = stratified_folds(targets, objective, _FOLDS)
    return folds if len(targets) < 2 * BASIS_ROWS else np.where(folds == 0, 0, -1)


def linear_member(
    fit: Fit, features: Tensor, targets: Targets, objective: Objective, weight_prior: WeightPrior
) -> Member:
    """Fit a linear model to [rows, width], and cross-validate it. A row that gets no answer has NaN."""
    strata = objective.strata(targets.values)

    def fit_and_predict(is_held: np.ndarray) -> Tensor:
        held = torch.as_tensor(is_held, device=features.device)
        evidence = targets.values[held] if held.all() else fit(features[~held], targets[~held])(features[held])
        # A row whose label the other folds lack cannot be learnt, so it says nothing of this model's worth.
        return evidence.where(torch.isin(strata[held], strata[~held])[:, None], torch.nan).cpu()

    linear = fit(features, targets)
    held_out = torch.from_numpy(cross_fit(fit_and_predict, _inner_folds(targets, objective))).to(features.device)
    answered = held_out[held_out[:, 0].isfinite()]
    spread = objective.spread(answered if len(answered) else linear(features)) or 1.0
    return Member(held_out / spread, linear.scaled(1 / spread), weight_prior)


def _with_examples(fit: Fit, examples: Tensor) -> Fit:
    """Return `fit`, given one more row of each label. `examples` are [labels, width]."""
    return lambda features, targets: fit(torch.cat([features, examples]), targets.followed_by(torch.eye(len(examples))))


def fit_probe(
    layers: Tensor,
    targets: Targets,
    objective: Objective,
    members: Mapping[str, Member] | None = None,
    *,
    examples: Tensor | None = None,
    recipe: Recipe = DEFAULT_RECIPE,
    last_layer_only: bool = False,
    device: torch.device = _CPU,
) -> Probe:
    """Weigh the layers, fit the task's linear models, and stack them with any other members.

    Args:
        layers: In random order of rows. It is overwritten, so that there is never a second copy.
        members: More models for the ensemble, by name. Each one's `linear` reads the flattened `layers`.
        examples: [labels, layers, 2, hidden], such as the labels' names. One more linear model reads each as a row.
        last_layer_only: Read only the last layer's token mean.
        device: Where to work, if it is a CUDA GPU. Others lack the decompositions. The probe comes back on the CPU.
    """
    with _working_on(device) as device:
        targets = targets.to(device)
        basis, components = _fit_basis(layers.to(device), targets, examples, recipe, last_layer_only)
        return _fit_members(basis, components, targets, objective, members or {}, recipe)


def fit_basis(layers: Tensor, targets: Targets, examples: Tensor | None, recipe: Recipe, device: torch.device) -> Basis:
    """Do the first half of `fit_probe`, on a sample of rows that are too many to hold the `layers` of."""
    with _working_on(device) as device:
        basis, _ = _fit_basis(layers.to(device), targets.to(device), examples, recipe, False)
    return basis._replace(anchors=basis.anchors.clone()).to(_CPU)  # a view would keep all of `layers`


def fit_members(
    basis: Basis,
    components: Tensor,
    targets: Targets,
    objective: Objective,
    members: Mapping[str, Member],
    recipe: Recipe,
) -> Probe:
    """Do the second half of `fit_probe`, on the [rows, components] that `basis` gives for any rows."""
    with _working_on(basis.centre.device) as device:
        return _fit_members(basis, components.to(device, torch.float32), targets.to(device), objective, members, recipe)


@contextmanager
def _working_on(device: torch.device) -> Iterator[torch.device]:
    device = device if device.type == "cuda" else _CPU
    # Within a device's context every operation passes through Python, which a small probe's time is made of.
    placed = nullcontext() if device == torch.get_default_device() else device
    with torch.enable_grad(), torch.autocast(device.type, enabled=False), placed:
        yield device


def _fit_basis(
    layers: Tensor, targets: Targets, examples: Tensor | None, recipe: Recipe, last_layer_only: bool
) -> tuple[Basis, Tensor]:
    """Weigh the blocks and find the principal directions. Return those, and the rows' [rows, components]."""
    centre = layers.mean(0)
    variance = torch.stack([part.square().sum(0) for part in layers.sub_(centre).split(100)]).sum(0) / len(layers)
    gain = torch.rsqrt((variance + _DEVIATION_FLOOR**2) * layers.shape[-1])
    blocks = layers.mul_(gain).flatten(1, 2)
    read = slice(-1 if last_layer_only else 0, None)
    block_weights, noise = _fit_block_weights(blocks[:, read], _prior_log_weights(layers.shape[1])[read], targets)
    if not recipe.layer_weights:
        block_weights = torch.full_like(block_weights, 1 / len(block_weights))
    block_weights = F.pad(block_weights, (blocks.shape[1] - len(block_weights), 0))
    features = blocks.mul_(block_weights.sqrt()[:, None]).flatten(1)
    gain = gain * block_weights.sqrt().view(-1, 2, 1)

    anchors = features[:BASIS_ROWS]
    if examples is not None:
        # All names differ from texts in the same way, which their own mean takes off.
        examples = examples.to(features)
        examples = ((examples - examples.mean(0)) * gain).flatten(1)
        anchors = torch.cat([anchors, examples[:BASIS_ROWS]])
    gram = product(anchors, anchors.T)
    mixes = _principal_mixes(gram)
    gram = torch.cat([gram[: min(len(features), BASIS_ROWS)], product(features[BASIS_ROWS:], anchors.T)])
    examples = None if examples is None else product(product(examples, anchors.T), mixes)
    return Basis(centre, gain, block_weights, noise, anchors, mixes, examples), product(gram, mixes)


def _fit_members(
    basis: Basis,
    components: Tensor,
    targets: Targets,
    objective: Objective,
    others: Mapping[str, Member],
    recipe: Recipe,
) -> Probe:
    if unusable := [name for name, member in others.items() if not member.linear]:
        raise ValueError(f"The head is one linear layer, so it cannot hold the members {unusable}.")
    centre, gain, block_weights, noise, anchors, mixes, examples = basis
    fits = linear_models_for(objective, noise, recipe.discriminant)
    mean, deviation, minimum = _TOTAL_WEIGHT
    weight_prior = WeightPrior(mean / len(fits), deviation / len(fits) ** 0.5, minimum / len(fits))
    members = {name: linear_member(fit, components, targets, objective, weight_prior) for name, fit in fits.items()}
    if examples is not None:  # they may mislead, so their weight starts at 0
        fit = _with_examples(next(iter(fits.values())), examples)
        members["with examples"] = linear_member(fit, components, targets, objective, WeightPrior(0, deviation))
    on_components = list(members)
    members |= others

    prior_logits = objective.prior_logits(targets)
    held_rows = members[next(iter(fits))].held_out[:, 0].isfinite().nonzero()[:, 0]
    held = [member._replace(held_out=member.held_out.to(centre.device)[held_rows]) for member in members.values()]
    weights, loss = fit_weights(held, targets[held_rows], prior_logits, objective)
    member_weights = dict(zip(members, weights.tolist(), strict=True))

    parts = {name: member.linear.scaled(member_weights[name]) for name, member in members.items() if member.linear}
    own = reduce(Linear.plus, (parts.pop(name) for name in on_components))
    linear = Linear(product(product(mixes, own.weight).T, anchors).T.contiguous(), own.bias)
    for part in (part.to(centre.device) for part in parts.values()):
        linear = linear.plus(on_features(part, centre, gain))
    return Probe(
        centre=centre.cpu(),
        gain=gain.cpu(),
        linear=linear.to(_CPU),
        prior_logits=prior_logits.cpu(),
        block_weights=block_weights.cpu(),
        member_weights=member_weights,
        held_rows=held_rows.cpu(),
        held_logits=stack([member.held_out for member in held], weights, prior_logits).cpu(),
        loss=loss,
    )
