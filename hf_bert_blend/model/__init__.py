"""The model. Every other file here is copied beside the weights, so it may import only torch, transformers and
its siblings."""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from .configuration_bert_blend import BertBlendConfig
from .modeling_bert_blend import BertBlendForSequenceClassification, BertBlendModel

AutoConfig.register(BertBlendConfig.model_type, BertBlendConfig, exist_ok=True)
AutoModel.register(BertBlendConfig, BertBlendModel, exist_ok=True)
AutoModelForSequenceClassification.register(BertBlendConfig, BertBlendForSequenceClassification, exist_ok=True)

__all__ = ["BertBlendConfig", "BertBlendForSequenceClassification", "BertBlendModel"]
