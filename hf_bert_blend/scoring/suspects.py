"""Labels that may be wrong, and pairs of labels that may be one, from out-of-fold answers."""

import numpy as np

from ..tasks import Answers, Task

_FEWEST_ROWS, _TWIN_CONFUSION = 5, 0.33


def suspects(task: Task, answers: Answers, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows where the answer is not the label, the most doubtful first, and each one's doubt from 0 to 1."""
    doubt = task.doubt(answers, targets)
    rows = np.flatnonzero(doubt > 0)
    rows = rows[np.argsort(-doubt[rows], kind="stable")]
    return rows, doubt[rows]


def twin_labels(scores: np.ndarray, targets: np.ndarray) -> list[tuple[int, int, float]]:
    """Pairs between which the model chooses little better than a coin, with the share that it gets wrong."""
    flags = targets[:, None] == np.arange(scores.shape[1]) if targets.ndim == 1 else targets
    labels = np.flatnonzero(flags.sum(0) >= _FEWEST_ROWS)
    if len(labels) < 3:  # two labels that cannot be told apart are a hard task, not a slip
        return []
    scores, flags, best = scores[:, labels], flags[:, labels], scores[:, labels].argmax(1)
    lost, taken = np.zeros((2, len(labels), len(labels)))
    for own, rows in enumerate(flags.T):
        lost[own] = ((scores[rows] > scores[rows, own, None]) & ~flags[rows]).mean(0)
        taken[own] = np.bincount(best[rows], minlength=len(labels)) / rows.sum()
    confusion = (lost + lost.T) / 2
    # Two labels that both lose to others are not each other's twins.
    first, second = np.nonzero(np.triu((confusion >= _TWIN_CONFUSION) & (taken + taken.T >= 2 * _TWIN_CONFUSION), 1))
    pairs = [(int(labels[a]), int(labels[b]), float(confusion[a, b])) for a, b in zip(first, second, strict=True)]
    return sorted(pairs, key=lambda pair: -pair[2])
