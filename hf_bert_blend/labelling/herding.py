"""Which rows to ask next: uncertainty herding (Bae et al. 2025), on vectors that are smoothed over the pool's graph."""

from collections.abc import Iterator

import torch
from torch import Tensor

_CANDIDATES = 400
_EXPLORATION = 0.15  # the weight of a row that the model is surest of
_HERDING_FOCUS = 3  # the power on a row's rank by uncertainty


def herd(
    kernel: Tensor, margins: Tensor | None, is_settled: Tensor, is_reserved: Tensor
) -> Iterator[tuple[int, float]]:
    """Each pick is the row that best stands for the uncertain rows which no answered row stands for.

    With few answers nothing is stood for, so the picks cover the data. Later only the uncertain rows are left.

    Args:
        kernel: [pool, pool].
        margins: [pool], or None before there is a model.
        is_settled: [pool]. The caller may set more between picks.
        is_reserved: [pool]. These are never picked, and stand for no other row.

    Yields:
        A place in the pool, and the share of the pool that the model is surer of.
    """
    ranks = torch.zeros(len(kernel)) if margins is None else 1 - margins.argsort().argsort() / len(kernel)
    weights = ranks**_HERDING_FOCUS + _EXPLORATION
    covered = torch.zeros(len(kernel))
    is_counted = is_reserved.clone()
    while (is_free := ~(is_settled | is_reserved)).any():
        for part in (is_settled & ~is_counted).nonzero()[:, 0].split(_CANDIDATES):
            covered = torch.maximum(covered, kernel[part].amax(0)) if len(part) else covered
        is_counted |= is_settled
        chances = weights * (1.01 - covered).clamp(min=0.01) * is_free
        generator = torch.Generator().manual_seed(int(is_settled.sum()))
        candidates = torch.multinomial(chances, min(_CANDIDATES, int(is_free.sum())), generator=generator)
        place = int(candidates[(kernel[candidates].sub_(covered).clamp_(min=0) @ weights).argmax()])
        is_settled[place] = True
        yield place, float(ranks[place])
