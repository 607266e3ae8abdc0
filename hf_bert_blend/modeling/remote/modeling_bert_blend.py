"""A text encoder, a head that reads its layers, and an output layer."""

import inspect
import logging
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, BaseModelOutputWithPooling, SequenceClassifierOutput

from .configuration_bert_blend import BertBlendConfig, are_other_labels
from .heads import BlendHead, Cues, Reading, head_for, stacked, summarise
from .integrity import is_same_sample, parameter_samples, weight_sample
from .losses import REGRESSION, problem_type_of, task_loss
from .open_set import NoveltyStatistics, with_other
from .output_layer import OutputLayer
from .peft_targets import register_with_peft
from .standardising import LayerFilters, RunningStatistics
from .truncation import keep_start_and_end, split_into_windows, with_prefix

_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
logger = logging.getLogger("transformers.bert_blend")


def _or_default(value: bool | None, default: bool) -> bool:
    return default if value is None else value


def _with_mask(given: dict[str, Tensor | None]) -> dict[str, Tensor]:
    inputs = {name: value for name, value in given.items() if value is not None}
    if ("input_ids" in inputs) == ("inputs_embeds" in inputs):
        raise ValueError("Give exactly one of input_ids and inputs_embeds.")
    tokens = inputs["input_ids"] if "input_ids" in inputs else inputs["inputs_embeds"][:, :, 0]
    inputs.setdefault("attention_mask", torch.ones_like(tokens, dtype=torch.long))
    return inputs


def _has_other_labels(source: Any, options: dict[str, Any]) -> bool:
    """Say whether `from_pretrained` is asked for labels that the classifier in `source` was not trained on."""
    wanted = options.get("id2label") or getattr(options.get("config"), "id2label", None)
    if not (source and wanted):
        return False
    try:
        saved = BertBlendConfig.get_config_dict(source, **{k: options[k] for k in _HUB_OPTIONS if k in options})[0]
    except OSError:  # an adapter's folder has no config
        return False
    has_classifier = saved.get("architectures") != ["BertBlendModel"]
    return has_classifier and are_other_labels(saved.get("id2label") or {}, wanted)


# torch 2.10 fails on a module as the next function's argument. There the graph breaks at the lock instead.
_COMPILES_AS_ONE_GRAPH = torch.__version__ >= "2.13"


@torch.compiler.assume_constant_result  # so it runs once, outside the graph
def _prepare_hidden_states(encoder: PreTrainedModel) -> bool:
    """Add transformers 5's collecting hooks now. At their first use it would take a lock, which cannot compile."""
    try:
        from transformers.utils.output_capturing import maybe_install_capturing_hooks
    except ImportError:
        return False
    if encoder.can_record_outputs:
        maybe_install_capturing_hooks(encoder)
    return True


class BertBlendPreTrainedModel(PreTrainedModel):
    config_class = BertBlendConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["OutputLayer", "BlendHead", "ArticleCnnHead", "TextCnnHead"]
    # The encoder refuses what it cannot do.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True
    # Otherwise Trainer leaves the scaling of accumulated batches to the model.
    accepts_loss_kwargs = False

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, BlendHead):
            nn.init.zeros_(module.centre)
            nn.init.constant_(module.gain, module.gain.shape[:2].numel() ** -0.5)
        elif isinstance(module, Cues | NoveltyStatistics):
            for buffer in module.buffers():
                nn.init.zeros_(buffer)
        elif isinstance(module, RunningStatistics):
            nn.init.zeros_(module.mean)
            nn.init.ones_(module.deviation)
            nn.init.zeros_(module.rows)
        elif isinstance(module, LayerFilters):
            module.reset()
        elif isinstance(module, OutputLayer) and module.standardiser is not None:
            # Random weights would send random gradients into the encoder.
            nn.init.zeros_(module.weight)
            nn.init.zeros_(module.bias)
        elif isinstance(module, OutputLayer | nn.Linear | nn.Conv1d) and module.bias is not None:
            inputs = module.in_channels * module.kernel_size[0] if isinstance(module, nn.Conv1d) else module.in_features
            nn.init.uniform_(module.weight, -(inputs**-0.5), inputs**-0.5)
            nn.init.constant_(module.bias, getattr(module, "starting_bias", 0.0))

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        self.config.weight_sample = weight_sample(kwargs.get("state_dict") or self.state_dict())
        super().save_pretrained(*args, **kwargs)

    def get_input_embeddings(self) -> nn.Module:
        return self.base_model.encoder.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.base_model.encoder.set_input_embeddings(value)


