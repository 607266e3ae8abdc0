"""Teaching a shortened encoder to answer as the full one does."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from .objectives import OBJECTIVES
from .trainer import BertBlendTrainer, Loss

_SWAPPED_SHARE, _LABEL_WEIGHT = 0.15, 0.3


def _with_swapped_tokens(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Some inner tokens are replaced with others from the batch. The teacher can label these new texts."""
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    inner = (mask * F.pad(mask[:, 1:], (0, 1))).bool()
    inner[:, 0] = False
    if not inner.any():
        return inputs
    others = ids[inner][torch.randint(int(inner.sum()), ids.shape, device=ids.device)]
    share = torch.rand(len(ids), 1, device=ids.device) * 2 * _SWAPPED_SHARE
    return {**inputs, "input_ids": torch.where(inner & (torch.rand_like(ids.float()) < share), others, ids)}


class DistillingTrainer(BertBlendTrainer):
    def __init__(self, teacher: PreTrainedModel, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.teacher = teacher.to(self.args.device).eval()

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **kwargs: object
    ) -> Loss:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs, **kwargs)
        inputs = _with_swapped_tokens(dict(inputs))
        with torch.no_grad(), self.accelerator.autocast():
            taught = self.teacher(**inputs).logits.float()
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        config = self.teacher.config
        imitation = OBJECTIVES[config.problem_type].imitation_loss(config, outputs["logits"].float(), taught)
        loss = _LABEL_WEIGHT * loss + imitation
        return (loss, outputs) if return_outputs else loss
