"""What the live model is worth, from rows that it is refitted without.

It is cross-validated over the random rows alone. The picks are blind to the first of those: otherwise no pick would
fall near one, and a model that is refitted without it would miss it.
"""

import numpy as np
import torch
from torch import Tensor

from ..base.folds import cross_fit
from ..stats.intervals import share_interval
from ..stats.selective_prediction import estimate
from .live_model import LiveModel
from .records import LiveScore

NO_SCORE = LiveScore(accuracy=None, interval=None, routed=None, target_precision=None, changed=None)
_FEWEST_RANDOM_ROWS = 10
_FOLDS = 5
_TARGETS = (0.95, 0.9)
_EARLIER_SHARE = 0.8
_CURVE_SHARES = (0.15, 0.35, 0.65)  # of the answers
_FEWEST_FOR_TREND = 100
_SCALES = torch.logspace(0, 2.5, 40)


def _out_of_fold(model: LiveModel, is_judged: np.ndarray, first: int | None = None) -> Tensor:
    """Score some of the answers, each by a model that lacks it. With `first`, only so many of the earliest train."""
    may_learn = np.arange(len(is_judged)) < (first or len(is_judged))
    folds = np.where(is_judged, (is_judged.cumsum() - 1) % _FOLDS, -1)
    vectors = model.space.vectors[model.indexes]
    scores = cross_fit(lambda is_held: model.fit(may_learn & ~is_held)(vectors[is_held]), folds)
    return torch.from_numpy(scores[is_judged])


def _is_right(model: LiveModel, scores: Tensor, is_judged: np.ndarray) -> Tensor:
    return (model.decided(scores) == model.values[torch.from_numpy(is_judged)].bool()).all(1)


def score_curve(model: LiveModel, sample: list[int]) -> list[dict[str, object]]:
    """Score the models of the earlier answers on all of today's random `sample`, so that the points are comparable."""
    is_random = np.isin(model.indexes, sample)
    counts = (
        [round(share * len(is_random)) for share in _CURVE_SHARES] if is_random.sum() >= _FEWEST_RANDOM_ROWS else []
    )
    judged = {count: _is_right(model, _out_of_fold(model, is_random, count), is_random).numpy() for count in counts}
    return [
        {"answers": count, "accuracy": float(is_right.mean()), "interval": share_interval(is_right)}
        for count, is_right in judged.items()
    ]


def live_score(model: LiveModel, sample: list[int]) -> LiveScore:
    """Score the model on the answers to the random `sample`, which holds texts' indexes."""
    score = NO_SCORE.copy()
    is_random = np.isin(model.indexes, sample)
    if is_random.sum() < _FEWEST_RANDOM_ROWS or model.values.any(0).sum() < 2:
        return score
    pool_scores = model.linear(model.space.pool_vectors)
    if len(model.indexes) >= _FEWEST_FOR_TREND:
        # A gain of a point or two is lost in the sample's noise, but every row of the pool shows a change.
        earlier = model.fit(slice(int(_EARLIER_SHARE * len(model.indexes))))(model.space.pool_vectors)
        score["changed"] = float((model.decided(earlier) != model.decided(pool_scores)).any(1).float().mean())
    scores = _out_of_fold(model, is_random)
    is_right = _is_right(model, scores, is_random)
    score["accuracy"] = float(is_right.double().mean())
    score["interval"] = share_interval(is_right.numpy())

    # The threshold's estimate starts from calibrated confidences, so the margins get the scale that suits them best.
    odds = _SCALES[:, None] * model.margins(scores)
    scale = _SCALES[torch.nn.functional.softplus(torch.where(is_right, -odds, odds)).sum(1).argmin()]
    confidence, pool_confidence = (
        (scale * model.margins(part)).double().sigmoid().numpy() for part in (scores, pool_scores)
    )
    for target in _TARGETS:
        if (threshold := estimate(confidence, is_right.numpy(), target)) is not None:
            score["routed"] = float(np.mean(pool_confidence >= threshold))
            score["target_precision"] = target
            break
    return score


def disputed_pairs(model: LiveModel) -> list[tuple[int, int]]:
    """Pair each answer that the others dispute with the nearest that has their label for it, as texts' indexes.

    The strongest doubt is first.
    """
    if len(model.indexes) <= 2 or not model.can_answer:
        return []
    values = model.values.bool()
    vectors = model.space.vectors[model.indexes]
    scores = _out_of_fold(model, np.ones(len(values), bool))
    rivals = model.decided(scores) & ~values
    # A label's only answer is no doubt of it: the model that lacks it cannot give that label.
    is_disputed = rivals.any(1) & ~(values & (values.sum(0) < 2)).any(1)
    doubts = scores.where(~values, -torch.inf).amax(1) - (0 if model.takes_several else scores[values])
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for row in (row for row in doubts.argsort(descending=True).tolist() if is_disputed[row]):
        likeness = vectors @ vectors[row]
        likeness[row] = -torch.inf
        others = likeness.where(values[:, rivals[row]].any(1), -torch.inf)
        if others.max() > likeness.where((values == values[row]).all(1), -1).max():
            pair = int(model.indexes[row]), int(model.indexes[others.argmax()])
            pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())
