"""Fitting the `blend` head to the frozen encoder, before any fine-tuning."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F

from ..errors import BertBlendError
from ..model.losses import MULTI_LABEL, REGRESSION, SINGLE_LABEL, problem_type_of
from . import recipe
from .probe import block_weights, fit_probe

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "inputs_embeds")
_MAX_ROWS, _MAX_NUMBERS = 10_000, 50_000_000
# A lower layer's CLS vector hardly varies between texts. Scaled up without this floor, dropout would swamp it.
_DEVIATION_FLOOR = 0.15
_FEATURE_LENGTH = 8.0


def sample_size(model: Any) -> int:
    """The most rows that the warm start reads, which bounds its memory."""
    return min(_MAX_ROWS, _MAX_NUMBERS // max(model.base_model.head.width, model.config.num_labels))


def _processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@torch.no_grad()
def _read_frozen(model: Any, batches: Iterable[Mapping[str, Tensor]]) -> tuple[Tensor, Tensor]:
    base, parts, rows, was_training = model.base_model, [], 0, model.training
    model.eval()
    for batch in batches:
        reading = base.read(**{name: batch[name].to(model.device) for name in _INPUTS if name in batch})
        parts.append((base.head.normalised(reading.layers.float()).cpu(), batch["labels"].cpu()))
        rows += len(batch["labels"])
        if rows >= sample_size(model) / _processes():
            break
    model.train(was_training)
    if _processes() > 1:
        shares: list[Any] = [None] * _processes()
        dist.all_gather_object(shares, parts)
        parts = [part for turn in zip_longest(*shares) for part in turn if part is not None]
    if not parts:
        raise BertBlendError("The warm start got no rows.")
    # Filled in random order, part by part, so that there is never a second copy.
    labels = torch.cat([labels for _, labels in parts])
    places = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    layers = torch.empty(len(labels), *parts[0][0].shape[1:])
    for rows_here in places.split([len(labels) for _, labels in parts]):
        layers[rows_here] = parts.pop(0)[0]
    return layers, labels[places.argsort()]


def _fit(model: Any, layers: Tensor, labels: Tensor, confidence: float, last_layer_only: bool) -> dict[str, Any]:
    config, problem_type = model.config, problem_type_of(model.config, labels)
    if problem_type == SINGLE_LABEL:
        layers, labels = (layers, labels) if (labels >= 0).all() else (layers[labels >= 0], labels[labels >= 0])
        targets = F.one_hot(labels.long().view(-1), config.num_labels).float()
    else:
        targets = labels.float().view(len(labels), -1)
    if problem_type == REGRESSION:
        targets = (targets - config.target_mean) / config.target_scale

    centre = layers.mean(0)
    deviation = layers.sub_(centre).var(0, correction=0).sqrt()
    deviation = ((deviation + 0.1 * deviation.mean(-1, keepdim=True)) ** 2 + _DEVIATION_FLOOR**2).sqrt()
    gain = 1 / (deviation * layers.shape[-1] ** 0.5)
    blocks = layers.mul_(gain).flatten(1, 2)
    weights, noise = block_weights(blocks[:, -1:] if last_layer_only else blocks, targets)
    weights = F.pad(weights, (blocks.shape[1] - len(weights), 0))
    probe, offset, name = fit_probe(blocks.mul_(weights.sqrt()[:, None]).flatten(1), targets, problem_type, noise)

    if problem_type == SINGLE_LABEL:
        offset = offset * (1 - recipe.PRIOR_CORRECTION)
    if config.class_weights is not None:
        weighting = torch.tensor(config.class_weights).log()
        offset = weighting + (offset if problem_type == MULTI_LABEL else offset / (1 - recipe.PRIOR_CORRECTION))
    confidence = confidence if problem_type == SINGLE_LABEL else 1.0
    return {
        "centre": centre,
        "gain": gain * weights.sqrt().view(-1, 2, 1) * _FEATURE_LENGTH,
        "weight": probe.weight.T * confidence / _FEATURE_LENGTH,
        "bias": probe.bias * confidence + offset,
        "problem_type": problem_type,
        "summary": {"rows": len(labels), "model": name, "layer_weights": weights.view(-1, 2).sum(1).tolist()},
    }


def warm_start(
    model: Any,
    batches: Iterable[Mapping[str, Tensor]],
    confidence: float = recipe.STARTING_CONFIDENCE,
    last_layer_only: bool = False,
) -> dict[str, Any]:
    """Fit the `blend` head from one pass over a bounded number of labelled batches, and say what was chosen.

    With several processes, call it on each with that process's share of the batches: all end with the same head.
    `confidence` scales the logits. 1 is calibrated; less leaves fine-tuning a loss to learn from.
    """
    if model.config.head != "blend":
        raise BertBlendError(f"Only the blend head has a warm start, and this is {model.config.head!r}.")
    layers, labels = _read_frozen(model, batches)
    fitted: list[Any] = [None]
    if not layers.isfinite().all():
        raise BertBlendError("The encoder gives NaN before any training. Its weights are damaged: fetch it again.")
    if _processes() == 1 or dist.get_rank() == 0:
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            fitted = [_fit(model, layers, labels, confidence, last_layer_only)]
    if _processes() > 1:
        dist.broadcast_object_list(fitted)
    model.base_model.head.load_state_dict({name: fitted[0][name] for name in ("centre", "gain")})
    model.classifier.load_state_dict({name: fitted[0][name] for name in ("weight", "bias")})
    model.config.problem_type = fitted[0]["problem_type"]
    model.config.clear_calibration()
    return fitted[0]["summary"]
