"""What differs between encoders: loading one, and reading its layers."""

import inspect
import threading
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from .heads import Reading

_LAYER_LISTS = {
    "distilbert": "transformer.layer",
    "modernbert": "layers",
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra", "mpnet", "deberta-v2"), "encoder.layer"),
}


def shorten(config: Any, depth: int | None) -> None:
    """Make an encoder's config describe its lowest `depth` layers."""
    if depth is None or depth >= config.num_hidden_layers:
        return
    if depth < 1:
        raise ValueError(f"An encoder needs at least one layer, not {depth}.")
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:depth]
    config.num_hidden_layers = depth


def load_encoder(name: str, config_dict: dict[str, Any], depth: int | None, **options: Any) -> Any:
    kind = config_dict.get("model_type")
    if kind is not None and kind not in CONFIG_MAPPING:
        raise ValueError(
            f"{name} is a {kind!r} model, which needs its own remote code. Use an encoder that transformers includes."
        )
    hub_options = {key: value for key, value in options.items() if key not in ("dtype", "attn_implementation")}
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options)
    if config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder. Use a text encoder such as BERT.")
    shorten(config, depth)
    return AutoModel.from_pretrained(name, config=config, trust_remote_code=False, **options)


def take_pooler(encoder: Any) -> nn.Linear | None:
    """Remove the encoder's pooler and return its dense layer. Left in and unused, it would crash DDP."""
    pooler = getattr(encoder, "pooler", None)
    if pooler is None:
        return None
    encoder.pooler = None
    return getattr(pooler, "dense", pooler)


def _summarise(states: Tensor, mask: Tensor) -> Tensor:
    weights = (mask / mask.sum(1, keepdim=True).clamp(min=1)).to(states.dtype)
    return torch.stack([states[:, 0], (states * weights[:, :, None]).sum(1)], dim=1)


def read_encoder(
    encoder: Any, inputs: dict[str, Tensor], hidden_states: bool = False, attentions: bool = False
) -> tuple[Reading, Any]:
    """The encoder's own forward pass, and what the heads read of it."""
    accepted = inspect.signature(encoder.forward).parameters
    inputs = {name: value for name, value in inputs.items() if name in accepted}
    mask = inputs["attention_mask"] != 0
    path = _LAYER_LISTS.get(encoder.config.model_type)
    if hidden_states or path is None or torch.is_grad_enabled() or torch.compiler.is_compiling():
        outputs = encoder(**inputs, output_hidden_states=True, output_attentions=attentions, return_dict=True)
        summaries = [_summarise(states, mask) for states in outputs.hidden_states[1:-1]]
    else:
        # Summarising each layer as it passes frees its states at once.
        summaries, thread = [], threading.get_ident()

        def record(_: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
            if threading.get_ident() == thread:
                summaries.append(_summarise(args[0] if args else kwargs["hidden_states"], mask))

        layers = list(encoder.get_submodule(path))[1:]
        hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in layers]
        try:
            outputs = encoder(**inputs, output_attentions=attentions, return_dict=True)
        finally:
            for hook in hooks:
                hook.remove()
    summaries.append(_summarise(outputs.last_hidden_state, mask))
    return Reading(torch.stack(summaries, dim=1), outputs.last_hidden_state, mask), outputs
