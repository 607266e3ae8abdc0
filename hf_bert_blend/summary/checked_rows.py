"""`--checked`: the rows of a file whose labels a person has given, and which of them are a random sample."""

from collections.abc import Iterator

import numpy as np

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.texts import shown
from ..inference.kept_rows import kept_training, seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import SKIPPED_SHARE
from ..io.rows import LabelledRows
from ..io.spelling import near_twins
from ..io.splits import with_new_labels
from ..stats.prevalence import Estimate, as_columns, prediction_powered
from .predicted_file import FileRows

FEWEST_CHECKED = 30
_HEAVY_SHARE = 0.01
_HEAVY_COPIES = 10


class CheckedRows:
    """The true labels of some of a file's rows. Those outside the random sample count only for themselves."""

    def __init__(self, predictor: Predictor, labelled: LabelledRows, file: FileRows) -> None:
        self.task = task = predictor.task
        self.keys = file.keys
        rows = labelled.select(np.flatnonzero(np.isin(labelled.keys, file.keys))).without_repeats()
        # `review` draws distinct texts, whatever their copies. Anyone else draws rows.
        self.is_by_text = bool(rows.provenance.drawn)
        is_drawn = np.isin(rows.keys, list(rows.provenance.drawn)) if self.is_by_text else rows.is_fair()
        is_seen = np.isin(rows.keys, seen_keys(predictor.folder))
        # These texts have so many copies that no sample can speak for them, nor they for others.
        keys, copies = np.unique(file.keys, return_counts=True)
        self.heavy = keys[copies >= max(_HEAVY_SHARE * len(file.keys), _HEAVY_COPIES)]
        if (is_drawn & ~is_seen).sum() < FEWEST_CHECKED <= is_drawn.sum():
            raise BertBlendError(
                f"This model was trained on the rows of {rows.source}, so they cannot check it. Use the model from "
                "before them, or draw others with the review command, and --random."
            )
        self.drawn = rows.keys[is_drawn & ~is_seen & ~np.isin(rows.keys, self.heavy)]  # the random sample
        if len(self.drawn) < FEWEST_CHECKED:
            raise BertBlendError(
                f"--checked takes {FEWEST_CHECKED} labelled rows or more, drawn at random from {file.name}. "
                f"{rows.source} has {len(labelled):,} labelled rows. {len(rows):,} of their texts are in {file.name}, "
                f"and {len(self.drawn):,} of those are random and new to the model. Draw some with the review command, "
                "and --random."
            )
        # The model's labels come first, and then any that only these rows have.
        self.names = names = with_new_labels(predictor.labels, rows) if task.has_classes else predictor.labels
        self.truth: dict[int, np.ndarray] = {}  # by key
        for known in filter(None, (kept_training(predictor), rows)):
            if known := known.select(np.flatnonzero(np.isin(known.keys, file.keys))):
                self.truth.update(
                    zip(known.keys.tolist(), as_columns(task, known.targets(names), len(names)), strict=True)
                )
        self.cautions = list(self._cautions(predictor, file))

    def _cautions(self, predictor: Predictor, file: FileRows) -> Iterator[str]:
        keys, first, copies = np.unique(self.keys, return_index=True, return_counts=True)
        is_unknown = ~np.isin(keys, [*self.truth, *seen_keys(predictor.folder).tolist()])
        if not self.is_by_text and is_unknown.any():
            yield ("The checked rows were not drawn by the review command. The ranges hold only if they were random.")
        # `review` draws in the order of the keys, so a lower one without a label was passed over.
        skipped = int((is_unknown & (keys < self.drawn.max())).sum())
        if self.is_by_text and skipped > SKIPPED_SHARE * len(self.drawn):
            yield (
                f"{skipped:,} rows that belong in the random sample have no label in it: they were skipped, or it was "
                "drawn from another file. If they differ from the rest, the shares are off. Draw again, and label each."
            )
        if len(unchecked := np.flatnonzero(is_unknown & np.isin(keys, self.heavy))):
            place = unchecked[copies[unchecked].argmax()]
            text = next(text for number, _, text in file if number == file.numbers[first[place]])
            others = f", as do {len(unchecked) - 1:,} other(s)" * (len(unchecked) > 1)
            yield (
                f"One text stands many times ({copies[place]:,}) and was not checked{others}, which widens every "
                f"range: “{shown(text or '', 80)}”. Labelling one copy among the checked rows would mend that."
            )
        if new := self.names[len(predictor.labels) :]:
            yield f"Only the checked rows have {listed(new)}, which the model lacks."
            for twins in near_twins(self.names):
                if set(twins) & set(new):
                    yield f"{listed(twins)} differ only by case, spaces, zeros or a stop, and are counted apart."

    def _is_sampled(self, keys: np.ndarray) -> np.ndarray:
        """Flag the rows that the random sample speaks for."""
        return np.isin(keys, self.drawn) | ~np.isin(keys, [*self.truth, *self.heavy.tolist()])

    def count(self, among: np.ndarray) -> tuple[int, int]:
        """Count the random sample among the flagged rows, and the rows or texts that it was drawn from."""
        keys = self.keys[among]
        unknown = keys[self._is_sampled(keys)]
        return int(np.isin(self.drawn, keys).sum()), len(np.unique(unknown) if self.is_by_text else unknown)

    def estimate(self, guesses: np.ndarray, among: np.ndarray) -> Estimate:
        """Estimate the shares of the rows that `among` flags. `guesses` is [the file's rows, names]."""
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
            sampled = prediction_powered(self.task, guesses[rows[first]], drawn, truth, copies)
        else:
            sampled = prediction_powered(self.task, guesses[rows], first[drawn], truth)
        return Estimate(*(others + is_sampled.mean() * np.array(sampled)))
