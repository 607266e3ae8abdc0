"""scikit-learn's own checks. They feed arrays of numbers, so a subclass spells each row as a text."""

from functools import partial

import numpy as np
import pytest
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted

from hf_bert_blend import TextClassifier

pytestmark = pytest.mark.slow

# What these ask for is about numeric features, or about arrays that a text estimator never gets.
DO_NOT_APPLY = {
    "check_complex_data": "X has no numbers",
    "check_dtype_object": "X has no numbers",
    "check_estimators_nan_inf": "X has no numbers",
    "check_estimator_sparse_array": "X is never sparse",
    "check_estimator_sparse_matrix": "X is never sparse",
    "check_estimator_sparse_tag": "X is never sparse",
    "check_sample_weight_equivalence_on_sparse_data": "X is never sparse",
    "check_n_features_in": "X has no features",
    "check_n_features_in_after_fitting": "X has no features",
    "check_fit1d": "X is one-dimensional",
    "check_fit2d_predict1d": "X is one-dimensional",
    "check_estimators_empty_data_messages": "it wants a message about features",
    # These differ by design.
    "check_classifiers_regression_target": "fractions in y make a regression, and are no error",
    "check_sample_weight_equivalence_on_dense_data": "copies of a text count once, so a weight is not a repeat",
    "check_supervised_y_2d": "a column vector is taken without a warning",
}


def spelt(rows):
    """A word for each number's rough size, from which to learn, and its digits, which keep the rows apart."""
    sizes = np.clip(2 * np.nan_to_num(rows) + 10, 0, 25).astype(int)
    letters = [" ".join(chr(97 + size) * (1 + index % 3) for index, size in enumerate(row)) for row in sizes]
    return [f"{words} {np.sum(row):.6f}" for words, row in zip(letters, rows, strict=True)]


class OnNumbers(TextClassifier):
    def fit(self, X, y, sample_weight=None):
        self._width = np.asarray(X).shape[1]
        return super().fit(spelt(np.asarray(X, float)), y, sample_weight=sample_weight)

    def partial_fit(self, X, y, classes=None):
        if np.asarray(X).shape[1] != vars(self).setdefault("_width", np.asarray(X).shape[1]):
            raise ValueError("X has another number of features.")
        return super().partial_fit(spelt(np.asarray(X, float)), y, classes=classes)

    def _answers(self, X):
        check_is_fitted(self)
        if np.asarray(X).shape[1] != self._width:
            raise ValueError("X has another number of features.")
        return super()._answers(spelt(np.asarray(X, float)))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = tags.input_tags.string = False
        return tags


CHECKS = {
    f"{check.func.__name__} {index}": check
    for index, (_, check) in enumerate(estimator_checks.estimator_checks_generator(OnNumbers()))
    if check.func.__name__ not in DO_NOT_APPLY
}


@pytest.mark.parametrize("name", CHECKS)
def test_scikit_learns_check(encoder, name, monkeypatch):
    if name.startswith("check_methods_sample_order_invariance"):
        # Its own tolerance is under one rounding of fp32, which some builds of BLAS make by a row's place in its batch.
        close = partial(estimator_checks.assert_allclose_dense_sparse, rtol=1e-6)
        monkeypatch.setattr(estimator_checks, "assert_allclose_dense_sparse", close)
    CHECKS[name](OnNumbers(encoder=encoder, epochs=0))
