"""peft looks up what to adapt by a model's type, and cannot know ours."""

# These name the parts of every family of encoder, and peft adapts those that it finds.
_QUERIES_AND_VALUES = "query value q v q_lin v_lin query_proj value_proj q_proj v_proj Wqkv c_attn"
_KEYS_AND_VALUES = "key value k v k_lin v_lin key_proj value_proj k_proj v_proj Wqkv c_attn"
_FEED_FORWARD = "output.dense lin2 ffn_output mlp.Wo mlp.c_proj down_proj"


def register_with_peft(model_type: str) -> None:
    """Tell peft which parts to adapt, for IA3 and for each method that adapts what LoRA does."""
    try:
        from peft.utils import constants
    except (ImportError, AttributeError):  # it is not installed, or does not suit this release of transformers
        return
    tables = {name: table for name, table in vars(constants).items() if name.startswith("TRANSFORMERS_MODELS_TO_")}
    for name, table in tables.items():
        if "IA3_FEEDFORWARD" in name:
            table[model_type] = _FEED_FORWARD.split()
        elif "IA3" in name:
            table[model_type] = [*_KEYS_AND_VALUES.split(), *_FEED_FORWARD.split()]
        elif table.get("bert") == ["query", "value"]:
            table[model_type] = _QUERIES_AND_VALUES.split()
