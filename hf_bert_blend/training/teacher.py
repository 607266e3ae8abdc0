"""Several models as one teacher, and a frozen head that learns from it. Logits here include the base rates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn import functional as F

from ..data.rows import Text
from ..scoring.keywords import terms_of
from .linear import Linear, ridge
from .objectives import Objective
from .probe import BASIS_ROWS, Probe, Trial, best_linear, principal_basis, principal_mixes

_STEP_ROWS, _STUDENT_BASIS_ROWS, _STUDENT_PENALTY = 1000, 2500, 0.1
# The pull towards equal weights, in rows' worth of loss. It matters where few rows were held out.
_EVENNESS = 4.0
_KEYWORD_NOISE, _LONELIEST_SHARE = 0.3, 0.01


def in_steps(function: Callable[[Tensor], Tensor], layers: Tensor) -> Tensor:
    """Half-precision features are widened a part at a time."""
    return torch.cat([function(part.float()) for part in layers.split(_STEP_ROWS)])


def mixed(members: Sequence[Tensor], weights: Tensor, base_rates: Tensor) -> Tensor:
    return (torch.stack(list(members), -1) - base_rates[:, None]) @ weights + base_rates


@torch.enable_grad()
def member_weights(members: Sequence[Tensor], targets: Tensor, base_rates: Tensor, objective: Objective) -> Tensor:
    """From each member's logits on rows that it did not see. A plain average is worse than its best member."""

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        loss = objective.loss(mixed(members, weights, base_rates), targets)
        loss = loss + _EVENNESS * (weights - 1 / len(members)).square().sum()
        return loss.item(), torch.autograd.grad(loss, weights)[0].double().numpy()

    start = np.full(len(members), 1 / len(members))
    return torch.tensor(minimize(cost, start, jac=True, bounds=[(0, 5)] * len(members)).x, dtype=torch.float32)


def keyword_member(
    texts: Sequence[Text], targets: Tensor, others: Sequence[Text], objective: Objective
) -> tuple[Trial, Tensor]:
    """A model of words and their pieces, which errs in other places than an encoder, and its logits for `others`."""
    vectorizer = TfidfVectorizer(analyzer=terms_of, sublinear_tf=True, dtype=np.float32)
    counts = vectorizer.fit_transform(texts)
    own, theirs = (
        torch.from_numpy((part @ counts[:BASIS_ROWS].T).toarray()) for part in (counts, vectorizer.transform(others))
    )
    mixes = principal_mixes(own[:BASIS_ROWS])
    linear, _, trial = best_linear(own @ mixes, targets, objective, _KEYWORD_NOISE)
    return trial, linear(theirs @ mixes) + objective.base_rates(targets)


def resembles(labelled: Tensor, unlabelled: Tensor) -> Tensor:
    """Which unlabelled rows are as near to a labelled one as all but the loneliest labelled rows are to each other."""
    centre = labelled[:, -1, 1].float().mean(0)
    known, new = (F.normalize(layers[:, -1, 1].float() - centre) for layers in (labelled, unlabelled))
    usual = (known @ known.T).fill_diagonal_(-1).amax(1).quantile(_LONELIEST_SHARE)
    return in_steps(lambda part: (part @ known.T).amax(1), new) >= usual


def in_proportion(targets: Tensor, expected: Tensor, objective: Objective) -> Tensor:
    """Which unlabelled rows to keep so that no label grows over twice as much as the typical one."""
    own, theirs = objective.strata(targets), objective.strata(expected)
    sizes, added = (strata.bincount(minlength=targets.shape[1]) for strata in (own, theirs))
    growth = 1 + added / sizes.clamp(min=1)
    room = (2 * growth[own].median() - 1) * sizes
    turn = F.one_hot(theirs, targets.shape[1]).cumsum(0).gather(1, theirs[:, None])[:, 0]
    return turn <= room[theirs]


def taught_probe(probe: Probe, layers: Tensor, logits: Tensor) -> Probe:
    """The head, moved towards a teacher's `logits` for these rows.

    It learns the difference alone, so it stays as it was far from them, and their mix of labels does not matter.
    """
    anchors = layers[torch.randperm(len(layers), generator=torch.Generator().manual_seed(0))[:_STUDENT_BASIS_ROWS]]
    basis = principal_basis(in_steps(probe.features, anchors))
    components = in_steps(lambda part: probe.features(part) @ basis, layers)
    change = ridge(components, logits - in_steps(probe, layers), _STUDENT_PENALTY)
    return replace(probe, linear=Linear(probe.linear.weight + basis @ change.weight, probe.linear.bias + change.bias))
