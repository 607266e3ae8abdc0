"""The model that is refitted after every answer: ridge regression, then a discriminant of the pool's pseudo-labels.

Each label's name is one more row. The ridge regression starts from a model of the machine-made labels, at a weight that
leave-one-out sets. With several labels a text it stands alone, under one fitted threshold.
"""

from functools import cached_property
from itertools import compress

import numpy as np
import torch
from sklearn.preprocessing import MultiLabelBinarizer
from torch import Tensor
from torch.nn import functional as F

from ..auto.label_graph import diffuse, effective_labels, graph_weight, mixed_with_diffusion
from ..io.project_store import Answer
from ..training.linear_models import Linear, penalised_solve
from .space import Space

_NEVER = -1e4  # the score of a label that nothing is known of
_MOST_EXAMPLES = 3000  # of each kind, so that a refit stays quick
_MACHINE_PRIOR_ROWS = 2  # how many answers it takes to halve the trust in the rows that were accepted unread
_SPREAD_ROWS = 500
_THRESHOLDS = torch.linspace(0.5, 0.1, 17)
# These were tuned on training rows of banking77, clinc150, trec, tweeteval_emotion, sst2 and thucnews.
_PENALTY = 0.5  # of the ridge regression, where a vector's length is 1
_PRIOR_ROWS = 10.0  # that each label is taken to have beside its answers, in its weight
_SHRINKAGE = 2e-3  # of the discriminant
_DISCRIMINANT_SHARE = 0.9  # with many labels. With two it is half of that
_ROUNDS = 2  # of pseudo-labelling


def _ridge(vectors: Tensor, values: Tensor, weights: Tensor) -> tuple[Linear, Tensor]:
    """Fit a ridge regression, and give each row's leave-one-out errors. A few rows must not set the bias either."""
    features = F.pad(vectors, (0, 1), value=1)
    solver = penalised_solve(features * weights.sqrt()[:, None], features.T * weights, _PENALTY)  # [width + 1, rows]
    weight = solver @ values
    leverage = (features * solver.T).sum(1, keepdim=True)
    return Linear(weight[:-1], weight[-1]), (values - features @ weight) / (1 - leverage).clamp(min=1e-3)


def _discriminant(space: Space, labels: Tensor, model: Linear) -> Linear:
    """Fit an LDA to the pool's labels. With the pool's Gram matrix at hand, it is several times as fast as afresh."""
    counts = labels.bincount(minlength=len(model.bias))
    means = torch.zeros(model.weight.T.shape).index_add_(0, labels, space.pool_vectors) / counts.clamp(min=1)[:, None]
    # A label that no row of the pool gets must not lie at the centre of them all.
    means[counts == 0] = F.normalize(model.weight.T[counts == 0])
    within = (space.gram - (means.T * counts) @ means) / len(labels)
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(within + _SHRINKAGE * torch.eye(len(within))))
    return Linear(weight, -0.5 * (means * weight.T).sum(1))


