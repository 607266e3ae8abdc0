"""Which of several heads is better, from the predictions of their seeds on the same rows."""

from itertools import combinations

import numpy as np

from ..records import Comparison, HeadDifference, HeadScores
from ..tasks import Task
from .intervals import paired_difference


def compared(task: Task, runs: dict[str, list[np.ndarray]], targets: np.ndarray) -> Comparison:
    def score(predicted: np.ndarray, truth: np.ndarray) -> float:
        return task.metrics(predicted, truth)[task.headline]

    heads: dict[str, HeadScores] = {}
    for head, predictions in runs.items():
        scores = [score(predicted, targets) for predicted in predictions]
        spread = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        heads[head] = {"mean": float(np.mean(scores)), "spread": spread, "scores": scores}

    pairs, differences = list(combinations(runs, 2)), []
    for first, second in pairs:
        interval, verdict = None, "no difference shown: one seed cannot show one"
        if len(runs[first]) > 1:
            # Several comparisons share the 5% risk of a false verdict.
            found = paired_difference(score, runs[first], runs[second], targets, level=1 - 0.05 / len(pairs))
            interval = [found.low, found.high]
            verdict = f"{first if found.mean > 0 else second} is better" if found.is_shown else "no difference shown"
        gap = heads[first]["mean"] - heads[second]["mean"]
        differences.append(
            HeadDifference(first=first, second=second, difference=gap, interval=interval, verdict=verdict)
        )
    return Comparison(metric=task.headline, test_rows=len(targets), heads=heads, differences=differences, cautions=[])
