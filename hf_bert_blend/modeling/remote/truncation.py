"""Windows and head-and-tail truncation (Sun et al. 2019), in tensor operations, so that an export carries them too."""

import torch
from torch import Tensor


def keep_start_and_end(inputs: dict[str, Tensor], limit: int, separator_id: int | None) -> dict[str, Tensor]:
    """Move padding to the right, and drop the middle of a row of over `limit` tokens. A pair shares the room."""
    real = inputs["attention_mask"] != 0
    position = real.long().cumsum(1) - 1
    second = torch.zeros_like(real)
    if separator_id is not None and "input_ids" in inputs:
        separators = (inputs["input_ids"] == separator_id).long()
        second = real & (separators.cumsum(1) - separators > 0)

    second_length = second.long().sum(1, keepdim=True)
    first_length = real.long().sum(1, keepdim=True) - second_length
    first_room = torch.minimum(first_length, (limit - second_length).clamp(min=limit // 2))

    room = torch.where(second, limit - first_room, first_room)
    length = torch.where(second, second_length, first_length)
    position = torch.where(second, position - first_length, position)
    keep = real & ((position < room // 2) | (position >= length - (room - room // 2)))

    column = torch.ones_like(position).cumsum(1)
    # After a slice, the exporter of an older torch would not know the width. torch 2.10 cannot compile `sym_min`.
    kept_columns = torch.arange(min(real.shape[1], limit), device=real.device)
    order = torch.where(keep, column, column + real.shape[1]).argsort(1).index_select(1, kept_columns)
    cut = {"attention_mask": keep.long().gather(1, order)}
    for name, values in inputs.items():
        if name == "position_ids":
            cut[name] = values[:, :limit] if real.shape[1] > limit else values.expand_as(order).gather(1, order)
        elif name == "inputs_embeds":
            cut[name] = values.gather(1, order[:, :, None].expand(-1, -1, values.shape[-1]))
        elif name != "attention_mask":
            cut[name] = values.gather(1, order)
    return cut


def split_into_windows(inputs: dict[str, Tensor], size: int) -> tuple[dict[str, Tensor], Tensor]:
    """Split each row evenly into as few windows of `size` tokens as hold it. Each has the row's first and last token.

    Args:
        inputs: [batch, tokens], padded on the right.

    Returns:
        Inputs of [batch * windows, tokens], whose positions are the encoder's to number, and [batch, windows] of each
        window's share of its row. A row that needs fewer windows than the widest has empty ones, whose share is 0.
    """
    mask = inputs["attention_mask"]
    room = size - 2
    window = torch.arange(torch.sym_max((mask.shape[1] + room - 3) // room, 1), device=mask.device)[None, :, None]
    column = torch.arange(torch.sym_min(mask.shape[1], size), device=mask.device)
    length = mask.sum(1)[:, None, None]
    inner = (length - 2).clamp(min=0)
    needed = ((inner + room - 1) // room).clamp(min=1)
    start = torch.minimum(window * inner // needed, inner)
    own = torch.minimum((window + 1) * inner // needed, inner) - start  # [batch, windows, 1]

    source = torch.where(column <= own, start + column, length - 1).clamp(min=0) * (column > 0)
    row = torch.arange(mask.shape[0], device=mask.device)[:, None, None]
    windows = {name: values[row, source].flatten(0, 1) for name, values in inputs.items() if name != "position_ids"}
    windows["attention_mask"] = (column < torch.minimum(own + 2, length)).long().flatten(0, 1)
    tokens = ((own + 2) * (window < needed))[:, :, 0]
    return windows, tokens / tokens.sum(1, keepdim=True)


def with_prefix(inputs: dict[str, Tensor], prefix: Tensor, embeddings: torch.nn.Module) -> dict[str, Tensor]:
    """Insert `prefix` after each row's first token. The encoder then numbers the positions itself."""
    added = {"input_ids": prefix, "attention_mask": torch.ones_like(prefix), "token_type_ids": torch.zeros_like(prefix)}
    added |= {"inputs_embeds": embeddings(prefix)} if "inputs_embeds" in inputs else {}
    return {
        name: torch.cat([values[:, :1], added[name].expand(values.shape[0], *added[name].shape), values[:, 1:]], 1)
        for name, values in inputs.items()
        if name in added
    }
