"""The installed model classes: the remote code with its fast paths."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .from_encoder import Starting
from .layer_taps import add_taps, tapped
from .lower_states import LowerStates
from .remote import modeling_bert_blend as remote
from .remote.configuration_bert_blend import BertBlendConfig
from .remote.heads import BlendHead, Reading, summarise
from .saving import Saving
from .unpadded import has_bert_layers, read_unpadded


def _is_being_traced() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


class BertBlendModel(Starting, Saving, remote.BertBlendModel):
    """The encoder and the head, without the last linear layer. `pooler_output` holds the head's features."""

    _keys_to_ignore_on_load_unexpected = [r"^classifier\.", r"^novelty\."]
    lower_states: LowerStates | None = None  # only while the upper layers alone are trained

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
        """By the cheapest route."""
        if _is_being_traced():
            return super().read_window(**given)
        is_checkpointing = self.training and any(getattr(part, "gradient_checkpointing", 0) for part in self.modules())
        if self.device.type == "cpu" and has_bert_layers(self.encoder) and not is_checkpointing:
            only_cls = self.head.reads_only_cls
            return read_unpadded(self.encoder, self.fitted(**given), only_cls, self.lower_states, self.config.cue_layer)
        if is_checkpointing or not self._has_taps or self.config.cue_layer:
            return super().read_window(**given)
        inputs = self.fitted(**given)
        last_token = self.config.reads_last_token
        mask = inputs["attention_mask"] != 0
        with tapped(mask, last_token) as summaries:
            tokens = self.encode(inputs).last_hidden_state
        return Reading(torch.stack([*summaries[1:], summarise(tokens, mask, last_token)], dim=1), tokens, mask)


class BertBlendForSequenceClassification(Starting, Saving, remote.BertBlendForSequenceClassification):
    """Single-label and multi-label classification, and regression, with the head that `config.head` names."""

    base_class = BertBlendModel
    has_new_tokens = False  # their embeddings are random, so the trainer must not freeze the table

    def resize_token_embeddings(self, *args: object, **kwargs: object) -> torch.nn.Embedding:
        before = self.get_input_embeddings().num_embeddings
        table = super().resize_token_embeddings(*args, **kwargs)
        self.has_new_tokens |= table.num_embeddings > before
        return table

    def layer_shares(self, features: Tensor) -> Tensor:
        """For `blend`: each layer's term of each logit, as [batch, layers, labels]. Cues count in their layer."""
        config = self.config
        depth = config.num_hidden_layers
        width = self.model.head.width - config.num_cues
        weights = self.classifier.weight[:, :width].reshape(self.num_labels, depth, -1).permute(1, 2, 0)
        shares = (features[:, :width].reshape(-1, depth, weights.shape[1]).transpose(0, 1) @ weights).transpose(0, 1)
        if not config.num_cues:
            return shares
        cues = F.linear(features[:, width:], self.classifier.weight[:, width:])
        return shares + F.pad(cues[:, None], (0, 0, config.cue_layer - 1, depth - config.cue_layer))

    def output_of(self, reading: Reading, name: str) -> Tensor:
        """What a backend gives: `logits`, `layer_shares`, `embeddings`, or the normalised `layers` of a frozen pass."""
        head = self.model.head
        if name == "layers":
            return BlendHead.normalised(reading.layers)
        if name == "embeddings":
            return F.normalize(reading.layers[:, -1, 0 if head.reads_only_cls else 1], dim=-1)
        return self.classify(head(reading)) if name == "logits" else self.layer_shares(head(reading))
