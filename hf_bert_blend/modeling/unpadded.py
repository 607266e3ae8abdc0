"""A faster pass through an encoder with BERT's layers, for CPUs.

It runs the encoder's own modules on the real tokens alone: only attention sees a padded batch.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from .layer_taps import record_layer
from .matmuls import FEWEST_TOKENS, activated, linear
from .remote.heads import Reading

if TYPE_CHECKING:
    from .lower_states import LowerStates

_BERT_LAYERS = ("bert", "roberta", "xlm-roberta", "camembert", "electra", "mpnet")
# Shapes should repeat: oneDNN compiles and keeps a kernel for each, and ever new sizes fragment the heap.
_TOKEN_MULTIPLE = 16


def has_bert_layers(encoder: PreTrainedModel) -> bool:
    """Say whether the encoder's layers are laid out as BERT's, which the unpadded pass needs."""
    config = encoder.config
    return config.model_type in _BERT_LAYERS and not getattr(config, "is_decoder", False)


def is_observed(module: nn.Module) -> bool:
    """Say whether anyone has hooked or replaced a part's pass, and so expects it to be called in the usual way.

    transformers leaves hooks of its own once hidden states have been asked for.
    """
    state = vars(module)
    for kind in ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"):
        for hook in state[kind].values():
            if hook is not record_layer and not str(getattr(hook, "__module__", "")).startswith("transformers."):
                return True
    return "forward" in state or any(is_observed(part) for part in state["_modules"].values() if part is not None)


class _Attention(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    output: nn.Linear
    dropout: nn.Dropout
    norm: nn.LayerNorm
    weight_dropout: nn.Dropout


def _attention_of(layer: PreTrainedModel) -> _Attention:
    block = layer.attention
    if hasattr(block, "attn"):  # MPNet's names
        own = block.attn
        return _Attention(own.q, own.k, own.v, own.o, block.dropout, block.LayerNorm, own.dropout)
    own, after = block.self, block.output
    return _Attention(own.query, own.key, own.value, after.dense, after.dropout, after.LayerNorm, own.dropout)


def _attention_bias(encoder: PreTrainedModel, embedded: Tensor, mask: Tensor) -> Tensor:
    """Return the padding mask with, for MPNet, its bias for the distance between two tokens."""
    if not hasattr(encoder.encoder, "compute_position_bias"):
        return mask[:, None, None]
    distances = encoder.encoder.compute_position_bias(embedded[:1])
    return distances.masked_fill(~mask[:, None, None], torch.finfo(distances.dtype).min)


def embed(encoder: PreTrainedModel, inputs: dict[str, Tensor]) -> Tensor:
    states = encoder.embeddings(**{name: value for name, value in inputs.items() if name != "attention_mask"})
    return encoder.embeddings_project(states) if hasattr(encoder, "embeddings_project") else states


def _dropout(states: Tensor, module: nn.Dropout) -> Tensor:
    """Apply dropout with one random draw for every eight elements. torch's CPU dropout makes one for each."""
    if not module.training or not module.p:
        return states
    draws = torch.empty(-(-states.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(module.p * 256), 255)
    kept = draws.view(torch.uint8)[: states.numel()].view(states.shape) >= dropped
    return states * kept.to(states.dtype).mul_(256 / (256 - dropped))


def read_unpadded(
    encoder: PreTrainedModel,
    inputs: dict[str, Tensor],
    only_cls: bool,
    lower: "LowerStates | None" = None,
    cue_layer: int | None = None,
    skips_attention_dropout: bool = False,
) -> Reading:
    """Run the encoder on the real tokens. With `only_cls`, the last layer is computed for the CLS token alone."""
    mask = inputs["attention_mask"] != 0
    batch, length = mask.shape
    heads = encoder.config.num_attention_heads
    real = mask.flatten().nonzero()[:, 0]  # packed position -> padded position
    packed = (mask.flatten().cumsum(0) - 1).clamp(min=0)  # padded position -> packed position
    cls = packed[::length]
    count = len(real)
    if encoder.training or torch.is_autocast_enabled("cpu") or count >= FEWEST_TOKENS:
        real = F.pad(real, (0, -count % _TOKEN_MULTIPLE))
    row = real[:count] // length

    def padded(values: Tensor) -> Tensor:
        values = values[:count] if count == mask.numel() else values.index_select(0, packed)
        return values.view(batch, length, heads, -1).transpose(1, 2)

    def by_row(values: Tensor) -> Tensor:
        return values.index_select(0, packed).view(batch, length, -1)

    embedded = embed(encoder, inputs)
    bias = _attention_bias(encoder, embedded, mask)
    states = embedded.flatten(0, 1).index_select(0, real)  # [tokens, hidden]
    dtype = states.dtype
    sizes = mask.sum(1, keepdim=True).clamp(min=1)
    summaries: list[Tensor] = []
    cue_tokens = None
    if lower and (known := lower.recall(inputs)):
        states = F.pad(known[0], (0, 0, 0, len(real) - count))
        summaries = known[1]
    for layer in encoder.encoder.layer[len(summaries) :]:
        cls_alone = only_cls and layer is encoder.encoder.layer[-1]
        attention = _attention_of(layer)
        source = states.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else states
        key, value = (padded(linear(part, source).to(dtype)) for part in (attention.key, attention.value))
        if cls_alone:
            states = states[cls]
            query = linear(attention.query, states).to(dtype).view(batch, heads, 1, -1)
        else:
            query = padded(linear(attention.query, source).to(dtype))
        dropped = attention.weight_dropout.p * (attention.weight_dropout.training and not skips_attention_dropout)
        with torch.autocast("cpu", enabled=False):
            context = F.scaled_dot_product_attention(query, key, value, bias[:, :, :1] if cls_alone else bias, dropped)
        context = context.transpose(1, 2).flatten(2).flatten(0, 1)
        if not cls_alone:
            context = context.index_select(0, real)
        states = attention.norm(states + _dropout(linear(attention.output, context), attention.dropout))
        inner = activated(layer.intermediate.dense, layer.intermediate.intermediate_act_fn, states)
        output = layer.output
        states = output.LayerNorm(states + _dropout(linear(output.dense, inner), output.dropout))

        if cls_alone:
            summaries.append(torch.stack([states, states], dim=1))
            return Reading(torch.stack(summaries, dim=1), states[:, None], mask[:, :1])
        total = states.new_zeros(batch, states.shape[1]).index_add(0, row, states[:count])
        summaries.append(torch.stack([states.index_select(0, cls), total / sizes], dim=1))
        if len(summaries) == cue_layer:
            cue_tokens = by_row(states)
        if lower and len(summaries) == lower.depth:
            lower.remember(inputs, states[:count], summaries)
    return Reading(torch.stack(summaries, dim=1), by_row(states), mask, cue_tokens)
