"""Whether some texts are like the rows that a threshold was measured on. It reads their novelty, and no label.

It is a two-sample test (after Rabanser et al. 2019). Texts that plainly fit no label usually come with others that fit
none and cannot be detected, which is why even a model with `other` then routes less.
"""

from statistics import NormalDist

import numpy as np

from ..base.records import NoveltyProfile

FEWEST_TEXTS = 30
CHECKED_ROWS = 150  # drawn at random and labelled, which can set a threshold for any kind of text
_MARKS = [0.0, 0.5, 1.0]  # of novelty. Half of the training rows are beyond the first, and 2% beyond the last
_RISK = 0.02  # that texts like those rows are taken for different
_LEAST_SHARE = 0.05  # with many texts, any difference is more than chance
# Most texts that fit no label do not show, and the model is surer of them than of its usual mistakes. With labels held
# out of banking77, clinc150 and thucnews, counting each one that shows as fewer mistakes missed the target.
_MISTAKES_FOR_EACH = 3


def novelty_profile(novelty: np.ndarray, marks: list[float] = _MARKS) -> NoveltyProfile:
    """Count the texts, and those beyond each mark."""
    return {"rows": len(novelty), "marks": marks, "beyond": [int((novelty > mark).sum()) for mark in marks]}


def is_beyond_chance(count: float, rows: int, usual: float, usual_rows: int, risk: float) -> bool:
    """Test two proportions for a difference. `risk` is that of a false alarm on each side."""
    pooled = (count + usual) / (rows + usual_rows)
    spread = (pooled * (1 - pooled) * (1 / rows + 1 / usual_rows)) ** 0.5
    return abs(count / rows - usual / usual_rows) - 0.5 / rows > -NormalDist().inv_cdf(risk) * spread


def unlike_share(now: NoveltyProfile, usual: NoveltyProfile) -> float:
    """Return the least share of the texts that are not like the usual rows, or 0 if that may be chance."""
    if now["rows"] < FEWEST_TEXTS or not usual["rows"]:
        return 0.0
    shares = [0.0]
    is_shown = False
    for count, before in zip(now["beyond"], usual["beyond"], strict=True):
        within = 1 - before / usual["rows"]
        shares.append(1 - (1 - count / now["rows"]) / within if within else 0.0)
        if shares[-1] >= _LEAST_SHARE:
            is_shown |= is_beyond_chance(count, now["rows"], before, usual["rows"], _RISK / len(usual["marks"]))
    return round(max(shares), 2) * is_shown


def stricter_target(target: float, unlike: float, accuracy: float) -> float:
    """Return the precision that the usual rows must have for `target` to hold where a share of the texts is unlike.

    The unlike texts count as further mistakes, so each mistake among the usual rows stands for several.
    """
    weight = 1 + _MISTAKES_FOR_EACH * unlike / max(1 - unlike, 0.01) / (1 - min(accuracy, target))
    return weight * target / (weight * target + 1 - target)
