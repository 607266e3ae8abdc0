"""`--checked`: the rows of a file whose labels a person has given, and which of them are a random sample."""

from dataclasses import dataclass

import numpy as np

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.tasks import Task
from ..base.texts import shown
from ..inference.kept_rows import kept_training, seen_keys
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.spelling import near_twins
from ..io.splits import with_new_labels
from ..stats.prevalence import Estimate, as_columns, prediction_powered
from .predicted_file import FileRows

FEWEST_CHECKED = 30
_SKIPPED_SHARE = 0.05
_HEAVY_SHARE = 0.01
_HEAVY_COPIES = 10


@dataclass
class CheckedRows:
    task: Task
    names: list[str]  # the model's labels, and then any that only these rows have
    keys: np.ndarray  # [the file's rows]
    truth: dict[int, np.ndarray]  # by key, as `as_columns` gives it
    drawn: np.ndarray  # the keys of the random sample. Other rows with a truth count only for themselves
    is_by_text: bool  # `review` draws distinct texts, whatever their copies. Anyone else draws rows
    heavy: np.ndarray  # the keys of texts with so many copies that no sample can speak for them, nor they for others
    cautions: list[str]

    @classmethod
    def of(cls, predictor: Predictor, rows: LabelledRows, file: FileRows) -> "CheckedRows":
        name = file.source.table.name
        labelled = len(rows)
        rows = rows.select(np.flatnonzero(np.isin(rows.keys, file.keys))).without_repeats()
        is_by_text = bool(rows.provenance.drawn)
        is_drawn = np.isin(rows.keys, list(rows.provenance.drawn)) if is_by_text else rows.is_fair()
        is_seen = np.isin(rows.keys, seen_keys(predictor.folder))
        keys, copies = np.unique(file.keys, return_counts=True)
        heavy = keys[copies >= max(_HEAVY_SHARE * len(file.keys), _HEAVY_COPIES)]
        if (is_drawn & ~is_seen).sum() < FEWEST_CHECKED <= is_drawn.sum():
            raise BertBlendError(
                f"This model was trained on the rows of {rows.source}, so they cannot check it. Use the model from "
                "before them, or draw others with the review command, and --random."
            )
        is_drawn &= ~is_seen & ~np.isin(rows.keys, heavy)
        if is_drawn.sum() < FEWEST_CHECKED:
            raise BertBlendError(
                f"--checked takes {FEWEST_CHECKED} labelled rows or more, drawn at random from {name}. {rows.source} "
                f"has {labelled:,} labelled rows. {len(rows):,} of their texts are in {name}, and {is_drawn.sum():,} "
                "of those are random and new to the model. Draw some with the review command, and --random."
            )
        task = predictor.task
        names = with_new_labels(predictor.labels, rows) if task.has_classes else predictor.labels
        truth: dict[int, np.ndarray] = {}
        for part in filter(None, (kept_training(predictor), rows)):
            part = part.select(np.flatnonzero(np.isin(part.keys, file.keys)))
            if part:
                truth |= dict(zip(part.keys.tolist(), as_columns(task, part.targets(names), len(names)), strict=True))
        checked = cls(task, names, file.keys, truth, rows.keys[is_drawn], is_by_text, heavy, [])
        checked._find_cautions(predictor, file)
        return checked

    def _find_cautions(self, predictor: Predictor, file: FileRows) -> None:
        keys, first, copies = np.unique(self.keys, return_index=True, return_counts=True)
        is_unknown = ~np.isin(keys, [*self.truth, *seen_keys(predictor.folder).tolist()])
        if not self.is_by_text and is_unknown.any():
            self.cautions.append(
                "The checked rows were not drawn by the review command. The ranges hold only if they were random."
            )
        # `review` draws in the order of the keys, so a lower one without a label was passed over.
        skipped = int((is_unknown & (keys < self.drawn.max())).sum())
        if self.is_by_text and skipped > _SKIPPED_SHARE * len(self.drawn):
            self.cautions.append(
                f"{skipped:,} rows that belong in the random sample have no label in it: they were skipped, or it was "
                "drawn from another file. If they differ from the rest, the shares are off. Draw again, and label each."
            )
        if len(unchecked := np.flatnonzero(is_unknown & np.isin(keys, self.heavy))):
            place = unchecked[copies[unchecked].argmax()]
            number = file.numbers[first[place]]
            text = next(text for row, _, text in file.with_text(file.source) if row == number)
            others = f", as do {len(unchecked) - 1:,} other(s)" * (len(unchecked) > 1)
            self.cautions.append(
                f"One text stands many times ({copies[place]:,}) and was not checked{others}, which widens every "
                f"range: “{shown(text or '', 80)}”. Labelling one copy among the checked rows would mend that."
            )
        if new := self.names[len(predictor.labels) :]:
            self.cautions.append(f"Only the checked rows have {listed(new)}, which the model lacks.")
            self.cautions += [
                f"{listed(twins)} differ only by case, spaces, zeros or a stop, and are counted apart."
                for twins in near_twins(self.names)
                if set(twins) & set(new)
            ]

    def _is_sampled(self, keys: np.ndarray) -> np.ndarray:
        """Flags for the rows that the random sample speaks for."""
        return np.isin(keys, self.drawn) | ~np.isin(keys, [*self.truth, *self.heavy.tolist()])

    def count(self, among: np.ndarray) -> tuple[int, int]:
        """For the rows that `among` flags: the size of their random sample, and of what it was drawn from."""
        keys = self.keys[among]
        unknown = keys[self._is_sampled(keys)]
        return int(np.isin(self.drawn, keys).sum()), len(np.unique(unknown) if self.is_by_text else unknown)

    def estimate(self, guesses: np.ndarray, among: np.ndarray) -> Estimate:
        """For the rows that `among` flags. `guesses` is [the file's rows, names]."""
        rows = np.flatnonzero(among)
        is_sampled = self._is_sampled(self.keys[rows])
        # Each other row adds its label or, where it has none, the model's guess and all that it could be.
        others = np.zeros((3, guesses.shape[1]))
        extremes = (0, 1) if self.task.has_classes else (guesses.min(), guesses.max())
        for row in rows[~is_sampled].tolist():
            known = self.truth.get(int(self.keys[row]))
            others += np.stack(np.broadcast_arrays(guesses[row], *extremes)) if known is None else known
        others /= len(rows)
        rows = rows[is_sampled]
        keys, first, copies = np.unique(self.keys[rows], return_index=True, return_counts=True)
        drawn = np.flatnonzero(np.isin(keys, self.drawn))
        truth = np.array([self.truth[key] for key in keys[drawn].tolist()])
        if self.is_by_text or len(drawn) == len(keys):
            found = prediction_powered(self.task, guesses[rows[first]], drawn, truth, copies)
        else:
            found = prediction_powered(self.task, guesses[rows], first[drawn], truth)
        return Estimate(*(others + is_sampled.mean() * np.array(found)))
