"""The labelled rows that linear probes are fitted on."""

import math
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from ..base.tasks import task_of
from ..io.rows import LabelledRows
from ..training.objectives import OBJECTIVES
from ..training.recipe import DEFAULT_RECIPE, Recipe
from ..training.targets import Targets

# Of more rows, the layers take too much memory, and only their principal components are held.
MAX_PROBE_ROWS = 2700
FIRST_ROWS_A_LABEL = 4  # that the first round of encoder selection reads


class ProbeData:
    """A sample of at most `most` rows, in random order, with every label among its first rows.

    Attributes:
        places: [sample], each row's index in `rows`.
        labels: The hard labels, as `Task.targets` gives them.
        targets: What is learnt: soft labels where there are any, and standardised numbers.
        mean, scale: That standardisation.
    """

    def __init__(self, rows: LabelledRows, seed: int, most: int = MAX_PROBE_ROWS, recipe: Recipe | None = None) -> None:
        self.rows = rows
        self.recipe = recipe or DEFAULT_RECIPE
        self.task = task_of(rows.task)
        self.objective = OBJECTIVES[self.task.problem_type]
        self._order, self._leading = self._shuffled(seed)
        self.places = self._order[:most]
        sample = rows.select(self.places)
        self.texts = sample.texts()
        self.labels = sample.targets(rows.label_names)
        exact = self._values(sample).double()
        self.mean, self.scale = self.objective.standardisation(exact.mean(0), exact.square().mean(0))
        self.targets = self.targets_of(self.places)

    def _shuffled(self, seed: int) -> tuple[np.ndarray, int]:
        """Shuffle the rows, and bring each label's first few forward. Return that order, and how many those are."""
        order = np.random.default_rng(seed).permutation(len(self.rows))
        last_turn = FIRST_ROWS_A_LABEL + 1
        seen: Counter[str] = Counter()
        turns = []
        for index in order:
            names = self.task.names_in(self.rows.labels[index])
            seen.update(names)
            turns.append(min([last_turn, *(seen[name] for name in names)]))
        return order[np.argsort(turns, kind="stable")], len(turns) - turns.count(last_turn)

    def _values(self, rows: LabelledRows) -> Tensor:
        names = self.rows.label_names
        return self.objective.as_floats(torch.from_numpy(rows.training_targets(names)), len(names))

    def targets_of(self, indexes: np.ndarray) -> Targets:
        """Return the targets of any of `rows`, in the sample's units."""
        rows = self.rows.select(indexes)
        return Targets.of(
            (self._values(rows) - self.mean) / self.scale,
            None if rows.weights is None else torch.from_numpy(rows.weights / rows.weights.mean()).float(),
            None if rows.groups is None else torch.from_numpy(rows.groups),
        )

    def blocks(self, most: int) -> list[np.ndarray]:
        """Part all of `rows` at random into blocks of about `most` or fewer. Each has the first rows of every label."""
        leading, rest = np.split(self._order, [self._leading])
        count = math.ceil(len(self.rows) / most)
        return [np.append(leading, rest[number::count]) for number in range(count)]

    def places_of(self, indexes: np.ndarray) -> np.ndarray:
        """Return where in the sample each of these `rows` is, or -1."""
        places = np.full(len(self.rows), -1)
        places[self.places] = np.arange(len(self.places))
        return places[indexes]

    def score(self, indexes: Tensor, logits: Tensor) -> float:
        """Compute the task's headline metric for the [rows, outputs] logits of the sample's rows at `indexes`."""
        truth = self.labels[indexes.numpy()]
        answers = self.task.answers(logits.numpy())
        is_even = np.arange(len(truth)) % 2 == 0
        for half in (is_even, ~is_even) if self.task.takes_several else ():  # its own thresholds would flatter a half
            thresholds = self.task.thresholds(answers.scores[~half], truth[~half])
            answers.predicted[half] = self.task.answers(logits.numpy()[half], thresholds).predicted
        return self.task.score(answers.predicted, truth)

    def to_model_logits(self, logits: Tensor, learnt: Targets, is_balanced: bool = False) -> np.ndarray:
        """Convert the logits of a probe that was fitted to `learnt` into those of a saved model with that head.

        A probe's are standardised, and have the whole prior.
        """
        objective = self.objective
        prior = objective.prior_logits(learnt)
        weights = torch.tensor(objective.balanced_weights(learnt.totals(), len(learnt))) if is_balanced else None
        bias = objective.model_bias(prior, weights, self.recipe.logit_adjustment)
        return ((logits - prior + bias) * self.scale + self.mean).numpy()
