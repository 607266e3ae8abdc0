"""How right the machine labels were, on the rows that score the model."""

from collections import Counter

import numpy as np
import torch

from ..base.records import Json
from ..base.tasks import task_of
from ..inference.scoring import Answered
from ..io.rows import LabelledRows
from ..io.splits import with_new_labels
from ..training.linear_probe import chunked
from .fitted import Plan
from .machine_labels import machine_weight

_FEWEST_SHARED = 10
_FEWEST_ALIKE = 3  # mistakes, to call them a pattern


def judge_machine_labels(machine: LabelledRows, labels: list[str], plan: Plan, answered: Answered | None) -> Json:
    """Score the machine's labels against the people's. `machine` has them all, even those that did not train."""
    data = plan.features.data
    shipped = plan.features.encoder(plan.frozen.source)
    assert shipped.machine
    fair = torch.from_numpy(np.flatnonzero(data.rows.is_fair()[data.places]))
    fair = fair if len(fair) >= _FEWEST_SHARED else torch.arange(len(data.places))
    scores: Json = {
        "given": len(machine),
        "used": plan.features.machine_rows,
        "weight": machine_weight(plan.frozen.probe),
        "taught_alone": data.score(fair, chunked(shipped.machine, shipped.layers[fair])),
    }
    if answered is None:
        return scores
    _, ours, theirs = np.intersect1d(answered.rows.keys, machine.keys, return_indices=True)
    if len(ours) < _FEWEST_SHARED:
        return scores
    task = task_of(machine.task)
    people = answered.rows.select(ours)
    names = with_new_labels(with_new_labels(labels, people), machine)
    targets = people.targets(names)
    given = machine.select(theirs).targets(names)
    mistakes = Counter(pair for pair, _ in task.confusions(given, targets))
    for (label, other), count in mistakes.most_common(1):
        if count >= _FEWEST_ALIKE:
            scores["commonest_mistake"] = {"label": names[label], "given": names[other], "rows": count}
    return scores | {
        "rows": len(ours),
        "metrics": task.metrics(given, targets),
        "model_metrics": task.metrics(task.widened(answered.answers.predicted[ours], len(names)), targets),
    }
