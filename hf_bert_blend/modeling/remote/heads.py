"""The heads. Each turns a `Reading` of the encoder into features for the output layer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PretrainedConfig


class Reading(NamedTuple):
    """All that any head takes from the encoder."""

    layers: Tensor  # [batch, layers, 2, hidden]: each layer's CLS vector, and its mean over real tokens
    tokens: Tensor  # [batch, tokens, hidden]: the last layer
    mask: Tensor  # [batch, tokens]: true for real tokens
    cue_tokens: Tensor | None = None  # [batch, tokens, hidden]: the config's `cue_layer`, where it has one


def summarise(states: Tensor, mask: Tensor, last_token: bool) -> Tensor:
    """Reduce one layer's [batch, tokens, hidden] to [batch, 2, hidden]: its CLS vector and its token mean."""
    mask = mask.to(states.device)
    lengths = mask.sum(1, keepdim=True).clamp(min=1)
    last = (lengths - 1)[:, :, None].expand(-1, -1, states.shape[-1])
    mean = (states * (mask / lengths).to(states.dtype)[:, :, None]).sum(1)
    return torch.stack([states.gather(1, last)[:, 0] if last_token else states[:, 0], mean], dim=1)


def stacked(summaries: list[Tensor]) -> Tensor:
    """Stack the layers' summaries, which may be on several devices, as [batch, layers, 2, hidden]."""
    return torch.stack([summary.to(summaries[-1].device) for summary in summaries], dim=1)


def normalised(layers: Tensor, pools_by_cls: bool = False) -> Tensor:
    """Put each vector at one scale, since ModernBERT's inner layers are far larger than its last.

    The very last vector is always the encoder's own embedding of the text, so `pools_by_cls` swaps the last two.
    """
    if pools_by_cls:
        layers = torch.cat([layers[:, :-1], layers[:, -1:].flip(2)], 1)
    return F.layer_norm(layers, (int(layers.shape[-1]),))


class Head(nn.Module):
    """Made from the config. Its `forward` turns a `Reading` into [batch, width] of features for the output layer."""

    width: int
    reads_only_cls = False  # if so, the fast path skips the last layer's other tokens, and CLS is the text's embedding


class LayersHead(Head):
    """Every layer's CLS vector and, for `blend`, its token mean. A standardised output layer does the rest."""

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        self.reads_only_cls = config.head == "blend_cnn"
        self.pools_by_cls = config.pools_by_cls
        self.width = config.num_hidden_layers * (1 if self.reads_only_cls else 2) * config.hidden_size

    def forward(self, reading: Reading) -> Tensor:
        if self.reads_only_cls:
            return normalised(reading.layers[:, :, :1]).flatten(1)
        return normalised(reading.layers, self.pools_by_cls).flatten(1)


class PoolerHead(Head):
    reads_only_cls = True

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        self.width = config.hidden_size
        self.dense = nn.Linear(self.width, self.width)

    def forward(self, reading: Reading) -> Tensor:
        return self.dense(reading.layers[:, -1, 0]).tanh()


class _CnnHead(Head):
    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        self.width = config.num_filters * len(config.filter_sizes)
        self.filters = nn.ModuleList(
            nn.Conv1d(config.hidden_size, config.num_filters, size) for size in config.filter_sizes
        )


class ArticleCnnHead(_CnnHead):
    """The article's head: filters over the CLS vectors of neighbouring layers."""

    reads_only_cls = True

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config)
        # A filter taller than the encoder still gets one position.
        self.padding = [max(size - config.num_hidden_layers, 0) for size in config.filter_sizes]

    def forward(self, reading: Reading) -> Tensor:
        cls = reading.layers[:, :, 0].transpose(1, 2)  # [batch, hidden, layers]
        maps = [conv(F.pad(cls, (0, pad))) for conv, pad in zip(self.filters, self.padding, strict=True)]
        return torch.cat([feature_map.relu().amax(-1) for feature_map in maps], dim=-1)


class TextCnnHead(_CnnHead):
    """Kim (2014): filters over neighbouring tokens. A window starts at each real token, and sees zeros past the end."""

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__(config)
        self.padding = [size - 1 for size in config.filter_sizes]

    def forward(self, reading: Reading) -> Tensor:
        mask = reading.mask[:, None].to(reading.tokens)
        tokens = reading.tokens.transpose(1, 2) * mask  # [batch, hidden, tokens]
        maps = [conv(F.pad(tokens, (0, pad))) for conv, pad in zip(self.filters, self.padding, strict=True)]
        return torch.cat([(feature_map.relu() * mask).amax(-1) for feature_map in maps], dim=-1)


class Cues(nn.Module):
    """How like each cue the text's nearest token is. A mean over tokens would drown the one word that decides."""

    centre: Tensor
    gain: Tensor
    directions: Tensor
    usual: Tensor

    def __init__(self, count: int, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.empty(hidden_size))
        self.register_buffer("gain", torch.empty(hidden_size))
        self.register_buffer("directions", torch.empty(hidden_size, count))
        self.register_buffer("usual", torch.empty(count))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return each cue's likeness to its nearest token, as [batch, cues]."""
        # With a batch axis on the directions, an int8 export leaves this product as it is.
        cosines = F.normalize((tokens - self.centre) * self.gain, dim=-1) @ self.directions[None]
        return cosines.masked_fill(~mask[:, :, None].to(cosines.device), -1).amax(1) - self.usual


class BlendHead(Head):
    """Every layer's CLS vector and token mean, centred and weighted by a warm start, and then any cues."""

    centre: Tensor
    gain: Tensor

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        shape = (config.num_hidden_layers, 2, config.hidden_size)
        self.pools_by_cls = config.pools_by_cls
        self.width = shape[0] * shape[1] * shape[2] + config.num_cues
        self.register_buffer("centre", torch.empty(shape))
        self.register_buffer("gain", torch.empty(shape))
        self.cues = Cues(config.num_cues, config.hidden_size) if config.num_cues else None

    def forward(self, reading: Reading) -> Tensor:
        features = ((normalised(reading.layers, self.pools_by_cls) - self.centre) * self.gain).flatten(1)
        return torch.cat([features, self.cues(reading.cue_tokens, reading.mask)], 1) if self.cues else features


# Each head without standardising, as a warm start or an earlier format leaves it. With it, the head is a `LayersHead`.
HEAD_CLASSES: dict[str, type[Head]] = {
    "blend": BlendHead,
    "pooler": PoolerHead,
    "blend_cnn": ArticleCnnHead,
    "text_cnn": TextCnnHead,
    "article_cnn": ArticleCnnHead,
}


def head_for(config: PretrainedConfig) -> Head:
    return (LayersHead if config.standardise else HEAD_CLASSES[config.head])(config)
