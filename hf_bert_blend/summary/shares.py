"""The shares of a file, or of any part of it, on the best basis that there is."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..base.cautions import listed
from ..inference.kept_rows import kept_out_of_fold, kept_rows, kept_training
from ..inference.predictor import Predictor
from ..io.other_label import NONE_OF_THESE
from ..io.splits import FEWEST_SCORED, known_only
from ..stats.dataset_shift import novelty_profile, unlike_share
from ..stats.new_topics import EDGE_SHARE
from ..stats.prevalence import Estimate, Quantifier, Z, as_columns
from .checked_rows import FEWEST_CHECKED, CheckedRows
from .predicted_file import PredictedFile, misfit_of

_MOST_HELD_OUT = 3000
FEWEST_IN_GROUP = 10


class Part(NamedTuple):
    """The shares of the whole file, or of one of its groups."""

    estimate: Estimate  # where there is no range, its ends are NaN
    # It rests on a random sample of labels, on the model's known mistakes, or on its answers alone.
    basis: Literal["checked", "corrected", "counted"]
    checked: int  # the rows of the random sample


class HeldOut(NamedTuple):
    """Fair rows that the model had not seen."""

    scores: np.ndarray  # [rows, labels]
    truth: np.ndarray  # [rows, labels]
    misfit: np.ndarray  # [rows]


def _held_out(predictor: Predictor) -> HeldOut | None:
    task = predictor.task
    labels = predictor.labels
    if kept_training(predictor) is None:  # the folder keeps no rows, or its labels have been renamed
        return None
    parts = []
    if arrays := kept_out_of_fold(predictor.folder):
        parts.append(
            (arrays["logits"] / predictor.config.get("temperature", 1.0), arrays["novelty"], arrays["targets"])
        )
    for name in ("tuning", "certifying"):
        rows = kept_rows(predictor.folder, name, task.name)
        if rows := rows and known_only(rows, labels).sample(_MOST_HELD_OUT):
            logits, novelty = predictor.outputs(rows.texts(), ["logits", "novelty"], is_whole=True)
            parts.append((logits, novelty, rows.targets(labels)))
    if sum(len(logits) for logits, *_ in parts) < FEWEST_SCORED:
        return None
    logits, novelty, targets = map(np.concatenate, zip(*parts, strict=True))
    truth = as_columns(task, targets, len(labels))
    return HeldOut(predictor.answers(logits).scores, truth, misfit_of(predictor, logits, novelty))


def _lacks_other(predictor: Predictor, file: PredictedFile) -> bool:
    """Tell whether a model with no label for texts that fit none has met many, beside any new topics."""
    if not predictor.boundary or predictor.other or NONE_OF_THESE in predictor.labels:
        return False
    # The rows behind a threshold may be real traffic, which has such texts too.
    arrays = kept_out_of_fold(predictor.folder)
    usual = arrays["novelty"] if arrays else np.zeros(0)
    distinct = np.unique(file.rows.keys, return_index=True)[1]
    return unlike_share(novelty_profile(file.novelty[distinct[~file.is_new[distinct]]]), novelty_profile(usual)) > 0


def _scores_with_other(scores: np.ndarray, misfit: np.ndarray) -> np.ndarray:
    """Add the score that a label for texts that fit none would have."""
    scores = np.column_stack([scores, scores.max(1) * np.exp(misfit.clip(max=30))])
    return scores / scores.sum(1, keepdims=True)


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Apply the function to a few rows at a time, in single precision, which keeps a large file's memory down."""
    chunks = np.array_split(scores, len(scores) // 4096 + 1)
    return np.concatenate([function(chunk).astype(np.float32) for chunk in chunks])


class Shares:
    """Estimates for any of a file's rows. A new topic's rows count for no label, unless a person has checked them.

    Each estimate has all the `labels`. The first `own_labels` are those that the model can tell, which end with
    `NONE_OF_THESE` where many rows seem to fit no label. Any others are from the checked rows.
    """

    def __init__(self, predictor: Predictor, file: PredictedFile, checked: CheckedRows | None) -> None:
        self.task = predictor.task
        self.label_thresholds = predictor.config.get("label_thresholds")
        self.file = file
        self.checked = checked
        self.held_out = held = _held_out(predictor)
        self._adds_other = not checked and _lacks_other(predictor, file)
        self.other = NONE_OF_THESE if self._adds_other else predictor.other
        self.own_labels = len(predictor.labels) + self._adds_other
        self.labels = checked.names if checked else predictor.labels + [NONE_OF_THESE] * self._adds_other
        if not self.other and NONE_OF_THESE in self.labels[self.own_labels :]:  # the checked rows have it
            self.other = NONE_OF_THESE
        if held and self._adds_other:
            self.held_out = held = HeldOut(self.scores_of(held), np.pad(held.truth, ((0, 0), (0, 1))), held.misfit)
        self.is_new = file.is_new & self.task.has_classes
        scores = self.scores_of(file)
        usual = scores[~self.is_new] if self.is_new.any() and not self.is_new.all() else scores
        self.quantifier = Quantifier.fit(self.task, usual, held.scores, held.truth) if held else None
        self.predicted = scores.argmax(1) if self._adds_other else file.predicted
        self.values = self.values_of(file)
        self._taken = self.values[self.is_new]  # what the new topics' rows would add to the labels
        self.values[self.is_new] = 0
        self.everything = np.ones(len(file.scores), bool)
        if checked:
            guesses = _in_chunks(self.quantifier.posterior, file.scores) if self.quantifier else file.scores
            self.guesses = self.widened(guesses * ~self.is_new[:, None])
        self.model_whole = model = self.by_model(self.values, file.rows.keys)
        # The model alone can be believed on its own labels, unless the checked rows rule out what it says.
        self.is_trusted = np.arange(len(self.labels)) < self.own_labels
        self.whole = self.part(self.everything)
        if checked:
            self.is_trusted &= ~((model.low > self.whole.estimate.high) | (model.high < self.whole.estimate.low))

    def scores_of(self, rows: PredictedFile | HeldOut) -> np.ndarray:
        """Return [rows, own labels]."""
        return _scores_with_other(rows.scores, rows.misfit) if self._adds_other else rows.scores

    def values_of(self, file: PredictedFile) -> np.ndarray:
        """Return [rows, the model's labels], whose mean over any rows is the model's estimate for them."""
        if self.quantifier:
            return _in_chunks(self.quantifier.values, self.scores_of(file))
        return as_columns(
            self.task, self.scores_of(file).argmax(1) if self._adds_other else file.predicted, self.own_labels
        )

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Add zeros for the labels that only the checked rows have."""
        extra = len(self.labels) - values.shape[-1]
        return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, extra)]) if extra else values

    def by_model(self, values: np.ndarray, keys: np.ndarray) -> Estimate:
        """Estimate the shares without any checked rows. `keys` are equal for copies of one text."""
        if not self.quantifier:
            return Estimate(self.widened(values.mean(0)), *np.full((2, len(self.labels)), np.nan))
        copies = (np.unique(keys, return_counts=True)[1] ** 2).sum() / len(keys)
        return Estimate(*map(self.widened, self.quantifier.estimate(values, copies)))

    def part(self, among: np.ndarray) -> Part:
        """Estimate the shares of the rows that `among` flags."""
        count = self.checked.count(among)[0] if self.checked else 0
        if self.checked and count >= (FEWEST_CHECKED if self.is_trusted.all() else FEWEST_IN_GROUP):
            return Part(self.checked.estimate(self.guesses, among).as_shares(self.task), "checked", count)
        estimate = self.model_whole if among.all() else self.by_model(self.values[among], self.file.rows.keys[among])
        if self.checked and self.quantifier:
            return Part(
                self._anchored(estimate.value, among.sum(), self.quantifier).as_shares(self.task), "corrected", count
            )
        # A topic leaves out the rows near its edge, which stay under the labels that they are taken for.
        edge = EDGE_SHARE * self.widened(self._taken[among[self.is_new]].sum(0)) / among.sum()
        estimate = estimate._replace(low=estimate.low - edge.clip(min=0))
        total = 1 - self.is_new[among].mean()
        return Part(estimate.as_shares(self.task, total), "corrected" if self.quantifier else "counted", count)

    def _anchored(self, by_model: np.ndarray, rows: int, quantifier: Quantifier) -> Estimate:
        """Give a group with few checked rows the whole file's level, and only its offset from the model."""
        offset = by_model - self.model_whole.value
        own = slice(self.own_labels)
        noise = quantifier.row_variance(by_model[own]) / rows
        variance = Z**2 * self.widened(noise + quantifier.correction_variance(offset[own], 0))
        variance[~self.is_trusted] = np.nan
        whole = self.whole.estimate
        value = whole.value + offset
        below, above = (np.sqrt((end - whole.value) ** 2 + variance) for end in (whole.low, whole.high))
        return Estimate(value, value - below, value + above)

    def cautions(self) -> list[str]:
        if not self.checked:
            text = (
                f"Many rows are unlike those that the model learnt from. {NONE_OF_THESE!r} stands for those that "
                "seem to fit no label. That is a rough guess, like the other shares, until you check a random sample."
            )
            return [text] * self._adds_other
        if doubted := [self.labels[label] for label in np.flatnonzero(~self.is_trusted[: self.own_labels])]:
            text = f"The checked rows rule out what the model alone would say of {listed(doubted)}."
            return [*self.checked.cautions, f"{text} There, only the checked rows decide what has changed."]
        return self.checked.cautions

    def rows_to_halve_margin(self) -> int | None:
        """Count the further rows to check. Without any so far, it is reckoned for the label with the widest margin."""
        if self.checked:
            count, rows = self.checked.count(self.everything)
            return math.ceil(1 / ((1 / count - 1 / rows) / 4 + 1 / rows) - 1e-9) - count
        if not (self.quantifier and self.held_out):
            return None
        value, low, high = self.model_whole.as_shares(self.task)
        widest = (high - low).argmax()
        noise = self.quantifier.row_variance(value)[widest]
        spread = value[widest] * (1 - value[widest]) if self.task.has_classes else self.held_out.truth.var()
        left = max(noise * spread / (noise + spread + 1e-12), 1e-12)  # of that variance, given the model's answer
        needed = 1 / (((high - low)[widest] / 4 / Z) ** 2 / left + 1 / len(self.values))
        return min(max(math.ceil(needed), FEWEST_CHECKED), len(self.values))
