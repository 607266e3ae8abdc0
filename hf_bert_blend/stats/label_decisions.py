"""Multi-label routing, one label at a time: which of a row's yeses and noes need no review."""

from collections.abc import Iterable

import numpy as np

from ..base.records import LabelCuts, Routing
from ..base.tasks import Answers
from .selective_prediction import estimate


def fit_label_cuts(
    answers: Answers, targets: np.ndarray, aims: Iterable[float], design_effect: float
) -> list[LabelCuts]:
    """Fit the cuts for each target precision in `aims`. `targets` has flags for the model's own labels."""
    scores, present, _ = answers

    def present_from(target: float) -> list[float | None]:
        # Most labels have too few yeses for a cut of their own. Those share one, which no lower score can pass.
        shared = estimate(scores[present], targets[present], target, design_effect)
        shared = shared and max(shared, target)
        own = zip(scores.T, targets.T, present.T, strict=True)
        return [estimate(score[yes], truth[yes], target, design_effect) or shared for score, truth, yes in own]

    def absent_below(label: int, target: float) -> float:
        absent = ~present[:, label]
        sure_from = estimate(1 - scores[absent, label], ~targets[absent, label], target, design_effect)
        # "No" is nearly always right for a rare label, so each one must also reach the target by its own score.
        return 0.0 if sure_from is None else min(1 - sure_from, 1 - target)

    return [
        LabelCuts(
            target_precision=target,
            present_from=present_from(target),
            absent_below=[absent_below(label, target) for label in range(scores.shape[1])],
        )
        for target in sorted(set(aims))
    ]


def labels_unreviewed(routing: Routing | None, answers: Answers, is_unusual: np.ndarray) -> np.ndarray:
    """Flag, in [rows, labels], the answers that are `auto`. A model from an earlier release has no cuts, so none."""
    if not routing or "label_cuts" not in routing:
        return np.zeros(answers.scores.shape, bool)
    cuts = routing["label_cuts"]
    below = np.array(cuts["absent_below"])
    for floor in routing.get("floors", []):
        below[floor["index"]] = min(below[floor["index"]], floor["below"])
    present_from = np.array([np.inf if cut is None else cut for cut in cuts["present_from"]])
    present = answers.predicted[:, : len(below)]
    return np.where(present, answers.scores >= present_from, answers.scores < below) & ~is_unusual[:, None]
