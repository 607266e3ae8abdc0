"""How sure an early exit must be, for a stated loss of accuracy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..tasks import Task

_RESAMPLINGS, _STEPS = 100, 100


class Trial(NamedTuple):
    """Logits for rows that none of these learnt from."""

    original: np.ndarray
    exits: dict[int, np.ndarray]  # by the layers before each
    last: np.ndarray  # at the full depth, after any rounding
    targets: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Trial"]) -> "Trial":
        original, exits, last, targets = zip(*parts, strict=True)
        each = {depth: np.concatenate([part[depth] for part in exits]) for depth in exits[0]}
        return cls(np.concatenate(original), each, np.concatenate(last), np.concatenate(targets))


class Cascade(NamedTuple):
    leads: dict[int, float]  # that each exit asks for
    logits: np.ndarray
    depths: np.ndarray  # at which each row left
    before: float
    after: float
    error: float  # the standard error of their difference
    foreseen: float  # the loss of accuracy that the original's own scores foretell, plus its standard error

    def is_within(self, loss: float) -> bool:
        return max(self.before - self.after + self.error, self.foreseen) <= loss


def cuts_of(task: Task, thresholds: Sequence[float] | None, labels: int) -> np.ndarray | None:
    scores = np.full(labels, 0.5) if thresholds is None else np.asarray(thresholds)
    return None if task.exclusive else np.log(scores / (1 - scores))


def leads(logits: np.ndarray, cuts: np.ndarray | None) -> np.ndarray:
    """How far the logits would have to move to change each row's answer."""
    return np.diff(np.sort(logits, 1)[:, -2:])[:, 0] if cuts is None else np.abs(logits - cuts).min(1)


def _foreseen_loss(task: Task, original: np.ndarray, logits: np.ndarray) -> float:
    """A few lucky labels can hide a loss from the score. This uses no label, so it varies far less."""
    if not task.exclusive:
        return 0.0
    scores = task.answers(original).scores
    lost = scores.max(1) - scores[np.arange(len(scores)), logits.argmax(1)]
    return float(lost.mean() + lost.std() / len(lost) ** 0.5)


def _cascades(task: Task, trial: Trial, layers: int, thresholds: Sequence[float] | None) -> Iterator[Cascade]:
    """From no exit at all, to every row leaving at the first."""
    count, cuts = len(trial.targets), cuts_of(task, thresholds, trial.last.shape[1])
    lead_at = {depth: leads(logits, cuts) for depth, logits in trial.exits.items()}
    samples = [np.arange(count), *np.random.default_rng(0).integers(count, size=(_RESAMPLINGS, count))]

    def scores(logits: np.ndarray) -> np.ndarray:
        predicted = task.answers(logits, thresholds).predicted
        return np.array([task.metrics(predicted[rows], trial.targets[rows])[task.headline] for rows in samples])

    # A regression has no confidence, so its rows leave together.
    choices = [{depth: 0.0} for depth in sorted(lead_at, reverse=True)]
    if task.routes and lead_at:
        steps = np.quantile(np.max(list(lead_at.values()), 0), np.linspace(0.95, 0, _STEPS))
        choices = [dict.fromkeys(lead_at, lead) for lead in steps.tolist()]
    before = scores(trial.original)
    for asked in [{}, *choices]:
        logits, depths = trial.last.copy(), np.full(count, layers)
        for depth in sorted(asked, reverse=True):
            leaves = lead_at[depth] >= asked[depth]
            logits[leaves], depths[leaves] = trial.exits[depth][leaves], depth
        after, used = scores(logits), {depth: lead for depth, lead in asked.items() if depth in depths}
        error, foreseen = float((before - after)[1:].std()), _foreseen_loss(task, trial.original, logits)
        yield Cascade(used, logits, depths, float(before[0]), float(after[0]), error, foreseen)


def shallowest(task: Task, trial: Trial, layers: int, thresholds: Sequence[float] | None, loss: float) -> Cascade:
    """The last before the first that loses too much, as a later one would pass only by luck. Else, no exits."""
    cascades = _cascades(task, trial, layers, thresholds)
    best = next(cascades)
    for cascade in cascades:
        if not cascade.is_within(loss):
            break
        best = cascade
    return best
