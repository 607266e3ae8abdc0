"""Running the trainer for a job: its arguments, its progress bar, Ctrl-C, and the choice of depth."""

import signal
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import PrinterCallback, TrainerCallback, set_seed

from ..data.rows import LabelledRows
from ..data.splits import Splits
from ..inference.predictor import Predictor
from ..inference.tokens import TextEncoder
from ..tasks import task_of
from ..training import recipe
from ..training.arguments import BertBlendTrainingArguments
from ..training.checkpoints import remove_partial_checkpoints
from ..training.distillation import DistillingTrainer
from ..training.trainer import BertBlendTrainer
from .processes import Processes

DEPTH_TOLERANCE = 0.015
_CHECKPOINTS, _MAX_CHECKPOINT_GAP, _CURVE_POINTS = 6, 500, 60


class TokenRows:
    """Rows tokenised as they are asked for, so that no copy of the data is held."""

    def __init__(self, rows: LabelledRows, names: list[str], encoder: TextEncoder) -> None:
        self.rows, self.names, self.encoder = rows, names, encoder

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: list[int]) -> list[dict[str, Any]]:
        rows = self.rows.select(indexes)
        targets = rows.targets(self.names)
        labels = (targets.astype(float) if targets.dtype == bool else targets).tolist()
        encodings = self.encoder.encode(rows.texts())
        return [{**self.encoder.features(e), "labels": label} for e, label in zip(encodings, labels, strict=True)]


class _Watch(TrainerCallback):
    """Shows progress, spaces the checkpoints, and turns Ctrl-C into a stop at the end of the step."""

    def __init__(self, processes: Processes, title: str, can_evaluate: bool) -> None:
        self.processes, self.title, self.can_evaluate = processes, title, can_evaluate
        self.asked_to_stop = self.stopped = False
        self.bar: Any = None
        self._earlier_handler: Any = None

    def _on_interrupt(self, *_: Any) -> None:
        if self.asked_to_stop and self.processes.count == 1:
            raise KeyboardInterrupt
        self.asked_to_stop = True

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            self._earlier_handler = signal.signal(signal.SIGINT, self._on_interrupt)
        self.bar = tqdm(
            desc=self.title,
            total=state.max_steps,
            initial=state.global_step,
            disable=not self.processes.verbose,
            bar_format="{desc} {percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left",
            mininterval=1,
            smoothing=0.05,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()
        step, last = state.global_step, state.max_steps
        self.stopped = self.processes.any(self.asked_to_stop)
        control.should_log = step == last or step % max(last // _CURVE_POINTS, 1) == 0
        gap = min(-(-last // _CHECKPOINTS), _MAX_CHECKPOINT_GAP)
        control.should_save = self.stopped or step == last or step % gap == 0
        control.should_evaluate = control.should_save and self.can_evaluate
        control.should_training_stop |= self.stopped

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        if self._earlier_handler is not None:
            signal.signal(signal.SIGINT, self._earlier_handler)


@dataclass
class Fit:
    model: Any
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    interrupted: bool
    depths: list[dict[str, float]] = field(default_factory=list)


def fit(
    model: Any,
    tokenizer: Any,
    splits: Splits,
    arguments: dict[str, Any],
    checkpoints: Path,
    processes: Processes,
    teacher: Any = None,
) -> Fit:
    """Train, carrying on from the last whole checkpoint in `checkpoints` if there is one."""
    encoder = TextEncoder.from_transformers(tokenizer, model.config.max_seq_length)
    tuning = TokenRows(splits.tuning, splits.label_names, encoder) if len(splits.tuning) else None
    defaults = {
        "output_dir": str(checkpoints),
        "per_device_train_batch_size": max(recipe.batch_size(len(splits.train)) // processes.count, 8),
        "save_total_limit": 2,
        "metric_for_best_model": task_of(splits.train.task).headline if tuning else None,
        "greater_is_better": True if tuning else None,
        "disable_tqdm": True,
        "log_level": "error",
        "log_level_replica": "error",
    }
    depth = model.config.num_hidden_layers
    watch = _Watch(processes, "Training" if teacher is None else f"Distilling into {depth} layers", bool(tuning))
    trainer = (BertBlendTrainer if teacher is None else DistillingTrainer)(
        model=model,
        args=BertBlendTrainingArguments(**defaults | arguments),
        train_dataset=TokenRows(splits.train, splits.label_names, encoder),
        eval_dataset=tuning,
        processing_class=tokenizer,
        callbacks=[watch],
        **({} if teacher is None else {"teacher": teacher}),
    )
    trainer.remove_callback(PrinterCallback)
    processes.on_main(lambda: remove_partial_checkpoints(checkpoints))
    try:
        trainer.train(resume_from_checkpoint=True)
    finally:
        watch.close()
    if watch.stopped and trainer.state.best_model_checkpoint:
        trainer._load_best_model()
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
    return Fit(model, trainer.settings(), trainer.state.log_history, watch.stopped)


def fit_shorter(
    full: Fit,
    max_layers: int | str,
    tokenizer: Any,
    splits: Splits,
    arguments: dict[str, Any],
    checkpoints: Path,
    processes: Processes,
) -> Fit:
    """Distil into `max_layers` layers or, for `auto`, into the fewest that stay within the tolerance."""
    task, total = task_of(splits.train.task), full.model.config.num_hidden_layers

    def score(model: Any) -> float:
        logits = processes.logits(Predictor.from_model(model, tokenizer), splits.tuning.texts())
        return task.metrics(task.answers(logits).predicted, splits.tuning.targets(splits.label_names))[task.headline]

    # A student has more to learn than its teacher had.
    longer = {
        "num_train_epochs": 2 * (full.settings["epochs"] or 0),
        "learning_rate": 2 * full.settings["learning_rate"],
    }
    is_auto = max_layers == "auto"
    depths = sorted({max(round(total * share), 1) for share in (1 / 3, 1 / 2, 2 / 3)}) if is_auto else [int(max_layers)]
    tried = [{"layers": total, task.headline: score(full.model)}] if is_auto else []
    for depth in (depth for depth in depths if depth < total):
        set_seed(arguments["seed"])
        model, folder = full.model.with_lowest_layers(depth), checkpoints / f"layers-{depth}"
        student = fit(model, tokenizer, splits, arguments | longer, folder, processes, teacher=full.model)
        if student.interrupted:
            full.interrupted = True
            break
        if is_auto:
            tried.append({"layers": depth, task.headline: score(student.model)})
            processes.say(
                f"{depth} layers score {tried[-1][task.headline]:.3f}; {total}, {tried[0][task.headline]:.3f}."
            )
        if not is_auto or tried[-1][task.headline] >= tried[0][task.headline] - DEPTH_TOLERANCE:
            student.depths = tried
            return student
    full.depths = tried
    return full
