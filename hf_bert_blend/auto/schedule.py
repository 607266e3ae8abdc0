"""Whether and how to fine-tune.

`schedule_for` is overruled where memory is short, and where the frozen model makes no mistake, so that a trial could
not win. docs/encoders.md has its usual cases as a table.
"""

import math
from typing import Any, NamedTuple

from ..io.splits import can_score
from ..training.recipe import batch_size_for, epochs_for, learning_rate_for
from .probe_data import MAX_PROBE_ROWS
from .settings import FitSettings

# Fine-tuning mends about a fifth of the errors, so it is tried only below this score and with enough rows a label.
_WEAK_SCORE = 0.85
_ENOUGH_ROWS_A_LABEL = 25
# A single-label model gains from it with a handful of rows too, whatever its score.
_FEW_SHOT_ROWS = 400
_FEW_SHOT_ROWS_A_LABEL = 10
_MOST_UPPER_ROWS = 20_000
_MACHINE_LEAD = 5  # machine labels for each person's, beyond which the people's rows could not show a gain

# These lie between two settings that were tried on training rows of trec, banking77, tweeteval_emotion and thucnews.
_UPPER_STEPS = 3  # times the square root of the rows
_UPPER_RATE = 1.5e-3  # of the updates of low rank

# These were tuned with e5-base-v2, on training rows of sst5, cr, amazon_cf, ag_news and tweeteval_emotion.
_UPPER_HEAD_RATE_FACTOR = 2.5
_STUDENT_EPOCHS = 4
_STUDENT_RATE_FACTOR = 1.7  # soft labels are steadier than hard ones, and allow larger steps
_BEST_EFFORT_FACTOR = 2.5  # on a student's epochs


class Problem(NamedTuple):
    """What is known once the frozen model has been fitted."""

    rows: int
    labels: int
    layers: int  # of the encoder
    width: int
    frozen_score: float  # the headline metric, out of fold
    is_single_label: bool = True
    is_pairs: bool = False
    has_cues: bool = False
    has_pseudo_labels: bool = False
    machine_rows: int = 0  # that the frozen model learnt from


class Schedule(NamedTuple):
    frozen_layers: int  # in fine-tuning, the lowest ones, which stay as they are
    epochs: float  # 0 leaves the whole encoder frozen
    rate: float
    is_student: bool = False  # whether the encoder trains on the pseudo-labels too
    head_rate: float | None = None  # where it differs

    def without_fine_tuning(self) -> "Schedule":
        return Schedule(0, 0, self.rate)


def _all_layers(problem: Problem, settings: FitSettings, is_student: bool) -> Schedule:
    if is_student:
        epochs = _STUDENT_EPOCHS * (_BEST_EFFORT_FACTOR if settings.effort == "best" else 1)
        schedule = Schedule(0, epochs, learning_rate_for(problem.width, _STUDENT_RATE_FACTOR), is_student)
    else:
        is_cold = settings.head not in ("blend", "blend_cnn")
        schedule = Schedule(0, epochs_for(problem.rows, problem.labels, is_cold), learning_rate_for(problem.width))
    given: dict[str, Any] = settings.for_trainer()
    return schedule._replace(
        epochs=given.get("num_train_epochs", schedule.epochs), rate=given.get("learning_rate", schedule.rate)
    )


def _upper_layers(problem: Problem) -> Schedule:
    steps_an_epoch = math.ceil(problem.rows / batch_size_for(problem.rows))
    fewest = 3 if problem.rows > MAX_PROBE_ROWS else 2
    epochs = max(round(_UPPER_STEPS * math.sqrt(problem.rows) / steps_an_epoch), fewest)
    head_rate = learning_rate_for(problem.width, _UPPER_HEAD_RATE_FACTOR)
    return Schedule(problem.layers // 2, epochs, _UPPER_RATE, head_rate=head_rate)


def schedule_for(problem: Problem, settings: FitSettings) -> Schedule:
    """Return one of three schedules: frozen, the upper half of the layers, or all of them."""
    # A frozen teacher can hold back an encoder that fine-tuning takes further, so by default it teaches only the head.
    is_student = problem.has_pseudo_labels and bool(problem.machine_rows or (settings.teacher and settings.teachers))
    all_layers = _all_layers(problem, settings, is_student)
    if settings.stays_frozen or problem.has_cues:  # where cues pay, fine-tuning does worse
        return all_layers.without_fine_tuning()
    if settings.asks_for_fine_tuning:
        return all_layers
    if not can_score(problem.rows, problem.labels):  # nothing could show that fine-tuning had done harm
        return all_layers.without_fine_tuning()
    # A frozen encoder was never trained to compare two texts. Very many rows have more to teach than updates can hold.
    if problem.is_pairs or problem.rows > _MOST_UPPER_ROWS:
        return all_layers

    has_enough_rows = problem.rows >= _ENOUGH_ROWS_A_LABEL * problem.labels
    few_shot_rows = max(_FEW_SHOT_ROWS, _FEW_SHOT_ROWS_A_LABEL * problem.labels)
    is_few_shot = problem.is_single_label and problem.rows <= few_shot_rows
    if settings.expects_fine_tuning:
        return _upper_layers(problem) if is_few_shot and not (has_enough_rows or is_student) else all_layers
    should_pay = (
        is_few_shot or problem.rows > MAX_PROBE_ROWS or (has_enough_rows and problem.frozen_score < _WEAK_SCORE)
    )
    if not should_pay or problem.machine_rows > _MACHINE_LEAD * problem.rows:
        return all_layers.without_fine_tuning()
    return all_layers if is_student else _upper_layers(problem)


def is_left_to_copies(schedule: Schedule, settings: FitSettings) -> bool:
    """Say whether the copies that judge the fine-tuning come first, and become the model if it pays.

    Otherwise the model is trained on all the rows, and they only judge it.
    """
    is_optional = not (settings.asks_for_fine_tuning or settings.effort == "best")
    return schedule.epochs > 0 and is_optional and not schedule.is_student
