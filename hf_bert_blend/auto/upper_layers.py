"""Fine-tuning in which only the upper layers learn."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from transformers import PreTrainedModel

from ..modeling.lower_states import LowerStates


@contextmanager
def upper_layers_only(model: PreTrainedModel, states: LowerStates | None) -> Iterator[None]:
    """Freeze the embeddings and the lowest `states.depth` layers within the block. None freezes nothing.

    Those layers have no dropout either, so their states can be kept, and each row passes them only once.
    """
    if not states:
        yield
        return
    encoder = model.base_model.encoder

    def is_lower(name: str) -> bool:
        layer = re.search(r"\.(\d+)\.", name)
        return not layer or int(layer[1]) < states.depth

    frozen = [weight for name, weight in encoder.named_parameters() if weight.requires_grad and is_lower(name)]
    # The probe already fits the rows, so the noise of the head's dropout would be most of the gradient.
    lower = (part for name, part in encoder.named_modules() if is_lower(name))
    dropouts = {part: part.p for part in (model.classifier.dropout, *lower) if isinstance(part, nn.Dropout)}
    for weight in frozen:
        weight.requires_grad_(False)
    for dropout in dropouts:
        dropout.p = 0.0
    model.base_model.lower_states = states
    try:
        yield
    finally:
        model.base_model.lower_states = None
        for dropout, share in dropouts.items():
            dropout.p = share
        for weight in frozen:
            weight.requires_grad_(True)
