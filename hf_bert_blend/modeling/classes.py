"""The installed model classes: the remote code with its fast paths."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .layer_taps import add_taps, tapped
from .remote import modeling_bert_blend as remote
from .remote.configuration_bert_blend import BertBlendConfig
from .remote.heads import BlendHead, Reading, normalised, stacked, summarise
from .saving import Saving
from .starting import Starting
from .unpadded import has_bert_layers, is_observed, read_unpadded


def _is_being_traced() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


class BertBlendModel(Starting, Saving, remote.BertBlendModel):
    """The encoder and the head, without the output layer. `pooler_output` holds the head's features."""

    _keys_to_ignore_on_load_unexpected = [r"^classifier\.", r"^novelty\."]
    lower_states: Any = None  # a `LowerStates`, only while the upper layers alone are trained
    skips_attention_dropout = False  # which makes the unpadded pass faster. Our trainer sets it

    def __init__(self, config: BertBlendConfig) -> None:
        super().__init__(config)
        self._has_taps = add_taps(self.encoder)

    def cut(self, inputs: dict[str, Tensor], limit: int | None = None) -> dict[str, Tensor]:
        mask = inputs["attention_mask"]
        # On a GPU, looking at the mask would cost more than the cut does.
        if _is_being_traced() or not mask.is_cpu or mask.shape[1] > (limit or self.config.max_seq_length):
            return super().cut(inputs, limit)
        return inputs if (mask[:, 1:] <= mask[:, :-1]).all() else super().cut(inputs, limit)

    def read_window(self, **given: Tensor | None) -> Reading:
        """Read one window by the cheapest route: unpadded, through the layers' taps, or as the remote code does."""
        if _is_being_traced():
            return super().read_window(**given)
        is_checkpointing = self.training and any(getattr(part, "gradient_checkpointing", 0) for part in self.modules())
        can_unpad = self.device.type == "cpu" and has_bert_layers(self.encoder) and not is_checkpointing
        if can_unpad and not is_observed(self.encoder):
            return read_unpadded(
                self.encoder,
                self.fitted(**given),
                self.head.reads_only_cls,
                self.lower_states,
                self.config.cue_layer,
                self.skips_attention_dropout,
            )
        if is_checkpointing or not self._has_taps or self.config.cue_layer:
            return super().read_window(**given)
        inputs = self.fitted(**given)
        last_token = self.config.reads_last_token
        mask = inputs["attention_mask"] != 0
        with tapped(mask, last_token) as summaries:
            tokens = self.encode(inputs).last_hidden_state
        return Reading(stacked([*summaries[1:], summarise(tokens, mask, last_token)]), tokens, mask)


class BertBlendForSequenceClassification(Starting, Saving, remote.BertBlendForSequenceClassification):
    """Single-label and multi-label classification, and regression, with the head that `config.head` names."""

    base_class = BertBlendModel
    classifier: Any  # an `OutputLayer`, or peft's wrapper of one
    has_new_tokens = False  # their embeddings are random, so the trainer must not freeze the table

    def resize_token_embeddings(self, *args: object, **kwargs: object) -> torch.nn.Embedding:
        before = self.get_input_embeddings().num_embeddings
        table = super().resize_token_embeddings(*args, **kwargs)
        self.has_new_tokens |= table.num_embeddings > before
        return table

    def stop_standardising(self) -> None:
        """Make a `blend` head a fixed centre and gain and a plain linear layer, all of which the caller then sets."""
        if self.config.standardise:
            self.config.standardise = False
            head = BlendHead(self.config).apply(self._init_weights)
            self.model.head = head.to(self.classifier.weight).train(self.training)
            for module in list(self.classifier.modules()):  # peft keeps two copies
                if "standardiser" in dict(module.named_children()):
                    module.standardiser = module.targets = None
                    module.dropout.p = self.config.head_dropout

    @torch.no_grad()
    def fold_statistics(self) -> None:
        """Give a standardised `blend` head the same scores from a plain linear layer, which exports can read."""
        if self.config.standardise and self.config.head == "blend":
            layer = self.classifier
            statistics = {"centre": layer.standardiser.mean, "gain": layer.standardiser.gain()}
            for parameter, values in zip((layer.weight, layer.bias), layer.scaled(), strict=True):
                parameter.copy_(values)
            self.stop_standardising()
            self.model.head.load_state_dict(statistics)
            self._samples = None  # the calibration still holds

    @torch.no_grad()
    def add_label(self, name: str) -> None:
        """Add a last label that has learnt nothing. The other labels' logits stay as they are."""
        config, layer = self.config, self.classifier
        row = layer.weight.mean(0, keepdim=True)
        if layer.targets is not None:  # a standardised layer is divided by its weights' root mean square
            row.fill_(layer.weight.square().mean().sqrt())
            for statistic, value in (("mean", 0), ("deviation", 1)):
                setattr(layer.targets, statistic, F.pad(getattr(layer.targets, statistic), (0, 1), value=value))
        bias = torch.cat([layer.bias, layer.bias.mean(0, keepdim=True)])
        self.set_labels(
            [*(config.id2label[index] for index in range(config.num_labels)), name],
            torch.cat([layer.weight, row]),
            bias,
        )

    def set_labels(self, names: list[str], weight: Tensor, bias: Tensor) -> None:
        """Give the output layer more labels and other weights, while the calibration stays."""
        config, layer = self.config, self.classifier
        layer.weight, layer.bias = (
            torch.nn.Parameter(values.to(layer.weight).contiguous()) for values in (weight, bias)
        )
        added = len(names) - config.num_labels
        config.id2label = dict(enumerate(names))
        config.class_weights = config.class_weights and [*config.class_weights, *[1.0] * added]
        config.label_thresholds = config.label_thresholds and [*config.label_thresholds, *[0.5] * added]
        config.complete()
        self.num_labels = layer.out_features = config.num_labels
        self._samples = None

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Load weights that may have had a warm start. Trainer resumes without their config, which would say so."""
        if "model.head.centre" in state_dict and self.config.head == "blend":
            self.stop_standardising()
        return super().load_state_dict(state_dict, *args, **kwargs)

    def layer_shares(self, features: Tensor) -> Tensor:
        """Split a `blend` head's logits into [batch, layers, labels] of terms. Cues count in their layer."""
        config = self.config
        depth = config.num_hidden_layers
        width = self.model.head.width - config.num_cues
        weights = self.classifier.weight[:, :width]
        if config.standardise:
            features = self.classifier.standardiser(features, learns=False).flatten(1)
            weights = self.classifier.scaled()[0]
        weights = weights.reshape(self.num_labels, depth, -1).permute(1, 2, 0)
        shares = (features[:, :width].reshape(-1, depth, weights.shape[1]).transpose(0, 1) @ weights).transpose(0, 1)
        if not config.num_cues:
            return shares
        cues = F.linear(features[:, width:], self.classifier.weight[:, width:])
        return shares + F.pad(cues[:, None], (0, 0, config.cue_layer - 1, depth - config.cue_layer))

    def output_of(self, reading: Reading, name: str) -> Tensor:
        """Compute a backend's output: `logits`, `layer_shares`, `embeddings` or the normalised `layers`."""
        if name == "layers":
            return normalised(reading.layers, self.config.pools_by_cls)
        if name == "embeddings":
            return F.normalize(self.embedding_of(reading), dim=-1)
        return self.logits_of(reading) if name == "logits" else self.layer_shares(self.model.head(reading))
