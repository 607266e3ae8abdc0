"""The labelled rows that linear probes are fitted on."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from ..base.tasks import task_of
from ..io.rows import LabelledRows
from ..training.objectives import OBJECTIVES
from ..training.recipe import DEFAULT_RECIPE, Recipe
from ..training.targets import Targets

# Over this many rows, a base-size encoder's features no longer fit the probe's memory.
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
        self.places = self._order(seed)[:most]
        sample = rows.select(self.places)
        self.texts = sample.texts()
        self.labels = sample.targets(rows.label_names)
        learnt = torch.from_numpy(sample.training_targets(rows.label_names))
        values = self.objective.as_floats(learnt, len(rows.label_names))
        exact = values.double()
        self.mean, self.scale = self.objective.standardisation(exact.mean(0), exact.square().mean(0))
        self.targets = Targets.of(
            (values - self.mean) / self.scale,
            None if sample.weights is None else torch.from_numpy(sample.weights / sample.weights.mean()).float(),
            None if sample.groups is None else torch.from_numpy(sample.groups),
        )

    def _order(self, seed: int) -> np.ndarray:
        """Shuffle the rows, and bring each label's first few forward for the first round of encoder selection."""
        order = np.random.default_rng(seed).permutation(len(self.rows))
        last_turn = FIRST_ROWS_A_LABEL + 1
        seen: Counter[str] = Counter()
        turns = []
        for index in order:
            names = self.task.names_in(self.rows.labels[index])
            seen.update(names)
            turns.append(min([last_turn, *(seen[name] for name in names)]))
        return order[np.argsort(turns, kind="stable")]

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
