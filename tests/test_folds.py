import numpy as np
import pytest

from hf_bert_blend.base.folds import cross_fit


def test_each_row_is_answered_without_its_fold_and_a_negative_fold_is_never_held_out():
    values, folds = np.array([1, 2, 4, 8, 16]), np.array([0, 1, 0, -1, 1])
    answers = cross_fit(lambda is_held: np.full((is_held.sum(), 2), values[~is_held].sum()), folds)
    np.testing.assert_array_equal(answers[:, 0], [26, 13, 26, np.nan, 13])
    with pytest.raises(ValueError, match="No row"):
        cross_fit(np.flatnonzero, np.full(3, -1))
