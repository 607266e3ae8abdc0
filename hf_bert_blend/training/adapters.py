"""Our classifier inside a peft wrapper."""

import copy
from pathlib import Path

from transformers import PreTrainedModel

from ..base.errors import BertBlendError


def has_adapter(model: PreTrainedModel) -> bool:
    """Say whether peft has wrapped the model."""
    return hasattr(model, "get_base_model")


def classifier_in(model: PreTrainedModel) -> PreTrainedModel:
    """Take our model out of any wrapper, and refuse any other model."""
    inner = model.get_base_model() if has_adapter(model) else model
    if getattr(getattr(inner, "config", None), "model_type", None) != "bert_blend" or not hasattr(inner, "classifier"):
        raise BertBlendError(
            f"This takes a BertBlendForSequenceClassification, and got a {type(inner).__name__}. Make one with "
            "BertBlendForSequenceClassification.from_encoder_pretrained(NAME, id2label=...), or use the stock Trainer."
        )
    return inner


def save_base(model: PreTrainedModel, folder: Path, writes: bool) -> None:
    """Save the model under an adapter. An adapter must name a folder, and a new head is in none yet."""
    if writes:
        copy.deepcopy(model).unload().save_pretrained(folder)
    for config in model.peft_config.values():
        config.base_model_name_or_path = str(folder.absolute())


def merged(model: PreTrainedModel) -> PreTrainedModel:
    """Return the model or, if it has an adapter, a copy with that merged in."""
    return copy.deepcopy(model).merge_and_unload() if has_adapter(model) else model
