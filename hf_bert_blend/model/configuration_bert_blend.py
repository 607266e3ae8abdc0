from typing import Any

from transformers import AutoConfig, PreTrainedConfig

FORMAT_VERSION = 1
HEADS = ("blend", "pooler", "blend_cnn", "text_cnn")
_FILTERS = {"blend_cnn": ((2, 2, 2), 3), "text_cnn": ((2, 3, 4), 100)}
_DROPOUT = {"pooler": 0.5, "blend_cnn": 0.0, "text_cnn": 0.5}
# These number their positions from just after the padding index, which leaves two unused.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "data2vec-text", "longformer")


class BertBlendConfig(PreTrainedConfig):
    """An encoder's config (`text_config`), the head on top of it, and what was fitted after training.

    Args:
        head: `blend`, `pooler`, `blend_cnn` or `text_cnn`.
        filter_sizes, num_filters: of the two CNN heads. A size counts layers in `blend_cnn`, tokens in `text_cnn`.
        classifier_dropout: before the last linear layer. Each head has its own default.
        max_seq_length: longer inputs keep their start and end. At most, and by default, what the encoder fits.
        separator_id: the token that ends the first text of a pair, so that each text is cut on its own.
        class_weights: a weight in the loss for each label.
        target_mean, target_scale: a regression is learnt in standard units and answered in the user's.
        temperature: divides the logits outside training.
        label_thresholds: multi-label only, the score from which each label counts as present.
        routing: the target precision, and the confidence from which a prediction is `auto`.
        columns: the columns that the model was trained on.
        encoder_name: the encoder's Hub id. Never a local path, since this file is shared.
    """

    model_type = "bert_blend"
    sub_configs = {"text_config": AutoConfig}
    keys_to_ignore_at_inference = ["hidden_states", "attentions"]

    text_config: Any = None
    head: str = "blend"
    filter_sizes: list[int] | None = None
    num_filters: int | None = None
    classifier_dropout: float | None = None
    max_seq_length: int | None = None
    separator_id: int | None = None
    class_weights: list[float] | None = None
    target_mean: float = 0.0
    target_scale: float = 1.0
    temperature: float = 1.0
    label_thresholds: list[float] | None = None
    routing: dict[str, Any] | None = None
    columns: dict[str, Any] | None = None
    encoder_name: str | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {self.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade hf-bert-blend."
            )
        if not isinstance(self.text_config, PreTrainedConfig):
            self.text_config = AutoConfig.for_model(**{"model_type": "bert", **(self.text_config or {})})
        self.text_config._name_or_path = ""
        # Left unset, the wrapper would reset the encoder's choice, and BERT would then ignore its padding mask.
        kwargs.setdefault("attn_implementation", self.text_config._attn_implementation)
        super().__post_init__(**kwargs)
        self.auto_map = {
            "AutoConfig": "configuration_bert_blend.BertBlendConfig",
            "AutoModel": "modeling_bert_blend.BertBlendModel",
            "AutoModelForSequenceClassification": "modeling_bert_blend.BertBlendForSequenceClassification",
        }
        self.complete()

    def complete(self) -> None:
        """Check the fields and fill in those that follow from others. Loading can set fields after construction."""
        if self.head not in HEADS:
            raise ValueError(f"head must be one of {', '.join(HEADS)}, not {self.head!r}.")
        if self.head in _FILTERS:
            sizes, count = _FILTERS[self.head]
            self.filter_sizes = list(sizes if self.filter_sizes is None else self.filter_sizes)
            self.num_filters = count if self.num_filters is None else self.num_filters
            if not self.filter_sizes or min(*self.filter_sizes, self.num_filters) < 1:
                raise ValueError("filter_sizes needs at least one size; each size and num_filters must be 1 or more.")
        if self.classifier_dropout is None:
            self.classifier_dropout = _DROPOUT.get(self.head, self._blend_dropout())
        limit = getattr(self.text_config, "max_position_embeddings", 512)
        limit -= 2 * (self.text_config.model_type in _OFFSET_POSITIONS)
        self.max_seq_length = min(self.max_seq_length or limit, limit)
        self.label2id = {label: index for index, label in self.id2label.items()}

    def _blend_dropout(self) -> float:
        """Its features repeat each other from layer to layer, so they bear more dropout than the encoder's do."""
        own = getattr(self.text_config, "hidden_dropout_prob", getattr(self.text_config, "dropout", 0))
        return 0.3 if own and self.num_labels > 1 else 0.0

    def clear_calibration(self) -> None:
        self.temperature, self.label_thresholds, self.routing = 1.0, None, None

    @property
    def hidden_size(self) -> int:
        return self.text_config.hidden_size

    @property
    def num_hidden_layers(self) -> int:
        return self.text_config.num_hidden_layers

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        found = config_dict.get("model_type", cls.model_type)
        if found != cls.model_type:
            raise ValueError(
                f"This is a plain {found!r} model, so every weight would be random. To put a new head on it, use "
                "BertBlendForSequenceClassification.from_encoder_pretrained(...)."
            )
        saved = len(config_dict.get("id2label") or "01")
        wanted = len(kwargs["id2label"]) if kwargs.get("id2label") else kwargs.get("num_labels", saved)
        if wanted != saved:
            # All of these were fitted to the earlier labels.
            stale = ("id2label", "label2id", "class_weights", "temperature", "label_thresholds", "routing")
            stale_too = ("target_mean", "target_scale") + (("problem_type",) if 1 in (wanted, saved) else ())
            config_dict = {key: value for key, value in config_dict.items() if key not in stale + stale_too}
        return super().from_dict(config_dict, **kwargs)


BertBlendConfig.register_for_auto_class()
