"""Every layer's summary of each text, from an encoder that is left as it is."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor

from ..base.devices import current_device
from ..base.progress import tracking
from ..base.texts import Text
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from . import feature_cache as cache
from .initial_model import InitialModel, initial_model
from .settings import FitSettings

_STEP_ROWS = 256
_TIMED_ROWS = 64
_TIMED_CHARACTERS = 6000


class FrozenEncoder:
    """Gives a model's features for a linear probe, through the feature cache."""

    def __init__(self, initial: InitialModel) -> None:
        self.predictor = Predictor.from_model(initial.model, initial.tokenizer)
        self.config = initial.model.config
        self.bytes = sum(weight.nbytes for weight in initial.model.parameters())
        self._rate = 0.0
        # By its weights and not its name, since a folder or a repo can change.
        digest = hashlib.blake2b(repr((self.config.prefix_ids, self.config.reads_last_token)).encode())
        digest.update(b"CLS last" * self.config.pools_by_cls)
        for weight in initial.model.model.encoder.parameters():
            digest.update(weight.detach().flatten()[:: max(weight.numel() // 1021, 1)].float().cpu().numpy().tobytes())
        self._identity = digest.digest()

    @classmethod
    def load(cls, name: str, rows: LabelledRows, settings: FitSettings) -> "FrozenEncoder":
        """Load the encoder `name` on the job's device, with the maximum length that `rows` call for."""
        initial = initial_model(name, rows, replace(settings, head="blend"))
        initial.model.to(current_device())
        return cls(initial)

    def keys(self, texts: Sequence[Text]) -> list[bytes]:
        """Return each text's key in the cache. The maximum length counts only for a text that it cuts."""
        limit = self.config.max_seq_length
        windows = self.config.max_windows

        def described(row: Encoding) -> str:
            tokens = repr((row.ids, row.type_ids, min(len(row), limit)))
            return f"{tokens} in {windows}" if windows > 1 and len(row) > limit else tokens

        encode = self.predictor.encoder.encode
        steps = (encode(texts[start : start + _STEP_ROWS]) for start in range(0, len(texts), _STEP_ROWS))
        rows = (described(row).encode() for step in steps for row in step)
        return [hashlib.blake2b(row, digest_size=16, key=self._identity).digest() for row in rows]

    def layers(self, texts: Sequence[Text], title: str | None = None) -> Tensor:
        """Return the normalised [texts, layers, 2, hidden], in half precision whether or not they were cached.

        With a `title`, the progress is reported.
        """
        keys = self.keys(texts)
        is_known = np.zeros(len(texts), dtype=bool)
        layers = np.empty((len(texts), self.config.num_hidden_layers, 2, self.config.hidden_size), np.float16)
        for place, value in cache.recall(keys):
            layers[place] = np.frombuffer(value, np.float16).reshape(layers.shape[1:])
            is_known[place] = True
        # Neighbours in length waste less on padding, and steps in random order let the time left be estimated.
        new = sorted(np.flatnonzero(~is_known).tolist(), key=lambda place: len(str(texts[place])))
        began = time.perf_counter()
        if new:
            with tracking(title, len(new), "texts") if title else nullcontext(lambda _: None) as advance:
                for start in np.random.default_rng(0).permutation(range(0, len(new), _STEP_ROWS)):
                    step = new[start : start + _STEP_ROWS]
                    layers[step] = self.predictor.logits([texts[place] for place in step], "layers")
                    cache.remember({keys[place]: layers[place].tobytes() for place in step})
                    advance(len(step))
        if len(new) >= _TIMED_ROWS:
            self._rate = self._rate or len(new) / (time.perf_counter() - began)
        return torch.from_numpy(layers)

    def texts_per_second(self, texts: Sequence[Text]) -> float:
        """Return the rate of its first reading or, where the cache held those texts, of reading a few again."""
        if self._rate:
            return self._rate
        sizes = np.cumsum([len(str(text)) for text in texts[:_TIMED_ROWS]])
        some = texts[: max(int((sizes <= _TIMED_CHARACTERS).sum()), 2)]
        began = time.perf_counter()
        self.predictor.logits(some, "layers")
        return len(some) / (time.perf_counter() - began)
