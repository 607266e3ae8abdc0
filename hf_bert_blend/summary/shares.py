"""The shares of a file, or of any part of it, on the best basis that there is."""

import math
from collections.abc import Callable

import numpy as np

from ..base.cautions import listed
from ..inference.kept_rows import kept_out_of_fold, kept_rows, kept_training
from ..inference.predictor import Predictor
from ..io.splits import FEWEST_SCORED, known_only
from ..stats.prevalence import Estimate, Quantifier, Z, as_columns, mean_answer
from .checked_rows import FEWEST_CHECKED, CheckedRows
from .findings import Basis, Part
from .predicted_file import PredictedFile

_MOST_HELD_OUT = 3000
FEWEST_IN_GROUP = 10


def _held_out(predictor: Predictor) -> tuple[np.ndarray, np.ndarray] | None:
    """The scores and the truth, each [rows, labels], of fair rows that the model had not seen."""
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


class Shares:
    def __init__(
        self, predictor: Predictor, file: PredictedFile, checked: CheckedRows | None, is_new: np.ndarray
    ) -> None:
        """`is_new` flags the rows of new topics."""
        self.is_new = is_new
        self.task = task = predictor.task
        self.file = file
        self.checked = checked
        self.own_labels = len(predictor.labels)
        self.labels = checked.names if checked else predictor.labels
        self.held_out = _held_out(predictor)
        self.quantifier = Quantifier.fit(task, file.scores, *self.held_out) if self.held_out else None
        self.values = self.values_of(file.scores, file.predicted)
        self.everything = np.ones(len(file.scores), bool)
        if checked:
            guesses = _in_chunks(self.quantifier.posterior, file.scores) if self.quantifier else file.scores
            self.guesses = self.widened(guesses)
        # Flags for the labels on which the model alone can be believed.
        self.is_trusted = np.arange(len(self.labels)) < self.own_labels
        self.whole = self.part("All rows", self.everything)
        if checked:
            model = self._by_model(self.everything)
            self.is_trusted &= ~((model.low > self.whole.estimate.high) | (model.high < self.whole.estimate.low))

    def values_of(self, scores: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if self.quantifier:
            return _in_chunks(self.quantifier.values, scores)
        return as_columns(self.task, predicted, self.own_labels)

    def widened(self, values: np.ndarray) -> np.ndarray:
        """With zeros for the labels that only the checked rows have."""
        extra = len(self.labels) - values.shape[-1]
        return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, extra)]) if extra else values

    def estimate(self, values: np.ndarray, keys: np.ndarray) -> Estimate:
        if not self.quantifier:
            return Estimate(self.widened(values.mean(0)), *np.full((2, len(self.labels)), np.nan))
        copies = (np.unique(keys, return_counts=True)[1] ** 2).sum() / len(keys)
        return Estimate(*map(self.widened, self.quantifier.estimate(values, copies)))

    def _by_model(self, among: np.ndarray) -> Estimate:
        return self.estimate(self.values if among.all() else self.values[among], self.file.rows.keys[among])

    def part(self, name: str, among: np.ndarray) -> Part:
        count = self.checked.count(among)[0] if self.checked else 0
        basis: Basis = "corrected" if self.quantifier else "counted"
        if self.checked and count >= (FEWEST_CHECKED if self.is_trusted.all() else FEWEST_IN_GROUP):
            basis = "checked"
            estimate = self.checked.estimate(self.guesses, among)
        elif self.checked:
            estimate = self._anchored(self._by_model(among), among) if self.quantifier else self._by_model(among)
        else:
            estimate = self._allowing_for_topics(self._by_model(among), among)
        counted = self.widened(mean_answer(self.task, self.file.predicted[among], self.own_labels))
        return Part(name, int(among.sum()), basis, count, estimate.as_shares(self.task), counted)

    def _anchored(self, estimate: Estimate, among: np.ndarray) -> Estimate:
        """A group with few checked rows takes its level from the whole file's, and only its offset from the model."""
        assert self.quantifier
        offset = estimate.value - self._by_model(self.everything).value
        own = slice(self.own_labels)
        noise = self.quantifier.row_variance(estimate.value[own]) / among.sum()
        variance = Z**2 * self.widened(noise + self.quantifier.correction_variance(offset[own], 0))
        whole = self.whole.estimate
        variance[~self.is_trusted] = np.nan
        value = whole.value + offset
        below, above = (np.sqrt((end - whole.value) ** 2 + variance) for end in (whole.low, whole.high))
        return Estimate(value, value - below, value + above)

    def _allowing_for_topics(self, estimate: Estimate, among: np.ndarray) -> Estimate:
        """New topics' rows are counted under the labels that they are taken for, which may not be theirs at all."""
        taken = self.values[self.is_new & among].sum(0) / among.sum() * self.task.has_classes
        return Estimate(estimate.value, estimate.low - taken.clip(min=0), estimate.high - taken.clip(max=0))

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
        """How many more rows to check. Without any, it is reckoned for the label with the widest margin."""
        if self.checked:
            count, rows = self.checked.count(self.everything)
            return math.ceil(1 / ((1 / count - 1 / rows) / 4 + 1 / rows) - 1e-9) - count
        if not (self.quantifier and self.held_out):
            return None
        value, low, high = self._by_model(self.everything).as_shares(self.task)
        widest = (high - low).argmax()
        noise = self.quantifier.row_variance(value)[widest]
        spread = value[widest] * (1 - value[widest]) if self.task.has_classes else self.held_out[1].var()
        left = max(noise * spread / (noise + spread + 1e-12), 1e-12)  # of that variance, given the model's answer
        needed = 1 / (((high - low)[widest] / 4 / Z) ** 2 / left + 1 / len(self.values))
        return min(max(math.ceil(needed), FEWEST_CHECKED), len(self.values))


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
    """In single precision, which keeps a large file's memory down."""
    return np.concatenate(
        [function(part).astype(np.float32) for part in np.array_split(scores, len(scores) // 4096 + 1)]
    )
