"""Floors on recall: no text is routed away from a label unless that label's rows would seldom be."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..cautions import listed
from ..data.spelling import clean_label
from ..errors import BertBlendError
from ..records import RecallFloor
from ..tasks import Answers, task_of

MinRecall = Mapping[object, float] | Sequence[str] | str | None
_RISK = 0.05  # the chance that a floor does not hold
FEWEST_ROWS = 5


def parse_min_recall(given: MinRecall) -> dict[object, float] | None:
    """By the labels' names, from a dict or from words such as `fraud=0.9`."""
    words = [given] if isinstance(given, str) else given or []
    pairs = given.items() if isinstance(given, Mapping) else [str(word).rpartition("=")[::2] for word in words]
    floors: dict[object, float] = {}
    for label, share in pairs:
        try:
            value = float(str(share).removesuffix("%")) / (100 if str(share).endswith("%") else 1)
        except ValueError:
            value = 0
        if not (str(label).strip() and 0 < value < 1):
            typed = f"{label}={share}".removeprefix("=")
            raise BertBlendError(
                f"--min-recall takes a label and a share between 0 and 1, as fraud=0.9, not {typed!r}."
            )
        floors[clean_label(label)] = value
    return floors or None


def check_floor_labels(labels: Iterable[object], task: str, names: Sequence[str]) -> None:
    if labels and not task_of(task).routes:
        raise BertBlendError("--min-recall is for labels, and this is a regression.")
    if unknown := [str(label) for label in labels if label not in names]:
        raise BertBlendError(
            f"--min-recall names {listed(unknown)}, which is not a label. There are {listed(names, 30)}."
        )


def lowest_usual_score(scores: np.ndarray, min_recall: float) -> float:
    """A tolerance bound: with 95% certainty, `min_recall` of a label's rows score at least this for it.

    It is an order statistic of [rows] of their scores. Where those are too few, their log-odds are taken to be normal.
    """
    from scipy.special import expit, logit
    from scipy.stats import binom, nct, norm

    count = len(scores)
    rank = int((binom.cdf(np.arange(count), count, 1 - min_recall) <= _RISK).sum())
    if rank:
        return float(np.sort(scores)[rank - 1])
    if count < FEWEST_ROWS:
        return 0.0
    odds = logit(scores.clip(1e-12, 1 - 1e-12))
    factor = nct.ppf(1 - _RISK, count - 1, norm.ppf(min_recall) * count**0.5) / count**0.5
    return float(min(expit(odds.mean() - factor * odds.std(ddof=1)), scores.min()))


def fit_floors(
    wanted: Mapping[object, float], names: list[str], answers: Answers, targets: np.ndarray, groups: np.ndarray | None
) -> list[RecallFloor]:
    """From calibrated answers for rows that the model never saw. A group counts once, by its first row."""
    floors = []
    for label, share in wanted.items():
        index = names.index(str(label))
        rows = np.flatnonzero(has_label(targets, index))
        rows = rows if groups is None else rows[np.unique(groups[rows], return_index=True)[1]]
        below = lowest_usual_score(answers.scores[rows, index], share)
        floors.append(RecallFloor(label=str(label), index=index, min_recall=share, below=below, rows=len(rows)))
    return floors


def has_label(targets: np.ndarray, index: int) -> np.ndarray:
    """[rows], from targets or predictions of either kind of classification."""
    return targets == index if targets.ndim == 1 else targets[:, index]


def is_held_back(floors: Sequence[RecallFloor], answers: Answers) -> np.ndarray:
    """[rows]: which lack a label that has a floor, and might have it."""
    held = np.zeros(len(answers.scores), bool)
    for floor in floors:
        index = floor["index"]
        held |= ~has_label(answers.predicted, index) & (answers.scores[:, index] >= floor["below"])
    return held
