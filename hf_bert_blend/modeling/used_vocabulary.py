"""Training only the vocabulary rows that the data uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel


class UsedRows(nn.Module):
    """Stands in for an embedding table. It saves and loads as the whole table, so checkpoints stay standard."""

    ids: Tensor
    slots: Tensor

    def __init__(self, table: nn.Embedding, used: Tensor) -> None:
        super().__init__()
        used = used.to(table.weight.device).clone()
        if table.padding_idx is not None:
            used[table.padding_idx] = False
        self.num_embeddings, self.embedding_dim = table.weight.shape
        self.register_buffer("ids", used.nonzero()[:, 0], persistent=False)
        self.register_buffer("slots", torch.where(used, used.cumsum(0) - 1, -1), persistent=False)
        self.weight = nn.Parameter(table.weight.detach(), requires_grad=False)
        self.rows = nn.Parameter(self.weight[self.ids])

    def forward(self, input_ids: Tensor) -> Tensor:
        slots = self.slots[input_ids]
        trained = F.embedding(slots.clamp(min=0), self.rows)
        return torch.where(slots[..., None] >= 0, trained, F.embedding(input_ids, self.weight))

    @torch.no_grad()
    def write_back(self) -> None:
        self.weight[self.ids] = self.rows

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        self.write_back()
        destination[f"{prefix}weight"] = self.weight if keep_vars else self.weight.detach()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (whole := state_dict.get(f"{prefix}weight")) is not None:
            state_dict[f"{prefix}rows"] = whole[self.ids.to(whole.device)]
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


@contextmanager
def only_used_rows(model: PreTrainedModel, used: Tensor) -> Iterator[None]:
    """Within the block, only the embeddings of the tokens that are flagged in [vocabulary] are trained."""
    table = model.get_input_embeddings()
    if type(table) is not nn.Embedding or not table.weight.requires_grad:
        yield
        return
    stand_in = UsedRows(table, used)
    model.set_input_embeddings(stand_in)
    try:
        yield
    finally:
        stand_in.write_back()
        table.weight.data = stand_in.weight.data
        model.set_input_embeddings(table)
