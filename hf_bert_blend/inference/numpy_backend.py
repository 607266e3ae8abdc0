"""A pass in numpy, which answers a few short texts in less time than torch and transformers take to import."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..base.records import SavedConfig
from ..io.storage.folder import WEIGHTS
from .backends import Batch, Batches
from .bert_weights import FURTHEST, Affine, CueWeights, Layer, bert_weights, has_plain_layers

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _normalised(values: np.ndarray, epsilon: float) -> np.ndarray:
    return (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + epsilon)


def _cue_logits(states: np.ndarray, cues: CueWeights) -> np.ndarray:
    tokens = (states - cues.centre) * cues.gain
    cosines = tokens @ cues.directions / np.linalg.norm(tokens, axis=1, keepdims=True).clip(min=1e-12)
    return (cosines.max(0) - cues.usual) @ cues.classifier


class NumpyBackend:
    """Runs a plain model on one text at a time, so it has no padding, and it cannot cut a long one."""

    batch_tokens = 1
    spare_tokens = 0.0

    def __init__(self, config: SavedConfig, tensors: dict[str, np.ndarray]) -> None:
        self.weights = bert_weights(config, tensors)
        self.prefix = config.get("prefix_ids") or []
        self.novelty = {name.partition(".")[2]: tensors[name] for name in tensors if name.startswith("novelty.")}

    @classmethod
    def load(cls, folder: Path, config: SavedConfig) -> "NumpyBackend | None":
        """Load a folder, or return None if it cannot. torch then reads the folder, or says what is wrong with it."""
        try:
            tensors = load_file(folder / WEIGHTS) if has_plain_layers(config) else {}
            is_fp32 = {tensor.dtype for tensor in tensors.values()} == {np.dtype(np.float32)}
            last = tensors["classifier.weight"]
            sample = config.get("weight_sample")
            labels = len(config.get("id2label") or ()) or 2  # transformers does not save its default pair
            fits_config = len(last) == labels and (not sample or sample[0] == last[0, 0])
            return cls(config, tensors) if is_fp32 and fits_config else None
        except (OSError, SafetensorError, KeyError, TypeError, ValueError):
            return None

    def _norm(self, values: np.ndarray, norm: Affine) -> np.ndarray:
        return _normalised(values, self.weights.epsilon) * norm.weight + norm.bias

    def _embedded(self, batch: Batch) -> np.ndarray:
        weights = self.weights
        ids = np.insert(batch["input_ids"][0], 1, self.prefix)
        places = np.arange(len(ids))
        if weights.padding_id is not None:
            places = (ids != weights.padding_id).cumsum() * (ids != weights.padding_id) + weights.padding_id
        states = weights.words[ids] + weights.positions[places]
        if weights.types is not None:
            types = batch.get("token_type_ids", 0 * batch["input_ids"])[0]
            states += weights.types[np.insert(types, 1, [0] * len(self.prefix))]
        return self._norm(states, weights.norm)

    def _through(self, layer: Layer, states: np.ndarray) -> np.ndarray:
        weights = self.weights
        places = np.arange(len(states))
        query, key, value = (  # [heads, tokens, width]
            part(states).reshape(len(states), weights.heads, -1).swapaxes(0, 1) for part in layer[:3]
        )
        scores = query @ key.swapaxes(1, 2) / math.sqrt(query.shape[-1])
        if weights.distances is not None:
            scores += weights.distances[:, (places - places[:, None]).clip(-FURTHEST, FURTHEST) + FURTHEST]
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        context = (shares @ value / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(states.shape)
        states = self._norm(states + layer.attended(context), layer.first_norm)
        inner = layer.inner(states)
        inner *= (1 + _erf(inner / math.sqrt(2))) / 2
        return self._norm(states + layer.output(inner), layer.second_norm)

    def _run_one(self, batch: Batch, outputs: Sequence[str]) -> list[np.ndarray]:
        weights = self.weights
        states = self._embedded(batch)
        summaries = []
        shares = np.zeros((len(weights.layers), len(weights.classifier.bias)), np.float32)
        for depth, layer in enumerate(weights.layers, 1):
            states = self._through(layer, states)
            if weights.cues and depth == weights.cues.layer:
                shares[depth - 1] = _cue_logits(states, weights.cues)
            summaries.append([states[0], states.mean(0)])
        features = (_normalised(np.array(summaries), 1e-5) - weights.centre) * weights.gain
        shares += (features.reshape(len(features), 1, -1) @ weights.classifier.weight)[:, 0]
        embedding = summaries[-1][weights.pooled]
        results = {
            "logits": (shares.sum(0) + weights.classifier.bias) * weights.scale + weights.shift,
            "embeddings": embedding / np.linalg.norm(embedding),
            "layer_shares": shares,
        }
        return [results[name][None] for name in outputs]

    def run(self, batches: Batches, outputs: Sequence[str]) -> list[list[np.ndarray]]:
        return [self._run_one(batch(), outputs) for batch in batches]
