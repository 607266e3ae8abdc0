"""What more labels would bring, from a learning curve.

The curve is continued as a power law (Hestness et al. 2017).
"""

import numpy as np

from ..base.records import Evidence, Json, Routing
from .selective_prediction import ROUTING_MARGIN, rows_needed

_MULTIPLES = (1.25, 1.5, 2, 3, 5, 10)
_USEFUL_SHARE = 0.25


def error_decay(curve: list[list[float]]) -> float:
    """Fit the power of the number of rows by which the error falls. Curves flatten, so it is held below a half."""
    if len(curve) < 2:
        return 0.0
    rows, scores = np.array(curve).T
    return float(np.clip(-np.polyfit(np.log(rows), np.log(np.maximum(1 - scores, 1e-3)), 1)[0], 0, 0.5))


def labels_to_reach(evidence: Evidence, target: float, rows: int, decay: float) -> int | None:
    """Guess how many more labels would route a quarter of the texts, through fewer errors and a thinner margin."""
    wrong = np.cumsum(1 - np.array(evidence["correct"])[np.argsort(-np.array(evidence["confidence"]), kind="stable")])
    sizes = np.arange(1, len(wrong) + 1)
    for multiple in _MULTIPLES:
        routed = sizes * multiple
        margin = ROUTING_MARGIN * np.sqrt(routed * target * (1 - target))
        meets = (routed >= rows_needed(target)) & (wrong * multiple ** (1 - decay) + margin <= routed * (1 - target))
        if (meets & (sizes >= _USEFUL_SHARE * len(sizes))).any():
            return int(float(f"{rows * (multiple - 1):.1g}"))
    return None


def extrapolate(curve: list[list[float]], routing: Routing | None, evidence: Evidence) -> Json:
    """Continue the `curve`, which is pairs of rows and the headline metric."""
    decay = error_decay(curve)
    more = None
    if routing and routing["threshold"] is None and evidence.get("out_of_fold"):
        more = labels_to_reach(evidence, routing["target_precision"], len(evidence["correct"]), decay)
    return {"learning_curve": curve, "gain_if_doubled": (1 - curve[-1][1]) * (1 - 2**-decay), "labels_to_target": more}
