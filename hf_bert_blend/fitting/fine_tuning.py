"""One run of the trainer, on rows."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file
from transformers import PreTrainedTokenizerBase, PrinterCallback

from ..data.rows import LabelledRows
from ..inference.tokens import TextEncoder
from ..installed import BertBlendForSequenceClassification
from ..tasks import task_of
from ..training import recipe
from ..training.arguments import BertBlendTrainingArguments
from ..training.checkpoints import remove_partial_checkpoints
from ..training.distillation import DistillingTrainer
from ..training.trainer import BertBlendTrainer
from .fitted import Fitted
from .watching import Progress, Watch


class TokenRows:
    """Rows tokenised as they are asked for, so that no copy of the data is held."""

    def __init__(self, rows: LabelledRows, names: list[str], encoder: TextEncoder) -> None:
        self.rows, self.names, self.encoder = rows, names, encoder

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, object]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: list[int]) -> list[dict[str, object]]:
        rows = self.rows.select(indexes)
        targets = rows.targets(self.names)
        labels = (targets.astype(float) if targets.dtype == bool else targets).tolist()
        encodings = self.encoder.encode(rows.texts())
        return [{**self.encoder.features(e), "labels": label} for e, label in zip(encodings, labels, strict=True)]


def fine_tune(
    model: BertBlendForSequenceClassification,
    tokenizer: PreTrainedTokenizerBase,
    rows: LabelledRows,
    tuning: LabelledRows,
    arguments: Mapping[str, object],
    watch: Watch,
    teacher: BertBlendForSequenceClassification | None = None,
) -> Fitted:
    encoder, processes = TextEncoder.from_transformers(tokenizer, model.config.max_seq_length), watch.processes
    title = "Training" if teacher is None else f"Distilling into {model.config.num_hidden_layers} layers"
    progress, keeps_best = Progress(watch, title, bool(len(tuning))), bool(len(tuning) and watch.checkpoints)
    defaults = {
        # Trainer wants a folder that exists, even where it writes nothing.
        "output_dir": str(watch.checkpoints or tempfile.gettempdir()),
        "save_strategy": "steps" if watch.checkpoints else "no",
        "per_device_train_batch_size": max(recipe.batch_size(len(rows)) // processes.count, 8),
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
        train_dataset=TokenRows(rows, rows.label_names, encoder),
        eval_dataset=TokenRows(tuning, rows.label_names, encoder) if len(tuning) else None,
        processing_class=tokenizer,
        callbacks=[progress],
        **({} if teacher is None else {"teacher": teacher}),
    )
    trainer.remove_callback(PrinterCallback)
    if checkpoints := watch.checkpoints:
        processes.on_main(lambda: remove_partial_checkpoints(checkpoints, processes.count))
    with progress.opened:
        trainer.train(resume_from_checkpoint=bool(checkpoints))
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
    if progress.stopped and trainer.state.best_model_checkpoint:
        trainer.accelerator.wait_for_everyone()
        for shard in Path(trainer.state.best_model_checkpoint).glob("*.safetensors"):
            model.load_state_dict(load_file(shard), strict=False)
    return Fitted(model, tokenizer, trainer.settings(), trainer.state.log_history, progress.stopped)
