"""The warm start: a linear probe becomes the `blend` head before any fine-tuning (LP-FT)."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.errors import BertBlendError
from ..modeling.remote.heads import normalised
from ..modeling.remote.losses import problem_type_of
from .adapters import classifier_in
from .objectives import OBJECTIVES, Objective
from .recipe import LOGIT_ADJUSTMENT, WARM_START_SCALE
from .targets import Targets

if TYPE_CHECKING:
    from ..base.records import Json
    from .linear_probe import Probe

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "inputs_embeds")
_FEATURE_NORM = 8.0  # of the head's features, which sets how fast the head learns beside the encoder
_MAX_ROWS = 10_000
_MAX_NUMBERS = 50_000_000
SAMPLE_WEIGHT = "sample_weight"  # an optional column of a training dataset


def sample_size(model: PreTrainedModel) -> int:
    """Return the most rows that the warm start reads, which bounds its memory."""
    return min(_MAX_ROWS, _MAX_NUMBERS // max(model.base_model.head.width, model.config.num_labels))


def _processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@torch.no_grad()
def _read_frozen(model: PreTrainedModel, batches: Iterable[Mapping[str, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    """Gather every process's [rows, layers, 2, hidden], with their labels and weights, in random order."""
    base = model.base_model
    was_training = model.training
    model.eval()
    parts = []
    rows = 0
    for batch in batches:
        reading = base.read(**{name: batch[name].to(model.device) for name in _INPUTS if name in batch})
        labels = batch["labels"].cpu()
        weights = batch.get(SAMPLE_WEIGHT, torch.ones(len(labels))).float().cpu()
        parts.append((normalised(reading.layers.float(), model.config.pools_by_cls).cpu(), labels, weights))
        rows += len(labels)
        if rows >= sample_size(model) / _processes():
            break
    model.train(was_training)
    if _processes() > 1:
        shares: list[list[tuple[Tensor, Tensor, Tensor]]] = [[]] * _processes()
        dist.all_gather_object(shares, parts)
        parts = [part for turn in zip_longest(*shares) for part in turn if part is not None]
    if not parts:
        raise BertBlendError("The warm start got no rows.")
    labels = torch.cat([part[1] for part in parts])
    weights = torch.cat([part[2] for part in parts])
    # Filled in random order, part by part, so that there is never a second copy.
    places = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    layers = torch.empty(len(labels), *parts[0][0].shape[1:])
    for rows_here in places.split([len(part[1]) for part in parts]):
        layers[rows_here] = parts.pop(0)[0]
    return layers, labels[places.argsort()], weights[places.argsort()]


def set_head(model: PreTrainedModel, probe: "Probe", objective: Objective, scale: float, adjustment: float) -> None:
    """Make the probe the model's head. A `scale` below 1 shrinks its logits, where the objective allows that."""
    config = model.config
    scale = objective.starting_scale(scale)
    class_weights = None if config.class_weights is None else torch.tensor(config.class_weights)
    prior = objective.model_bias(probe.prior_logits, class_weights, adjustment)
    model.stop_standardising()
    model.model.head.load_state_dict({"centre": probe.centre, "gain": probe.gain * _FEATURE_NORM}, strict=False)
    with torch.no_grad():  # by attribute, which also reaches the copy that peft trains
        model.classifier.weight.copy_(F.pad(probe.linear.weight.T * scale / _FEATURE_NORM, (0, config.num_cues)))
        model.classifier.bias.copy_(probe.linear.bias * scale + prior)
    config.problem_type = objective.problem_type
    config.clear_calibration()


def warm_start(
    model: PreTrainedModel,
    batches: Iterable[Mapping[str, Tensor]],
    confidence: float = WARM_START_SCALE,
    last_layer_only: bool = False,
    logit_adjustment: float = LOGIT_ADJUSTMENT,
) -> "Json":
    """Fit the `blend` head from one pass over a bounded number of labelled batches, and say what was chosen.

    With several processes, call it on each with that process's share of the batches: all end with the same head.
    `confidence` scales the logits. 1 is calibrated; less leaves fine-tuning a loss to learn from.
    """
    from .linear_probe import fit_probe

    model = classifier_in(model)
    config = model.config
    if config.head != "blend":
        raise BertBlendError(f"Only the blend head has a warm start, and this is {config.head!r}.")
    layers, labels, weights = _read_frozen(model, batches)
    if not layers.isfinite().all():
        raise BertBlendError("The encoder gives NaN before any training. Its weights are damaged: fetch it again.")
    objective = OBJECTIVES[problem_type_of(config, labels)]
    if not (known := objective.has_label(labels)).all():
        layers = layers[known]
        labels = labels[known]
        weights = weights[known]
    values = (objective.as_floats(labels, config.num_labels) - config.target_mean) / config.target_scale
    targets = Targets.of(values, weights / weights.mean())
    is_main = _processes() == 1 or dist.get_rank() == 0
    fitted = [
        fit_probe(layers, targets, objective, last_layer_only=last_layer_only, device=model.device) if is_main else None
    ]
    if _processes() > 1:
        dist.broadcast_object_list(fitted)
    probe = cast("Probe", fitted[0])
    set_head(model, probe, objective, confidence, logit_adjustment)
    heaviest = max(probe.member_weights, key=probe.member_weights.__getitem__)
    return {"rows": len(labels), "model": heaviest, "layer_weights": probe.block_weights.view(-1, 2).sum(1).tolist()}
