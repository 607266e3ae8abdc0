from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput

from .configuration_bert_blend import BertBlendConfig
from .encoders import read_encoder, take_pooler
from .heads import HEAD_CLASSES, Reading
from .losses import REGRESSION, problem_type_of, task_loss
from .pretrained import BertBlendPreTrainedModel, OutputLayer
from .truncation import keep_start_and_end
from .unpadded import has_bert_layers, read_unpadded


def _or_default(value: bool | None, default: bool) -> bool:
    return default if value is None else value


class BertBlendModel(BertBlendPreTrainedModel):
    """The encoder and the head, without the last linear layer. `pooler_output` holds the head's features."""

    _keys_to_ignore_on_load_unexpected = [r"^classifier\."]

    def __init__(self, config: BertBlendConfig) -> None:
        config.complete()
        super().__init__(config)
        self.encoder = AutoModel.from_config(config.text_config)
        take_pooler(self.encoder)
        self.head = HEAD_CLASSES[config.head](config)
        self.post_init()

    def fitted(self, **inputs: Any) -> dict[str, Tensor]:
        """The inputs that were given, with a mask, cut to the maximum length."""
        inputs = {name: value for name, value in inputs.items() if value is not None}
        if ("input_ids" in inputs) == ("inputs_embeds" in inputs):
            raise ValueError("Give exactly one of input_ids and inputs_embeds.")
        tokens = inputs["input_ids"] if "input_ids" in inputs else inputs["inputs_embeds"][:, :, 0]
        inputs.setdefault("attention_mask", torch.ones_like(tokens, dtype=torch.long))
        if torch.jit.is_tracing() or tokens.shape[1] > self.config.max_seq_length:
            return keep_start_and_end(inputs, self.config.max_seq_length, self.config.separator_id)
        return inputs

    def read(self, **inputs: Any) -> Reading:
        """What the head needs of the encoder, by the cheapest route."""
        inputs = self.fitted(**inputs)
        plain_cpu_run = inputs["attention_mask"].is_cpu and not (
            torch.jit.is_tracing() or torch.compiler.is_compiling() or self.is_activation_checkpointing
        )
        if plain_cpu_run and has_bert_layers(self.encoder):
            return read_unpadded(self.encoder, inputs, self.head.reads_only_cls)
        return read_encoder(self.encoder, inputs)[0]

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
        **kwargs: Any,
    ) -> BaseModelOutputWithPooling | tuple:
        inputs = self.fitted(
            input_ids=input_ids,
            attention_mask=attention_mask,
            token_type_ids=token_type_ids,
            position_ids=position_ids,
            inputs_embeds=inputs_embeds,
        )
        hidden_states = _or_default(output_hidden_states, self.config.output_hidden_states)
        attentions = _or_default(output_attentions, self.config.output_attentions)
        reading, encoded = read_encoder(self.encoder, inputs, hidden_states, attentions)
        output = BaseModelOutputWithPooling(
            last_hidden_state=reading.tokens,
            pooler_output=self.head(reading),
            hidden_states=encoded.hidden_states if hidden_states else None,
            attentions=encoded.attentions if attentions else None,
        )
        return output if _or_default(return_dict, self.config.return_dict) else output.to_tuple()


class BertBlendForSequenceClassification(BertBlendPreTrainedModel):
    """Single-label and multi-label classification, and regression, with the head that `config.head` names."""

    def __init__(self, config: BertBlendConfig) -> None:
        super().__init__(config)
        if config.num_labels == 1 and config.problem_type is None:
            config.problem_type = REGRESSION
        self.num_labels = config.num_labels
        self.model = BertBlendModel(config)
        self.dropout = nn.Dropout(config.classifier_dropout or 0.0)
        self.classifier = OutputLayer(self.model.head.width, config.num_labels, float(config.head == "blend_cnn"))
        self.post_init()

    def classify(self, features: Tensor) -> Tensor:
        logits = self.classifier(self.dropout(features))
        if self.config.problem_type == REGRESSION:
            return logits.float() * self.config.target_scale + self.config.target_mean
        return logits if self.training else logits / self.config.temperature

    def layer_shares(self, features: Tensor) -> Tensor:
        """For `blend`: each layer's term of each logit, as [batch, layers, labels]."""
        depth = self.config.num_hidden_layers
        weights = self.classifier.weight.view(self.num_labels, depth, -1).permute(1, 2, 0)
        return (features.view(-1, depth, weights.shape[1]).transpose(0, 1) @ weights).transpose(0, 1)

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
        **kwargs: Any,
    ) -> SequenceClassifierOutput | tuple:
        inputs = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
            "position_ids": position_ids,
            "inputs_embeds": inputs_embeds,
        }
        extras = {
            "output_hidden_states": _or_default(output_hidden_states, self.config.output_hidden_states),
            "output_attentions": _or_default(output_attentions, self.config.output_attentions),
        }
        if any(extras.values()):
            encoded = self.model(**inputs, **extras, return_dict=True)
        else:
            encoded = BaseModelOutputWithPooling(pooler_output=self.model.head(self.model.read(**inputs)))
        logits = self.classify(encoded.pooler_output)  # [batch, labels]
        if (self.training or labels is not None) and logits.requires_grad and not torch.compiler.is_compiling():
            logits.register_hook(lambda _: self._note_training(labels))

        output = SequenceClassifierOutput(
            loss=None if labels is None else task_loss(self.config, logits, labels),
            logits=logits,
            hidden_states=encoded.hidden_states,
            attentions=encoded.attentions,
        )
        return output if _or_default(return_dict, self.config.return_dict) else output.to_tuple()

    def _note_training(self, labels: Tensor | None) -> None:
        """Runs on a backward pass, whichever loop drives it: what was fitted to the earlier weights is now void."""
        self.config.clear_calibration()
        if labels is not None:
            # `pipeline` needs it to choose between softmax and sigmoid.
            self.config.problem_type = problem_type_of(self.config, labels)


BertBlendModel.register_for_auto_class("AutoModel")
BertBlendForSequenceClassification.register_for_auto_class("AutoModelForSequenceClassification")
