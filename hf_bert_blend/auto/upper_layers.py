"""Fine-tuning in which only the upper layers learn (Lee et al. 2023), by updates of low rank (LoRA: Hu et al. 2022).

Such a step computes no gradient for a whole weight and keeps no moments of one, which on a CPU are half of its time.
peft's layers would round each frozen weight to bf16 again in every step.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.devices import current_device
from ..base.progress import in_steps
from ..base.texts import Text
from ..inference.predictor import Predictor
from ..modeling.lower_states import LowerStates
from ..modeling.matmuls import linear
from ..modeling.unpadded import has_bert_layers
from .initial_model import InitialModel

_RANK = 16


class _LowRankUpdate(nn.Module):
    """A frozen linear layer, plus the product of two thin matrices that learn."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Parameter((torch.randn(_RANK, frozen.in_features) / frozen.in_features**0.5).to(frozen.weight))
        self.up = nn.Parameter(frozen.weight.new_zeros(frozen.out_features, _RANK))
        self._rounded: Tensor | None = None

    @property
    def weight(self) -> Tensor:
        """Some encoders look at it for their dtype."""
        return self.frozen.weight

    def forward(self, values: Tensor) -> Tensor:
        rows, kind = values.flatten(0, -2), values.device.type
        if torch.is_autocast_enabled(kind):
            rows = rows.to(torch.get_autocast_dtype(kind))
            if self._rounded is None:
                self._rounded = self.frozen.weight.to(rows)
            own = F.linear(rows, self._rounded, self.frozen.bias)
        else:
            own = linear(self.frozen, rows) if rows.is_cpu else self.frozen(rows)
        return own.addmm_(F.linear(rows, self.down), self.up.T.to(own)).unflatten(0, values.shape[:-1])

    @torch.no_grad()
    def merged(self) -> nn.Linear:
        self.frozen.weight.addmm_(self.up, self.down)
        return self.frozen


def fill_lower_states(initial: InitialModel, states: LowerStates, texts: Sequence[Text]) -> None:
    """Pass the texts through the lower layers now, in large batches, so that every step of training costs the same."""
    model = initial.model
    keeps_states = states.depth and current_device().type == "cpu" and has_bert_layers(model.model.encoder)
    if not (keeps_states and states.is_empty):
        return
    stack, predictor = model.model.encoder.encoder, Predictor.from_model(model, initial.tokenizer)
    layers, stack.layer = stack.layer, stack.layer[: states.depth]

    def read(some: Sequence[Text]) -> Sequence[Text]:
        if not states.is_full:
            predictor.logits(list(some), "layers")
        return some

    try:
        with states.used_by(model):
            in_steps("Reading with the lower layers", read, texts)
    finally:
        stack.layer = layers


@contextmanager
def upper_layers_only(model: PreTrainedModel, states: LowerStates) -> Iterator[None]:
    """Within the block, only the head and the updates above the lowest `states.depth` layers learn.

    The lower layers have no dropout either, so their states can be kept, and each row passes them only once. At a depth
    of 0, every weight learns.
    """
    if not states.depth:
        yield
        return
    encoder = model.base_model.encoder

    def is_lower(name: str) -> bool:
        layer = re.search(r"\.(\d+)\.", name)
        return not layer or int(layer[1]) < states.depth

    # The probe already fits the rows, so the noise of the head's dropout would be most of the gradient.
    lower = (part for name, part in encoder.named_modules() if is_lower(name))
    dropouts = {part: part.p for part in (model.classifier.dropout, *lower) if isinstance(part, nn.Dropout)}
    upper = {name: part for name, part in encoder.named_modules() if type(part) is nn.Linear and not is_lower(name)}
    encoder.requires_grad_(False)
    updates = {name: _LowRankUpdate(part) for name, part in upper.items()}
    for name, update in updates.items():
        encoder.set_submodule(name, update)
    for dropout in dropouts:
        dropout.p = 0.0
    try:
        with states.used_by(model):
            yield
    finally:
        for name, update in updates.items():
            encoder.set_submodule(name, update.merged())
        for dropout, share in dropouts.items():
            dropout.p = share
        encoder.requires_grad_(True)
