"""Setting a new model's routing threshold, for the texts that it will meet as far as they are known."""

from typing import NamedTuple

import numpy as np

from ..base.cautions import Caution
from ..base.records import Json
from ..inference.scoring import Answered
from ..inference.traffic import Traffic
from ..stats.calibration import Calibration
from ..stats.dataset_shift import FEWEST_TEXTS, is_beyond_chance
from ..stats.selective_prediction import Goal, rows_needed
from .out_of_fold import OutOfFold

TRAFFIC_TEXTS = 500  # of the unlabelled ones, that are held against the training rows
_DRAWN_RISK = 0.01


class Threshold(NamedTuple):
    calibration: Calibration
    answered: Answered | None  # the out-of-fold rows that stand for those texts
    traffic: Json | None  # how the unlabelled rows compare with the rows behind the threshold
    cautions: list[Caution]


def _unlike_share(calibration: Calibration, novelty: np.ndarray) -> float:
    traffic = Traffic(calibration.routing, lambda: calibration.evidence)
    traffic.count(novelty)
    return traffic.unlike_share


def _drawn_rows(answered: Answered, calibration: Calibration, novelty: np.ndarray, target: float) -> Answered | None:
    """Return the rows that `review` drew at random, if the other scored rows do not stand for the file they came from.

    That shows where the model is right less often on the drawn rows, or where the unlabelled rows are unlike them all.
    """
    is_drawn = np.isin(answered.rows.keys, list(answered.rows.provenance.drawn))
    if not (calibration.evidence.get("out_of_fold") and rows_needed(target) <= is_drawn.sum() < len(is_drawn)):
        return None
    own, others = (np.array(calibration.evidence["correct"])[part] for part in (is_drawn, ~is_drawn))
    is_harder = own.mean() < others.mean() and is_beyond_chance(
        own.sum(), len(own), others.sum(), len(others), _DRAWN_RISK
    )
    return answered.where(is_drawn) if is_harder or _unlike_share(calibration, novelty) else None


def for_the_traffic(
    calibration: Calibration, out_of_fold: OutOfFold | None, answered: Answered | None, novelty: np.ndarray, goal: Goal
) -> Threshold:
    """Change a calibration where its rows are shown not to stand for the texts that the model will meet.

    Args:
        answered: The scored rows of `out_of_fold`.
        novelty: Of some unlabelled texts. It is empty where there are none.
    """
    cautions = []
    if out_of_fold and answered and (drawn := _drawn_rows(answered, calibration, novelty, goal.target)):
        answered, calibration = drawn, out_of_fold.calibration(drawn, goal)
        text = f"So only the {len(drawn.rows):,} rows that were drawn at random score the model and set its threshold."
        cautions.append(Caution("drawn_rows", f"The reviewed texts are unlike the other labelled rows. {text}"))
    if len(novelty) < FEWEST_TEXTS or not calibration.evidence["correct"]:
        return Threshold(calibration, answered, None, cautions)
    if unlike := _unlike_share(calibration, novelty):
        calibration = calibration.allowing_for(unlike, goal.target)
    return Threshold(calibration, answered, {"rows": len(novelty), "unlike_share": unlike}, cautions)
