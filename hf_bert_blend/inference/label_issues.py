"""Label issues: labels that may be wrong, and pairs of labels that may be one, from out-of-fold answers.

The idea is that of confident learning (Northcutt et al. 2021). A rare label's rows must be disputed more strongly,
since a model doubts them all.
"""

import numpy as np

from ..base.records import Json, Results
from ..base.tasks import Answers, Task
from ..base.texts import shown
from ..io.rows import LabelledRows
from .scoring import Graded

_FEWEST_ROWS = 5
_MOST_TWINS = 5
_CELL_CHARACTERS = 30_000  # a spreadsheet's cell holds little more
_TWIN_CONFUSION = 0.33  # from which two labels may be one. A coin gets 0.5


def suspects(task: Task, answers: Answers, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are worth a look, the most doubtful first, and each one's doubt from 0 to 1."""
    doubt = task.doubt(answers, targets)
    rows = np.flatnonzero(doubt >= task.suspect_doubt)
    rows = rows[np.argsort(-doubt[rows], kind="stable")]
    return rows, doubt[rows]


def twin_labels(scores: np.ndarray, targets: np.ndarray) -> list[tuple[int, int, float]]:
    """Find pairs between which the model chooses little better than a coin, with the share that it gets wrong.

    `scores` are [rows, labels] of probabilities.
    """
    flags = targets[:, None] == np.arange(scores.shape[1]) if targets.ndim == 1 else targets
    labels = np.flatnonzero(flags.sum(0) >= _FEWEST_ROWS)
    if len(labels) < 3:  # two labels that cannot be told apart are a hard task, not a slip
        return []
    scores = scores[:, labels]
    flags = flags[:, labels]
    best = scores.argmax(1)
    lost, taken = np.zeros((2, len(labels), len(labels)))
    for own, rows in enumerate(flags.T):
        lost[own] = ((scores[rows] > scores[rows, own, None]) & ~flags[rows]).mean(0)
        taken[own] = np.bincount(best[rows], minlength=len(labels)) / rows.sum()
    confusion = (lost + lost.T) / 2
    # Two labels that both lose to others are not each other's twins, and neither is a label that takes from all.
    taken -= np.sort(taken, 0)[(len(labels) - 2) // 2]
    least = _TWIN_CONFUSION
    first, second = np.nonzero(np.triu((confusion >= least) & (taken + taken.T >= 2 * least), 1))
    pairs = [(int(labels[a]), int(labels[b]), float(confusion[a, b])) for a, b in zip(first, second, strict=True)]
    return sorted(pairs, key=lambda pair: -pair[2])


def label_issues(rows: LabelledRows, answers: Answers, names: list[str]) -> tuple[list[Json], Results]:
    """Return the suspect rows, for the report alone, and the counts and twin labels that the results may share."""
    graded = Graded(rows, answers, names)
    task, targets = graded.task, graded.targets
    examples = []
    for index, doubt in zip(*suspects(task, answers, targets), strict=True):
        if int(rows.keys[index]) not in rows.provenance.confirmed:
            example = graded.example(index, _CELL_CHARACTERS) | {"score": float(doubt)}
            if isinstance(text := rows.text(index), tuple):
                example |= {"text": shown(text[0], _CELL_CHARACTERS), "text_pair": shown(text[1], _CELL_CHARACTERS)}
            examples.append(example)
    twins = twin_labels(answers.scores, targets)[:_MOST_TWINS] if task.has_classes and len(rows) else []
    return examples, {
        "suspects": len(examples),
        "twin_labels": [{"labels": [names[a], names[b]], "confused": share} for a, b, share in twins],
    }
