import copy
from typing import Any, cast

from transformers import AutoConfig, PretrainedConfig

FORMAT_VERSION = 8
HEADS = ("blend", "pooler", "blend_cnn", "text_cnn", "article_cnn")
_FILTERS = {"blend_cnn": ((2, 2, 2), 256), "text_cnn": ((2, 3, 4), 100), "article_cnn": ((2, 2, 2), 3)}
# These number their positions from just after the padding index, which leaves two unused.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "data2vec-text", "longformer")
# The fields of every config, which describe the whole model. Before transformers 5 the special tokens were among them.
_TOKEN_FIELDS = {"pad_token_id", "bos_token_id", "eos_token_id", "sep_token_id"}
_COMMON_FIELDS = {*PretrainedConfig().to_dict(), "auto_map", "finetuning_task", "quantization_config"} - _TOKEN_FIELDS
# What was fitted to a model's labels.
_LABEL_FIELDS = """id2label label2id class_weights temperature label_thresholds routing novel_share novelty_shape
    boundary weight_sample target_mean target_scale"""


def are_other_labels(saved: dict[Any, str], wanted: dict[Any, str]) -> bool:
    """Say whether most ids have another name. Fewer are a renaming, and transformers' `LABEL_0` is no name."""
    before = {int(index): str(name).casefold() for index, name in saved.items()}
    pairs = [(before.get(int(index), "label_"), str(name).casefold()) for index, name in wanted.items()]
    changed = sum(old != new and not (old.startswith("label_") or new.startswith("label_")) for old, new in pairs)
    return len(pairs) > 1 and changed > len(pairs) / 2


