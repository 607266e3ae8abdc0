"""Teaching a shortened encoder to answer as the full one does."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..model.losses import MULTI_LABEL, REGRESSION
from .trainer import BertBlendTrainer

_TEMPERATURE, _SWAPPED_SHARE, _LABEL_WEIGHT = 2.0, 0.15, 0.3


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


def _imitation_loss(config: Any, logits: Tensor, taught: Tensor) -> Tensor:
    if config.problem_type == REGRESSION:
        return F.mse_loss(logits, taught) / config.target_scale**2
    if config.problem_type == MULTI_LABEL:
        return F.binary_cross_entropy_with_logits(logits, taught.sigmoid())
    soft, softer = (F.log_softmax(values / _TEMPERATURE, -1) for values in (logits, taught))
    return F.kl_div(soft, softer, reduction="batchmean", log_target=True) * _TEMPERATURE**2


class DistillingTrainer(BertBlendTrainer):
    def __init__(self, *args: Any, teacher: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.teacher = teacher.to(self.args.device).eval()

    def compute_loss(self, model: nn.Module, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs, **kwargs)
        inputs = _with_swapped_tokens(dict(inputs))
        with torch.no_grad(), self.accelerator.autocast():
            taught = self.teacher(**inputs).logits.float()
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        loss = _LABEL_WEIGHT * loss + _imitation_loss(self.teacher.config, outputs["logits"].float(), taught)
        return (loss, outputs) if return_outputs else loss
