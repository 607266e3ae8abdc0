"""Prevalence estimation: each label's share of a file, or a regression's mean, allowing for the model's mistakes.

Without labels from the file, a `Quantifier` assumes label shift: the mix may move, but each label's texts look as they
did. With a random sample of labels, `prediction_powered` assumes nothing.
"""

from abc import ABC, abstractmethod
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..base.tasks import Task

RISK = 0.05
Z = NormalDist().inv_cdf(1 - RISK / 2)
_EM_STEPS = 50
_EM_ROWS = 10_000
_TINY = 1e-9
# These were tuned on simulated weeks of tweeteval_emotion, sst2, trec and thucnews.
_SUPPOSED_ROWS_PER_LABEL = 5.0  # for which the model's own scores are believed, beside the held-out rows
_SUPPOSED_MISTAKES = 0.25  # of each label, beside those that the held-out or checked rows show
_CORRECTION_INFLATION = 2.0  # on its variance, as the model and the texts are never quite those out of fold
_SKEW_WEIGHT = 0.5  # with checked rows. At 1, which is Wilson's, an interval misses more often on one side


class Estimate(NamedTuple):
    """Each field is [labels]. The ends are those of a 95% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def less(self, other: "Estimate", widening: float = 1) -> "Estimate":
        """Subtract an independent estimate. The result has its margins times `widening`."""
        value = self.value - other.value
        below = np.hypot(self.value - self.low, other.high - other.value)
        above = np.hypot(self.high - self.value, other.value - other.low)
        return Estimate(value, value - widening * below, value + widening * above)

    def as_shares(self, task: Task, total: float = 1) -> "Estimate":
        """Clip to 0 and 1, and scale to a sum of `total` where the labels are exclusive. A mean comes back as it is."""
        if not task.has_classes:
            return self
        value = self.value.clip(0, 1)
        # An estimate that falls outside is moved in with its margin, since the truth cannot be out there.
        high = self.high + (value - self.value).clip(min=0)
        low = self.low + (value - self.value).clip(max=0)
        if task.exclusive:
            value = total * (value / value.sum() if value.any() else np.full(len(value), 1 / len(value)))
        return Estimate(value, np.minimum(low, value).clip(0, 1), np.maximum(high, value).clip(0, 1))


def as_columns(task: Task, targets: np.ndarray, labels: int) -> np.ndarray:
    """Turn `Task.targets` into [rows, labels], whose mean is what is estimated."""
    return (targets[:, None] == np.arange(labels) if task.exclusive else targets.reshape(len(targets), -1)) * 1.0


def mean_answer(task: Task, predicted: np.ndarray, labels: int) -> np.ndarray:
    """Count the answers as they are, into [labels] of shares or a mean."""
    if task.exclusive:
        return np.bincount(predicted, minlength=labels) / len(predicted)
    return predicted.reshape(len(predicted), -1).mean(0)


def _normalised(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.sum(-1, keepdims=True), _TINY**2)


class Quantifier(ABC):
    """Turns scores into values whose mean, over any set of rows, is an unbiased estimate of the truth's mean."""

    @staticmethod
    def fit(task: Task, scores: np.ndarray, held_out: np.ndarray, truth: np.ndarray) -> "Quantifier":
        """Fit the task's kind to the file's scores, and to held-out rows' scores and truth. All are [rows, labels]."""
        kind = _Exclusive if task.exclusive else _Independent if task.has_classes else _Amounts
        return kind(scores[:: len(scores) // _EM_ROWS + 1].astype(float), held_out, truth)

    @abstractmethod
    def values(self, scores: np.ndarray) -> np.ndarray:
        """Return the corrected values, [rows, labels]."""

    def posterior(self, scores: np.ndarray) -> np.ndarray:
        """Return the best guess at each row's own truth, given the file's mix."""
        return scores

    @abstractmethod
    def correction_variance(self, mean: np.ndarray, total: float = 1) -> np.ndarray:
        """Return each label's variance from having few held-out rows. `total` is 1 for a mean, 0 for a difference."""

    @abstractmethod
    def row_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return each label's variance of a row's value around its truth, among rows with this mean."""

    def estimate(self, values: np.ndarray, copies: float = 1) -> Estimate:
        """Estimate the mean of the very rows whose `values` these are, and not of a stream that they were drawn from.

        `copies` is how many rows have the average row's text, and so are right or wrong together.
        """
        mean = values.mean(0, dtype=float)
        margin = Z * np.sqrt(self.correction_variance(mean) + self.row_variance(mean) * copies / len(values))
        return Estimate(mean, mean - margin, mean + margin)


class _Exclusive(Quantifier):
    """Adjusted counting (Forman 2005) of the posteriors that EM finds (Saerens et al. 2002).

    EM alone is efficient, but biased unless the scores are calibrated. Inverting the confusion matrix of its posteriors
    takes the bias out, and gives a variance in closed form.
    """

    def __init__(self, scores: np.ndarray, held_out: np.ndarray, truth: np.ndarray) -> None:
        supposed = _SUPPOSED_ROWS_PER_LABEL
        prior = _normalised(truth.sum(0) + supposed)
        bias = np.ones(len(prior))
        for _ in range(_EM_STEPS):
            bias *= (truth.sum(0) + supposed) / (_normalised((held_out + _TINY) * bias).sum(0) + supposed * bias)
        likelihood = (scores + _TINY) * bias / prior
        mix = prior
        for _ in range(_EM_STEPS):
            mix = _normalised(mix * (likelihood.T @ (1 / (likelihood @ mix))) + supposed * prior)
        self.weights = bias * mix / prior

        # A label with few held-out rows borrows some from the file, each as far as the model believes it to be its own.
        own = self.posterior(scores)
        guesses = np.concatenate([self.posterior(held_out), own])
        members = np.concatenate([truth.T, supposed * _normalised(own.T)], axis=1)  # [labels, rows]
        self.rows = members.sum(1) / _CORRECTION_INFLATION
        members = _normalised(members)
        confusion = members @ guesses
        self.inverse = np.linalg.inv(confusion + _TINY * np.eye(len(prior)))
        # [true labels, labels]. Rows with no mistake among them do not show that there are none.
        self.variances = (members @ (guesses @ self.inverse) ** 2 - np.eye(len(prior))).clip(min=0)
        unseen = _SUPPOSED_MISTAKES / self.rows[:, None]
        self.variances += unseen * (np.eye(len(prior)) + (1 - np.eye(len(prior))) / (len(prior) - 1))
        # Next to nothing, unless the model cannot tell some labels apart at all, and so the matrix has no inverse.
        self.bias = np.abs(confusion @ self.inverse - np.eye(len(prior)))

    def posterior(self, scores: np.ndarray) -> np.ndarray:
        return _normalised((scores + _TINY) * self.weights)

    def values(self, scores: np.ndarray) -> np.ndarray:
        return self.posterior(scores) @ self.inverse

    def correction_variance(self, mean: np.ndarray, total: float = 1) -> np.ndarray:
        return (mean**2 / self.rows) @ self.variances + (np.abs(mean) @ self.bias) ** 2

    def row_variance(self, mean: np.ndarray) -> np.ndarray:
        return _normalised(mean.clip(min=0)) @ self.variances


def _both_sides(column: np.ndarray) -> np.ndarray:
    return np.stack([column, 1 - column], axis=-1)


class _Independent(Quantifier):
    """Multi-label, as a choice between having and lacking each label."""

    def __init__(self, scores: np.ndarray, held_out: np.ndarray, truth: np.ndarray) -> None:
        columns = zip(scores.T, held_out.T, truth.T, strict=True)
        self.labels = [_Exclusive(*map(_both_sides, column)) for column in columns]

    def _each(self, method: str, given: np.ndarray) -> np.ndarray:
        pairs = zip(self.labels, given.T, strict=True)
        return np.stack([getattr(label, method)(_both_sides(column))[..., 0] for label, column in pairs], axis=-1)

    def posterior(self, scores: np.ndarray) -> np.ndarray:
        return self._each("posterior", scores)

    def values(self, scores: np.ndarray) -> np.ndarray:
        return self._each("values", scores)

    def correction_variance(self, mean: np.ndarray, total: float = 1) -> np.ndarray:
        pairs = zip(self.labels, mean, strict=True)
        return np.array([label.correction_variance(np.array([share, total - share]))[0] for label, share in pairs])

    def row_variance(self, mean: np.ndarray) -> np.ndarray:
        return self._each("row_variance", mean)


class _Amounts(Quantifier):
    """A regression's answers lean towards its training mean. The line of answer against truth is inverted."""

    def __init__(self, scores: np.ndarray, held_out: np.ndarray, truth: np.ndarray) -> None:
        self.rows = len(truth) / _CORRECTION_INFLATION
        self.centre = truth.mean(0)
        self.spread = truth.var(0) + _TINY
        self.slope = (((truth - self.centre) * held_out).mean(0) / self.spread).clip(min=_TINY)
        self.usual_answer = held_out.mean(0)
        self.variance = (self.values(held_out) - truth).var(0, ddof=2)

    def values(self, scores: np.ndarray) -> np.ndarray:
        return self.centre + (scores - self.usual_answer) / self.slope

    def correction_variance(self, mean: np.ndarray, total: float = 1) -> np.ndarray:
        return self.variance / self.rows * (total**2 + (mean - total * self.centre) ** 2 / self.spread)

    def row_variance(self, mean: np.ndarray) -> np.ndarray:
        return self.variance


def prediction_powered(
    task: Task, guesses: np.ndarray, checked: np.ndarray, truth: np.ndarray, copies: np.ndarray | None = None
) -> Estimate:
    """Take the guesses' mean, less their bias on a random sample, at a tuned weight (Angelopoulos et al. 2023).

    Args:
        guesses: [rows, labels], for the whole file.
        checked: [sample] of row indexes.
        truth: [sample, labels].
        copies: [rows]: how many of the file's rows each stands for, where distinct texts were drawn.
    """
    from scipy.stats import t

    count = len(checked)
    sizes = np.ones(len(guesses)) if copies is None else copies / copies.mean()
    mean = (sizes.astype(guesses.dtype) @ guesses).astype(float) / len(guesses)
    own = guesses[checked].astype(float)
    centred = own - own.mean(0)
    # A prior towards a weight of 1, worth one row, for a label that the sample hardly has.
    prior_precision = 1 if task.has_classes else guesses.var(0) + _TINY
    weight = (((centred * truth).sum(0) + prior_precision) / ((centred**2).sum(0) + prior_precision)).clip(0, 1.5)
    errors = truth - weight * own
    bias = np.average(errors, axis=0, weights=sizes[checked])
    value = weight * mean + bias
    errors = (errors - bias) * (sizes[checked] / sizes[checked].mean())[:, None]
    scale = t.ppf(1 - RISK / 2, count - 1) ** 2 * max(1 - count / len(guesses), 0) / count
    if not task.has_classes:
        margin = (scale * errors.var(0, ddof=2)) ** 0.5
        return Estimate(value, value - margin, value + margin)
    # A sample with no mistake in it does not show that there are none: part of a missed row is supposed, and of a row
    # that was wrongly claimed, as far as the model claims any.
    claimed = mean.clip(0, 1) ** 0.5
    supposed = _SUPPOSED_MISTAKES * (sizes**2).mean()
    variance = ((errors**2).sum(0) + supposed * (1 + claimed)) / (count - 2)
    # As in Wilson's interval, the variance is that at each end, which is more on the side that the errors skew to.
    skew = ((errors**3).sum(0) + supposed * (1 - claimed)) / (count - 2) / variance
    shift = scale * skew * _SKEW_WEIGHT / 2
    margin = (shift**2 + scale * variance) ** 0.5
    return Estimate(value, value + shift - margin, value + shift + margin)
