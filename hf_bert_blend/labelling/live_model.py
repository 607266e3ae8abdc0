"""The model that is refitted after every answer: ridge regression, then a discriminant of the pool's pseudo-labels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..auto.label_graph import effective_labels, graph_weight, mixed_with_diffusion
from ..training.linear_models import Linear
from .space import Space

_NEVER = -1e4
_MACHINE_PRIOR_ROWS = 2  # how many answers it takes to halve the trust in the rows that were accepted unread
_SPREAD_ROWS = 500
_THRESHOLDS = torch.linspace(0.5, 0.1, 17)
# These were tuned on training rows of banking77, clinc150, trec, tweeteval_emotion, sst2 and thucnews.
_LIVE_PENALTY = 0.5  # of the ridge regression, where a vector's length is 1
_LIVE_PRIOR_ROWS = 10.0  # that each label is taken to have beside its answers, in its weight
_LIVE_SHRINKAGE = 2e-3  # of the discriminant that learns the pool's pseudo-labels
_LIVE_DISCRIMINANT_WEIGHT = 0.9  # with many labels. With two it is half of that
_LIVE_ROUNDS = 2  # of pseudo-labelling


@dataclass(frozen=True)
class Examples:
    """All that the live model learns from, beside the pool. A person's rows are in the order of their answers."""

    vectors: Tensor  # [answers, width]
    values: Tensor  # [answers, labels] of 0 and 1
    places: Tensor  # [answers], each one's place in the pool, or -1
    machine_vectors: Tensor
    machine_values: Tensor
    names: Tensor  # [labels, width], and 0 for a name that says nothing
    is_listed: Tensor  # [labels], whether it would be there without a person's answer
    takes_several: bool

    def select(self, rows: Tensor | slice) -> "Examples":
        """As if only these answers had been given. A label that only the others made is then not known."""
        values = self.values[rows]
        names = self.names * (self.is_listed | values.any(0))[:, None]
        return replace(self, vectors=self.vectors[rows], values=values, places=self.places[rows], names=names)


class _Ridge:
    """Weighted ridge regression with a bias, for several sets of targets."""

    def __init__(self, vectors: Tensor, values: Tensor, is_exclusive: bool) -> None:
        weights = torch.ones(len(values))
        if is_exclusive:  # a label with six answers must not swallow its neighbour with one, but sixty are evidence
            weights = 1 + values @ (_LIVE_PRIOR_ROWS / values.sum(0).clamp(min=1))
            weights /= weights.mean()
        self.vectors = F.pad(vectors, (0, 1), value=1)
        weighted = self.vectors.T * weights
        gram = weighted @ self.vectors + _LIVE_PENALTY * torch.eye(len(weighted))
        self._solver = torch.cholesky_solve(weighted, torch.linalg.cholesky(gram))  # [width + 1, rows]

    def fit(self, targets: Tensor) -> Linear:
        weight = self._solver @ targets
        return Linear(weight[:-1], weight[-1])

    def held_out_errors(self, targets: Tensor) -> Tensor:
        """[rows, labels], by leave-one-out."""
        leverage = (self.vectors * self._solver.T).sum(1, keepdim=True)
        return (targets - self.vectors @ (self._solver @ targets)) / (1 - leverage).clamp(min=1e-3)