class BertBlendConfig(PretrainedConfig):
    """An encoder's config, the head on top of it, and what was fitted after training.

    The encoder's own fields, such as `hidden_dropout_prob` and `vocab_size`, are read and set as on a stock config.
    """

    model_type = "bert_blend"
    sub_configs = {"text_config": AutoConfig}
    keys_to_ignore_at_inference = ["hidden_states", "attentions"]

    text_config: Any = None  # the encoder's config, or its dict
    head: str = "blend"
    # Whether the head keeps running statistics and scales itself, as a new `blend` or `blend_cnn` does. A warm start
    # fixes the statistics and ends this. Without it, `blend_cnn` is the article's.
    standardise: bool | None = None
    filter_sizes: list[int] | None = None  # a size counts layers in `blend_cnn`, and tokens in `text_cnn`
    num_filters: int | None = None
    classifier_dropout: float | None = None  # before the last linear layer; each head has its own default
    max_seq_length: int | None = None  # the tokens in a window; at most what the encoder fits
    max_windows: int = 1  # an input that needs more keeps its start and end
    usual_length: int | None = None  # the tokens that 99% of the training rows are within
    separator_id: int | None = None  # ends the first text of a pair, so that each text is cut on its own
    prefix_ids: list[int] | None = None  # put after the first token, for an encoder that was trained with a prefix
    reads_last_token: bool = False  # in place of CLS, for a decoder, whose first token has seen no other
    pools_by_cls: bool = False  # the encoder was trained to embed a text in its CLS vector, and not in the mean
    num_cues: int = 0  # token states that the `blend` head looks for anywhere in a text
    cue_layer: int | None = None  # whose states they are, counted from 1
    class_weights: list[float] | None = None
    target_mean: float = 0.0  # a regression is learnt in standard units, and answered in the user's
    target_scale: float = 1.0
    temperature: float = 1.0  # divides the logits outside training
    label_thresholds: list[float] | None = None  # multi-label: the score from which each label counts as present
    routing: dict[str, Any] | None = None  # the target precision, and the confidence that makes `auto`
    novel_share: float | None = None  # of texts like the training rows, by the model's `novelty` statistics
    novelty_shape: dict[str, list[int]] | None = None  # of each of those
    boundary: dict[str, Any] | None = None  # the weights of the log-odds that a text fits no label
    columns: dict[str, object] | None = None  # those that the model was trained on
    encoder_name: str | None = None  # a Hub id; never a local path, since this file is shared
    encoder_revision: str | None = None  # its commit there
    encoder_license: str | None = None  # as its card gives it
    # By these two, weights or a tokenizer that were copied in from another model are noticed.
    weight_sample: list[float] | None = None  # of the last linear layer, as it was saved
    vocabulary_digest: str | None = None
    format_version: int = FORMAT_VERSION

    def __init__(self, **kwargs: Any) -> None:
        own = {name: kwargs.pop(name, getattr(BertBlendConfig, name)) for name in BertBlendConfig.__annotations__}
        if own["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {own['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade hf-bert-blend."
            )
        given = own.pop("text_config")
        if not isinstance(given, PretrainedConfig):
            given = AutoConfig.for_model(**{"model_type": "bert", **(given or {})})
        for_encoder = {name: kwargs.pop(name) for name in list(kwargs) if self._is_encoders(name, given)}
        if own["format_version"] < 7:  # no head was standardised, and the encoder's fields had no effect here
            own["standardise"] = bool(own["standardise"])
            for_encoder = {}
        if isinstance(own["novelty_shape"], list):  # before format 8, the statistics were of a Mahalanobis distance
            hidden, (width, means) = given.hidden_size, own["novelty_shape"]
            shapes = {"centre": [hidden], "directions": [hidden, width], "variances": [width + 1], "leeway": [1]}
            own["novelty_shape"] = shapes | {"whitening": [width, width], "means": [means, width], "marks": [2]}
        own["format_version"] = FORMAT_VERSION
        kwargs.pop("auto_map", None)
        # The base class resets the attention of the config that it holds, and a live BERT would then ignore its mask.
        self.text_config = copy.deepcopy(given)
        super().__init__(**kwargs)
        self.update(own)  # afterwards, since transformers 4 has a `temperature` of its own
        if not kwargs.get("attn_implementation"):
            self.text_config = copy.deepcopy(given)
        self.text_config.update(for_encoder)
        for name in _TOKEN_FIELDS:
            if self.__dict__.get(name, 0) is None:
                del self.__dict__[name]
        self.text_config.name_or_path = ""
        self.auto_map = {
            "AutoConfig": "configuration_bert_blend.BertBlendConfig",
            "AutoModel": "modeling_bert_blend.BertBlendModel",
            "AutoModelForSequenceClassification": "modeling_bert_blend.BertBlendForSequenceClassification",
        }
        self.complete()

    @staticmethod
    def _is_encoders(name: str, text_config: PretrainedConfig) -> bool:
        is_own = name.startswith("_") or name in _COMMON_FIELDS or hasattr(BertBlendConfig, name)
        return not is_own and hasattr(text_config, name)

    def _delegates(self, name: str) -> bool:
        """Say whether a field is the encoder's. None is before `auto_map` is set, while the base class sets its own."""
        return "auto_map" in vars(self) and self._is_encoders(name, self.text_config)

    def __getattr__(self, name: str) -> Any:
        if self._delegates(name):
            return getattr(self.text_config, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if self._delegates(name):
            setattr(self.text_config, name, value)
        else:
            super().__setattr__(name, value)

    def complete(self) -> None:
        """Check the fields and fill in those that follow from others. Loading can set fields after construction."""
        if self.head not in HEADS:
            raise ValueError(f"head must be one of {', '.join(HEADS)}, not {self.head!r}.")
        if self.max_windows < 1 or (self.max_windows > 1 and self.head != "blend"):
            raise ValueError(f"max_windows must be 1 or, with the blend head, more. It is {self.max_windows}.")
        has_layer = 1 <= (self.cue_layer or 0) <= self.num_hidden_layers
        if self.num_cues and not (has_layer and self.head == "blend" and self.max_windows == 1):
            raise ValueError("A model with cues needs the blend head, one window, and a cue_layer that it has.")
        can_standardise = self.head in ("blend", "blend_cnn")
        self.standardise = (self.standardise is not False and not self.num_cues) if can_standardise else None
        if self.head in _FILTERS:
            sizes, count = _FILTERS["article_cnn" if self.is_articles_cnn else self.head]
            self.filter_sizes = list(sizes if self.filter_sizes is None else self.filter_sizes)
            self.num_filters = count if self.num_filters is None else self.num_filters
            if not self.filter_sizes or min(*self.filter_sizes, self.num_filters) < 1:
                raise ValueError("filter_sizes needs at least one size; each size and num_filters must be 1 or more.")
        limit = getattr(self.text_config, "max_position_embeddings", 512) - len(self.prefix_ids or ())
        limit -= 2 * (self.text_config.model_type in _OFFSET_POSITIONS)
        self.max_seq_length = min(self.max_seq_length or limit, limit)
        self.label2id = {label: index for index, label in self.id2label.items()}

    def clear_calibration(self) -> None:
        """Forget all that holds only for the weights as they were."""
        self.weight_sample = None
        self.temperature = 1.0
        self.label_thresholds = None
        self.routing = None
        self.novel_share = None
        self.boundary = None

    @property
    def has_other_label(self) -> bool:
        """Whether the last label is for texts that fit none of the others."""
        return self.boundary is not None and self.boundary["has_label"]

    @property
    def max_input_length(self) -> int:
        """The tokens that are read of an input. Its first and its last are in every window."""
        return (cast(int, self.max_seq_length) - 2) * self.max_windows + 2

    @property
    def is_articles_cnn(self) -> bool:
        return self.head in ("blend_cnn", "article_cnn") and not self.standardise

    @property
    def head_dropout(self) -> float:
        """`classifier_dropout`, or else the head's default."""
        if self.classifier_dropout is not None:
            return self.classifier_dropout
        if self.head in ("pooler", "text_cnn"):
            return 0.5
        # Features repeat each other from layer to layer, so they bear more dropout than the encoder's do.
        encoders = getattr(self.text_config, "hidden_dropout_prob", getattr(self.text_config, "dropout", 0))
        gains = self.standardise or (self.head == "blend" and self.num_labels > 1)
        return 0.3 if encoders and gains else 0.0

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> PretrainedConfig:
        if (found := config_dict.get("model_type", cls.model_type)) != cls.model_type:
            raise ValueError(
                f"This is a plain {found!r} model, so every weight would be random. To put a new head on it, run "
                "`bert-blend init`, or use BertBlendForSequenceClassification.from_encoder_pretrained(...)."
            )
        saved = len(config_dict.get("id2label") or "01")
        wanted = len(kwargs["id2label"]) if kwargs.get("id2label") else kwargs.get("num_labels", saved)
        if wanted != saved or are_other_labels(config_dict.get("id2label") or {}, kwargs.get("id2label") or {}):
            dropped = {*_LABEL_FIELDS.split(), *["problem_type"] * (1 in (wanted, saved))}
            config_dict = {key: value for key, value in config_dict.items() if key not in dropped}
            if config_dict.get("head") == "blend":  # its warm start, if it had one, was for those labels too
                config_dict |= {"standardise": True, "num_cues": 0, "cue_layer": None}
        return super().from_dict(config_dict, **kwargs)


BertBlendConfig.register_for_auto_class()
