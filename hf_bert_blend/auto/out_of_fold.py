"""The one answer that each training row has. Every figure, table and file is drawn from these."""

import numpy as np

from ..base.tasks import Answers, task_of
from ..inference.calibrating import labelled_logits
from ..inference.predictor import Predictor
from ..inference.scoring import Answered
from ..io.other_label import is_labelled
from ..io.rows import LabelledRows
from ..stats.calibration import Calibration, Scaling
from ..stats.selective_prediction import Goal, Judged
from .model_selection import Selected
from .novelty import Novelty
from .training_data import TrainingData


class OutOfFold:
    """The answers for the rows that were learnt, and then for any that fit no label.

    Attributes:
        logits: Of the rows that were learnt, without the label for texts that fit none.
        answers: Those logits' calibrated answers.
        scaling: What calibrates them.
        scales: Flags for the rows that set it.
    """

    def __init__(self, selected: Selected, data: TrainingData, is_new: np.ndarray) -> None:
        """Calibrate the logits. `is_new` flags the rows that did not train the encoder or a teacher earlier."""
        self._data = data
        self._logits_by_key: dict[int, np.ndarray] = {}
        self.rows = rows = data.learnt.train
        task = task_of(rows.task)
        self.logits = labelled_logits(selected.logits, rows, rows.label_names)
        self.is_scored = selected.is_scored
        # A temperature hardly depends on how the rows were picked, so any are better than none.
        self.scales = scales = self.is_scored if self.is_scored.any() else is_new & selected.is_representative
        self.scaling = self.logits.where(scales).scaling(task) if scales.any() else Scaling()
        self.answers = self.logits.calibrated_answers(task, scales if scales.any() else None)
        if (others := ~selected.is_representative).any():  # another model's logits have a scale of their own
            for whole, own in zip(self.answers, self.logits.where(others).calibrated_answers(task), strict=True):
                whole[others] = own

    def answers_of(self, kept: np.ndarray) -> tuple[LabelledRows, Answers]:
        return self.rows.select(np.flatnonzero(kept)), Answers(*(part[kept] for part in self.answers))

    def _with_other_rows(self, other_logits: np.ndarray) -> tuple[LabelledRows, np.ndarray]:
        """Return the scored rows, with as large a part of the fair ones that fit no label, and their logits."""
        splits = self._data.splits
        train = splits.train
        is_other = is_labelled(train, splits.other)
        logits = np.zeros((len(train), len(splits.label_names)), np.float32)
        logits[~is_other, :-1], logits[is_other, :-1] = self.logits.logits, other_logits
        is_fair = train.is_fair() & ~np.isin(train.keys, self._data.seen)
        share = self.is_scored.sum() / max((is_fair & ~is_other).sum(), 1)
        is_scored = is_fair & is_other & (np.random.default_rng(0).random(len(train)) < share)
        is_scored[~is_other] = self.is_scored
        return train.select(np.flatnonzero(is_scored)), logits[is_scored]

    def scored(self, predictor: Predictor, novelty: Novelty | None, other_logits: np.ndarray) -> Answered:
        """Judge the scored rows as `predictor` would, once calibrated.

        Args:
            predictor: Of the uncalibrated model, which has its boundary.
            other_logits: The model's own for the rows that fit no label, which did not train it.
        """
        rows, answers = self.answers_of(self.is_scored)
        logits = self.logits.logits[self.is_scored]
        if predictor.other:
            rows, logits = self._with_other_rows(other_logits)
        scores = novelty.of(rows) if novelty else np.full(len(rows), np.nan)
        if predictor.other and predictor.boundary:
            logits = predictor.boundary.with_other(logits, scores)
        is_overlong = predictor.truncation(rows.texts())[1]
        judged = predictor.rescaled(self.scaling).judge(logits / self.scaling.temperature, scores, is_overlong)
        if predictor.task.takes_several:  # each half has the other's label thresholds
            judged = judged._replace(answers=answers)
        self._logits_by_key = dict(zip(rows.keys.tolist(), logits, strict=True))
        return Answered(rows, judged)

    def arrays(self, answered: Answered) -> dict[str, np.ndarray | None]:
        """Return what a folder keeps of some of the rows that `scored` gave."""
        rows = answered.rows
        logits = np.array([self._logits_by_key[key] for key in rows.keys.tolist()])
        labelled = labelled_logits(logits, rows, self._data.splits.label_names)
        return labelled._asdict() | {"keys": rows.keys, "novelty": answered.judged.novelty}

    def calibration(self, answered: Answered | None, goal: Goal) -> Calibration:
        """Estimate the threshold from the scored rows, as `scored` gives them."""
        rows, answers = self.answers_of(self.is_scored)
        rows, judged = answered or (rows, Judged(answers, np.zeros(0), np.zeros(0, bool)))
        labelled = labelled_logits(judged.answers.scores, rows, goal.names)
        return Calibration.assemble(task_of(rows.task), self.scaling, judged, labelled, goal, None)
