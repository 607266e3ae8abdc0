"""How long work reports on itself: to the `hf_bert_blend` logger, and to callbacks. Nothing here prints."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .errors import for_caller

logger = logging.getLogger("hf_bert_blend")
_STEP_TEXTS = 500


@dataclass
class Stage:
    """A part of the work whose progress can be counted, such as reading texts with one encoder."""

    title: str
    total: int
    unit: str
    done: int = 0


class Callback:
    """Override any of these, and give it to `TextClassifier(callbacks=[...])`. An exception in one stops the fit.

    A stage has a `title`, and counts what is `done` of its `total`, in its `unit`.
    """

    def on_note(self, text: str) -> None:
        """Receive a line for a person: what was read, what was chosen, or a caution."""

    def on_stage_begin(self, stage: Stage) -> None:
        """Receive a stage as it starts. `stage.done` is above 0 where a run is resumed."""

    def on_progress(self, stage: Stage) -> None:
        """Receive a stage whose `done` has grown."""

    def on_stage_end(self, stage: Stage) -> None:
        """Receive a stage as it ends, even if it was cut short."""


_callbacks: ContextVar[tuple[Callback, ...]] = ContextVar("callbacks", default=())
_is_muted: ContextVar[bool] = ContextVar("is_muted", default=False)


@contextmanager
def reporting_to(*callbacks: Callback) -> Iterator[None]:
    """Add these to the callbacks of the work within the block."""
    token = _callbacks.set((*_callbacks.get(), *callbacks))
    try:
        yield
    finally:
        _callbacks.reset(token)


@contextmanager
def notes_muted() -> Iterator[None]:
    """Drop the notes of work that repeats what has been announced. Its progress is still reported."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def announce(*lines: str) -> None:
    """Log each line at INFO, and give it to the callbacks."""
    if _is_muted.get():
        return
    for line in map(for_caller, lines):
        logger.info("%s", line)
        for callback in _callbacks.get():
            callback.on_note(line)


def duration(seconds: float) -> str:
    """Put seconds into round words, since an estimate should not look exact."""
    if seconds < 45:
        return "under a minute"
    if seconds < 105:
        return "about a minute" if seconds < 75 else "about a minute and a half"
    minutes = seconds / 60
    if minutes < 100:
        return f"about {round(minutes) if minutes < 20 else 5 * round(minutes / 5)} minutes"
    return f"about {round(minutes / 30) / 2:g} hours"


@contextmanager
def tracking(title: str, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Report a stage. The block gets a function to call with each number of units that it finishes."""
    stage = Stage(title, total, unit, done)
    callbacks = _callbacks.get()

    def advance(count: int) -> None:
        stage.done += count
        for callback in callbacks:
            callback.on_progress(stage)

    logger.debug("%s: %d %s", title, total, unit)
    for callback in callbacks:
        callback.on_stage_begin(stage)
    try:
        yield advance
    finally:
        for callback in callbacks:
            callback.on_stage_end(stage)


def in_steps(title: str, read: Callable[[Sequence[Any]], Any], texts: Sequence[Any]) -> list[Any]:
    """Call `read` on each part of the texts, as a stage whose progress is reported."""
    parts = []
    with tracking(title, len(texts), "texts") as advance:
        for start in range(0, len(texts), _STEP_TEXTS):
            parts.append(read(texts[start : start + _STEP_TEXTS]))
            advance(len(parts[-1]))
    return parts
