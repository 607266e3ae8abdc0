"""Fine-tuning in which only the upper layers learn, at a higher rate. A handful of rows also gets more passes."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from transformers import PreTrainedModel

from ..base.recipe import current_recipe
from ..modeling.lower_states import LowerStates


def few_shot_arguments(rows: int, hidden_size: int) -> dict[str, object]:
    """Fields of `TrainingArguments`."""
    recipe = current_recipe()
    steps_an_epoch = math.ceil(rows / recipe.batch_size(rows))
    return {
        "num_train_epochs": math.ceil(recipe.few_shot_steps * math.sqrt(rows) / steps_an_epoch),
        "learning_rate": recipe.learning_rate(hidden_size, recipe.few_shot_rate_factor),
    }


def upper_layer_arguments(hidden_size: int) -> dict[str, object]:
    """Likewise, for more rows."""
    recipe = current_recipe()
    return {
        "num_train_epochs": recipe.upper_epochs,
        "learning_rate": recipe.learning_rate(hidden_size, recipe.upper_rate_factor),
    }


def frozen_depth(layers: int) -> int:
    """How many of an encoder's `layers` are left as they are."""
    return int(layers * current_recipe().few_shot_frozen_share)


@contextmanager
def upper_layers_only(model: PreTrainedModel, states: LowerStates | None = None) -> Iterator[None]:
    """Within the block, neither the embeddings nor the lower layers are trained, and the head has no dropout.

    With `states` the lower layers have none either, so that each row passes them only once.
    """
    depth = states.depth if states else frozen_depth(model.config.num_hidden_layers)
    encoder = model.base_model.encoder

    def is_lower(name: str) -> bool:
        layer = re.search(r"\.(\d+)\.", name)
        return not layer or int(layer[1]) < depth

    frozen = [weight for name, weight in encoder.named_parameters() if weight.requires_grad and is_lower(name)]
    # The probe already fits the rows, so the noise of the head's dropout would be most of the gradient.
    dropouts = {model.classifier.dropout: model.classifier.dropout.p}
    if states:
        lower = (part for name, part in encoder.named_modules() if is_lower(name))
        dropouts |= {part: part.p for part in lower if isinstance(part, nn.Dropout)}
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
