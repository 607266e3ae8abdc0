"""One run of the trainer, on rows."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import PrinterCallback

from ..data.rows import LabelledRows, Text
from ..devices import explained_memory_errors
from ..encoders.starting import Start
from ..inference.tokens import TextEncoder
from ..installed import BertBlendForSequenceClassification
from ..records import Results
from ..tasks import task_of
from ..training import recipe
from ..training.arguments import BertBlendTrainingArguments
from ..training.checkpoints import remove_partial_checkpoints
from ..training.distillation import DistillingTrainer
from ..training.objectives import OBJECTIVES
from ..training.trainer import BertBlendTrainer
from .fitted import Fitted
from .watching import Progress, Watch


class SoftLabels(NamedTuple):
    texts: list[Text]
    targets: Tensor  # [texts, outputs], in the user's units


class TokenRows:
    """Rows tokenised as they are asked for, so that no copy of the data is held. Any with soft labels come last."""

    def __init__(
        self, rows: LabelledRows, names: list[str], encoder: TextEncoder, soft: SoftLabels | None = None
    ) -> None:
        self.rows, self.names, self.encoder, self.soft = rows, names, encoder, soft

    def __len__(self) -> int:
        return len(self.rows) + (len(self.soft.texts) if self.soft else 0)

    def __getitem__(self, index: int) -> dict[str, object]:
        return self.__getitems__([index])[0]

    def floats(self, rows: LabelledRows) -> Tensor:
        objective = OBJECTIVES[task_of(rows.task).problem_type]
        return objective.as_floats(torch.from_numpy(rows.targets(self.names)), len(self.names))

    def _example(self, index: int) -> tuple[Text, object]:
        if self.soft and index >= len(self.rows):
            return self.soft.texts[index - len(self.rows)], self.soft.targets[index - len(self.rows)].tolist()
        row = self.rows.select([index])
        target = self.floats(row).numpy() if self.soft else row.targets(self.names)
        return row.text(0), (target.astype(float) if target.dtype == bool else target)[0].tolist()

    def __getitems__(self, indexes: list[int]) -> list[dict[str, object]]:
        texts, labels = zip(*map(self._example, indexes), strict=True)
        encodings = self.encoder.encode(texts)
        return [{**self.encoder.features(e), "labels": label} for e, label in zip(encodings, labels, strict=True)]


def fine_tune(
    start: Start,
    rows: LabelledRows,
    tuning: LabelledRows,
    arguments: Mapping[str, object],
    watch: Watch,
    *,
    title: str = "Training",
    soft: SoftLabels | None = None,
    teacher: BertBlendForSequenceClassification | None = None,
) -> Fitted:
    """`teacher` is a deeper model with the same tokenizer, which is asked at every step."""
    model, tokenizer, processes = start.model, start.tokenizer, watch.processes
    encoder = TextEncoder.from_transformers(tokenizer, model.config.max_seq_length)
    dataset = TokenRows(rows, rows.label_names, encoder, soft)
    progress, keeps_best = Progress(watch, title, bool(len(tuning))), bool(len(tuning) and watch.checkpoints)
    defaults = {
        # Trainer wants a folder that exists, even where it writes nothing.
        "output_dir": str(watch.checkpoints or tempfile.gettempdir()),
        "save_strategy": "steps" if watch.checkpoints else "no",
        "per_device_train_batch_size": max(recipe.batch_size(len(dataset)) // processes.count, 8),
        "save_total_limit": 2,
        "metric_for_best_model": task_of(rows.task).headline if keeps_best else None,
        "greater_is_better": True if keeps_best else None,
        "disable_tqdm": True,
        "log_level": "error",
        "log_level_replica": "error",
    }
    trainer = (BertBlendTrainer if teacher is None else DistillingTrainer)(
        model=model,
        args=BertBlendTrainingArguments(**{**defaults, **arguments}),
        train_dataset=dataset,
        eval_dataset=TokenRows(tuning, rows.label_names, encoder) if len(tuning) else None,
        processing_class=tokenizer,
        callbacks=[progress],
        **({} if teacher is None else {"teacher": teacher}),
    )
    trainer.remove_callback(PrinterCallback)
    trainer.label_means = dataset.floats(rows.sample(20_000)).mean(0) if soft else None
    if checkpoints := watch.checkpoints:
        processes.on_main(lambda: remove_partial_checkpoints(checkpoints, processes.count))
    half = max(trainer.args.per_device_train_batch_size // 2, 1)
    less = f"Give --batch-size {half} with --gradient-accumulation 2, a lower --max-length, or --effort quick"
    with progress.opened, explained_memory_errors(less):
        trainer.train(resume_from_checkpoint=bool(checkpoints))
    if trainer.optimizer:
        trainer.optimizer.state.clear()  # twice the model's size, which a reference cycle would keep into the next fit
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
    if progress.stopped and trainer.state.best_model_checkpoint:
        trainer.accelerator.wait_for_everyone()
        for shard in Path(trainer.state.best_model_checkpoint).glob("*.safetensors"):
            model.load_state_dict(load_file(shard), strict=False)
    facts = Results(cut_share=start.cut_share, depths_tried=[], candidates=[], teachers=[])
    return Fitted(
        model, tokenizer, trainer.settings(), trainer.state.log_history, progress.stopped, start.cautions, facts
    )
