"""A faster pass through an encoder with BERT's layers, for CPUs.

It runs the encoder's own modules on the real tokens alone: only attention sees a padded batch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .heads import Reading
from .products import FEWEST_TOKENS, activated, linear

_BERT_LAYERS = ("bert", "roberta", "xlm-roberta", "camembert", "electra")
# Shapes should repeat: oneDNN compiles and keeps a kernel for each, and ever new sizes fragment the heap.
_TOKEN_MULTIPLE = 16


def has_bert_layers(encoder: Any) -> bool:
    config = encoder.config
    return config.model_type in _BERT_LAYERS and not config.is_decoder


def embed(encoder: Any, inputs: dict[str, Tensor]) -> Tensor:
    states = encoder.embeddings(**{name: value for name, value in inputs.items() if name != "attention_mask"})
    return encoder.embeddings_project(states) if hasattr(encoder, "embeddings_project") else states


def _dropout(states: Tensor, module: Any) -> Tensor:
    """torch's CPU dropout draws a number per element, one at a time. This draws one for every eight."""
    if not module.training or not module.p:
        return states
    draws = torch.empty(-(-states.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(module.p * 256), 255)
    kept = draws.view(torch.uint8)[: states.numel()].view(states.shape) >= dropped
    return states * kept.to(states.dtype).mul_(256 / (256 - dropped))


def read_unpadded(encoder: Any, inputs: dict[str, Tensor], only_cls: bool) -> Reading:
    """With `only_cls`, the last layer is computed for the CLS token alone. Attention weights get no dropout."""
    mask = inputs["attention_mask"] != 0
    batch, length = mask.shape
    heads = encoder.config.num_attention_heads
    real = mask.flatten().nonzero()[:, 0]  # packed position -> padded position
    packed = (mask.flatten().cumsum(0) - 1).clamp(min=0)  # padded position -> packed position
    cls, count = packed[::length], len(real)
    if encoder.training or torch.is_autocast_enabled("cpu") or count >= FEWEST_TOKENS:
        real = F.pad(real, (0, -count % _TOKEN_MULTIPLE))
    row = real[:count] // length

    def padded(values: Tensor) -> Tensor:
        values = values[:count] if count == mask.numel() else values.index_select(0, packed)
        return values.view(batch, length, heads, -1).transpose(1, 2)

    states = embed(encoder, inputs).flatten(0, 1).index_select(0, real)  # [tokens, hidden]
    dtype, sizes = states.dtype, mask.sum(1, keepdim=True).clamp(min=1)
    summaries = []
    for layer in encoder.encoder.layer:
        cls_alone = only_cls and layer is encoder.encoder.layer[-1]
        attention = layer.attention.self
        source = states.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else states
        key, value = (padded(linear(part, source).to(dtype)) for part in (attention.key, attention.value))
        if cls_alone:
            states = states[cls]
            query = linear(attention.query, states).to(dtype).view(batch, heads, 1, -1)
        else:
            query = padded(linear(attention.query, source).to(dtype))
        with torch.autocast("cpu", enabled=False):
            context = F.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        context = context.transpose(1, 2).flatten(2).flatten(0, 1)
        if not cls_alone:
            context = context.index_select(0, real)
        output = layer.attention.output
        states = output.LayerNorm(states + _dropout(linear(output.dense, context), output.dropout))
        inner = activated(layer.intermediate.dense, layer.intermediate.intermediate_act_fn, states)
        output = layer.output
        states = output.LayerNorm(states + _dropout(linear(output.dense, inner), output.dropout))

        if cls_alone:
            summaries.append(torch.stack([states, states], dim=1))
            return Reading(torch.stack(summaries, dim=1), states[:, None], mask[:, :1])
        total = states.new_zeros(batch, states.shape[1]).index_add(0, row, states[:count])
        summaries.append(torch.stack([states.index_select(0, cls), total / sizes], dim=1))
    return Reading(torch.stack(summaries, dim=1), states.index_select(0, packed).view(batch, length, -1), mask)
