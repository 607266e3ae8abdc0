"""What a trained model takes for a usual text, which its novelty is measured from."""

import random
from itertools import pairwise

import numpy as np

from ..data.rows import LabelledRows
from ..data.variations import spliced
from ..fitting.fitted import Fitted
from ..scoring.novelty import FEWEST_ROWS, MOST_ROWS, Novelty, fit_novelty
from ..tasks import task_of
from ..training.processes import Processes

_SPLICED_ROWS = 300


def novelty_of(fitted: Fitted, rows: LabelledRows, processes: Processes) -> tuple[Novelty | None, np.ndarray]:
    """With the keys of the training rows that would have been novel."""
    plan, depth = fitted.plan, fitted.model.config.num_hidden_layers
    if plan and not fitted.recipe["steps"] and depth == plan.shipped.layers.shape[1]:
        rows, embeddings = plan.examples.rows.select(plan.examples.places), plan.shipped.layers[:, -1, 1].numpy()
    else:
        rows = (plan.examples.rows if plan else rows).sample(MOST_ROWS)
        embeddings = processes.logits(fitted.predictor(), rows.texts(), "embeddings")
    if len(rows) < FEWEST_ROWS:
        return None, rows.keys[:0]
    groups, is_fine_tuned = task_of(rows.task).groups(rows.targets(rows.label_names)), bool(fitted.recipe["steps"])
    found, is_novel = fit_novelty(embeddings, groups, is_fine_tuned)
    if is_fine_tuned:
        # It knows its own rows by heart. Halves of two, joined, scatter as new texts do.
        texts = rows.sample(_SPLICED_ROWS).texts()
        random.Random(0).shuffle(texts)
        joined = [spliced(*both) for both in pairwise(texts)]
        found = found.allowing(processes.logits(fitted.predictor(), joined, "embeddings"))
    return found, rows.keys[is_novel]
