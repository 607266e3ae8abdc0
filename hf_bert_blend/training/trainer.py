import copy
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.trainer_utils import TrainOutput

from ..errors import BertBlendError
from ..model.losses import REGRESSION, SINGLE_LABEL, task_loss
from ..tasks import task_of
from . import recipe
from .arguments import BertBlendTrainingArguments
from .checkpoints import last_whole_checkpoint
from .probe import log_prior
from .sharing import SharingTrainer
from .survey import SimilarLengthSampler, Survey, is_stream
from .vocabulary import only_used_rows
from .warm_start import sample_size, warm_start


class BertBlendTrainer(SharingTrainer):
    """`Trainer` with our recipe. It takes the same arguments, and plain `TrainingArguments` too.

    It adds the warm start, a rate for the head, batches of similar length, an optimiser that skips the unused
    vocabulary, default metrics, and a stop on NaN. `resume_from_checkpoint=True` takes the last whole checkpoint.
    """

    model: Any
    model_wrapped: Any
    optimizer: Any

    def __init__(self, model: Any = None, args: Any = None, *more: Any, **kwargs: Any) -> None:
        args = copy.copy(args) if args is not None else BertBlendTrainingArguments()
        self._derives_epochs = args.num_train_epochs is None
        # Trainer compares these with numbers before `train` can derive them.
        self._derives_rate = args.learning_rate is None
        args.num_train_epochs = 1 if self._derives_epochs else args.num_train_epochs
        super().__init__(model, args, *more, **kwargs)
        self.compute_metrics: Any = self.compute_metrics or self._default_metrics
        self.warm_start_summary: dict[str, Any] | None = None
        self._owns_optimizer = self.optimizer is None
        self._survey: Survey | None = None
        self._prior: Tensor | None = None

    def _option(self, name: str) -> Any:
        return getattr(self.args, name, getattr(BertBlendTrainingArguments, name))

    def _default_metrics(self, evaluation: Any) -> dict[str, float]:
        config, targets = self.model.config, evaluation.label_ids
        task = task_of(config.problem_type or ("multi_label" if targets.ndim > 1 else None))
        logits = evaluation.predictions[0] if isinstance(evaluation.predictions, tuple) else evaluation.predictions
        if task.name == "regression":
            return task.metrics(logits.ravel(), targets.ravel())
        predicted = task.answers(logits, config.label_thresholds).predicted
        known = (targets >= 0).reshape(len(targets), -1).all(1)
        return task.metrics(predicted[known], targets[known].astype(np.int64)) if known.any() else {}

    def settings(self) -> dict[str, Any]:
        args = self.args
        return {
            "rows": None if self.train_dataset is None or is_stream(self.train_dataset) else len(self.train_dataset),
            "epochs": args.num_train_epochs if args.max_steps <= 0 else None,
            "steps": self.state.global_step,
            "batch_size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
            "learning_rate": args.learning_rate,
            "head_learning_rate": self._head_rate() if args.learning_rate is not None else None,
            "precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
            "class_weights": self._option("class_weights"),
            "seed": args.seed,
        }

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if resume_from_checkpoint is True:
            resume_from_checkpoint = last_whole_checkpoint(Path(self.args.output_dir))
        checkpoint = str(resume_from_checkpoint) if resume_from_checkpoint else None
        return super().train(checkpoint, *args, **kwargs)

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        """The recipe starts here, not in `train`, because `model_init` and a checkpoint have been applied by now."""
        self._prepare_recipe(resuming=bool(kwargs.get("resume_from_checkpoint")))
        if self.args.num_train_epochs == 0 and self.args.max_steps <= 0:
            if self.model.classifier.is_untrained:
                raise BertBlendError("With 0 epochs this head would stay random. Only `blend` has a warm start.")
            self.is_in_train = False
            return TrainOutput(0, 0.0, {})
        with ExitStack() as stack:
            if self._survey is not None and self._can_skip_vocabulary:
                # An earlier call's optimizer and wrapper hold an earlier stand-in's rows.
                self.optimizer, self.model_wrapped = None, self.model
                stack.enter_context(only_used_rows(self.model, self._survey.used_tokens))
            return super()._inner_training_loop(*args, **kwargs)

    @property
    def _can_skip_vocabulary(self) -> bool:
        needs_table = self.is_deepspeed_enabled or self.is_fsdp_enabled or self.args.neftune_noise_alpha is not None
        return self._owns_optimizer and not needs_table and not is_stream(self.train_dataset)

    def _prepare_recipe(self, resuming: bool) -> None:
        args, config = self.args, self.model.config
        if self.train_dataset is None:
            raise BertBlendError("Training needs a train_dataset.")
        collate = self._get_collator_with_removed_columns(self.data_collator)
        survey = self._survey = Survey.of(self.train_dataset, collate, config)
        config.problem_type = survey.problem_type
        rows, is_new = len(survey.rows), self.model.classifier.is_untrained
        # A checkpoint's weights are loaded without its config, so a resumed run derives these again.
        if survey.problem_type == REGRESSION and (is_new or (resuming and config.target_scale == 1)):
            config.target_mean, config.target_scale = survey.target_mean_and_scale()
        if self._option("class_weights"):
            config.class_weights = survey.balanced_weights()
        corrects_prior = survey.problem_type == SINGLE_LABEL and config.class_weights is None
        self._prior = recipe.PRIOR_CORRECTION * log_prior(survey.label_sums).float() if corrects_prior else None

        if self._derives_rate:
            args.learning_rate = recipe.learning_rate(config.hidden_size)
        if self._derives_epochs:
            args.num_train_epochs = recipe.epochs(rows, config.num_labels, self._is_warm)
        if self._is_warm and not resuming and (is_new or self._option("warm_start")):
            self._warm_start(survey)

    @property
    def _is_warm(self) -> bool:
        return self.model.config.head == "blend" and self._option("warm_start") is not False

    def _warm_start(self, survey: Survey) -> None:
        args = self.args
        batches = survey.sample_batches(sample_size(self.model), args.process_index, args.world_size)
        fine_tunes = args.num_train_epochs or args.max_steps > 0
        confidence = recipe.starting_confidence(len(survey.rows), self.model.config.num_labels) if fine_tunes else 1.0
        with self.accelerator.autocast():
            self.warm_start_summary = warm_start(self.model, batches, confidence, self._option("last_layer_only"))

    def _head_rate(self) -> float:
        rate = self.args.learning_rate
        default = rate if self._is_warm else max(rate, recipe.COLD_HEAD_RATE)
        return default if self._option("head_learning_rate") is None else self._option("head_learning_rate")

    def create_optimizer(self, model: Any = None) -> Any:
        if self.optimizer is not None:
            return self.optimizer
        if self.args.learning_rate is None:
            self.args.learning_rate = recipe.learning_rate(self.model.config.hidden_size)
        optimizer = super().create_optimizer(model)
        head = {id(weight) for name, weight in self.model.named_parameters() if "encoder." not in name}
        for group in list(optimizer.param_groups):
            own = [weight for weight in group["params"] if id(weight) in head]
            group["params"] = [weight for weight in group["params"] if id(weight) not in head]
            optimizer.add_param_group({**group, "params": own, "lr": self._head_rate()})
        return optimizer

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        args = self.args
        if self._survey is None or is_stream(self.train_dataset) or args.train_sampling_strategy != "group_by_length":
            return super()._get_train_sampler(train_dataset)
        step_rows = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        return SimilarLengthSampler(self._survey.lengths, step_rows, args.data_seed or args.seed)

    def _get_eval_sampler(self, eval_dataset: Any) -> None:
        """In order. Grouping by length would also shuffle what `predict` returns."""

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # A data loader draws a random number, and an evaluation must not change the rest of the run.
        with torch.random.fork_rng(devices=[]):
            return super().evaluate(*args, **kwargs)

    def compute_loss(self, model: nn.Module, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if model.training and self._prior is not None and "labels" in inputs:
            logits = outputs["logits"]
            loss = task_loss(self.model.config, logits + self._prior.to(logits.device), inputs["labels"])
        return (loss, outputs) if return_outputs else loss

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        if not self.accelerator.reduce(loss).isfinite():
            raise BertBlendError(
                f"The loss became NaN or infinite at step {self.state.global_step + 1}, so training stopped. The usual "
                f"causes are too high a learning rate (now {self.args.learning_rate:g}), fp16, or a NaN label."
            )
        return loss

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # The state file comes next and marks the checkpoint as whole, so every process's part must be there first.
        self.accelerator.wait_for_everyone()
