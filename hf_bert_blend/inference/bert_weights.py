"""A `blend` model with BERT's layers as plain arrays, for the passes that need no torch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..base.records import SavedConfig

_KINDS = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet")
_BERT_PARTS = ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")
_MPNET_PARTS = ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm")
FURTHEST = 128  # MPNet tells no greater distances apart


class Affine(NamedTuple):
    weight: np.ndarray  # [inputs, outputs] for a linear layer, and [hidden] for a layer norm
    bias: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values @ self.weight + self.bias

    def rescaled(self, scale: np.ndarray | float, shift: np.ndarray | float = 0) -> "Affine":
        """Return the layer that gives `scale * outputs + shift`."""
        return Affine(self.weight * scale, self.bias * scale + shift)


class Layer(NamedTuple):
    query: Affine
    key: Affine
    value: Affine
    attended: Affine
    first_norm: Affine
    inner: Affine
    output: Affine
    second_norm: Affine


class CueWeights(NamedTuple):
    layer: int  # counted from 1
    centre: np.ndarray
    gain: np.ndarray
    directions: np.ndarray
    usual: np.ndarray
    classifier: np.ndarray  # [cues, labels]


class BertWeights(NamedTuple):
    words: np.ndarray
    positions: np.ndarray
    types: np.ndarray | None
    padding_id: int | None  # where positions count from just after it, and skip it
    norm: Affine
    layers: list[Layer]
    heads: int
    epsilon: float
    distances: np.ndarray | None  # MPNet's bias, as [heads, a key's place less the query's + FURTHEST]
    pooled: int  # which of a layer's two vectors is the text's embedding
    centre: np.ndarray
    gain: np.ndarray
    classifier: Affine  # its weight is [layers, 2 * hidden, labels]
    cues: CueWeights | None
    scale: float  # of the logits, and their
    shift: float


def has_plain_layers(config: SavedConfig) -> bool:
    """Tell whether our own numpy and ONNX code can run this model, without transformers."""
    encoder = config.get("text_config", {})
    return (
        config.get("head") == "blend"
        and not config.get("standardise")
        and config.get("max_windows", 1) == 1
        and encoder.get("model_type") in _KINDS
        and encoder.get("hidden_act") == "gelu"
        and not (encoder.get("is_decoder") or config.get("reads_last_token"))
    )


def _by_distance(buckets: np.ndarray) -> np.ndarray:
    """Expand MPNet's bias. Each direction has 16 buckets: one for each distance under 8, and two for each doubling."""
    distance = np.arange(-FURTHEST, FURTHEST + 1)
    far = 8 + (2 * np.log2(np.maximum(np.abs(distance), 8) / 8)).astype(int)
    return buckets[np.minimum(np.abs(distance), far).clip(max=15) + 16 * (distance > 0)].T


def bert_weights(config: SavedConfig, tensors: Mapping[str, np.ndarray]) -> BertWeights:
    """Arrange a plain model's weights by layer."""

    def affine(name: str) -> Affine:
        return Affine(tensors[f"{name}.weight"].T, tensors[f"{name}.bias"])

    encoder = config["text_config"]
    embeddings = "model.encoder.embeddings"
    stack = "model.encoder.encoder"
    kind = encoder["model_type"]
    depth = encoder["num_hidden_layers"]
    parts = [f"attention.{part}" for part in (_MPNET_PARTS if kind == "mpnet" else _BERT_PARTS)]
    parts += ["intermediate.dense", "output.dense", "output.LayerNorm"]
    last = affine("classifier")
    width = tensors["model.head.centre"].size
    order = np.arange(width).reshape(depth, 2, -1)
    if config.get("pools_by_cls"):  # the head has the last layer's two vectors swapped
        order[-1] = order[-1, ::-1].copy()
    cues = None
    if layer := config.get("cue_layer"):
        centre, gain, directions, usual = (tensors[f"model.head.cues.{name}"] for name in CueWeights._fields[1:-1])
        cues = CueWeights(layer, centre, gain, directions, usual, last.weight[width:])
    is_regression = config.get("problem_type") == "regression"
    return BertWeights(
        words=tensors[f"{embeddings}.word_embeddings.weight"],
        positions=tensors[f"{embeddings}.position_embeddings.weight"],
        types=tensors.get(f"{embeddings}.token_type_embeddings.weight"),
        padding_id=None if kind == "bert" else 1 if kind == "mpnet" else encoder["pad_token_id"],
        norm=affine(f"{embeddings}.LayerNorm"),
        layers=[Layer(*(affine(f"{stack}.layer.{index}.{part}") for part in parts)) for index in range(depth)],
        heads=encoder["num_attention_heads"],
        epsilon=encoder["layer_norm_eps"],
        distances=_by_distance(tensors[f"{stack}.relative_attention_bias.weight"]) if kind == "mpnet" else None,
        pooled=0 if config.get("pools_by_cls") else 1,
        centre=tensors["model.head.centre"].take(order),
        gain=tensors["model.head.gain"].take(order),
        classifier=Affine(last.weight[order.reshape(depth, -1)], last.bias),
        cues=cues,
        scale=config.get("target_scale", 1.0) if is_regression else 1 / config.get("temperature", 1.0),
        shift=config.get("target_mean", 0.0) if is_regression else 0.0,
    )
