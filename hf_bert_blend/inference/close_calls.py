"""The texts whose answers the rounding of bf16 could have changed."""

from typing import TYPE_CHECKING

import numpy as np

from ..stats.label_decisions import labels_unreviewed
from ..stats.selective_prediction import goes_unreviewed

if TYPE_CHECKING:
    from .predictor import Predictor

# The most that bf16 is taken to move a calibrated logit, and a novelty.
_LOGIT_ROUNDING = 0.06
_NOVELTY_ROUNDING = 0.02


def close_calls(predictor: "Predictor", logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """Flag the texts whose labels or decisions differ between a slightly more and a slightly less sure answer."""
    predicted = predictor.answers(logits).predicted
    is_given = predicted[:, None] == np.arange(logits.shape[1]) if predictor.task.exclusive else predicted

    def decisions(sign: int) -> np.ndarray:
        moved = logits + sign * np.where(is_given, _LOGIT_ROUNDING, -_LOGIT_ROUNDING)
        answers, _, is_unusual = predictor.judge(moved, novelty - sign * _NOVELTY_ROUNDING, np.zeros(len(logits), bool))
        routed = (decide(predictor.routing, answers, is_unusual) for decide in (goes_unreviewed, labels_unreviewed))
        return np.column_stack([answers.predicted, is_unusual, *routed])

    return (decisions(1) != decisions(-1)).any(1)
