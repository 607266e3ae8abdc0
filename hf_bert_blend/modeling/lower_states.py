"""What an encoder's lower layers give for each row, kept while only the upper ones are trained."""

import torch
from torch import Tensor

_MOST_BYTES = 400_000_000  # rows beyond it are read again in each epoch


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

    def recall(self, inputs: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]] | None:
        """Return [real tokens, hidden] and each layer's [batch, 2, hidden], if every row of the batch is known."""
        keys = _keys(inputs)
        if not all(key in self._rows for key in keys):
            return None
        states, summaries = zip(*(self._rows[key] for key in keys), strict=True)
        return torch.cat(states), list(torch.stack(summaries, 1))

    def remember(self, inputs: dict[str, Tensor], states: Tensor, summaries: list[Tensor]) -> None:
        """Keep each row's states and summaries, in the shapes that `recall` returns."""
        lengths = (inputs["attention_mask"] != 0).sum(1).tolist()
        for key, own, layers in zip(_keys(inputs), states.split(lengths), torch.stack(summaries, 1), strict=True):
            if key not in self._rows and self._bytes < _MOST_BYTES:
                self._rows[key] = own.clone(), layers.clone()
                self._bytes += own.nbytes + layers.nbytes
