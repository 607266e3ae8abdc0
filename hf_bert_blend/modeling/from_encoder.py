"""A new head on a pretrained encoder."""

import copy
import re
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ..storage.downloads import encoder_source
from ..storage.integrity import vocabulary_digest
from .remote.configuration_bert_blend import BertBlendConfig
from .remote.modeling_bert_blend import BertBlendPreTrainedModel
from .saving import HUB_OPTIONS
from .tokenizer_files import tokenizer_of

_OWN_FIELDS = [name for name in BertBlendConfig.__annotations__ if name != "text_config"]
# What belongs to an encoder's weights, and so stays with them under a new head.
_ENCODER_FIELDS = ("encoder_name", "prefix_ids", "reads_last_token")
# The E5 models saw this before every text in training. Their instruction-tuned relatives did not.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
_E5_PREFIX = "query:"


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


def _load_encoder(name: str, source: str, kind: str | None, depth: int | None, **options: object) -> PreTrainedModel:
    if kind is not None and kind not in CONFIG_MAPPING:
        raise ValueError(
            f"{name} is a {kind!r} model, which needs its own remote code. Use an encoder that transformers includes."
        )
    hub = {key: value for key, value in options.items() if key in HUB_OPTIONS}
    config = AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
    if config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder. Use a text encoder such as BERT.")
    if _is_decoder(config.model_type):
        config.use_cache = False
    _shorten(config, depth)
    return AutoModel.from_pretrained(source, config=config, trust_remote_code=False, **options)


class Starting(BertBlendPreTrainedModel):
    _source: str | None = None

    @classmethod
    def from_encoder_pretrained(cls, encoder: str | Path, max_layers: int | None = None, **kwargs: Any) -> Self:
        """A new head on a pretrained encoder, or on the encoder of a model that this package trained.

        `max_layers` keeps only the lowest layers. Other keywords are `BertBlendConfig` fields, `dtype`,
        `attn_implementation`, or the Hub options of `from_pretrained`. A cached encoder is used as it is, with no
        network, unless `force_download` is given.
        """
        name = str(encoder)
        hub = {key: kwargs.pop(key) for key in HUB_OPTIONS if key in kwargs}
        options = {**hub, "dtype": kwargs.pop("dtype", torch.float32)}
        if "attn_implementation" in kwargs:
            options["attn_implementation"] = kwargs.pop("attn_implementation")
        known = {*BertBlendConfig.__dataclass_fields__, "num_labels", "output_attentions", "finetuning_task"}
        if unknown := sorted(set(kwargs) - known):
            raise TypeError(f"from_encoder_pretrained got keywords that BertBlendConfig lacks: {', '.join(unknown)}")

        source = encoder_source(name, **hub)
        kind = PreTrainedConfig.get_config_dict(source, **hub)[0].get("model_type")
        tokenizer = tokenizer_of(source, **hub)
        if kind == BertBlendConfig.model_type:
            earlier = cls.from_pretrained(source, **options).base_model
            pretrained = earlier.encoder
            pooler = getattr(earlier.head, "dense", None)
            facts = {field: getattr(earlier.config, field) for field in _ENCODER_FIELDS}
        else:
            pretrained = _load_encoder(name, source, kind, max_layers, **options)
            pooler = getattr(pretrained, "pooler", None)
            pooler = getattr(pooler, "dense", pooler)
            facts = {"encoder_name": None if Path(name).exists() else name, "reads_last_token": _is_decoder(kind)}
            if tokenizer is not None and _E5.fullmatch(Path(name).name):
                facts["prefix_ids"] = tokenizer.encode(_E5_PREFIX, add_special_tokens=False)
        if tokenizer is not None:
            facts["separator_id"] = tokenizer.sep_token_id
            facts["vocabulary_digest"] = vocabulary_digest(tokenizer.backend_tokenizer) if tokenizer.is_fast else None
            limit = min(tokenizer.model_max_length, 2**31)
            kwargs["max_seq_length"] = min(kwargs.get("max_seq_length") or limit, limit)
        model = cls._around(pretrained, pooler, max_layers, **facts | kwargs)
        model._source = name
        return model

    @classmethod
    def _around(cls, encoder: PreTrainedModel, pooler: nn.Linear | None, depth: int | None, **fields: object) -> Self:
        text_config = copy.deepcopy(encoder.config)
        _shorten(text_config, depth)
        model = cls(BertBlendConfig(text_config=text_config, **fields)).to(encoder.dtype)
        weights = encoder.state_dict()
        target = model.base_model.encoder
        target.load_state_dict({key: weights[key] for key in target.state_dict()})
        if pooler is not None and model.config.head == "pooler":
            model.base_model.head.dense.load_state_dict(pooler.state_dict())
        return model.eval()

    def with_lowest_layers(self, depth: int) -> Self:
        """A new model with a copy of this encoder's lowest layers, the same settings and an untrained head."""
        fields = {name: getattr(self.config, name) for name in (*_OWN_FIELDS, "id2label", "problem_type")}
        fields |= {"num_cues": 0, "cue_layer": None, "novelty_shape": None}
        base = self.base_model
        model = self._around(base.encoder, getattr(base.head, "dense", None), depth, **fields)
        model.config.clear_calibration()
        model._source = self._source
        return model
