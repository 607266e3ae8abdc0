"""Dealing rows into cross-validation folds."""

import numpy as np
from numpy.typing import ArrayLike


def deal_folds(strata: ArrayLike, count: int, groups: ArrayLike | None = None) -> np.ndarray:
    """Stratified folds, in which rows of one group stay together.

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
