"""Linear models on frozen features, and the cross-validation that chooses between them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.losses import MULTI_LABEL, REGRESSION, SINGLE_LABEL

_WEIGHTING_ROWS, _BASIS_ROWS, _FOLDS = 1000, 1500, 4


class Linear(NamedTuple):
    weight: Tensor  # [features, outputs]
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


Fit = Callable[[Tensor, Tensor], Linear]


def block_weights(blocks: Tensor, targets: Tensor) -> tuple[Tensor, float]:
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


def _penalised_solve(features: Tensor, right: Tensor, penalty: float) -> Tensor:
    gram = features.T @ features + penalty * torch.eye(features.shape[1])
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


def _ridge(features: Tensor, targets: Tensor, penalty: float) -> Linear:
    centre, mean = features.mean(0), targets.mean(0)
    weight = _penalised_solve(features - centre, (features - centre).T @ (targets - mean), penalty)
    return Linear(weight, mean - centre @ weight)


def _discriminant(features: Tensor, targets: Tensor, penalty: float) -> Linear:
    """Linear discriminant analysis with shrinkage. With few labels it beats logistic regression; with many, not."""
    means = targets.T @ features / targets.sum(0).clamp(min=1)[:, None]
    weight = _penalised_solve(features - targets @ means, means.T, penalty) * len(features)
    return Linear(weight, -0.5 * (means * weight.T).sum(1))


def log_prior(counts: Tensor) -> Tensor:
    return ((counts + 0.5) / (counts + 0.5).sum()).log()


def _logistic(features: Tensor, targets: Tensor, penalty: float, exclusive: bool) -> Linear:
    """Like the discriminant, it leaves the labels' base rates out of its logits."""
    offset = _offset(targets, exclusive)
    # The features are principal components, so scaling each by its curvature makes L-BFGS converge in a few steps.
    step = (features.square().sum(0) / targets.shape[1] + penalty).rsqrt()[:, None]
    weight = torch.zeros(features.shape[1], targets.shape[1], requires_grad=True)
    bias = torch.zeros(targets.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, history_size=8, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        logits = features @ (weight * step) + 0.3 * bias + offset
        loss = _loss(logits, targets, exclusive) + penalty / 2 * (weight * step).square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    return Linear((weight * step).detach(), 0.3 * bias.detach())


def _offset(targets: Tensor, exclusive: bool) -> Tensor:
    counts = targets.sum(0)
    return log_prior(counts) if exclusive else ((counts + 0.5) / (len(targets) - counts + 0.5)).log()


def _loss(logits: Tensor, targets: Tensor, exclusive: bool) -> Tensor:
    loss = F.cross_entropy if exclusive else F.binary_cross_entropy_with_logits
    return loss(logits, targets, reduction="sum")


def _candidates(problem_type: str, noise: float) -> dict[str, Fit]:
    if problem_type == REGRESSION:
        return {f"ridge {noise * k:.2g}": partial(_ridge, penalty=noise * k) for k in (1, 0.3, 3, 10)}
    if problem_type == MULTI_LABEL:
        return {f"logistic {p}": partial(_logistic, penalty=p, exclusive=False) for p in (0.03, 0.15)}
    fits: dict[str, Fit] = {"logistic 0.01": partial(_logistic, penalty=0.01, exclusive=True)}
    return fits | {f"discriminant {noise * k:.2g}": partial(_discriminant, penalty=noise * k) for k in (1.5, 5)}


def _cross_validate(fit: Fit, features: Tensor, targets: Tensor, problem_type: str) -> tuple[float, float]:
    """The held-out loss, at the scale of the logits that suits it best, and that scale."""
    exclusive = problem_type == SINGLE_LABEL
    order = targets.argmax(1).argsort(stable=True) if exclusive else torch.arange(len(targets))
    fold = order.argsort() % _FOLDS
    logits, truths = [], []
    for index in range(_FOLDS if len(targets) < 2 * _BASIS_ROWS else 1):
        held, rest = fold == index, fold != index
        if exclusive:
            held &= targets[:, targets[rest].sum(0) > 0].sum(1) > 0  # a label with no row left cannot be learnt
        if held.any() and rest.any():
            logits.append(fit(features[rest], targets[rest])(features[held]))
            truths.append(targets[held])
    if not logits:
        return torch.inf, 1.0
    predicted, truth = torch.cat(logits), torch.cat(truths)
    if problem_type == REGRESSION:
        return float(F.mse_loss(predicted, truth)), 1.0
    offset, spread = _offset(targets, exclusive), predicted.std().clamp(min=1e-6)
    scales = (torch.logspace(-0.5, 1, 46) / spread).tolist()
    return min((float(_loss(scale * predicted + offset, truth, exclusive)), scale) for scale in scales)


def fit_probe(features: Tensor, targets: Tensor, problem_type: str, noise: float) -> tuple[Linear, Tensor, str]:
    """The best linear model, the base rates to add to its logits, and its name. Rows must be in random order."""
    anchors = features[:_BASIS_ROWS]
    variances, directions = torch.linalg.eigh(anchors @ anchors.T)
    kept = variances > variances[-1].abs() * 1e-6 + 1e-12
    basis = anchors.T @ (directions[:, kept] / variances[kept].sqrt())
    components = features @ basis if kept.any() else features[:, :1] * 0

    fits = _candidates(problem_type, noise)
    trials = {name: _cross_validate(fit, components, targets, problem_type) for name, fit in fits.items()}
    name = min(trials, key=lambda name: trials[name][0])
    model, scale = fits[name](components, targets), trials[name][1]
    weight = basis @ model.weight if kept.any() else features.new_zeros(features.shape[1], targets.shape[1])
    offset = (
        torch.zeros_like(model.bias) if problem_type == REGRESSION else _offset(targets, problem_type == SINGLE_LABEL)
    )
    return Linear(weight * scale, model.bias * scale), offset, name
