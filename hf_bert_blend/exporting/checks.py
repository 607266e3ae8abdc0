"""Every export is held against its original before it is kept: by parity if it should be exact, else by its loss."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import Evidence, ExportFacts, Routing
from ..base.tasks import Task
from ..base.texts import Text
from ..inference.calibrating import LogitsOf
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.splits import with_new_labels
from ..report.results import metric_name
from ..stats.intervals import paired_standard_error

MAX_LOSS = 0.01  # of the headline metric
ENOUGH_FRESH = 300  # new rows, that judge an export without the out-of-fold predictions
_MAX_DIFFERENCE = 1e-3  # between two scores
_LEAST_AGREEMENT = 0.9


class ScoreChange(NamedTuple):
    """The headline metric of the original and of an export, on the same rows."""

    task: Task
    rows: int
    before: float
    after: float
    standard_error: float  # of their difference, by a paired bootstrap

    @classmethod
    def of(cls, task: Task, before: np.ndarray, after: np.ndarray, targets: np.ndarray) -> "ScoreChange":
        """From the two sides' predictions. `targets` may have labels that neither knows."""
        before = task.widened(before, targets.shape[-1])
        after = task.widened(after, targets.shape[-1])
        error = paired_standard_error(task.score, before, after, targets)
        return cls(task, len(targets), task.score(before, targets), task.score(after, targets), error)

    @property
    def loss(self) -> float:
        return self.before - self.after

    @property
    def is_too_large(self) -> bool:
        """Two models disagree on some rows by chance, so a loss is allowed one standard error."""
        return not self.loss <= MAX_LOSS + self.standard_error

    def facts(self) -> ExportFacts:
        return {
            "metric": self.task.headline,
            "rows": self.rows,
            "original": self.before,
            "exported": self.after,
            "standard_error": self.standard_error,
        }

    def checked(self, name: str, fix: str) -> ExportFacts:
        """Its facts, unless the loss is too large. `name` and `fix` are for the message."""
        if self.is_too_large:
            raise BertBlendError(
                f"{name} lowers {metric_name(self.task.headline)} from {self.before:.3f} to {self.after:.3f} on "
                f"{self.rows:,} rows, which is over a point beyond chance, so nothing was saved. {fix}"
            )
        return self.facts()


def texts_and_targets(parts: Sequence[LabelledRows], labels: list[str]) -> tuple[list[Text], np.ndarray]:
    """Of several sets of rows as one. Labels that the model's `labels` lack are numbered after them."""
    names = reduce(with_new_labels, parts, labels)
    return [text for rows in parts for text in rows.texts()], np.concatenate([rows.targets(names) for rows in parts])


def routed_share(routing: Routing, evidence: Evidence) -> float:
    return float(np.mean(np.array(evidence["confidence"] or [0.0]) >= (routing["threshold"] or np.inf)))


def predictions_of(original: Predictor, logits: np.ndarray) -> np.ndarray:
    """An export's predictions, by the original's thresholds. One that gives NaN is refused."""
    if not np.isfinite(logits).all():
        raise BertBlendError("The export gives NaN, so nothing was saved.")
    return original.answers(logits).predicted


def check_parity(original: Predictor, first: LogitsOf, second: LogitsOf, texts: list[Text]) -> float:
    """The largest difference in score between two forms of one model.

    Besides `texts`, it tries shapes that a trace never saw: one text, a padded batch, and a text that must be cut.
    """
    made_up = ["a", "is this the same answer?", "你好 world " * 9, "a long one, " * original.encoder.max_length]
    texts = [*texts, *((text, made_up[1]) if original.takes_pairs else text for text in made_up)]
    difference = 0.0
    for batch in (texts[:1], texts):
        gaps = np.abs(original.answers(first(batch)).scores - original.answers(second(batch)).scores)
        difference = max(difference, float(np.nan_to_num(gaps, nan=np.inf).max()))
    if difference > _MAX_DIFFERENCE * original.config.get("target_scale", 1):
        raise BertBlendError(f"The export's scores differ from the original's by {difference:.2g}. It was not saved.")
    return difference


def agreement(task: Task, original: np.ndarray, exported: np.ndarray) -> float:
    """Between two sides' predictions: the share that are equal or, for a regression, their rank correlation."""
    return float(task.correct(exported, original).mean() if task.routes else task.score(exported, original))


def worded_agreement(task: Task, value: float) -> str:
    return f"{value:.1%}" if task.routes else f"a rank correlation of {value:.3f}"


def check_agreement(name: str, task: Task, original: np.ndarray, exported: np.ndarray) -> None:
    """For texts with no labels, on which a loss cannot be measured."""
    if (found := agreement(task, original, exported)) < _LEAST_AGREEMENT:
        raise BertBlendError(
            f"{name} has an agreement with the original of {worded_agreement(task, found)} on {len(exported):,} "
            f"texts, and {worded_agreement(task, _LEAST_AGREEMENT)} is needed, so nothing was saved. Give it more "
            "texts to learn from with --unlabelled, or labelled rows to be judged on with --data."
        )
