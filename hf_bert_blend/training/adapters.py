"""Our classifier inside a peft wrapper."""

import copy
from pathlib import Path

from transformers import PreTrainedModel

from ..base.errors import BertBlendError


def has_adapter(model: PreTrainedModel) -> bool:
    """Whether peft has wrapped the model."""
    return hasattr(model, "get_base_model")


def classifier_in(model: PreTrainedModel) -> PreTrainedModel:
    """Our model, from inside any wrapper. Any other model is refused."""
    inner = model.get_base_model() if has_adapter(model) else model
    if getattr(getattr(inner, "config", None), "model_type", None) != "bert_blend" or not hasattr(inner, "classifier"):
        raise BertBlendError(
            f"This takes a BertBlendForSequenceClassification, and got a {type(inner).__name__}. Make one with "
            "BertBlendForSequenceClassification.from_encoder_pretrained(NAME, id2label=...), or use the stock Trainer."
        )
    return inner


def save_base(model: PreTrainedModel, folder: Path, writes: bool) -> None:
    """An adapter is loaded onto the model that it names. A new head exists in no folder yet, so it is given one."""
    if writes:
        copy.deepcopy(model).unload().save_pretrained(folder)
    for config in model.peft_config.values():
        config.base_model_name_or_path = str(folder.absolute())


def merged(model: PreTrainedModel) -> PreTrainedModel:
    """The model with any adapter merged into a copy of it."""
    return copy.deepcopy(model).merge_and_unload() if has_adapter(model) else model
