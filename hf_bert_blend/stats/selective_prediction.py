"""Selective prediction, which the manual calls routing: the confidence from which an answer needs no review.

`confidence` and `correct` are always [rows], and `target` is the share of routed answers that must be right.

A threshold (Geifman and El-Yaniv 2017) is certified by exact binomial tests from the strictest down, in a fixed
sequence with a fallback (Angelopoulos et al. 2021; Wiens 2003), so trying many costs no certainty. An estimate is the
lowest threshold at which the answers meet the target, and a smooth curve through them exceeds it by a margin.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..base.errors import BertBlendError
from ..base.records import Evidence, Routing
from ..base.tasks import Answers
from .dataset_shift import stricter_target
from .recall_floors import is_held_back

RISK = 0.05  # the chance that a certified threshold misses its target
DEFAULT_TARGET = 0.95
TABLE_TARGETS = (0.9, 0.95, 0.98, 0.99)  # that a report shows
_MAX_STARTS = 3
_ROUNDING = 1e-6
_USUAL_ODDS = 2.0  # the log-odds of a typical threshold, about which the curve of precision turns
# These were tuned on training rows of banking77, clinc150, sst2, sst5 and amazon_cf.
ROUTING_MARGIN = 1.4  # standard errors by which an estimated threshold clears its target
_FULL_EVIDENCE_ROWS = 350  # with fewer independent rows, the margin grows
_MISCALIBRATION = (0.5, 0.2)  # prior deviations of the level and the slope of the log-odds


def check_target(target: float) -> None:
    """Refuse a target precision that is not a share."""
    if not 0 < target < 1:
        raise BertBlendError(f"--target-precision must be between 0 and 1, such as 0.95, not {target}.")


def rows_needed(target: float, risk: float = RISK) -> int:
    """Return the fewest rows that can certify the target, if all of them are right."""
    return math.ceil(math.log(risk) / math.log(target))


def _just_below(scores: np.ndarray, index: int) -> float:
    """Return a threshold that takes the falling `scores` as far as `index`. Rounding must not tip that one out."""
    following = scores[index + 1] if index + 1 < len(scores) else 0
    return float(max(scores[index] - _ROUNDING, (scores[index] + following) / 2))


def certify(confidence: ArrayLike, correct: ArrayLike, target: float) -> float | None:
    """Find the lowest threshold that is shown to give the target precision, or None.

    Thresholds are tested from the strictest down with an exact binomial test, and a run of tests ends at its first
    failure, so the whole run spends the risk once. One early mistake would end a single run, so the risk is split
    over up to three starting points, and a run that reaches the next start hands its share on (Wiens' fallback).
    """
    from scipy.stats import binom

    order = np.argsort(-np.asarray(confidence), kind="stable")
    scores = np.asarray(confidence)[order]
    wrong = np.cumsum(~np.asarray(correct, dtype=bool)[order])
    count = min(max(len(scores) // (2 * rows_needed(target)), 1), _MAX_STARTS)
    first = rows_needed(target, RISK / count)
    starts = np.linspace(first, max(first, 0.6 * len(scores)), count).astype(int).tolist()
    chances = binom.cdf(wrong, np.arange(1, len(scores) + 1), 1 - target)

    threshold = None
    risk = 0.0
    for size in range(first, len(scores) + 1):
        risk += starts.count(size) * RISK / count
        if size < len(scores) and scores[size] == scores[size - 1]:
            continue  # a threshold cannot part equal scores
        if risk and chances[size - 1] <= risk:
            threshold = _just_below(scores, size - 1)
        else:
            risk = 0.0
    return threshold


def _precision_bound(scores: np.ndarray, correct: np.ndarray, design_effect: float) -> np.ndarray:
    """Return a lower bound on the precision of each row and those before it, which are surer.

    Counting their mistakes would be noisy. This takes it from a logistic curve of `correct` on the scores' log-odds,
    which every row helps to fit. The curve's prior is that the scores are calibrated.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    odds = logit(scores.clip(1e-6, 1 - 1e-6))
    features = np.column_stack([np.ones(len(odds)), odds - _USUAL_ODDS])
    prior = np.array(_MISCALIBRATION) ** -2.0

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = odds + features @ weights
        loss = (np.logaddexp(0, fitted) - correct * fitted).sum() / design_effect + prior @ weights**2 / 2
        return loss, features.T @ (expit(fitted) - correct) / design_effect + prior * weights

    chances = expit(odds + features @ minimize(loss_and_gradient, np.zeros(2), jac=True).x).clip(1e-9, 1 - 1e-9)
    slopes = features * (chances * (1 - chances))[:, None]
    covariance = np.linalg.inv(features.T @ slopes / design_effect + np.diag(prior))
    counts = np.arange(1, len(odds) + 1)
    means = chances.cumsum() / counts
    gradients = slopes.cumsum(0) / counts[:, None]
    # The curve is uncertain, and so is the mix of scores that new texts will have.
    variances = ((gradients @ covariance) * gradients).sum(1)
    variances += design_effect * np.maximum((chances**2).cumsum() / counts - means**2, 0) / counts
    # On few rows, only a lucky sample gives any threshold at all, so the margin grows.
    margin = ROUTING_MARGIN * max(_FULL_EVIDENCE_ROWS * design_effect / len(odds), 1) ** 0.5
    return expit(logit(means) - margin * np.sqrt(variances) / (means * (1 - means)))


def estimate(confidence: ArrayLike, correct: ArrayLike, target: float, design_effect: float = 1) -> float | None:
    """Find the lowest threshold that clears the target by a margin, where the rows cannot prove one."""
    order = np.argsort(-np.asarray(confidence), kind="stable")
    if len(order) / design_effect < rows_needed(target):
        return None
    scores = np.asarray(confidence, dtype=float)[order]
    is_right = np.asarray(correct, dtype=bool)[order]
    counts = np.arange(1, len(scores) + 1)
    meets = (_precision_bound(scores, is_right, design_effect) >= target) & (is_right.cumsum() / counts >= target)
    meets &= (2 * counts / design_effect >= rows_needed(target)) & (np.diff(scores, append=-np.inf) < 0)
    return _just_below(scores, np.flatnonzero(meets)[-1]) if meets.any() else None


class Judged(NamedTuple):
    """Answers with all that routing reads of them."""

    answers: Answers  # their confidence allows for texts that fit no label
    novelty: np.ndarray  # [rows], NaN where the model has no measure of it
    # [rows]: novel, far longer than the training rows, or answered as fitting no label. Such a row is never routed.
    is_unusual: np.ndarray


def goes_unreviewed(routing: Routing | None, answers: Answers, is_unusual: np.ndarray) -> np.ndarray:
    """Flag the answers that are `auto`."""
    if not routing or routing["threshold"] is None:
        return np.zeros(len(is_unusual), bool)
    is_kept = is_unusual | is_held_back(routing.get("floors", []), answers)
    return (answers.confidence >= routing["threshold"]) & ~is_kept


def _threshold(evidence: Evidence, target: float) -> tuple[float | None, bool]:
    """Return a threshold, and whether it is an estimate. Rows that could certify one and do not may still give that."""
    confidence, correct = np.array(evidence["confidence"]), np.array(evidence["correct"])
    is_routable = confidence > 0
    is_out_of_fold = evidence.get("out_of_fold", False)
    threshold = None
    if not is_out_of_fold:
        certifies = is_routable & (np.arange(len(correct)) >= evidence.get("tuning_rows", 0))
        if (threshold := certify(confidence[certifies], correct[certifies], target)) is not None:
            return threshold, False
        # The rows that fitted the temperature can prove nothing, but they flatter a threshold very little.
        threshold = certify(confidence[is_routable], correct[is_routable], target)
    if threshold is None:
        threshold = estimate(confidence[is_routable], correct[is_routable], target, evidence.get("design_effect", 1))
    return threshold, is_out_of_fold or threshold is not None


def routing_for(evidence: Evidence, target: float) -> Routing:
    """Set the threshold for a target precision, as a model's config holds it."""
    check_target(target)
    correct = evidence["correct"]
    unlike = evidence.get("unlike_share", 0)
    aim = stricter_target(target, unlike, sum(correct) / max(len(correct), 1)) if unlike else target
    threshold, is_estimate = _threshold(evidence, aim)
    routing: Routing = {
        "target_precision": target,
        "threshold": threshold,
        "certified": not (is_estimate or unlike) and threshold is not None,
        "estimated": is_estimate or bool(unlike),
        "certifying_rows": len(correct) - evidence.get("tuning_rows", 0),
        "rows_needed": rows_needed(target),
    }
    if unlike:
        routing["unlike_share"] = unlike
    if "novelty" in evidence:
        routing["novelty"] = evidence["novelty"]
    if "floors" in evidence:
        routing["floors"] = evidence["floors"]
    # The cuts are kept for a few targets only, so the next stricter one stands in.
    if stricter := [cuts for cuts in evidence.get("label_cuts", []) if cuts["target_precision"] >= aim]:
        routing["label_cuts"] = stricter[0]
    return routing


def is_estimated(routing: Routing) -> bool:
    """Tell whether its threshold is an estimate. Earlier releases said that by `certified` alone."""
    return routing.get("estimated", not routing.get("certified", True))


class Goal(NamedTuple):
    """What routing must achieve."""

    names: list[str]  # the model's labels
    target: float = DEFAULT_TARGET
    min_recall: Mapping[object, float] | None = None  # by the labels' names

    @classmethod
    def of(cls, names: list[str], routing: Routing | None) -> "Goal":
        """Return the goal that a model already has."""
        floors = routing.get("floors", []) if routing else []
        return cls(names, target_of(routing), {names[floor["index"]]: floor["min_recall"] for floor in floors})


def target_of(routing: Routing | None) -> float:
    """Return the precision that a model routes to or, where it has no routing, the default."""
    return routing["target_precision"] if routing else DEFAULT_TARGET
