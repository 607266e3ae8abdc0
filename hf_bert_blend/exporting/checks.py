"""Every export is held against its original before it is kept: by parity if it should be exact, else by its loss."""

from typing import NamedTuple

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import ExportFacts
from ..base.tasks import Task
from ..base.texts import Text
from ..inference.calibrating import LogitsOf, labelled_logits
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..report.results import metric_name
from ..stats.intervals import paired_standard_error

MAX_LOSS = 0.01  # of the headline metric
_MAX_DIFFERENCE = 1e-3  # between two scores
PARITY_TEXTS = 64


class ScoreChange(NamedTuple):
    """The headline metric of the original and of an export, on the same rows."""

    task: Task
    rows: int
    before: float
    after: float
    standard_error: float  # of their difference, by a paired bootstrap

    @classmethod
    def of(cls, task: Task, before: np.ndarray, after: np.ndarray, targets: np.ndarray) -> "ScoreChange":
        """Score the two sides' predictions. `targets` may have labels that neither knows."""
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

    def check(self, name: str, fix: str) -> None:
        """Refuse a loss that is too large. `name` and `fix` are for the message."""
        if self.is_too_large:
            raise BertBlendError(
                f"{name} lowers {metric_name(self.task.headline)} from {self.before:.3f} to {self.after:.3f} on "
                f"{self.rows:,} rows, which is over a point beyond chance, so nothing was saved. {fix}"
            )


def predictions_of(original: Predictor, logits: np.ndarray) -> np.ndarray:
    """Return an export's predictions, by the original's thresholds. An export that gives NaN is refused."""
    if not np.isfinite(logits).all():
        raise BertBlendError("The export gives NaN, so nothing was saved.")
    return original.answers(logits).predicted


def score_change(original: Predictor, rows: LabelledRows, before: np.ndarray, after: np.ndarray) -> ScoreChange:
    """Compare the original's logits for `rows` with an export's."""
    targets = labelled_logits(before, rows, original.labels).targets
    return ScoreChange.of(original.task, predictions_of(original, before), predictions_of(original, after), targets)


def check_parity(original: Predictor, first: LogitsOf, second: LogitsOf, texts: list[Text]) -> float:
    """Return the largest difference in score between two forms of one model, and refuse one that is not rounding.

    Besides some `texts`, it tries shapes that a trace never saw: one text, a padded batch, and a text that must be cut.
    """
    made_up = ["a", "is this the same answer?", "你好 world " * 9, "a long one, " * original.encoder.max_length]
    texts = [*texts[:PARITY_TEXTS], *((text, made_up[1]) if original.takes_pairs else text for text in made_up)]
    difference = 0.0
    for batch in (texts[:1], texts):
        gaps = np.abs(original.answers(first(batch)).scores - original.answers(second(batch)).scores)
        difference = max(difference, float(np.nan_to_num(gaps, nan=np.inf).max()))
    if difference > _MAX_DIFFERENCE * original.config.get("target_scale", 1):
        raise BertBlendError(f"The export's scores differ from the original's by {difference:.2g}. It was not saved.")
    return difference
