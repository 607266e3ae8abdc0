"""What an encoder's lower layers give for each row, kept while only the upper ones are trained."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedModel

_MOST_BYTES = 600_000_000  # rows beyond it are read again in each epoch


def _keys(inputs: dict[str, Tensor]) -> list[bytes]:
    mask = inputs["attention_mask"] != 0
    tokens = torch.stack([inputs[name] for name in ("input_ids", "token_type_ids") if name in inputs], -1)
    return [row[real].numpy().tobytes() for row, real in zip(tokens, mask, strict=True)]


class LowerStates:
    """The lowest `depth` layers must neither change nor have dropout for as long as it is used."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._rows: dict[bytes, tuple[Tensor, Tensor]] = {}
        self._bytes = 0

    @property
    def is_empty(self) -> bool:
        return not self._rows

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MOST_BYTES

    @contextmanager
    def used_by(self, model: PreTrainedModel) -> Iterator[None]:
        """Let a model read and add to the states within the block. At a depth of 0 there are none."""
        model.base_model.lower_states = self if self.depth else None
        try:
            yield
        finally:
            model.base_model.lower_states = None

    def recall(self, inputs: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]] | None:
        """Return [real tokens, hidden] and each layer's [batch, 2, hidden], if every row of the batch is known."""
        keys = _keys(inputs)
        if not all(key in self._rows for key in keys):
            return None
        states, summaries = zip(*(self._rows[key] for key in keys), strict=True)
        with torch.autocast("cpu", enabled=False):  # which refuses fp16
            return torch.cat(states).float(), list(torch.stack(summaries, 1).float())

    def remember(self, inputs: dict[str, Tensor], states: Tensor, summaries: list[Tensor]) -> None:
        """Keep each row's states and summaries, in the shapes that `recall` returns."""
        dtype = torch.float16 if torch.is_autocast_enabled("cpu") else states.dtype
        states, stacked = states.to(dtype), torch.stack(summaries, 1).to(dtype)
        lengths = (inputs["attention_mask"] != 0).sum(1).tolist()
        for key, own, layers in zip(_keys(inputs), states.split(lengths), stacked, strict=True):
            if key not in self._rows and not self.is_full:
                self._rows[key] = own.clone(), layers.clone()
                self._bytes += own.nbytes + layers.nbytes
