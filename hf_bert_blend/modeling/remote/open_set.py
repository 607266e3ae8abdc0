"""How novel a text is, and the logit of the label for texts that fit none."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NoveltyStatistics(nn.Module):
    """The centres of each label's training rows. No single row can be told from them."""

    origin: Tensor
    centres: Tensor
    other_centres: Tensor
    marks: Tensor

    def __init__(self, shapes: dict[str, list[int]]) -> None:
        super().__init__()
        for name, shape in shapes.items():
            self.register_buffer(name, torch.empty(shape))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Score [batch, hidden]: 0 for a typical text like the training rows, and over 1 for a novel one."""
        embeddings = embeddings.to(self.origin.device).float()
        vectors = F.normalize(embeddings - embeddings.mean(1, keepdim=True))
        vectors = F.normalize(vectors - self.origin)[:, None]
        with torch.autocast(vectors.device.type, enabled=False):
            # With a batch axis on the centres, an int8 export leaves these products as they are.
            other, own = ((vectors @ part.float().T[None]).amax((1, 2)) for part in (self.other_centres, self.centres))
        low, high = self.marks.float()
        return (other - own - low) / (high - low)


def with_other(logits: Tensor, novelty: Tensor, boundary: dict[str, Any]) -> Tensor:
    """Replace the last of the calibrated [batch, labels]. It rises with novelty, and where no label stands out."""
    own = logits[:, :-1]
    highest = own.amax(1)
    odds = boundary["bias"] + boundary["lead_weight"] * (highest - own.mean(1)).clamp(max=boundary["usual_lead"])
    odds = odds + boundary["novelty_weight"] * novelty.to(logits.device)
    return torch.cat([own, (highest + odds)[:, None].to(own.dtype)], 1)
