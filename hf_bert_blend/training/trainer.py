"""`Trainer` with our recipe."""

import copy
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction, PreTrainedModel, TrainingArguments
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.trainer_utils import TrainOutput
from transformers.utils import ModelOutput

from ..base.errors import BertBlendError
from ..modeling.remote.losses import problem_type_of, task_loss
from .adapters import classifier_in, has_adapter, save_base
from .arguments import BertBlendTrainingArguments
from .batches import OnlyInputs, similar_length_loader
from .checkpoints import last_whole_checkpoint, refuse_if_sharded
from .dataset_statistics import Collate, DatasetStatistics, is_stream
from .hub_trainer import HubTrainer, logger
from .recipe import COLD_HEAD_LEARNING_RATE, epochs_for, learning_rate_for, warm_start_scale_for
from .warm_start import SAMPLE_WEIGHT, sample_size, warm_start

if TYPE_CHECKING:
    from ..base.records import Json, Metrics

Loss = Tensor | tuple[Tensor, ModelOutput]
_STEPS_A_CHECK = 20


class _NothingToFineTune(Exception):
    """Leaves Trainer's loop before it starts, which it has no public way to be asked."""


class BertBlendTrainer(HubTrainer):
    """`Trainer` with our recipe. It takes the same arguments, and plain `TrainingArguments` too.

    It adds the warm start, a rate for the head, batches of similar length, frozen token embeddings,
    default metrics, and a stop on NaN. `resume_from_checkpoint=True` takes the last whole checkpoint.
    A `sample_weight` column of the training dataset weighs each row's loss.
    """

    model: PreTrainedModel
    optimizer: torch.optim.Optimizer | None
    data_collator: Collate
    compute_metrics: "Callable[[EvalPrediction], Metrics] | None"
    # Each label's true share, where the training rows' own would mislead: some have soft labels, in any proportions.
    label_means: Tensor | None = None

    def __init__(
        self,
        model: PreTrainedModel | None = None,
        args: TrainingArguments | None = None,
        *more: object,
        **kwargs: object,
    ) -> None:
        args = copy.copy(args) if args is not None else BertBlendTrainingArguments()
        if is_deepspeed_zero3_enabled():
            raise BertBlendError(
                "BertBlendTrainer's warm start needs whole weights, and ZeRO-3 splits them. Use the stock Trainer, on "
                "a folder from `bert-blend init`."
            )
        self._derived: dict[str, float] = {}
        self._derive(args, "num_train_epochs", 1)  # Trainer compares it with numbers before `train` sees the rows
        # Trainer's own grouping would also shuffle what `predict` returns.
        self._groups_by_length = args.train_sampling_strategy == "group_by_length"
        args.train_sampling_strategy = "random" if self._groups_by_length else args.train_sampling_strategy
        args.logging_nan_inf_filter = False  # it looks at every loss, and a NaN stops this trainer anyway
        super().__init__(model, args, *more, **kwargs)
        classifier_in(self.model)
        self.compute_metrics = self.compute_metrics or self._default_metrics
        self.warm_start_summary: Json | None = None
        self._statistics: DatasetStatistics | None = None
        self._logit_adjustment: Tensor | None = None
        self._unchecked_loss: Tensor | None = None
        self._starting: tuple[ExitStack, bool] | None = None
        if args.world_size == 1 and not args.use_cpu and (gpus := torch.cuda.device_count()) > 1:
            used = "one of them" if args.n_gpu == 1 else "DataParallel, so each step has a batch for each"
            logger.warning("There are %d GPUs, and this run uses %s. `accelerate launch` uses all.", gpus, used)

    @property
    def _options(self) -> BertBlendTrainingArguments | type[BertBlendTrainingArguments]:
        """Where to read our own fields: the class holds their defaults."""
        return self.args if isinstance(self.args, BertBlendTrainingArguments) else BertBlendTrainingArguments

    def _default_metrics(self, evaluation: EvalPrediction) -> "Metrics":
        from ..base.tasks import task_of

        config = self.model.config
        targets = evaluation.label_ids
        task = task_of(problem_type_of(config, torch.from_numpy(targets)))
        logits = evaluation.predictions[0] if isinstance(evaluation.predictions, tuple) else evaluation.predictions
        predicted = task.answers(logits, config.label_thresholds).predicted
        known = task.labelled(targets)
        return task.metrics(predicted[known], np.asarray(targets[known], predicted.dtype)) if known.any() else {}

    def settings(self) -> "Json":
        """Return the settings that training used, with those that the recipe derived."""
        args = self.args
        return {
            "rows": None if self.train_dataset is None or is_stream(self.train_dataset) else len(self.train_dataset),
            "epochs": args.num_train_epochs if args.max_steps <= 0 else None,
            "steps": self.state.global_step,
            "batch_size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
            "learning_rate": args.learning_rate,
            "head_learning_rate": self._head_rate() if args.learning_rate is not None else None,
            "precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
            "class_weights": self._options.class_weights,
            "seed": args.seed,
        }

    def train(
        self, resume_from_checkpoint: str | Path | bool | None = None, *args: object, **kwargs: object
    ) -> TrainOutput:
        if resume_from_checkpoint is True:
            resume_from_checkpoint = last_whole_checkpoint(Path(self.args.output_dir), self.args.world_size)
        if resume_from_checkpoint and not (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            refuse_if_sharded(Path(str(resume_from_checkpoint)))
        checkpoint = str(resume_from_checkpoint) if resume_from_checkpoint else None
        with ExitStack() as stack:
            self._starting = stack, checkpoint is not None
            try:
                output = super().train(checkpoint, *args, **kwargs)
                self._check_loss()
                return output
            except _NothingToFineTune:
                self.is_in_train = False
                return TrainOutput(0, 0.0, {})
            finally:
                self._starting = self._unchecked_loss = None

    def get_train_dataloader(self) -> DataLoader:
        """Start the recipe too, as `train` has by now applied `model_init`, a search's trial and a checkpoint."""
        if self._starting is not None:
            (stack, resuming) = self._starting
            self._starting = None
            self._start_recipe(stack, resuming)
        if self._statistics is None:
            return super().get_train_dataloader()
        if is_stream(self.train_dataset) or not self._groups_by_length:
            return self._stock_dataloader(self._statistics)
        return self.accelerator.prepare(similar_length_loader(self._statistics, self.args.train_batch_size, self.args))

    def _stock_dataloader(self, statistics: DatasetStatistics) -> DataLoader:
        """Build Trainer's loader with our collator dropping unused columns, or the sample weights would go too."""
        collator = self.data_collator
        removes_columns = self.args.remove_unused_columns
        self.data_collator = statistics.collate
        self.args.remove_unused_columns = removes_columns and SAMPLE_WEIGHT not in statistics.rows[0]
        try:
            return super().get_train_dataloader()
        finally:
            self.data_collator = collator
            self.args.remove_unused_columns = removes_columns

    def _start_recipe(self, stack: ExitStack, resuming: bool) -> None:
        args = self.args
        model = classifier_in(self.model)
        if self.train_dataset is None:
            raise BertBlendError("Training needs a train_dataset.")
        inputs = {*inspect.signature(model.forward).parameters, "label", "label_ids", SAMPLE_WEIGHT, *self.label_names}
        collate = OnlyInputs(self.data_collator, inputs) if args.remove_unused_columns else self.data_collator
        statistics = self._statistics = DatasetStatistics.of(self.train_dataset, collate, model.config)
        is_new = model.classifier.is_untrained
        self._derive_settings(statistics, is_new, resuming)
        starts_warm = self._is_warm and not resuming and (is_new or bool(self._options.warm_start))
        if starts_warm:
            self._warm_start(statistics)
        model.model.skips_attention_dropout = True
        stack.callback(setattr, model.model, "skips_attention_dropout", False)
        if has_adapter(self.model) and (is_new or starts_warm or not model.name_or_path):
            save_base(self.model, Path(args.output_dir, "base"), args.should_save and not resuming)
        if not self._fine_tunes:
            if model.classifier.is_untrained:
                raise BertBlendError("With 0 epochs this head would stay random. Only `blend` has a warm start.")
            raise _NothingToFineTune
        table = model.get_input_embeddings().weight
        # The rows that differ from the published encoder's would list the words of the training texts.
        if table.requires_grad and not (self._options.train_embeddings or model.has_new_tokens):
            stack.callback(table.requires_grad_, True)
            table.requires_grad_(False)

    def _derive_settings(self, statistics: DatasetStatistics, is_new: bool, resuming: bool) -> None:
        args = self.args
        config = self.model.config
        objective = statistics.objective
        rows = len(statistics.rows)
        config.problem_type = objective.problem_type
        sums = statistics.label_sums if self.label_means is None else self.label_means * rows
        # A checkpoint's weights are loaded without its config, so a resumed run derives these again.
        if is_new or (resuming and config.target_scale == 1):
            units = objective.standardisation(statistics.label_sums / rows, statistics.label_squares / rows)
            config.target_mean, config.target_scale = units
        if self._options.class_weights:
            config.class_weights = objective.balanced_weights(sums, rows)
        log_prior = objective.log_prior(sums) if config.class_weights is None else None
        self._logit_adjustment = (
            None if log_prior is None else self._options.logit_adjustment * log_prior.to(args.device)
        )
        self._derive_rate()
        self._derive(args, "num_train_epochs", epochs_for(rows, config.num_labels, not self._head_keeps_up))

    def _derive_rate(self) -> None:
        self._derive(self.args, "learning_rate", learning_rate_for(self.model.config.hidden_size))

    def _derive(self, args: TrainingArguments, name: str, value: float) -> None:
        """Set what was left to the recipe. A trial's value may equal ours, but is never the same object."""
        if getattr(args, name) is self._derived.get(name):
            self._derived[name] = value + 0.0
            setattr(args, name, self._derived[name])

    @property
    def _is_warm(self) -> bool:
        """An adapter could not save what a warm start fits, so it gets one only when asked or when nothing else is."""
        wanted = self._options.warm_start
        if wanted is None:
            wanted = not has_adapter(self.model) or self.args.num_train_epochs == 0
        return self.model.config.head == "blend" and wanted

    @property
    def _head_keeps_up(self) -> bool:
        """Whether the head needs neither a higher rate than the encoder nor more epochs."""
        return self._is_warm or self.model.config.standardise

    @property
    def _fine_tunes(self) -> bool:
        return self.args.num_train_epochs > 0 or self.args.max_steps > 0

    def _warm_start(self, statistics: DatasetStatistics) -> None:
        args = self.args
        model = classifier_in(self.model)
        batches = statistics.sample_batches(sample_size(model), args.process_index, args.world_size)
        rows = len(statistics.rows)
        scale = warm_start_scale_for(rows, model.config.num_labels) if self._fine_tunes else 1.0
        with self.accelerator.autocast():
            self.warm_start_summary = warm_start(
                model, batches, scale, self._options.last_layer_only, self._options.logit_adjustment
            )

    def _head_rate(self) -> float:
        if (chosen := self._options.head_learning_rate) is not None:
            return chosen
        rate = self.args.learning_rate
        return rate if self._head_keeps_up else max(rate, COLD_HEAD_LEARNING_RATE)

    def create_optimizer(self, model: PreTrainedModel | None = None) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        self._derive_rate()
        optimizer = super().create_optimizer(model)
        head = {id(weight) for name, weight in self.model.named_parameters() if "encoder." not in name}
        for group in list(optimizer.param_groups):
            own = [weight for weight in group["params"] if id(weight) in head]
            group["params"] = [weight for weight in group["params"] if id(weight) not in head]
            optimizer.add_param_group({**group, "params": own, "lr": self._head_rate()})
        return optimizer

    def evaluate(self, *args: object, **kwargs: object) -> "Metrics":
        self._check_loss()
        # A data loader draws a random number, and an evaluation must not change the rest of the run.
        with torch.random.fork_rng(devices=[]):
            return super().evaluate(*args, **kwargs)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **kwargs: object
    ) -> Loss:
        weights = inputs.get(SAMPLE_WEIGHT)
        inputs = {name: value for name, value in inputs.items() if name != SAMPLE_WEIGHT}
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if model.training and "labels" in inputs and (self._logit_adjustment is not None or weights is not None):
            logits = outputs["logits"]
            if self._logit_adjustment is not None:
                logits = logits + self._logit_adjustment.to(logits.device)
            if weights is None:
                loss = task_loss(self.model.config, logits, inputs["labels"])
            else:
                rows = zip(logits.split(1), inputs["labels"].split(1), strict=True)
                loss = (torch.stack([task_loss(self.model.config, *row) for row in rows]) * weights).mean()
        return (loss, outputs) if return_outputs else loss

    def training_step(self, *args: object, **kwargs: object) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        self._unchecked_loss = loss if self._unchecked_loss is None else self._unchecked_loss + loss
        if self.state.global_step % _STEPS_A_CHECK == 0:
            self._check_loss()
        return loss

    def _check_loss(self) -> None:
        """Stop on NaN. Reading a loss waits for the device, so this is done seldom, and before anything is kept."""
        loss = self._unchecked_loss
        self._unchecked_loss = None
        if loss is not None and not self.accelerator.reduce(loss).isfinite():
            raise BertBlendError(
                f"The loss became NaN or infinite by step {self.state.global_step or 1}, so training stopped. The "
                f"usual causes are too high a learning rate (now {self.args.learning_rate:g}), fp16, or a NaN label."
            )

    def save_model(self, output_dir: str | None = None, *args: object, **kwargs: object) -> None:
        self._check_loss()
        super().save_model(output_dir, *args, **kwargs)
