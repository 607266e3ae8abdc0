"""`TrainingArguments` with our recipe."""

import os
from dataclasses import dataclass, field

import torch
from transformers import TrainingArguments

from ..base.devices import current_device, mixed_precision
from .recipe import LOGIT_ADJUSTMENT


@dataclass
class BertBlendTrainingArguments(TrainingArguments):
    """`TrainingArguments` with our recipe as its defaults. What is left as None is derived when training starts."""

    learning_rate: float | None = field(default=None, metadata={"help": "The encoder's rate. From its width if unset."})
    num_train_epochs: float | None = field(
        default=None, metadata={"help": "From the number of rows if unset. 0 gives the warm start alone."}
    )
    per_device_train_batch_size: int = field(default=16, metadata={"help": "Rows in a batch, on each device."})
    per_device_eval_batch_size: int = field(default=32, metadata={"help": "Rows in an evaluation batch."})
    warmup_steps: float = field(default=0.1, metadata={"help": "Steps of warm-up or, below 1, their share."})
    weight_decay: float = field(default=0.01, metadata={"help": "AdamW's weight decay."})
    train_sampling_strategy: str = field(default="group_by_length", metadata={"help": "How batches are drawn."})
    bf16: bool | None = field(default=None, metadata={"help": "Mixed precision. If unset, on where it is faster."})
    ddp_find_unused_parameters: bool | None = field(default=False, metadata={"help": "No head leaves any unused."})

    head_learning_rate: float | None = field(
        default=None, metadata={"help": "The head's rate. If unset, the encoder's for blend and blend_cnn, else 1e-3."}
    )
    warm_start: bool | None = field(
        default=None, metadata={"help": "Fit the blend head on the frozen encoder first. If unset, when it is new."}
    )
    last_layer_only: bool = field(
        default=False, metadata={"help": "Let the warm start use only the last layer's mean."}
    )
    train_embeddings: bool = field(
        default=False, metadata={"help": "Train the token embeddings too. They then show which words the rows had."}
    )
    logit_adjustment: float = field(
        default=LOGIT_ADJUSTMENT, metadata={"help": "The share of each label's log prior that is added in the loss."}
    )
    class_weights: str | None = field(default=None, metadata={"help": "`balanced` makes every label count alike."})

    def __post_init__(self) -> None:
        if self.class_weights not in (None, "balanced"):
            raise ValueError(f"class_weights must be 'balanced' or None, not {self.class_weights!r}.")
        # Without this, a launcher on a machine with no GPU starts independent runs, silently.
        self.use_cpu: bool = self.use_cpu or current_device().type == "cpu"
        self.fp16: bool
        if self.bf16 is None:
            launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
            chosen = "fp16" if self.fp16 else launched if launched != "no" else mixed_precision(self.use_cpu)
            self.bf16 = chosen == "bf16"
            self.fp16 = chosen == "fp16"
        self.accelerator_config: object
        if self.accelerator_config is None and self.dataloader_pin_memory and torch.cuda.is_available():
            self.accelerator_config = {"non_blocking": not self.use_cpu}  # or each batch's copy waits for the last step
        super().__post_init__()

    @property
    def n_gpu(self) -> int:
        """At most one. With more, Trainer would use DataParallel, which takes fewer steps and loses autocast."""
        return min(super().n_gpu, 1)
