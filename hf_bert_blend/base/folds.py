"""Cross-validation: dealing rows into folds, and the one loop over them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike


def deal_folds(strata: ArrayLike, count: int, groups: ArrayLike | None = None) -> np.ndarray:
    """Deal rows into stratified folds, in which the rows of one group stay together.

    Groups are dealt like cards: stratum by stratum, the largest first, and otherwise in the order given, so shuffle
    first. scikit-learn's `StratifiedGroupKFold` would refuse rows whose every label has fewer rows than there are
    folds, which is the usual few-shot case.

    Args:
        strata: [rows], anything sortable. A group has the stratum of its first row.
        count: The number of folds. With fewer groups than that, the last folds are empty.
        groups: [rows], equal for rows that must share a fold.

    Returns:
        [rows], each from 0 to `count` - 1.
    """
    strata = np.asarray(strata)
    groups = np.arange(len(strata)) if groups is None else np.asarray(groups)
    _, first, group, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = np.lexsort((first, -sizes, strata[first]))
    return (np.argsort(order) % count)[group]


def cross_fit(
    fit_and_predict: Callable[[np.ndarray], ArrayLike],
    folds: np.ndarray,
    until: Callable[[np.ndarray], bool] | None = None,
) -> np.ndarray:
    """Give each row the answer of a model that was fitted without its fold.

    Args:
        fit_and_predict: Takes a [rows] mask of the held-out rows, fits on all the others, and returns [held, ...].
        folds: [rows]. A row whose fold is negative is never held out. At least one row must be.
        until: Is shown the answers so far after each fold, and says whether to leave the other folds out.

    Returns:
        [rows, ...], with NaN for a row that was never held out.
    """
    answers = None
    for fold in np.unique(folds[folds >= 0]):
        is_held = folds == fold
        held = np.asarray(fit_and_predict(is_held))
        if answers is None:
            answers = np.full((len(folds), *held.shape[1:]), np.nan, np.result_type(held, np.float32))
        answers[is_held] = held
        if until and until(answers):
            break
    if answers is None:
        raise ValueError("No row is in a fold.")
    return answers
