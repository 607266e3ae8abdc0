"""One run of the trainer, on labelled rows and any pseudo-labelled ones."""

import signal
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..base.devices import explained_memory_errors
from ..base.progress import announce, duration, tracking
from ..base.records import Results
from ..base.tasks import task_of
from ..base.texts import Text
from ..inference.tokens import TextEncoder
from ..io.rows import LabelledRows
from ..training.arguments import BertBlendTrainingArguments
from ..training.checkpoints import remove_partial_checkpoints
from ..training.objectives import OBJECTIVES
from ..training.recipe import batch_size_for
from ..training.trainer import BertBlendTrainer
from ..training.warm_start import SAMPLE_WEIGHT
from .fitted import Fitted
from .initial_model import InitialModel
from .memory import release_freed_memory
from .run_context import RunContext

_CHECKPOINTS = 6
_MAX_CHECKPOINT_GAP = 500
_COPY_CHECKPOINT_SECONDS = 60  # of work, that is worth the time of one
_CURVE_POINTS = 60
_TIMED_STEPS = 8


class SoftLabels(NamedTuple):
    texts: list[Text]
    targets: Tensor  # [texts, outputs], in the user's units


class TokenRows:
    """A dataset that tokenises rows as they are asked for, so that no copy is held. Pseudo-labelled rows come last."""

    def __init__(
        self, rows: LabelledRows, names: list[str], encoder: TextEncoder, pseudo_labelled: SoftLabels | None = None
    ) -> None:
        self.rows = rows
        self.names = names
        self.encoder = encoder
        self.pseudo_labelled = pseudo_labelled
        self._weights = None if rows.weights is None else rows.weights / rows.weights.mean()

    def __len__(self) -> int:
        return len(self.rows) + (len(self.pseudo_labelled.texts) if self.pseudo_labelled else 0)

    def __getitem__(self, index: int) -> dict[str, object]:
        return self.__getitems__([index])[0]

    def floats(self, rows: LabelledRows) -> Tensor:
        """Return the rows' targets as [rows, outputs]."""
        objective = OBJECTIVES[task_of(rows.task).problem_type]
        return objective.as_floats(torch.from_numpy(rows.training_targets(self.names)), len(self.names))

    def _example(self, index: int) -> tuple[Text, object]:
        if self.pseudo_labelled and index >= len(self.rows):
            index -= len(self.rows)
            return self.pseudo_labelled.texts[index], self.pseudo_labelled.targets[index].tolist()
        row = self.rows.select([index])
        # A batch's labels must all have one shape.
        target = self.floats(row).numpy() if self.pseudo_labelled else row.training_targets(self.names)
        return row.text(0), (target.astype(float) if target.dtype == bool else target)[0].tolist()

    def __getitems__(self, indexes: list[int]) -> list[dict[str, object]]:
        texts, labels = zip(*map(self._example, indexes), strict=True)
        encodings = self.encoder.encode(texts)
        rows = [{**self.encoder.features(e), "labels": label} for e, label in zip(encodings, labels, strict=True)]
        if self._weights is not None:
            for row, index in zip(rows, indexes, strict=True):
                row[SAMPLE_WEIGHT] = float(self._weights[index]) if index < len(self.rows) else 1.0
        return rows


