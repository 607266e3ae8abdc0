"""What the live model is worth, from rows that it is refitted without."""

import numpy as np
import torch
from torch import Tensor

from ..base.folds import cross_fit
from ..stats.intervals import share_interval
from ..stats.selective_prediction import estimate
from .live_model import Examples, decided, fit_live_model, margins
from .records import LiveScore
from .space import Space

FEWEST_RANDOM_ROWS = 10
NO_SCORE = LiveScore(accuracy=None, interval=None, routed=None, target_precision=None, changed=None)
_FOLDS = 5
_TARGETS = (0.95, 0.9)
_EARLIER_SHARE = 0.8
_FEWEST_FOR_TREND = 100
_SCALES = torch.logspace(0, 2.5, 40)


def out_of_fold(space: Space, examples: Examples, rows: Tensor) -> Tensor:
    """[rows, labels]: the scores of these answers, each by a model that lacks it and has nearly all the others."""

    def fit_and_predict(is_held: np.ndarray) -> Tensor:
        held = rows[is_held]
        is_kept = torch.ones(len(examples.values), dtype=torch.bool).index_fill_(0, held, False)
        return fit_live_model(space, examples.select(is_kept))(examples.vectors[held])

    return torch.from_numpy(cross_fit(fit_and_predict, np.arange(len(rows)) % _FOLDS))


def live_score(space: Space, examples: Examples, sample: Tensor) -> LiveScore:
    """`sample` has the places in `examples` of the random rows."""
    several = examples.takes_several
    score = NO_SCORE.copy()
    if len(sample) < FEWEST_RANDOM_ROWS or examples.values.any(0).sum() < 2:
        return score
    pool_scores = fit_live_model(space, examples)(space.vectors)
    if len(examples.values) >= _FEWEST_FOR_TREND:
        # A gain of a point or two is lost in the sample's noise, but every row of the pool shows a change.
        earlier = fit_live_model(space, examples.select(slice(int(_EARLIER_SHARE * len(examples.values)))))
        is_changed = (decided(earlier(space.vectors), several) != decided(pool_scores, several)).any(1)
        score["changed"] = float(is_changed.float().mean())
    scores = out_of_fold(space, examples, sample)
    is_right = (decided(scores, several) == examples.values[sample].bool()).all(1)
    score["accuracy"] = float(is_right.double().mean())
    score["interval"] = share_interval(is_right.numpy())

    # The threshold's estimate starts from calibrated confidences, so the margins get the scale that suits them best.
    odds = _SCALES[:, None] * margins(scores, several)
    scale = _SCALES[torch.nn.functional.softplus(torch.where(is_right, -odds, odds)).sum(1).argmin()]
    confidence, pool_confidence = (
        (scale * margins(part, several)).double().sigmoid().numpy() for part in (scores, pool_scores)
    )
    for target in _TARGETS:
        if (threshold := estimate(confidence, is_right.numpy(), target)) is not None:
            score["routed"] = float(np.mean(pool_confidence >= threshold))
            score["target_precision"] = target
            break
    return score


def disagreements(space: Space, examples: Examples) -> list[tuple[int, int]]:
    """Pairs of places in `examples`: an answer that the others dispute, and the nearest with their label for it.

    The strongest doubt is first.
    """
    values = examples.values.bool()
    scores = out_of_fold(space, examples, torch.arange(len(values)))
    said = decided(scores, examples.takes_several)
    # A label's only answer is no doubt of it: the model that lacks it cannot give that label.
    is_disputed = (said & ~values).any(1) & ~(values & (values.sum(0) < 2)).any(1)
    doubts = scores.where(~values, -torch.inf).amax(1)
    doubts -= 0 if examples.takes_several else scores[values]
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for row in (row for row in doubts.argsort(descending=True).tolist() if is_disputed[row]):
        likeness = examples.vectors @ examples.vectors[row]
        likeness[row] = -torch.inf
        others = likeness.where(values[:, said[row] & ~values[row]].any(1), -torch.inf)
        if others.max() > likeness.where((values == values[row]).all(1), -1).max():
            pairs.setdefault(frozenset((row, int(others.argmax()))), (row, int(others.argmax())))
    return list(pairs.values())
