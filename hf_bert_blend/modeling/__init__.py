"""The model classes as this package exports them: the remote code, made fast, with ways to start, save and push."""

from importlib.util import find_spec

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from .classes import BertBlendForSequenceClassification, BertBlendModel
from .remote.configuration_bert_blend import BertBlendConfig

# The query and value products of every family of encoder. peft adapts those that it finds.
LORA_TARGETS = "query value q v q_lin v_lin query_proj value_proj q_proj v_proj Wqkv c_attn"

AutoConfig.register(BertBlendConfig.model_type, BertBlendConfig, exist_ok=True)
AutoModel.register(BertBlendConfig, BertBlendModel, exist_ok=True)
AutoModelForSequenceClassification.register(BertBlendConfig, BertBlendForSequenceClassification, exist_ok=True)
if find_spec("peft"):
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as _DEFAULT_TARGETS

    _DEFAULT_TARGETS[BertBlendConfig.model_type] = LORA_TARGETS.split()

__all__ = ["BertBlendConfig", "BertBlendForSequenceClassification", "BertBlendModel"]