def _ridge(examples: Examples) -> Linear:
    """It starts from a model of the machine-made labels, at the weight that a person's answers bear out."""
    is_exclusive = not examples.takes_several
    answers = len(examples.values)
    is_named = examples.names.any(1)
    vectors = torch.cat([examples.vectors, examples.names[is_named]])
    targets = values = torch.cat([examples.values, torch.eye(len(is_named))[is_named]])
    is_known = values.any(0) | examples.machine_values.any(0)
    ridge = _Ridge(vectors, values, is_exclusive)
    start = Linear(torch.zeros(vectors.shape[1], len(is_known)), torch.zeros(len(is_known)))
    if len(examples.machine_values):
        start = _Ridge(examples.machine_vectors, examples.machine_values, is_exclusive).fit(examples.machine_values)
        errors = ridge.held_out_errors(values)[:answers]
        offered = ridge.held_out_errors(start(vectors))[:answers]
        trust = ((errors * offered).sum() + _MACHINE_PRIOR_ROWS) / (offered.square().sum() + _MACHINE_PRIOR_ROWS)
        start = start.scaled(float(trust.clamp(0, 1)))
        targets = values - start(vectors)
    change = ridge.fit(targets)
    bias = start.bias + change.bias
    if not is_exclusive:
        # Ridge regression shrinks its scores, so the threshold is that with the best micro-F1 on rows left out.
        is_given = (values - ridge.held_out_errors(targets))[:answers] > _THRESHOLDS[:, None, None]
        hits = (is_given * examples.values).sum((1, 2))
        bias -= _THRESHOLDS[((2 * hits + 1) / (is_given.sum((1, 2)) + examples.values.sum() + 1)).argmax()]
    return Linear(start.weight + change.weight, bias.where(is_known, _NEVER))


def _spread(scores: Tensor, is_known: Tensor) -> Tensor:
    return scores[:_SPREAD_ROWS, is_known].std(1).mean()


def _with_diffusion(scores: Tensor, space: Space, examples: Examples) -> Tensor:
    """The pool's scores, mixed with the answers as they spread over the graph."""
    in_pool = examples.places >= 0
    values = examples.values[in_pool]
    reach = torch.zeros(scores.T.shape).index_add_(0, values.argmax(1), space.diffusion[examples.places[in_pool]])
    persons = len(values) / max(len(values) + len(examples.machine_values), 1)
    return mixed_with_diffusion(scores, reach.T, values.sum(0), persons * graph_weight(values.sum(0)))


def fit_live_model(space: Space, examples: Examples) -> Linear:
    """Its scores rank the labels. Where a text may have several, those above 0 apply."""
    model = ridge = _ridge(examples)
    is_known = ridge.bias > _NEVER
    if examples.takes_several or is_known.sum() < 2:
        return ridge
    scores = ridge_scores = ridge(space.vectors)
    spread = _spread(ridge_scores, is_known)
    # Few labels are seldom clusters of topics, and the discriminant would swell a rare one.
    kinds = effective_labels(examples.values.sum(0) + examples.machine_values.sum(0) + is_known)
    share = _LIVE_DISCRIMINANT_WEIGHT * kinds / (kinds + 2)
    in_pool = examples.places >= 0
    scores = _with_diffusion(scores, space, examples)
    for _ in range(_LIVE_ROUNDS):
        labels = scores.argmax(1)
        labels[examples.places[in_pool]] = examples.values[in_pool].argmax(1)
        counts = labels.bincount(minlength=len(is_known))
        means = torch.zeros(ridge.weight.T.shape).index_add_(0, labels, space.vectors) / counts.clamp(min=1)[:, None]
        # A label that no row of the pool gets must not lie at the centre of them all.
        means[counts == 0] = F.normalize(ridge.weight.T[counts == 0])
        within = (space.gram - (means.T * counts) @ means) / len(labels)
        lower = torch.linalg.cholesky(within + _LIVE_SHRINKAGE * torch.eye(len(within)))
        weight = torch.cholesky_solve(means.T, lower)
        discriminant = Linear(weight, -0.5 * (means * weight.T).sum(1))
        own = discriminant(space.vectors)
        scale = float(share * spread / _spread(own, is_known).clamp(min=1e-9))
        scores = ((1 - share) * ridge_scores + scale * own).where(is_known, _NEVER)
        bias = (1 - share) * ridge.bias + scale * discriminant.bias
        model = Linear((1 - share) * ridge.weight + scale * weight, bias.where(is_known, _NEVER))
    return model


def decided(scores: Tensor, takes_several: bool) -> Tensor:
    """[rows, labels] of flags."""
    return scores > 0 if takes_several else F.one_hot(scores.argmax(1), scores.shape[1]).bool()


def margins(scores: Tensor, takes_several: bool) -> Tensor:
    """[rows]: how far each is from another answer."""
    if takes_several or scores.shape[1] < 2:
        return scores.abs().amin(1)
    return scores.topk(2).values.diff()[:, 0].neg()
