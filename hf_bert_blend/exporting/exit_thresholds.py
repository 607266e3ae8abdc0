"""The margin that an early exit must ask for, so that the model loses no more than is allowed.

Exits by margin are after Xin et al. 2020. The margin is lowered while the loss plus one standard error stays within the
limit. With single labels the loss that the model's own probabilities predict must do so too, which guards against a
lucky sample.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..base.tasks import Task
from .checks import ScoreChange

_STEPS = 100
_FULL_SHARE_ROWS = 1000
_EXIT_SHARE = 0.3  # the most that an exit counts in foretelling its own loss. Tuned on banking77 alone


class ExitLogits(NamedTuple):
    """Each of [rows, labels], for rows that none of the models learnt from."""

    original: np.ndarray
    exits: dict[int, np.ndarray]  # by the number of layers before each
    last: np.ndarray  # at the full depth, after any quantization
    targets: np.ndarray


class Cascade(NamedTuple):
    margins: dict[int, float]  # that each exit asks for
    logits: np.ndarray  # [rows, labels], from wherever each row left
    depths: np.ndarray  # [rows]
    change: ScoreChange
    expected_loss: float  # of accuracy, by the models' own probabilities, plus its standard error

    def is_within(self, loss: float) -> bool:
        """Say whether the loss is within the limit. Its error counts too, as the search picks the luckiest of many."""
        return max(self.change.loss + self.change.standard_error, self.expected_loss) <= loss


def logit_thresholds(task: Task, thresholds: Sequence[float] | None, labels: int) -> np.ndarray | None:
    """Return multi-label's thresholds as logits, or None where labels compete."""
    scores = np.full(labels, 0.5) if thresholds is None else np.asarray(thresholds)
    return None if task.exclusive else np.log(scores / (1 - scores))


def margins(logits: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """Return how far the logits would have to move to change each answer."""
    return np.diff(np.sort(logits, 1)[:, -2:])[:, 0] if thresholds is None else np.abs(logits - thresholds).min(1)


def best_guess(task: Task, trial: ExitLogits) -> np.ndarray:
    """Estimate each label's probability. An exit may know what the original does not, so one gets a fitted share."""
    # On few rows an exit may only look good by luck, which is what this guess guards against.
    most = _EXIT_SHARE * min(len(trial.targets) / _FULL_SHARE_ROWS, 1) ** 0.5
    shares = np.linspace(0, most, 4)
    mixes = ((1 - share) * trial.original + share * own for own in trial.exits.values() for share in shares)
    known = trial.targets < trial.original.shape[1]
    best = min(mixes, key=lambda mix: task.loss(mix[known], trial.targets[known]), default=trial.original)
    return task.answers(best).scores


def _expected_loss(guess: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """Estimate the loss from probabilities. That varies far less than a score, in which lucky labels can hide it."""
    rows = np.arange(len(guess))
    lost = guess[rows, before] - guess[rows, after]
    return float(lost.mean() + lost.std() / len(lost) ** 0.5)


def _cascades(task: Task, trial: ExitLogits, layers: int, thresholds: Sequence[float] | None) -> Iterator[Cascade]:
    """Yield cascades from one with no exit at all to one with every row leaving at the first."""
    boundaries = logit_thresholds(task, thresholds, trial.last.shape[1])
    margin_at = {depth: margins(logits, boundaries) for depth, logits in trial.exits.items()}
    # A regression has no confidence, so its rows leave together.
    choices = [{depth: 0.0} for depth in sorted(margin_at, reverse=True)]
    if task.routes and margin_at:
        steps = np.quantile(np.max(list(margin_at.values()), 0), np.linspace(0.95, 0, _STEPS))
        choices = [dict.fromkeys(margin_at, margin) for margin in steps.tolist()]
    before = task.answers(trial.original, thresholds).predicted
    guess = best_guess(task, trial) if task.exclusive else None
    for asked in [{}, *choices]:
        logits = trial.last.copy()
        depths = np.full(len(logits), layers)
        for depth in sorted(asked, reverse=True):
            leaves = margin_at[depth] >= asked[depth]
            logits[leaves] = trial.exits[depth][leaves]
            depths[leaves] = depth
        used = {depth: margin for depth, margin in asked.items() if depth in depths}
        after = task.answers(logits, thresholds).predicted
        expected = 0.0 if guess is None else _expected_loss(guess, before, after)
        yield Cascade(used, logits, depths, ScoreChange.of(task, before, after, trial.targets), expected)


def shallowest(task: Task, trial: ExitLogits, layers: int, thresholds: Sequence[float] | None, loss: float) -> Cascade:
    """Return the last cascade before the first that loses too much, as a later one would pass only by luck."""
    cascades = _cascades(task, trial, layers, thresholds)
    best = next(cascades)
    for cascade in cascades:
        if not cascade.is_within(loss):
            break
        best = cascade
    return best
