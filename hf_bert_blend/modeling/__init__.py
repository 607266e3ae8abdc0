"""The model classes as this package exports them: the remote code, made fast, with ways to start, save and push."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from .classes import BertBlendForSequenceClassification, BertBlendModel
from .remote.configuration_bert_blend import BertBlendConfig

AutoConfig.register(BertBlendConfig.model_type, BertBlendConfig, exist_ok=True)
AutoModel.register(BertBlendConfig, BertBlendModel, exist_ok=True)
AutoModelForSequenceClassification.register(BertBlendConfig, BertBlendForSequenceClassification, exist_ok=True)

__all__ = ["BertBlendConfig", "BertBlendForSequenceClassification", "BertBlendModel"]
