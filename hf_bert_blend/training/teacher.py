"""Several models as one teacher, and a frozen head that learns from it. Logits here include the base rates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn import functional as F

from ..data.rows import Text
from ..scoring.keywords import terms_of
from .linear import Linear, discriminant, ridge
from .objectives import Objective
from .probe import BASIS_ROWS, Probe, Trial, best_linear, principal_basis, principal_mixes

_STEP_ROWS, _STUDENT_BASIS_ROWS, _STUDENT_PENALTY = 1000, 2500, 0.1
# The pull towards equal weights, in rows' worth of loss. It matters where few rows were held out.
_EVENNESS = 4.0
_KEYWORD_NOISE, _LONELIEST_SHARE = 0.3, 0.01
_NEIGHBOURS, _NEIGHBOURS_SAY, _SPREADING_STEPS = 5, 0.7, 10
_DISCRIMINANT_PENALTY, _DISCRIMINANT_SHARE = 1e-4, 2 / 3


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


def spread(vectors: Tensor, shares: Tensor, fixed: int) -> Tensor:
    """Each row's shares of the labels, drawn towards those of its nearest neighbours. The first `fixed` rows stay."""
    vectors, rows = F.normalize(vectors - vectors.mean(0)), torch.arange(len(vectors))
    nearest = [(part @ vectors.T).topk(min(_NEIGHBOURS + 1, len(rows))) for part in vectors.split(_STEP_ROWS)]
    weights = torch.cat([found.values[:, 1:] for found in nearest]).clamp(min=0.01) ** 3
    others = torch.cat([found.indices[:, 1:] for found in nearest])
    links = csr_array(
        (weights.flatten(), (rows.repeat_interleave(others.shape[1]), others.flatten())), (len(rows),) * 2
    )
    links = (links + links.T) / (links + links.T).sum(1)[:, None]
    own = result = shares.numpy()
    for _ in range(_SPREADING_STEPS):
        result = (1 - _NEIGHBOURS_SAY) * own + _NEIGHBOURS_SAY * (links @ result)
        result[:fixed] = own[:fixed]
    return torch.from_numpy(result).float()


def _with_clusters(taught: Linear, components: Tensor, logits: Tensor, targets: Tensor, base_rates: Tensor) -> Linear:
    """Mixed with a discriminant of every row's likeliest label, which learns from all of them how a label varies."""
    count = len(targets)
    labels = spread(components, torch.cat([targets, logits[count:].softmax(1)]), count).argmax(1)
    found = discriminant(components, F.one_hot(labels, logits.shape[1]).float(), _DISCRIMINANT_PENALTY * len(labels))
    before, after = taught(components[count:]), found(components[count:])
    scale = _DISCRIMINANT_SHARE * before.std(1).mean() / after.std(1).mean().clamp(min=1e-6)
    both = Linear(*((1 - _DISCRIMINANT_SHARE) * a + scale * b for a, b in zip(taught, found, strict=True)))

    # It is left as confident as it was, which is what the out-of-fold predictions vouch for.
    def confidence(values: Tensor) -> float:
        return float((values + base_rates).softmax(1).amax(1).mean())

    after, wanted = both(components[count:]), confidence(before)
    factor = min(torch.logspace(-0.5, 0.5, 81).tolist(), key=lambda k: abs(confidence(k * after) - wanted))
    return Linear(both.weight * factor, both.bias * factor)


def taught_probe(probe: Probe, layers: Tensor, logits: Tensor, targets: Tensor, is_exclusive: bool) -> Probe:
    """The head, moved towards a teacher's `logits` for these rows, of which the first have `targets`.

    It learns the difference alone, so it stays as it was far from them, and their mix of labels does not matter.
    """
    others = torch.randperm(len(layers) - len(targets), generator=torch.Generator().manual_seed(0)) + len(targets)
    anchors = torch.cat([torch.arange(min(len(targets), BASIS_ROWS)), others])[:_STUDENT_BASIS_ROWS]
    basis = principal_basis(in_steps(probe.features, layers[anchors]))
    components = in_steps(lambda part: probe.features(part) @ basis, layers)
    change = ridge(components, logits - in_steps(probe, layers), _STUDENT_PENALTY)
    # The head was fitted to the first anchors, so the basis holds all of it.
    taught = Linear(basis.T @ probe.linear.weight + change.weight, probe.linear.bias + change.bias)
    # Two labels are seldom two clusters of topics, and they have rows enough to show how each varies.
    if is_exclusive and logits.shape[1] > 2:
        taught = _with_clusters(taught, components, logits, targets, probe.base_rates)
    return replace(probe, linear=Linear(basis @ taught.weight, taught.bias))
