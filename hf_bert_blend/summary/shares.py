"""A file's shares, for the whole, for each group and beside earlier rows, on the best basis that there is."""

import math
from collections.abc import Callable

import numpy as np

from ..cautions import listed
from ..data.splits import FEWEST_SCORED, known_only
from ..evaluation.changes import Contrasts, critical_value, difference_weights, directions, slope_weights
from ..evaluation.prevalence import Estimate, Quantifier, Z, as_columns, mean_answer
from ..inference.predictor import Predictor
from ..storage.kept_rows import kept_out_of_fold, kept_rows, kept_training
from .checked_rows import FEWEST_CHECKED, CheckedRows
from .findings import Basis, Comparison, Part, Split
from .groups import Groups
from .predicted_file import PredictedFile

_MOST_HELD_OUT = 3000
_FEWEST_TO_COMPARE = 10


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
            parts.append((predictor.whole(rows.texts()), rows.targets(labels)))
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
        self.values = self._values(file.scores, file.predicted)
        self.everything = np.ones(len(file.scores), bool)
        if checked:
            guesses = _in_chunks(self.quantifier.posterior, file.scores) if self.quantifier else file.scores
            self.guesses = self._widened(guesses)
        # Flags for the labels on which the model alone can be believed.
        self.is_trusted = np.arange(len(self.labels)) < self.own_labels
        self.whole = self._part("All rows", self.everything)
        if checked:
            model = self._by_model(self.everything)
            self.is_trusted &= ~((model.low > self.whole.estimate.high) | (model.high < self.whole.estimate.low))

    def _values(self, scores: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if self.quantifier:
            return _in_chunks(self.quantifier.values, scores)
        return as_columns(self.task, predicted, self.own_labels)

    def _widened(self, values: np.ndarray) -> np.ndarray:
        """With zeros for the labels that only the checked rows have."""
        extra = len(self.labels) - values.shape[-1]
        return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, extra)]) if extra else values

    def _estimate(self, values: np.ndarray, keys: np.ndarray) -> Estimate:
        if not self.quantifier:
            return Estimate(self._widened(values.mean(0)), *np.full((2, len(self.labels)), np.nan))
        copies = (np.unique(keys, return_counts=True)[1] ** 2).sum() / len(keys)
        return Estimate(*map(self._widened, self.quantifier.estimate(values, copies)))

    def _by_model(self, among: np.ndarray) -> Estimate:
        return self._estimate(self.values if among.all() else self.values[among], self.file.rows.keys[among])

    def _part(self, name: str, among: np.ndarray) -> Part:
        count = self.checked.count(among)[0] if self.checked else 0
        basis: Basis = "corrected" if self.quantifier else "counted"
        if self.checked and count >= (FEWEST_CHECKED if self.is_trusted.all() else _FEWEST_TO_COMPARE):
            basis = "checked"
            estimate = self.checked.estimate(self.guesses, among)
        elif self.checked:
            estimate = self._anchored(self._by_model(among), among) if self.quantifier else self._by_model(among)
        else:
            estimate = self._allowing_for_topics(self._by_model(among), among)
        counted = self._widened(mean_answer(self.task, self.file.predicted[among], self.own_labels))
        return Part(name, int(among.sum()), basis, count, estimate.as_shares(self.task), counted)

    def _anchored(self, estimate: Estimate, among: np.ndarray) -> Estimate:
        """A group with few checked rows takes its level from the whole file's, and only its offset from the model."""
        assert self.quantifier
        offset = estimate.value - self._by_model(self.everything).value
        own = slice(self.own_labels)
        noise = self.quantifier.row_variance(estimate.value[own]) / among.sum()
        variance = Z**2 * self._widened(noise + self.quantifier.correction_variance(offset[own], 0))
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
            widened = " Those labels' ranges reach lower by the rows that were found, and there may be more." * bool(
                self.quantifier
            )
            return [text + widened] if self.is_new.any() and self.task.has_classes else []
        if doubted := [self.labels[label] for label in np.flatnonzero(~self.is_trusted[: self.own_labels])]:
            text = f"The checked rows rule out what the model alone would say of {listed(doubted)}."
            return [*self.checked.cautions, f"{text} There, only the checked rows decide what has changed."]
        return self.checked.cautions

    def rows_to_halve_margin(self) -> int | None:
        """How many more rows to check. Without any, it is reckoned for the label with the widest margin."""
        if self.checked:
            count, rows = self.checked.count(self.everything)
            return math.ceil(1 / ((1 / count - 1 / rows) / 4 + 1 / rows) - 1e-9) - count
        if not self.quantifier:
            return None
        value, low, high = self._by_model(self.everything).as_shares(self.task)
        widest = (high - low).argmax()
        noise = self.quantifier.row_variance(value)[widest]
        spread = value[widest] * (1 - value[widest]) if self.task.has_classes else self.held_out[1].var()  # type: ignore[index]
        left = max(
            noise * spread / (noise + spread + 1e-12), 1e-12
        )  # of the truth's variance, once the model has spoken
        needed = 1 / (((high - low)[widest] / 4 / Z) ** 2 / left + 1 / len(self.values))
        return min(max(math.ceil(needed), FEWEST_CHECKED), len(self.values))

    def _reconciled(self, by_model: Estimate, first: Estimate, second: Estimate, looks: int) -> Estimate:
        """The difference of two figures as they are shown, where checked rows have moved one from the model's.

        The model measures both sides alike, which is the sharper test, so it stands wherever the model is trusted.
        """
        if not self.checked:
            return by_model
        value, low, high = first.less(second, critical_value(looks * len(self.labels)) / Z)
        _, own_low, own_high = map(self._widened, by_model)
        low = np.where(self.is_trusted, np.minimum(own_low, value), low)
        return Estimate(value, low, np.where(self.is_trusted, np.maximum(own_high, value), high))

    def split(self, groups: Groups) -> Split:
        parts = [self._part(name, groups.of_row == index) for index, name in enumerate(groups.names)]
        contrasts = Contrasts(self.values, self.quantifier, self.task.has_classes, self.file.rows.keys)
        for index, part in enumerate(parts):
            if min(part.rows, len(self.values) - part.rows) >= _FEWEST_TO_COMPARE:
                among = groups.of_row == index
                part.difference = contrasts.test(difference_weights(among, ~among), len(parts))
                if self.checked:
                    rest = self._part("", ~among).estimate
                    part.difference = self._reconciled(part.difference, part.estimate, rest, len(parts))
        days = groups.days or []
        trend = None
        if len(days) > 2:
            # By the periods' order, so that one mistyped year does not decide the line.
            trend = contrasts.test(slope_weights(np.where(groups.of_row < len(days), groups.of_row, np.nan)))
            trend = Estimate(*(np.where(self.is_trusted, self._widened(end), np.nan) for end in trend))
        return Split(groups.column, groups.period, days, parts, trend)

    def compare(self, earlier: PredictedFile | None) -> Comparison | None:
        """With an earlier file or, without one, with the rows that measured the model."""
        if earlier:
            before = self._values(earlier.scores, earlier.predicted)
        elif self.held_out and self.quantifier:
            before = self.quantifier.values(self.held_out[0])
        else:
            return None
        if min(len(before), len(self.values)) < _FEWEST_TO_COMPARE:
            return None
        earlier_keys = earlier.rows.keys if earlier else np.arange(len(before))
        keys = np.concatenate([self.file.rows.keys, earlier_keys])
        values = np.concatenate([self.values, before], dtype=np.float32)
        is_now = np.arange(len(values)) < len(self.values)
        weights = difference_weights(is_now, ~is_now)
        change = Contrasts(values, self.quantifier, self.task.has_classes, keys).test(weights)
        then = self._estimate(before, earlier_keys).as_shares(self.task)
        # Each side is made a share by itself, and the change that is shown must be their difference.
        shown = (self.whole.estimate.value - then.value)[: self.own_labels]
        change = Estimate(shown, np.minimum(change.low, shown), np.maximum(change.high, shown))
        change = Estimate(*(end[: self.own_labels] for end in self._reconciled(change, self.whole.estimate, then, 1)))
        is_through_topic = np.zeros(self.own_labels, bool)
        if self.task.has_classes and self.is_new.any():
            values[np.flatnonzero(self.is_new)] = 0
            without = Contrasts(values, self.quantifier, True, keys).test(weights)
            is_through_topic = (directions(change) > 0) & (directions(without) < 1) & self.is_trusted[: self.own_labels]
        source = earlier.rows.source.table.name if earlier else None
        return Comparison(source, len(before), then.value[: self.own_labels], change, is_through_topic)


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
    """In single precision, which keeps a large file's memory down."""
    return np.concatenate(
        [function(part).astype(np.float32) for part in np.array_split(scores, len(scores) // 4096 + 1)]
    )
