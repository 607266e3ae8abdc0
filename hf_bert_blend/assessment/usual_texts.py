"""What a trained model takes for a usual text, which its novelty is measured from."""

import random

import numpy as np

from ..data.rows import LabelledRows, Text
from ..fitting.fitted import Fitted
from ..inference.explain import WORD
from ..scoring.novelty import FEWEST_ROWS, MOST_ROWS, Novelty, fit_novelty
from ..tasks import task_of
from ..training.processes import Processes

_THINNED_ROWS, _DROPPED_SHARE = 300, 0.3


def _thinned(texts: list[Text]) -> list[Text]:
    generator = random.Random(0)

    def thin(text: str) -> str:
        return WORD.sub(lambda word: word[0] * (generator.random() > _DROPPED_SHARE), text).strip() or text

    return [thin(text) if isinstance(text, str) else (thin(text[0]), thin(text[1])) for text in texts]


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
    found, is_novel = fit_novelty(embeddings, task_of(rows.task).groups(rows.targets(rows.label_names)))
    if fitted.recipe["steps"]:
        # Fine-tuning draws its own rows together. With some words dropped, they scatter as new texts do.
        texts = _thinned(rows.sample(_THINNED_ROWS).texts())
        found = found.allowing(processes.logits(fitted.predictor(), texts, "embeddings"))
    return found, rows.keys[is_novel]
