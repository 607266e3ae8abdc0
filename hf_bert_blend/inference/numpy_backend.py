"""A pass in numpy, which answers a small file in less time than torch and transformers take to import."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..base.records import SavedConfig
from ..io.storage.folder import WEIGHTS
from .backends import Batch, Batches
from .bert_weights import FURTHEST, Affine, CueWeights, Layer, bert_weights, has_plain_layers

# In tokens times layers times the squared width: 3,000 tokens of a base-size encoder. It is an estimate, from the
# arithmetic, of what numpy can do before torch would have been imported.
_MOST_WORK = 3000 * 12 * 768**2


def is_torch_imported() -> bool:
    return sys.modules.get("torch") is not None


def _normalised(values: np.ndarray, epsilon: float) -> np.ndarray:
    return (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + epsilon)


def _cue_logits(states: np.ndarray, cues: CueWeights) -> np.ndarray:
    tokens = (states - cues.centre) * cues.gain
    cosines = tokens @ cues.directions / np.linalg.norm(tokens, axis=-1, keepdims=True).clip(min=1e-12)
    return (cosines.max(1) - cues.usual) @ cues.classifier


class NumpyBackend:
    """Runs a plain model on texts of one length at a time, so it has no padding."""

    batch_tokens = 512
    spare_tokens = 0.0

    def __init__(self, config: SavedConfig, tensors: dict[str, np.ndarray]) -> None:
        self.weights = bert_weights(config, tensors)
        self.prefix = config.get("prefix_ids") or []
        self._tokens_left = _MOST_WORK / (len(self.weights.layers) * self.weights.words.shape[1] ** 2)
        self._limit, self._separator = config["max_seq_length"], config.get("separator_id")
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

    def takes(self, lengths: np.ndarray) -> bool:
        """Count texts of so many tokens against its budget, and say whether it should run them.

        If not, it lets go of its weights, so that they are not in memory twice, and never runs again.
        """
        self._tokens_left -= lengths.clip(max=self._limit).sum()
        if self._tokens_left < 0:
            vars(self).pop("weights", None)
        return bool(self._tokens_left >= 0)

    def _norm(self, values: np.ndarray, norm: Affine) -> np.ndarray:
        return _normalised(values, self.weights.epsilon) * norm.weight + norm.bias

    def _kept(self, ids: np.ndarray) -> np.ndarray:
        """Return the places that `keep_start_and_end` keeps of a row that is too long."""
        separators = np.flatnonzero(ids == self._separator)
        first, second = np.split(np.arange(len(ids)), [separators[0] + 1 if len(separators) else len(ids)])
        first_room = min(len(first), max(self._limit - len(second), self._limit // 2))
        parts = (first, first_room), (second, self._limit - first_room)
        return np.concatenate([np.delete(part, room // 2 + np.arange(len(part) - room)) for part, room in parts])

    def _cut(self, batch: Batch) -> Batch:
        if batch["input_ids"].shape[1] <= self._limit:
            return batch
        rows = zip(batch["input_ids"], batch["attention_mask"], strict=True)
        places = np.array([self._kept(ids[mask > 0]) for ids, mask in rows])
        return {name: np.take_along_axis(values, places, 1) for name, values in batch.items()}

    def _embedded(self, batch: Batch) -> np.ndarray:
        weights = self.weights
        after_first = [1] * len(self.prefix)
        ids = np.insert(batch["input_ids"], after_first, self.prefix, axis=1)
        places = np.arange(ids.shape[1])
        if weights.padding_id is not None:
            places = (ids != weights.padding_id).cumsum(1) * (ids != weights.padding_id) + weights.padding_id
        states = weights.words[ids] + weights.positions[places]
        if weights.types is not None:
            types = batch.get("token_type_ids", 0 * batch["input_ids"])
            states += weights.types[np.insert(types, after_first, 0, axis=1)]
        return self._norm(states, weights.norm)

    def _through(self, layer: Layer, states: np.ndarray) -> np.ndarray:
        """Take [rows, tokens, hidden] through a layer."""
        from scipy.special import ndtr

        weights = self.weights
        rows, length, hidden = states.shape
        states = states.reshape(-1, hidden)  # or numpy would multiply row by row
        query, key, value = (  # [rows, heads, tokens, width]
            part(states).reshape(rows, length, weights.heads, -1).swapaxes(1, 2) for part in layer[:3]
        )
        scores = query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1])
        if weights.distances is not None:
            places = np.arange(length)
            scores += weights.distances[:, (places - places[:, None]).clip(-FURTHEST, FURTHEST) + FURTHEST]
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        context = (shares @ value / shares.sum(-1, keepdims=True)).swapaxes(1, 2).reshape(states.shape)
        states = self._norm(states + layer.attended(context), layer.first_norm)
        inner = layer.inner(states)
        inner *= ndtr(inner)  # which is GELU
        return self._norm(states + layer.output(inner), layer.second_norm).reshape(rows, length, hidden)

    def _run_one(self, batch: Batch, outputs: Sequence[str]) -> list[np.ndarray]:
        weights = self.weights
        states = self._embedded(self._cut(batch))
        rows, depth = len(states), len(weights.layers)
        summaries = np.empty((rows, depth, 2, states.shape[-1]), np.float32)
        shares = np.zeros((rows, depth, len(weights.classifier.bias)), np.float32)
        for index, layer in enumerate(weights.layers):
            states = self._through(layer, states)
            if weights.cues and index + 1 == weights.cues.layer:
                shares[:, index] = _cue_logits(states, weights.cues)
            summaries[:, index] = np.stack([states[:, 0], states.mean(1)], 1)
        features = (_normalised(summaries, 1e-5) - weights.centre) * weights.gain
        shares += (features.reshape(rows, depth, -1).swapaxes(0, 1) @ weights.classifier.weight).swapaxes(0, 1)
        embeddings = summaries[:, -1, weights.pooled]
        results = {
            "logits": (shares.sum(1) + weights.classifier.bias) * weights.scale + weights.shift,
            "embeddings": embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True),
            "layer_shares": shares,
        }
        return [results[name] for name in outputs]

    def run(self, batches: Batches, outputs: Sequence[str]) -> list[list[np.ndarray]]:
        return [self._run_one(batch(), outputs) for batch in batches]