class LiveModel:
    """What a project's answers teach at one moment. It never changes, and so needs no lock.

    Args:
        labels: Each label's description, which is None unless it was listed beforehand.
        names: The blocks of the labels' names, for those that say something.
        answers: By their texts' indexes.

    Attributes:
        indexes: [answers], the texts that a person answered, in the order of the answers.
        values: [answers, labels], of 0 and 1.
    """

    def __init__(
        self,
        space: Space,
        labels: dict[str, str | None],
        names: dict[str, Tensor],
        answers: dict[int, Answer],
        takes_several: bool,
    ) -> None:
        self.space = space
        self.labels = list(labels)
        self.takes_several = takes_several

        def values_of(indexes: list[int]) -> Tensor:
            flags = MultiLabelBinarizer(classes=self.labels).fit_transform([answers[index].labels for index in indexes])
            return torch.from_numpy(flags).float()

        read = [index for index in sorted(answers) if space.is_read[index]]
        persons = [index for index in read if answers[index].is_persons]
        persons = sorted(persons, key=lambda index: answers[index].change)[-_MOST_EXAMPLES:]
        self.indexes = np.array(persons, int)
        self.values = values_of(persons)
        machines = [index for index in read if answers[index].is_machines][:_MOST_EXAMPLES]
        machine_values = values_of(machines)
        self._machine_counts = machine_values.sum(0)
        self._machine_model = _ridge(space.vectors[machines], machine_values, self._weights(machine_values))[0]
        self._names = torch.zeros(len(labels), space.vectors.shape[1])
        if names:
            self._names[[name in names for name in labels]] = space.project_names(torch.cat([*names.values()]))
        is_listed = torch.tensor([description is not None for description in labels.values()], dtype=torch.bool)
        self._stands_unanswered = is_listed | machine_values.any(0) | ~self.values.any(0)
        self.can_answer = bool(self.values.any() or machine_values.any() or self._names.any())

    def _weights(self, values: Tensor) -> Tensor:
        """Weigh rows so that a label with six answers does not swallow its neighbour with one. Sixty are evidence."""
        weights = 1 + values @ (_PRIOR_ROWS / values.sum(0).clamp(min=1))
        return torch.ones(len(values)) if self.takes_several else weights / weights.mean()

    def _regression(self, vectors: Tensor, values: Tensor, count: int) -> Linear:
        """Fit `count` answers and then the names. It starts from the machine's model, as far as they bear it out."""
        weights = self._weights(values)
        start = self._machine_model
        if self._machine_counts.any():
            errors, offered = _ridge(vectors, torch.cat([values, start(vectors)], 1), weights)[1][:count].chunk(2, 1)
            trust = ((errors * offered).sum() + _MACHINE_PRIOR_ROWS) / (offered.square().sum() + _MACHINE_PRIOR_ROWS)
            start = start.scaled(float(trust.clamp(0, 1)))
        change, errors = _ridge(vectors, values - start(vectors), weights)
        model = start.plus(change)
        if not self.takes_several:
            return model
        # Ridge regression shrinks its scores, so the threshold is that with the best micro-F1 on rows left out.
        truth = values[:count]
        is_given = truth - errors[:count] > _THRESHOLDS[:, None, None]
        f1 = (2 * (is_given * truth).sum((1, 2)) + 1) / (is_given.sum((1, 2)) + truth.sum() + 1)
        return Linear(model.weight, model.bias - _THRESHOLDS[f1.argmax()])

    def _self_trained(self, model: Linear, indexes: np.ndarray, values: Tensor, is_known: Tensor) -> Linear:
        """Mix in a discriminant of the pool's pseudo-labels. The first ones also follow the graph of neighbours."""
        pool = self.space.pool_vectors
        _, places, in_pool = np.intersect1d(self.space.pool, indexes, return_indices=True)
        seeds = torch.zeros(len(pool), len(self.labels))
        seeds[places] = values[in_pool]
        persons_share = len(places) / max(len(places) + float(self._machine_counts.sum()), 1)
        weight = persons_share * graph_weight(seeds.sum(0))
        scores = mixed_with_diffusion(model(pool), diffuse(self.space.transitions, seeds), seeds.sum(0), weight)
        # Few labels are seldom clusters of topics, and the discriminant would swell a rare one.
        kinds = effective_labels(values.sum(0) + self._machine_counts + is_known)
        share = _DISCRIMINANT_SHARE * kinds / (kinds + 2)
        for _ in range(_ROUNDS):
            labels = scores.argmax(1)
            labels[places] = seeds[places].argmax(1)
            clusters = _discriminant(self.space, labels, model)
            spread, own_spread = (part(pool[:_SPREAD_ROWS])[:, is_known].std(1).mean() for part in (model, clusters))
            mixed = model.scaled(1 - share).plus(clusters.scaled(float(share * spread / own_spread.clamp(min=1e-9))))
            scores = mixed(pool)
        return mixed

    def fit(self, kept: np.ndarray | slice = slice(None)) -> Linear:
        """Fit as if only the `kept` answers had been given. A label that only the others made is then not known."""
        indexes = self.indexes[kept]
        values = self.values[kept]
        is_named = self._names.any(1) & (self._stands_unanswered | values.any(0))
        is_known = is_named | values.any(0) | (self._machine_counts > 0)
        vectors = torch.cat([self.space.vectors[indexes], self._names[is_named]])
        model = self._regression(vectors, torch.cat([values, torch.eye(len(is_named))[is_named]]), len(values))
        model = Linear(model.weight, model.bias.where(is_known, _NEVER))
        if self.takes_several or is_known.sum() < 2:
            return model
        return self._self_trained(model, indexes, values, is_known)

    @cached_property
    def linear(self) -> Linear:
        """The model of all the answers. Its scores rank the labels."""
        return self.fit()

    def decided(self, scores: Tensor) -> Tensor:
        """Turn [rows, labels] of scores into flags."""
        return scores > 0 if self.takes_several else F.one_hot(scores.argmax(1), scores.shape[1]).bool()

    def margins(self, scores: Tensor) -> Tensor:
        """Return how far each row's scores are from another answer."""
        if self.takes_several or scores.shape[1] < 2:
            return scores.abs().amin(1)
        return scores.topk(2).values.diff()[:, 0].neg()

    def uncertainty(self, kept: np.ndarray) -> np.ndarray:
        """Return how unsure a model of the `kept` answers is of each text of the pool. It takes two labels."""
        linear = self.fit(kept)
        if (linear.bias > _NEVER).sum() < 2:
            return np.zeros(len(self.space.pool))
        return -self.margins(linear(self.space.pool_vectors)).numpy()

    def predict(self, vectors: Tensor) -> list[list[str]]:
        return [list(compress(self.labels, flags)) for flags in self.decided(self.linear(vectors)).numpy()]

    def ranked(self, index: int) -> list[str]:
        """Return all the labels, with the likeliest for a text first."""
        order = self.linear(self.space.vectors[index]).argsort(descending=True, stable=True)
        return [self.labels[column] for column in order]
