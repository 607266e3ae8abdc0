"""Summarising each layer as it passes, which frees its states at once, for encoders with no unpadded pass.

The hooks stay for good and write to a list of the caller's, so threads that share a model change nothing in it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .remote.heads import summarise

_LAYER_LISTS = {
    "distilbert": "transformer.layer",
    "albert": "encoder.albert_layer_groups",
    "gpt2": "h",
    **dict.fromkeys(("modernbert", "qwen2", "qwen3", "llama"), "layers"),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra", "mpnet", "deberta-v2"), "encoder.layer"),
}
_listening: ContextVar[tuple[list[Tensor], Tensor, bool] | None] = ContextVar("listening", default=None)


def record_layer(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
    if not torch.compiler.is_compiling() and (listener := _listening.get()):
        summaries, mask, last_token = listener
        summaries.append(summarise(args[0] if args else kwargs["hidden_states"], mask, last_token))


def add_taps(encoder: PreTrainedModel) -> bool:
    """Hook each layer, and say whether this kind of encoder could be hooked."""
    path = _LAYER_LISTS.get(encoder.config.model_type)
    for layer in encoder.get_submodule(path) if path else []:
        layer.register_forward_pre_hook(record_layer, with_kwargs=True)
    return path is not None


@contextmanager
def tapped(mask: Tensor, last_token: bool) -> Iterator[list[Tensor]]:
    """Collect the summary of what enters each layer, for a pass that is made within the block."""
    summaries: list[Tensor] = []
    token = _listening.set((summaries, mask, last_token))
    try:
        yield summaries
    finally:
        _listening.reset(token)
