"""The shares of a file, or of any part of it, on the best basis that there is."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..base.cautions import listed
from ..inference.kept_rows import kept_out_of_fold, kept_rows, kept_training
from ..inference.predictor import Predictor
from ..io.splits import FEWEST_SCORED, known_only
from ..stats.prevalence import Estimate, Quantifier, Z, as_columns
from .checked_rows import FEWEST_CHECKED, CheckedRows
from .predicted_file import PredictedFile

_MOST_HELD_OUT = 3000
FEWEST_IN_GROUP = 10


class Part(NamedTuple):
    """The shares of the whole file, or of one of its groups."""

    estimate: Estimate  # where there is no range, its ends are NaN
    # It rests on a random sample of labels, on the model's known mistakes, or on its answers alone.
    basis: Literal["checked", "corrected", "counted"]
    checked: int  # the rows of the random sample


def _held_out(predictor: Predictor) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the scores and the truth, each [rows, labels], of fair rows that the model had not seen."""
    task = predictor.task
    labels = predictor.labels
    if kept_training(predictor) is None:  # the folder keeps no rows, or its labels have been renamed
        return None
    parts = []
    if arrays := kept_out_of_fold(predictor.folder):
        parts.append((arrays["logits"] / predictor.config.get("temperature", 1.0), arrays["targets"]))
    for name in ("tuning", "certifying"):
        rows = kept_rows(predictor.folder, name, task.name)
        if rows := rows and known_only(rows, labels).sample(_MOST_HELD_OUT):
            parts.append((predictor.logits(rows.texts(), is_whole=True), rows.targets(labels)))
    if sum(len(logits) for logits, _ in parts) < FEWEST_SCORED:
        return None
    logits, targets = map(np.concatenate, zip(*parts, strict=True))
    return predictor.answers(logits).scores, as_columns(task, targets, len(labels))


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Apply the function to a few rows at a time, in single precision, which keeps a large file's memory down."""
    chunks = np.array_split(scores, len(scores) // 4096 + 1)
    return np.concatenate([function(chunk).astype(np.float32) for chunk in chunks])


class Shares:
    """Estimates for any of a file's rows. Each has all the `labels`, of which the first are the model's own."""

    def __init__(self, predictor: Predictor, file: PredictedFile, checked: CheckedRows | None) -> None:
        self.task = predictor.task
        self.file = file
        self.checked = checked
        self.own_labels = len(predictor.labels)
        self.labels = checked.names if checked else predictor.labels
        self.held_out = _held_out(predictor)
        self.quantifier = Quantifier.fit(self.task, file.scores, *self.held_out) if self.held_out else None
        self.values = self.values_of(file)
        self.everything = np.ones(len(file.scores), bool)
        self.is_new = np.zeros(len(file.scores), bool)  # the rows of new topics
        for _, members in file.topics:
            self.is_new[members] = True
        if checked:
            guesses = _in_chunks(self.quantifier.posterior, file.scores) if self.quantifier else file.scores
            self.guesses = self.widened(guesses)
        self.model_whole = model = self.by_model(self.values, file.rows.keys)
        # The model alone can be believed on its own labels, unless the checked rows rule out what it says.
        self.is_trusted = np.arange(len(self.labels)) < self.own_labels
        self.whole = self.part(self.everything)
        if checked:
            self.is_trusted &= ~((model.low > self.whole.estimate.high) | (model.high < self.whole.estimate.low))

    def values_of(self, file: PredictedFile) -> np.ndarray:
        """Return [rows, the model's labels], whose mean over any rows is the model's estimate for them."""
        if self.quantifier:
            return _in_chunks(self.quantifier.values, file.scores)
        return as_columns(self.task, file.predicted, self.own_labels)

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
            estimate = self._anchored(estimate.value, among.sum(), self.quantifier)
        elif self.task.has_classes:
            # New topics' rows are counted under the labels that they are taken for, which may not be theirs at all.
            taken = self.widened(self.values[self.is_new & among].sum(0)) / among.sum()
            estimate = Estimate(estimate.value, estimate.low - taken.clip(min=0), estimate.high - taken.clip(max=0))
        return Part(estimate.as_shares(self.task), "corrected" if self.quantifier else "counted", count)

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
            text = "A new topic's rows are counted under the labels that they are taken for."
            if self.quantifier:
                text += " Those labels' ranges reach lower by the rows that were found, and there may be more."
            return [text] if self.is_new.any() and self.task.has_classes else []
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
        spread = value[widest] * (1 - value[widest]) if self.task.has_classes else self.held_out[1].var()
        left = max(noise * spread / (noise + spread + 1e-12), 1e-12)  # of that variance, given the model's answer
        needed = 1 / (((high - low)[widest] / 4 / Z) ** 2 / left + 1 / len(self.values))
        return min(max(math.ceil(needed), FEWEST_CHECKED), len(self.values))
