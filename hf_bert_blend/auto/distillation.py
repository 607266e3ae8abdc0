"""Knowledge distillation of a trained model into its own lowest layers.

The student (Hinton et al. 2015) has twice the epochs at twice the rate. Some tokens of each text are swapped at random,
so that it also learns its teacher's answers on new texts.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel, set_seed

from ..base.progress import announce
from ..base.tasks import task_of
from ..io.rows import LabelledRows
from ..training.objectives import OBJECTIVES
from ..training.recipe import epochs_for, learning_rate_for
from ..training.trainer import BertBlendTrainer, Loss
from ..training.warm_start import SAMPLE_WEIGHT
from .augmentation import SWAPPED_SHARE
from .fine_tuning import fine_tune
from .fitted import Fitted
from .initial_model import InitialModel
from .run_context import RunContext
from .settings import FitSettings

_DEPTH_SHARES = (1 / 3, 1 / 2, 2 / 3)
_DISTILLATION_LABEL_WEIGHT = 0.3  # of the true labels' loss, beside the teacher's
_DEPTH_TOLERANCE = 0.015  # of the headline metric, that `max_layers="auto"` may lose


def _with_swapped_tokens(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Replace some inner tokens of [rows, tokens] with others from the batch, so that each step has new texts."""
    ids = inputs["input_ids"]
    mask = inputs["attention_mask"]
    inner = (mask * F.pad(mask[:, 1:], (0, 1))).bool()
    inner[:, 0] = False
    if not inner.any():
        return inputs
    others = ids[inner][torch.randint(int(inner.sum()), ids.shape, device=ids.device)]
    share = torch.rand(len(ids), 1, device=ids.device) * 2 * SWAPPED_SHARE
    return {**inputs, "input_ids": torch.where(inner & (torch.rand_like(ids.float()) < share), others, ids)}


class DistillationTrainer(BertBlendTrainer):
    """Trains a model to follow `teacher`, a deeper one with the same tokenizer, which labels every batch."""

    def __init__(self, teacher: PreTrainedModel, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.teacher = teacher.to(self.args.device).eval()

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **kwargs: object
    ) -> Loss:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs, **kwargs)
        inputs = _with_swapped_tokens(dict(inputs))
        with torch.no_grad(), self.accelerator.autocast():
            teacher_logits = self.teacher(**{k: v for k, v in inputs.items() if k != SAMPLE_WEIGHT}).logits.float()
        label_loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        config = self.teacher.config
        loss = OBJECTIVES[config.problem_type].distillation_loss(config, outputs["logits"].float(), teacher_logits)
        loss = _DISTILLATION_LABEL_WEIGHT * label_loss + loss
        return (loss, outputs) if return_outputs else loss


def _student_arguments(full: Fitted, rows: LabelledRows, settings: FitSettings) -> dict[str, object]:
    """Give a student twice its teacher's epochs at twice the rate, since it has more to learn."""
    epochs = full.settings["epochs"] or 0
    if full.made_from().schedule.is_student and settings.epochs is None:
        epochs = epochs_for(len(rows), 0)  # the teacher's were over pseudo-labelled rows too
    rate = settings.learning_rate or learning_rate_for(full.model.config.hidden_size)
    return settings.for_trainer() | {"num_train_epochs": 2 * epochs, "learning_rate": 2 * rate}


def distil_into_fewer_layers(
    full: Fitted, rows: LabelledRows, tuning: LabelledRows, settings: FitSettings, context: RunContext
) -> Fitted:
    """Distil into `settings.max_layers` layers or, for `auto`, the fewest that score nearly as well on `tuning`."""
    task = task_of(rows.task)
    metric = task.headline
    total = full.model.config.num_hidden_layers
    is_auto = settings.max_layers == "auto"

    def scored(fitted: Fitted) -> dict[str, float]:
        predicted = task.answers(context.processes.logits(fitted.predictor(), tuning.texts())).predicted
        score = task.score(predicted, tuning.targets(rows.label_names))
        return {"layers": fitted.model.config.num_hidden_layers, metric: score}

    if is_auto:
        depths = sorted({max(round(total * share), 1) for share in _DEPTH_SHARES})
    else:
        depths = [int(settings.max_layers or total)]
    tried = full.facts["depths_tried"] = [scored(full)] if is_auto else []
    for depth in (depth for depth in depths if depth < total):
        set_seed(settings.seed)
        student = fine_tune(
            InitialModel(full.model.with_lowest_layers(depth), full.tokenizer, 0, []),
            rows,
            tuning,
            _student_arguments(full, rows, settings),
            context.within(f"layers-{depth}"),
            title=f"Distilling into {depth} layers",
            make_trainer=partial(DistillationTrainer, full.model),
        )
        if student.interrupted:
            return replace(full, interrupted=True)
        if is_auto:
            tried.append(scored(student))
            announce(f"{depth} layers score {tried[-1][metric]:.3f}; {total}, {tried[0][metric]:.3f}.")
        if not is_auto or tried[-1][metric] >= tried[0][metric] - _DEPTH_TOLERANCE:
            return replace(student, cautions=full.cautions, facts=full.facts, plan=full.plan)
    return full