class BertBlendModel(BertBlendPreTrainedModel):
    """The encoder and the head, without the output layer. `pooler_output` holds the head's features."""

    def __init__(self, config: BertBlendConfig) -> None:
        config.complete()
        super().__init__(config)
        self.encoder = AutoModel.from_config(config.text_config)
        self.encoder.pooler = None  # left in and unused, it would crash DDP
        self.encoder_inputs = set(inspect.signature(self.encoder.forward).parameters)
        self.head = head_for(config)
        self.post_init()

    def fitted(self, **given: Tensor | None) -> dict[str, Tensor]:
        """Prepare the inputs for the encoder: with a mask, padded on the right, and cut to one window."""
        inputs = self.cut(_with_mask(given))
        if self.config.prefix_ids:
            prefix = torch.tensor(self.config.prefix_ids, device=inputs["attention_mask"].device)
            return with_prefix(inputs, prefix, self.get_input_embeddings())
        return inputs

    def cut(self, inputs: dict[str, Tensor], limit: int | None = None) -> dict[str, Tensor]:
        return keep_start_and_end(inputs, limit or self.config.max_seq_length, self.config.separator_id)

    def encode(self, inputs: dict[str, Tensor], **outputs: bool) -> BaseModelOutput:
        if _COMPILES_AS_ONE_GRAPH and torch.compiler.is_dynamo_compiling():
            _prepare_hidden_states(self.encoder)
        accepted = {name: value for name, value in inputs.items() if name in self.encoder_inputs}
        return self.encoder(**accepted, **outputs, return_dict=True)

    def reading_of(self, encoded: BaseModelOutput, mask: Tensor) -> Reading:
        states = [*encoded.hidden_states[1:-1], encoded.last_hidden_state]
        layers = [summarise(layer, mask != 0, self.config.reads_last_token) for layer in states]
        cue_tokens = states[self.config.cue_layer - 1] if self.config.cue_layer else None
        return Reading(stacked(layers), encoded.last_hidden_state, mask != 0, cue_tokens)

    def read_window(self, **given: Tensor | None) -> Reading:
        inputs = self.fitted(**given)
        return self.reading_of(self.encode(inputs, output_hidden_states=True), inputs["attention_mask"])

    def read(self, **given: Tensor | None) -> Reading:
        """Run the encoder for what the head needs. A long input's layers are the mean over its windows."""
        if self.config.max_windows == 1:
            return self.read_window(**given)
        inputs = self.cut(_with_mask(given), self.config.max_input_length)
        windows, shares = split_into_windows(inputs, self.config.max_seq_length)
        parts = self.read_window(**windows)[:3]
        layers, tokens, mask = (part.reshape(*shares.shape, *part.shape[1:]) for part in parts)
        return Reading((layers * shares.to(layers)[:, :, None, None, None]).sum(1), tokens[:, 0], mask[:, 0])

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **kwargs: object,
    ) -> BaseModelOutputWithPooling | tuple:
        given = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        given |= {"position_ids": position_ids, "inputs_embeds": inputs_embeds}
        inputs = self.fitted(**given)
        attentions = _or_default(output_attentions, self.config.output_attentions)
        encoded = self.encode(inputs, output_hidden_states=True, output_attentions=attentions)

        def in_place(states: Tensor) -> Tensor:
            """Put each token's state where the caller put the token, unless the input was cut."""
            states = torch.cat([states[:, :1], states[:, 1 + len(self.config.prefix_ids or ()) :]], 1)
            if attention_mask is None or attention_mask.shape[1] > self.config.max_seq_length:
                return states
            places = (attention_mask == 0).long().argsort(dim=1, stable=True).argsort(1)
            return states.gather(1, places[:, :, None].to(states.device).expand_as(states))

        hidden_states = _or_default(output_hidden_states, self.config.output_hidden_states)
        has_windows = self.config.max_windows > 1 and encoded.last_hidden_state.shape[1] >= self.config.max_seq_length
        reading = self.read(**given) if has_windows else self.reading_of(encoded, inputs["attention_mask"])
        output = BaseModelOutputWithPooling(
            last_hidden_state=in_place(encoded.last_hidden_state),
            pooler_output=self.head(reading),
            hidden_states=tuple(map(in_place, encoded.hidden_states)) if hidden_states else None,
            attentions=encoded.attentions if attentions else None,
        )
        return output if _or_default(return_dict, self.config.return_dict) else output.to_tuple()


