"""The ways to start a model with a new head. What fetches an encoder is imported only once one is wanted."""

from pathlib import Path
from typing import Any, Self

import torch

from .remote.configuration_bert_blend import BertBlendConfig
from .remote.modeling_bert_blend import BertBlendPreTrainedModel
from .saving import HUB_OPTIONS

_OWN_FIELDS = [name for name in BertBlendConfig.__annotations__ if name != "text_config"]


class Starting(BertBlendPreTrainedModel):
    @classmethod
    def from_encoder_pretrained(cls, encoder: str | Path, max_layers: int | None = None, **kwargs: Any) -> Self:
        """Put a new head on a pretrained encoder, or on the encoder of a model that this package trained.

        `max_layers` keeps only the lowest layers. Other keywords are fields of `BertBlendConfig` or of the encoder's
        config, `dtype`, `attn_implementation`, or the Hub options of `from_pretrained`. A cached encoder is used as it
        is, with no network, unless `force_download` is given.
        """
        from ..io.hub.revisions import unpinned
        from .from_encoder import load_pretrained, under_new_head

        name, revision = unpinned(encoder)
        hub = {key: kwargs.pop(key) for key in HUB_OPTIONS if key in kwargs} | revision
        options = {"dtype": kwargs.pop("dtype", torch.float32)}
        if "attn_implementation" in kwargs:
            options["attn_implementation"] = kwargs.pop("attn_implementation")
        pretrained = load_pretrained(name, max_layers, hub, options)
        known = {*BertBlendConfig.__dataclass_fields__, "num_labels", "output_attentions", "finetuning_task"}
        if unknown := sorted(key for key in set(kwargs) - known if not hasattr(pretrained.encoder.config, key)):
            raise TypeError(f"from_encoder_pretrained got keywords that BertBlendConfig lacks: {', '.join(unknown)}")
        lengths = [fields.get("max_seq_length") for fields in (pretrained.fields, kwargs)]
        fields = pretrained.fields | kwargs | {"max_seq_length": min(filter(None, lengths), default=None)}
        model = under_new_head(cls, pretrained._replace(fields=fields), max_layers)
        model.keep_source(name, hub)
        return model

    def with_lowest_layers(self, depth: int) -> Self:
        """Return a new model with a copy of this encoder's lowest layers, the same settings and an untrained head."""
        from .from_encoder import of_model, under_new_head

        fields = {name: getattr(self.config, name) for name in (*_OWN_FIELDS, "id2label", "problem_type")}
        fields |= {"num_cues": 0, "cue_layer": None, "novelty_shape": None}
        fields["standardise"] = not self.config.is_articles_cnn
        model = under_new_head(type(self), of_model(self)._replace(fields=fields), depth)
        model.config.clear_calibration()
        model._source = self._source
        return model
