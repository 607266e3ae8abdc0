"""Encoding a project's texts in the background, while its first ones are being answered."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import torch
from torch import Tensor

from ..auto.candidates import script_of, small_encoder
from ..auto.frozen_features import FrozenEncoder
from ..auto.initial_model import initial_model
from ..auto.settings import FitSettings
from ..auto.zero_shot import encoder_in_reach
from ..base.devices import current_device
from ..base.errors import BertBlendError
from ..base.quiet import quiet_libraries
from ..io.reading import read_dataset
from .herding import POOL_ROWS
from .space import Space

_FIRST_SPACE_ROWS = 128
_MAX_LENGTH = 256
# A search or a new label's name waits for the step that is running.
_STEP_ROWS = 64
_STEP_CHARACTERS = 8000
_LIVE_LAYERS = (1, 2, 5)  # counted from the top. Lower layers tell a question's form from its topic


def default_encoder(texts: Sequence[str]) -> str:
    """Choose by language. On Chinese news, the Chinese BERT is 12 points ahead of the multilingual sentence encoder."""
    return small_encoder("zh") if script_of(texts) == "zh" else encoder_in_reach([*texts], "normal")


class Reader:
    """One thread owns the encoder. Features go through the feature cache, which `train` and a later sitting read."""

    def __init__(self, texts: Sequence[str], order: Iterable[int], encoder: str | None) -> None:
        self.texts = texts
        self.space: Space | None = None
        self.count = 0
        self.source = encoder  # once it is known
        self.pool_size = min(POOL_ROWS, len(texts))
        self.failure: Exception | None = None
        self._waiting = deque(order)
        self._pool: list[int] = []
        self._pool_blocks: list[Tensor] = []
        self._names: dict[str, Future[Tensor]] = {}
        self.paused = threading.Lock()  # whoever holds it has the cores. They must not wait for the encoder meanwhile
        self._moved = threading.Condition()
        self._thread = ThreadPoolExecutor(1, "bert-blend-reader")
        self._encoder = self._thread.submit(self._load, encoder, current_device())
        self._thread.submit(self._step)

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        self._fail(BertBlendError("The project was closed, or given another file, while it was being read."))

    def _load(self, name: str | None, device: torch.device) -> FrozenEncoder:
        sample = [self.texts[index] for index in list(self._waiting)[:500]]
        rows = [{"text": text, "label": label} for text in sample for label in "ab"]  # the head is never used
        with quiet_libraries():
            self.source = name = name or default_encoder(sample)
            initial = initial_model(name, read_dataset(rows), FitSettings(max_length=_MAX_LENGTH), seeds=False)
        for module in initial.model.to(device).modules():
            if "Norm" in type(module).__name__:  # twice a layer. A hook on a matmul would cost it its fast path
                module.register_forward_pre_hook(self._give_way)
        return FrozenEncoder(initial)

    def _give_way(self, *_: object) -> None:
        with self.paused:
            pass

    def _blocks(self, texts: Sequence[str]) -> Tensor:
        layers = self._encoder.result().layers(texts, "Reading")
        return layers[:, [-depth for depth in _LIVE_LAYERS if depth <= layers.shape[1]], 1]

    def _next_step(self) -> list[int]:
        step: list[int] = []
        characters = 0
        most = _STEP_ROWS if self.has_pool else min(_STEP_ROWS, self.pool_size - self.count)
        while self._waiting and len(step) < most and characters < _STEP_CHARACTERS:
            index = self._waiting.popleft()
            if index not in step and not (self.space and self.space.is_read[index]):
                step.append(index)
                characters += min(len(self.texts[index]), 4 * _MAX_LENGTH)
        return step

    def _take(self, step: list[int], blocks: Tensor) -> None:
        if space := self.space:
            space.add(step, blocks)
        if not self.has_pool:
            self._pool += step
            self._pool_blocks.append(blocks)
            # Each space has twice the last one's rows, so all the early ones cost less than the final one.
            if len(self._pool) >= min(2 * len(space.pool) if space else _FIRST_SPACE_ROWS, self.pool_size):
                space = Space(self._pool, torch.cat(self._pool_blocks), len(self.texts))
        with self._moved:
            self.space = space
            self.count += len(step)
            self._moved.notify_all()

    def _step(self) -> None:
        try:
            if step := self._next_step():
                self._take(step, self._blocks([self.texts[index] for index in step]))
                with suppress(RuntimeError):  # the project was closed, or Python is exiting
                    self._thread.submit(self._step)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        with self._moved:
            self.failure = self.failure or error
            self._moved.notify_all()

    @property
    def has_pool(self) -> bool:
        return self.space is not None and len(self.space.pool) == self.pool_size

    def wait(self, count: int = 1) -> Space:
        """Wait until there is a space, and `count` texts are read."""
        with self._moved:
            while not (self.space and self.count >= count):
                if self.failure:
                    raise self.failure
                self._moved.wait()
            return self.space

    def hurry(self, indexes: list[int]) -> None:
        """Read these texts next, unless the pool is still being read."""
        self._waiting.extendleft(indexes if self.has_pool else [])

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return the blocks of any texts, once the step that is running has ended."""
        return self._thread.submit(self._blocks, texts).result()

    def names(self, words: Iterable[str], waits: bool) -> dict[str, Tensor]:
        """Return the [1, layers, hidden] of the names that are ready, and begin the others."""
        for text in (words := list(words)):
            if text not in self._names:
                self._names[text] = self._thread.submit(self._blocks, [text])
        return {text: self._names[text].result() for text in words if waits or self._names[text].done()}
