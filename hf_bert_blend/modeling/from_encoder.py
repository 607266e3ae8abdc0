"""A pretrained encoder, and all that a new head on it needs to know."""

import copy
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ..base.errors import BertBlendError
from ..io.hub.downloads import encoder_source
from ..io.hub.encoder_files import encoder_facts
from ..io.storage.integrity import vocabulary_digest
from .remote.configuration_bert_blend import BertBlendConfig
from .tokenizer_files import tokenizer_of

# What belongs to an encoder's weights, and so stays with them under a new head.
_ENCODER_FIELDS = "encoder_name encoder_revision encoder_license prefix_ids reads_last_token pools_by_cls"


class Pretrained(NamedTuple):
    encoder: PreTrainedModel
    pooler: nn.Linear | None
    fields: dict[str, Any]  # of `BertBlendConfig`


def _shorten(config: PreTrainedConfig, depth: int | None) -> None:
    """Make an encoder's config describe its lowest `depth` layers."""
    if depth is None or depth >= config.num_hidden_layers:
        return
    if depth < 1:
        raise ValueError(f"An encoder needs at least one layer, not {depth}.")
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:depth]
    config.num_hidden_layers = depth


def _is_decoder(kind: str) -> bool:
    return kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and kind not in MODEL_FOR_MASKED_LM_MAPPING_NAMES


def _checked_config(name: str, source: str, kind: str | None, hub: dict[str, Any]) -> PreTrainedConfig:
    if kind is not None and kind not in CONFIG_MAPPING:
        raise ValueError(
            f"{name} is a {kind!r} model, which needs its own remote code. Use an encoder that transformers includes."
        )
    config = AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
    if config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder. Use a text encoder such as BERT.")
    if _is_decoder(config.model_type):
        config.use_cache = False
    return config


def of_model(model: PreTrainedModel) -> Pretrained:
    """Take the encoder out of a model of ours."""
    base = model.base_model
    fields = {field: getattr(base.config, field) for field in _ENCODER_FIELDS.split()}
    return Pretrained(base.encoder, getattr(base.head, "dense", None), fields)


def load_pretrained(name: str, depth: int | None, hub: dict[str, Any], options: dict[str, Any]) -> Pretrained:
    """Load an encoder. `hub` holds the Hub options of `from_pretrained`, and `options` any others."""
    if is_deepspeed_zero3_enabled():
        raise BertBlendError(
            "ZeRO-3 splits the encoder's weights as they load, so they cannot be copied under a new head. Run "
            "`bert-blend init ENCODER -o DIR` first, and load DIR with from_pretrained."
        )
    source = encoder_source(name, **hub)
    kind = PreTrainedConfig.get_config_dict(source, **hub)[0].get("model_type")
    tokenizer = tokenizer_of(source, **hub)
    if kind == BertBlendConfig.model_type:
        encoder, pooler, fields = of_model(AutoModel.from_pretrained(source, trust_remote_code=False, **hub, **options))
    else:
        config = _checked_config(name, source, kind, hub)
        whole_depth = config.num_hidden_layers
        _shorten(config, depth)
        encoder = AutoModel.from_pretrained(source, config=config, trust_remote_code=False, **hub, **options)
        pooler = getattr(encoder, "pooler", None)
        pooler = getattr(pooler, "dense", pooler)
        facts = encoder_facts(name, source == name, hub)
        fields = {
            "encoder_name": None if Path(name).exists() else name,
            "encoder_revision": facts.commit,
            "encoder_license": facts.license,
            "reads_last_token": _is_decoder(kind),
            "pools_by_cls": facts.pools_by_cls and config.num_hidden_layers == whole_depth,
        }
        if tokenizer is not None and facts.prompt:
            fields["prefix_ids"] = tokenizer.encode(facts.prompt, add_special_tokens=False)
    if tokenizer is not None:
        fields["separator_id"] = tokenizer.sep_token_id
        fields["vocabulary_digest"] = vocabulary_digest(tokenizer.backend_tokenizer) if tokenizer.is_fast else None
        fields["max_seq_length"] = min(tokenizer.model_max_length, 2**31)
    return Pretrained(encoder, pooler, fields)


def under_new_head(model_class: type[PreTrainedModel], pretrained: Pretrained, depth: int | None) -> PreTrainedModel:
    """Build a model on a copy of the encoder's lowest `depth` layers."""
    encoder, pooler, fields = pretrained
    text_config = copy.deepcopy(encoder.config)
    _shorten(text_config, depth)
    if text_config.num_hidden_layers < encoder.config.num_hidden_layers:
        fields = fields | {"pools_by_cls": False}  # only the last layer was trained to
    with torch.device("meta"):  # drawing random weights for the encoder would take longer than loading it does
        model = model_class(BertBlendConfig(text_config=text_config, **fields))
    model.to_empty(device=torch.get_default_device()).to(encoder.dtype)
    target = model.base_model.encoder
    pretrained_parts = set(target.modules())
    with torch.no_grad():
        for module in model.modules():
            if module not in pretrained_parts:
                model._init_weights(module)
        weights = dict(chain(encoder.named_parameters(), encoder.named_buffers()))
        for name, values in chain(target.named_parameters(), target.named_buffers()):
            values.copy_(weights[name])
    if pooler is not None and model.config.head == "pooler":
        model.base_model.head.dense.load_state_dict(pooler.state_dict())
    return model.eval()