class StepReporter(TrainerCallback):
    """Reports progress and the time left, spaces the checkpoints, and turns Ctrl-C into a stop at the end of the step.

    Train within `with reporter.opened`, which puts the signal handler back.
    """

    def __init__(self, context: RunContext, title: str, can_evaluate: bool) -> None:
        self.context = context
        self.title = title
        self.can_evaluate = can_evaluate
        self.asked_to_stop = self.stopped = False
        self.opened = ExitStack()
        self._step_ends: list[float] = []
        self._saved_at = time.perf_counter()

    def _on_interrupt(self, *_: object) -> None:
        if self.asked_to_stop and self.context.processes.count == 1:
            raise KeyboardInterrupt
        self.asked_to_stop = True

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self.context.checkpoints and threading.current_thread() is threading.main_thread():
            self.opened.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, self._on_interrupt))
        self._advance = self.opened.enter_context(tracking(self.title, state.max_steps, "steps", state.global_step))

    def _announce_time(self, state: TrainerState) -> None:
        step = (self._step_ends[-1] - self._step_ends[0]) / (_TIMED_STEPS - 1)
        later = self.context.later_work * state.max_steps * step
        what = (
            "the rest of the fine-tuning, if this pays," if self.context.is_copy else "the copies that score the model"
        )
        more = f", and {what} {duration(later)} more" if later else ""
        announce(f"{self.title} should take {duration((state.max_steps - state.global_step) * step)}{more}.")

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._advance(1)
        self._step_ends.append(time.perf_counter())
        if len(self._step_ends) == _TIMED_STEPS:
            self._announce_time(state)
        step = state.global_step
        last = state.max_steps
        self.stopped = self.context.processes.any(self.asked_to_stop)
        control.should_log = step == last or step % max(last // _CURVE_POINTS, 1) == 0
        is_due = self.stopped or step == last or step % min(-(-last // _CHECKPOINTS), _MAX_CHECKPOINT_GAP) == 0
        control.should_save = is_due and self.context.checkpoints is not None
        if control.should_save and self.context.is_copy and not self.stopped:
            control.should_save = self.context.processes.any(
                time.perf_counter() - self._saved_at > _COPY_CHECKPOINT_SECONDS
            )
        if control.should_save:
            self._saved_at = time.perf_counter()
        control.should_evaluate = is_due and self.can_evaluate
        control.should_training_stop |= self.stopped


def fine_tune(
    initial: InitialModel,
    rows: LabelledRows,
    tuning: LabelledRows,
    arguments: Mapping[str, object],
    context: RunContext,
    *,
    title: str = "Training",
    pseudo_labelled: SoftLabels | None = None,
    make_trainer: Callable[..., BertBlendTrainer] = BertBlendTrainer,
) -> Fitted:
    """Train `initial`'s model in place.

    Args:
        tuning: Rows for the validation loss, and for the best checkpoint of a run that is interrupted. May be empty.
        arguments: Fields of `BertBlendTrainingArguments`.
        title: Of the stage, for callbacks.
    """
    processes = context.processes
    encoder = TextEncoder.from_transformers(initial.tokenizer, initial.model.config.max_input_length)
    dataset = TokenRows(rows, rows.label_names, encoder, pseudo_labelled)
    reporter = StepReporter(context, title, bool(len(tuning)))
    keeps_best = bool(len(tuning) and context.checkpoints)
    batch_size = max(batch_size_for(len(dataset)) // processes.count, 8)
    # Each window takes the memory of a row.
    parts = 1 if "per_device_train_batch_size" in arguments else min(initial.model.config.max_windows, batch_size)
    defaults: dict[str, Any] = {
        # Trainer wants a folder that exists, even where it writes nothing.
        "output_dir": str(context.checkpoints or tempfile.gettempdir()),
        "save_strategy": "steps" if context.checkpoints else "no",
        "per_device_train_batch_size": batch_size // parts,
        "gradient_accumulation_steps": parts,
        "save_total_limit": 2,
        "metric_for_best_model": task_of(rows.task).headline if keeps_best else None,
        "greater_is_better": True if keeps_best else None,
        "disable_tqdm": True,
        "log_level": "error",
        "log_level_replica": "error",
    }
    validation = replace(tuning, soft_labels=None, weights=None)  # metrics need hard labels
    trainer = make_trainer(
        model=initial.model,
        args=BertBlendTrainingArguments(**{**defaults, **arguments}),
        train_dataset=dataset,
        eval_dataset=TokenRows(validation, rows.label_names, encoder) if len(validation) else None,
        processing_class=initial.tokenizer,
        callbacks=[reporter],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.label_means = dataset.floats(rows.sample(20_000)).mean(0) if pseudo_labelled else None
    if checkpoints := context.checkpoints:
        processes.on_main(lambda: remove_partial_checkpoints(checkpoints, processes.count))
    half = max(trainer.args.per_device_train_batch_size // 2, 1)
    less = f"Give `--batch-size {half}` with `--gradient-accumulation 2`, a lower --max-length, or `--effort quick`"
    with reporter.opened, explained_memory_errors(less):
        trainer.train(resume_from_checkpoint=bool(checkpoints))
    if trainer.optimizer:
        trainer.optimizer.state.clear()  # twice the model's size, which a reference cycle would keep into the next fit
    release_freed_memory()
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
    vars(model).pop("_is_accelerate_prepared", None)  # or training it again would have neither autocast nor DDP
    if reporter.stopped and trainer.state.best_model_checkpoint:
        trainer.accelerator.wait_for_everyone()
        for shard in Path(trainer.state.best_model_checkpoint).glob("*.safetensors"):
            model.load_state_dict(load_file(shard), strict=False)
    return Fitted(
        model=model,
        tokenizer=initial.tokenizer,
        settings=trainer.settings(),
        history=trainer.state.log_history,
        interrupted=reporter.stopped,
        cautions=initial.cautions,
        facts=Results(cut_share=initial.truncated_share, depths_tried=[], candidates=[], teachers=[]),
        head_rows=warm["rows"] if (warm := trainer.warm_start_summary) and not trainer.state.global_step else None,
    )
