"""A stock model held against its original, on rows that it was not taught with."""

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from ..assessment.cross_fitted import Outcomes
from ..data.rows import LabelledRows
from ..data.splits import with_new_labels
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..records import ExportFacts
from ..reporting.results import metric_name
from ..tasks import Task
from ..training.objectives import OBJECTIVES
from .checks import MAX_LOSS
from .stock_hosts import Hosts

_RESAMPLINGS = 200
_LEAST_AGREEMENT = 0.9


class StockFacts(ExportFacts, total=False):
    architecture: str
    texts: int  # those that it was taught with
    temperature: float  # already divided into the last layer
    unseen: bool  # whether the checking rows are known to be new to the original too
    agreement: float  # the share of equal answers or, for a regression, their rank correlation
    int8: float  # the metric, for the int8 file
    int8_agreement: float
    hosts: Hosts


def matching_temperature(task: Task, logits: np.ndarray, wanted: np.ndarray) -> float:
    """It is fitted to the original's scores, since the labels of rows that trained it would make it too sure."""
    if not task.routes:
        return 1.0
    objective = OBJECTIVES[task.problem_type]
    own, scores = torch.from_numpy(logits), objective.expected(torch.from_numpy(wanted))
    best = minimize_scalar(
        lambda log: float(objective.loss(own / np.exp(log), scores)), bounds=(-2, 2), method="bounded"
    )
    return float(np.exp(best.x))


def _agreement(task: Task, first: np.ndarray, second: np.ndarray) -> float:
    return float(task.correct(second, first).mean() if task.routes else task.metrics(second, first)[task.headline])


def worded_agreement(task: Task, agreement: float) -> str:
    return f"{agreement:.1%}" if task.routes else f"a rank correlation of {agreement:.3f}"


def check_agreement(name: str, original: Predictor, wanted: np.ndarray, logits: np.ndarray) -> StockFacts:
    """For texts with no labels, where a loss cannot be measured."""
    task = original.task
    agreement = _agreement(task, *(original.answers(side).predicted for side in (wanted, logits)))
    if not np.isfinite(logits).all() or agreement < _LEAST_AGREEMENT:
        raise BertBlendError(
            f"{name} has an agreement with the original of {worded_agreement(task, agreement)} on {len(logits):,} "
            f"texts, and {worded_agreement(task, _LEAST_AGREEMENT)} is needed, so nothing was saved. Give it more "
            "texts to learn from with --unlabelled, or labelled rows to be judged on with --data."
        )
    return {"rows": len(logits), "agreement": agreement}


def check_loss(
    name: str,
    original: Predictor,
    wanted: np.ndarray,
    logits: np.ndarray,
    parts: list[LabelledRows],
    outcomes: Outcomes | None,
) -> StockFacts:
    """Two models that were trained apart disagree on some rows, so a loss is allowed one standard error for chance.

    The original knows its training rows by heart, so a loss on those is judged again by its out-of-fold `outcomes`.
    """
    task, names = original.task, original.labels
    for rows in parts:
        names = with_new_labels(names, rows)
    targets = np.concatenate([rows.targets(names) for rows in parts])
    first, second = (task.widened(original.answers(side).predicted, len(names)) for side in (wanted, logits))

    def scores(rows: np.ndarray) -> list[float]:
        return [task.metrics(side[rows], targets[rows])[task.headline] for side in (first, second)]

    before, after = scores(np.arange(len(targets)))
    resamplings = np.random.default_rng(0).integers(len(targets), size=(_RESAMPLINGS, len(targets)))
    error = float(np.diff([scores(rows) for rows in resamplings]).std())
    if outcomes and before - after > MAX_LOSS + error:
        predicted = outcomes.answers(task).predicted
        samples = np.random.default_rng(0).integers(len(predicted), size=resamplings.shape)
        usual = [task.metrics(predicted[rows], outcomes.targets[rows])[task.headline] for rows in samples]
        before, error = min((before, error), (float(np.mean(usual)), float(np.std(usual))))
    if not np.isfinite(logits).all() or before - after > MAX_LOSS + error:
        raise BertBlendError(
            f"{name} lowers {metric_name(task.headline)} from {before:.3f} to {after:.3f} on {len(targets):,} rows, "
            "which is over a point beyond chance, so nothing was saved. Give it more texts to learn from with "
            "--unlabelled, or run the original with `bert-blend serve`."
        )
    return {
        "metric": task.headline,
        "rows": len(targets),
        "original": before,
        "exported": after,
        "standard_error": error,
        "agreement": _agreement(task, first, second),
    }
