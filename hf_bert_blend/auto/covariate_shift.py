"""After `review`, the fair rows are harder out of fold than new texts are. They are thinned until they are not.

`review` picks nothing near a row that the model knows, so that row, once held out, has fewer neighbours than a new text
will. The model is then less sure of it, and as often wrong as it is at that confidence elsewhere. So it is enough to
match the rows' confidence to that of the *pool*, the file that was reviewed.

That corrects a covariate shift (Shimodaira 2000), and reads no label.
"""

import numpy as np

from ..base.devices import current_device
from ..base.near_duplicates import similar
from ..base.texts import Text, text_key
from ..inference.calibrating import labelled_logits
from ..inference.predictor import Predictor
from ..io.splits import FEWEST_SCORED
from .fit import starting_model
from .fitted import Plan
from .preconditions import FEWEST_UNLABELLED

_POOL_TEXTS = 1000
_STEEPEST_TILT = 2.0  # of the exponential tilt. A pool that would need more holds another kind of text


def thinned(confidence: np.ndarray, wanted: float) -> np.ndarray:
    """Return a mask of the rows to keep, so that their mean confidence rises to `wanted`. No label is read."""
    from scipy.optimize import minimize_scalar

    def chances(tilt: float) -> np.ndarray:
        return np.exp(tilt * (confidence - confidence.max()))

    def miss(tilt: float) -> float:
        return abs(np.average(confidence, weights=chances(tilt)) - wanted)

    tilt = minimize_scalar(miss, bounds=(0, _STEEPEST_TILT), method="bounded").x
    # Systematic sampling, in order of confidence, adds less noise than a draw for each row would.
    order = np.argsort(-confidence, kind="stable")
    kept = np.empty(len(order), bool)
    kept[order] = np.diff(chances(tilt)[order].cumsum().round(), prepend=0) > 0
    return kept


def like_the_pool(plan: Plan, logits: np.ndarray, is_fair: np.ndarray, unlabelled: list[Text]) -> np.ndarray | None:
    """Return a mask of the fair training rows that should score, or None where there is no pool to match.

    Args:
        logits: [training rows, outputs], out of fold, of the probe that has not learnt from the pool.
        unlabelled: In the order of their keys.
    """
    data = plan.features.data
    rows, task = data.rows, data.task
    texts = unlabelled[-_POOL_TEXTS:]
    is_shifted = rows.chosen_count() and rows.provenance.avoids_fair_rows
    if not (task.routes and is_shifted and len(texts) >= FEWEST_UNLABELLED):
        return None
    # Keys are hashes, so the rows from one key upwards, picked or not, are a fair sample of the pool.
    is_picked = ~rows.is_fair() & (rows.keys >= text_key(texts[0]))
    every = [*texts, *rows.texts()]
    families = similar(every.__getitem__, len(every))
    is_new = ~np.isin(families[: len(texts)], families[len(texts) :])  # a labelled row would vouch for its twin
    if is_new.sum() < FEWEST_UNLABELLED:
        return None
    untaught = plan._replace(frozen=plan.frozen.untaught(), schedule=plan.schedule.without_fine_tuning())
    model, tokenizer, *_ = starting_model(untaught, plan.features.settings.for_frozen_model())
    unpicked = Predictor.from_model(model.to(current_device()), tokenizer).logits(texts)

    temperature = labelled_logits(logits, rows, rows.label_names).where(is_fair).scaling(task).temperature
    pool = task.answers(np.concatenate([logits[is_picked], unpicked[is_new]]) / temperature).confidence
    kept = is_fair.copy()
    kept[is_fair] = thinned(task.answers(logits[is_fair] / temperature).confidence, float(pool.mean()))
    return kept if kept.sum() >= FEWEST_SCORED else None
