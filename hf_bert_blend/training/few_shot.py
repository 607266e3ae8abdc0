"""Fine-tuning on a handful of rows: only the upper layers learn, at a higher rate and for more passes."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from transformers import PreTrainedModel

from ..recipe import current_recipe


def few_shot_arguments(rows: int, hidden_size: int) -> dict[str, object]:
    """Fields of `TrainingArguments`."""
    recipe = current_recipe()
    steps_an_epoch = math.ceil(rows / recipe.batch_size(rows))
    return {
        "num_train_epochs": math.ceil(recipe.few_shot_steps * math.sqrt(rows) / steps_an_epoch),
        "learning_rate": recipe.learning_rate(hidden_size, recipe.few_shot_rate_factor),
    }


@contextmanager
def upper_layers_only(model: PreTrainedModel) -> Iterator[None]:
    """Within the block, neither the embeddings nor the lower layers are trained, and the head has no dropout."""
    lowest_trained = int(model.config.num_hidden_layers * current_recipe().few_shot_frozen_share)

    def is_upper(name: str) -> bool:
        layer = re.search(r"\.(\d+)\.", name)
        return bool(layer and int(layer[1]) >= lowest_trained)

    weights = model.base_model.encoder.named_parameters()
    frozen = [weight for name, weight in weights if weight.requires_grad and not is_upper(name)]
    for weight in frozen:
        weight.requires_grad_(False)
    # The probe already fits so few rows, so dropout's noise would be most of the gradient.
    dropout = model.dropout.p
    model.dropout.p = 0.0
    try:
        yield
    finally:
        model.dropout.p = dropout
        for weight in frozen:
            weight.requires_grad_(True)
