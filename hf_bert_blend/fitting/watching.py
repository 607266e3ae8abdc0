"""What a long fit can be given: progress, a place for checkpoints, and a way to stop it."""

import signal
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..training.processes import Processes

_CHECKPOINTS, _MAX_CHECKPOINT_GAP, _CURVE_POINTS = 6, 500, 60


@dataclass
class Watch:
    """With `checkpoints`, a fit carries on from any that are there, and Ctrl-C stops it at the end of a step."""

    processes: Processes = field(default_factory=lambda: Processes(verbose=False))
    checkpoints: Path | None = None
    explains: bool = True  # without it, only progress is shown

    def say(self, *lines: str) -> None:
        self.processes.say(*lines * self.explains)

    def within(self, name: str) -> "Watch":
        return replace(self, checkpoints=self.checkpoints and self.checkpoints / name)


class Progress(TrainerCallback):
    """Shows progress, spaces the checkpoints, and turns Ctrl-C into a stop at the end of the step."""

    def __init__(self, watch: Watch, title: str, can_evaluate: bool) -> None:
        self.watch, self.title, self.can_evaluate = watch, title, can_evaluate
        self.asked_to_stop = self.stopped = False
        self.opened = ExitStack()

    def _on_interrupt(self, *_: object) -> None:
        if self.asked_to_stop and self.watch.processes.count == 1:
            raise KeyboardInterrupt
        self.asked_to_stop = True

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self.watch.checkpoints and threading.current_thread() is threading.main_thread():
            self.opened.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._on_interrupt))
        self.bar = self.opened.enter_context(
            self.watch.processes.bar(self.title, state.max_steps, "steps", state.global_step)
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.bar.update()
        step, last = state.global_step, state.max_steps
        self.stopped = self.watch.processes.any(self.asked_to_stop)
        control.should_log = step == last or step % max(last // _CURVE_POINTS, 1) == 0
        is_due = self.stopped or step == last or step % min(-(-last // _CHECKPOINTS), _MAX_CHECKPOINT_GAP) == 0
        control.should_save = is_due and self.watch.checkpoints is not None
        control.should_evaluate = is_due and self.can_evaluate
        control.should_training_stop |= self.stopped