class BertBlendForSequenceClassification(BertBlendPreTrainedModel):
    """Single-label and multi-label classification, and regression, with the head that `config.head` names."""

    base_class = BertBlendModel
    _samples: dict[str, list[float]] | None = None  # of the weights that the config was fitted to
    _may_train = False  # until then, a forward pass need not look at them

    def __init__(self, config: BertBlendConfig) -> None:
        super().__init__(config)
        if config.num_labels == 1 and config.problem_type is None:
            config.problem_type = REGRESSION
        self.num_labels = config.num_labels
        self.model = self.base_class(config)
        self.classifier = OutputLayer(config, self.model.head.width)
        self.novelty = NoveltyStatistics(config.novelty_shape) if config.novelty_shape else None
        self.post_init()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source = pretrained_model_name_or_path
        has_own_config = getattr(kwargs.get("config"), "name_or_path", str(source)) == str(source)
        has_other_labels = _has_other_labels(source, kwargs)
        if has_other_labels:
            kwargs["ignore_mismatched_sizes"] = True
        loaded = super().from_pretrained(source, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        is_checked = has_own_config and not kwargs.get("ignore_mismatched_sizes")
        if is_checked and not is_same_sample(model.config.weight_sample, weight_sample(model.state_dict())):
            raise OSError(
                f"config.json and model.safetensors in {source} are from different models, or the classifier's weights "
                "are missing. Copy both again. If you changed the weights, take weight_sample out of config.json."
            )
        if has_other_labels:
            logger.warning(
                "%s was trained on other labels, so it has a new output layer, which needs training. To rename labels "
                "instead, set model.config.id2label after loading.",
                source,
            )
            model.classifier.apply(model._init_weights)
            model.config.clear_calibration()
        return loaded

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], *args: Any, **kwargs: Any) -> None:
        """Refuse another kind of head's weights. peft and Trainer load no config, and skip weights with no place."""
        if not self.config.standardise and any(".standardiser." in name for name in state_dict):
            raise ValueError(
                "These weights are of a new head, and this model has the one that it was saved with. Load the model "
                "with the same id2label as when they were trained."
            )
        shapes = {
            name[len("novelty.") :]: list(part.shape)
            for name, part in state_dict.items()
            if name.startswith("novelty.")
        }
        if (
            self.novelty is not None
            and shapes.keys() == self.config.novelty_shape.keys()
            and shapes != self.config.novelty_shape
        ):
            # Two models of one kind have as many centres as their rows gave.
            self.config.novelty_shape = shapes
            self.novelty = NoveltyStatistics(shapes).to(self.classifier.weight.device)
        super()._load_from_state_dict(state_dict, *args, **kwargs)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        self._notice_changes()
        super().save_pretrained(*args, **kwargs)

    def train(self, mode: bool = True) -> "BertBlendForSequenceClassification":
        self._may_train |= mode
        self._notice_changes()
        return super().train(mode)

    def _notice_changes(self) -> None:
        """Clear the calibration once the weights have changed, or have an adapter. A gradient alone leaves it."""
        config = self.config
        is_fitted = config.temperature != 1 or config.routing or config.novel_share or config.weight_sample
        now = parameter_samples(self) if is_fitted else {}
        then = self._samples or now
        self._samples = then if now else None
        if not all(name in then and is_same_sample(then[name], now[name]) for name in now):
            config.clear_calibration()
            self._samples = None

    def classify(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        """Turn the head's features into logits. A regression's `labels` tell a standardised head their size."""
        targets = None
        if labels is not None and problem_type_of(self.config, labels) == REGRESSION:
            targets = (labels - self.config.target_mean) / self.config.target_scale
        logits = self.classifier(features, targets)
        if self.config.problem_type == REGRESSION:
            return logits.float() * self.config.target_scale + self.config.target_mean
        logits = logits.to(features.dtype) if self.config.standardise else logits
        return logits if self.training else logits / self.config.temperature

    def embedding_of(self, reading: Reading) -> Tensor:
        """Return each text's [batch, hidden] in the last layer."""
        return reading.layers[:, -1, 0 if self.model.head.reads_only_cls or self.config.pools_by_cls else 1]

    def logits_of(self, reading: Reading, labels: Tensor | None = None) -> Tensor:
        """Compute the logits. In training, a label for texts that fit none is a label like any other."""
        logits = self.classify(self.model.head(reading), labels)
        if self.training or self.novelty is None or not self.config.has_other_label:
            return logits
        return with_other(logits, self.novelty(self.embedding_of(reading)), self.config.boundary)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **kwargs: object,
    ) -> SequenceClassifierOutput | tuple:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        inputs |= {"position_ids": position_ids, "inputs_embeds": inputs_embeds}
        if self._may_train and not torch.compiler.is_compiling():
            self._notice_changes()
        states = _or_default(output_hidden_states, self.config.output_hidden_states)
        attentions = _or_default(output_attentions, self.config.output_attentions)
        hidden_states = attention_weights = None
        if states or attentions:
            encoded = self.model(**inputs, output_hidden_states=states, output_attentions=attentions, return_dict=True)
            hidden_states, attention_weights = encoded.hidden_states, encoded.attentions
        if not (states or attentions) or self.config.has_other_label:
            logits = self.logits_of(self.model.read(**inputs), labels)  # [batch, labels]
        else:
            logits = self.classify(encoded.pooler_output, labels)
        if labels is not None and logits.requires_grad and self.config.problem_type is None:
            # `pipeline` needs it to choose between softmax and sigmoid.
            self.config.problem_type = problem_type_of(self.config, labels)
        if (self.training or labels is not None) and logits.requires_grad and not torch.compiler.is_compiling():
            self._may_train = True  # some loops train in evaluation mode

        loss = None if labels is None else task_loss(self.config, logits, labels)
        output = SequenceClassifierOutput(loss, logits, hidden_states, attention_weights)
        return output if _or_default(return_dict, self.config.return_dict) else output.to_tuple()


BertBlendModel.register_for_auto_class("AutoModel")
BertBlendForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")
register_with_peft(BertBlendConfig.model_type)
