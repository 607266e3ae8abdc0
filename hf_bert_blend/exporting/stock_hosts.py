"""What each host needs of a stock export, and which of them can run one.

What is said of Text Embeddings Inference (TEI) is read from its source. On a CPU it runs the ONNX file. On a GPU, or
where that file fails, it runs its own code for the architecture, written in candle.
"""

from pathlib import Path
from typing import Any, TypedDict

from transformers import PreTrainedConfig

from ..inference.tokens import TextEncoder
from ..io.storage.folder import CONFIG, STOCK_LENGTH, STOCK_ONNX, read_json, write_json

_CANDLE_CLASSIFIERS = ("bert", "camembert", "modernbert", "roberta", "xlm-roberta")
_CANDLE_ACTIVATIONS = ("gelu", "relu")
_JS_CLASSIFIERS = (  # the encoders among those of transformers.js 4.3
    *(*_CANDLE_CLASSIFIERS, "albert", "convbert", "deberta", "deberta-v2", "distilbert", "electra", "esm"),
    *("eurobert", "mobilebert", "mpnet", "neobert", "roformer", "squeezebert", "xlm"),
)


class Hosts(TypedDict):
    transformers: bool
    transformers_js: bool
    tei_cpu: bool
    tei_gpu: bool


def _modernbert_fields(config: PreTrainedConfig) -> dict[str, object]:
    """Return ModernBERT's settings under the names that transformers 4 gave them."""
    global_layers = [index for index, kind in enumerate(config.layer_types) if kind == "full_attention"]
    return {
        "global_rope_theta": config.rope_parameters["full_attention"]["rope_theta"],
        "local_rope_theta": config.rope_parameters["sliding_attention"]["rope_theta"],
        "global_attn_every_n_layers": global_layers[1] if len(global_layers) > 1 else config.num_hidden_layers,
        "num_labels": config.num_labels,  # without it, TEI expects a head with one output
    }


def write_host_files(folder: Path, config: PreTrainedConfig, max_length: int) -> None:
    """Add what TEI reads, and `save_pretrained` leaves out or names otherwise."""
    fields = {name: getattr(config, name) for name in ("id2label", "label2id", "hidden_size", "num_hidden_layers")}
    if config.model_type == "modernbert":
        fields |= _modernbert_fields(config)
    write_json(folder / CONFIG, read_json(folder / CONFIG) | fields)
    # Otherwise TEI reads texts of up to max_position_embeddings, and starts by sending one. MPNet has room for fewer.
    write_json(folder / STOCK_LENGTH, {"max_seq_length": max_length})


def _runs_in_candle(config: dict[str, Any], encoder: TextEncoder, takes_pairs: bool) -> bool:
    if config["model_type"] not in _CANDLE_CLASSIFIERS:
        return False
    if config["model_type"] == "modernbert":
        activations = config["hidden_activation"], config["classifier_activation"]
        has_unread_bias = config["norm_bias"] or config["classifier_bias"]
        return not has_unread_bias and all(name in _CANDLE_ACTIVATIONS for name in activations)
    # It always passes on the tokenizer's type ids, even to a model that learnt without them.
    adds_types = takes_pairs and not encoder.uses_types and any(encoder.encode([("a", "b")])[0].type_ids)
    return not adds_types and config["hidden_act"] in _CANDLE_ACTIVATIONS


def hosts_of(folder: Path, encoder: TextEncoder, takes_pairs: bool) -> Hosts:
    """Tell which hosts can run the stock export in `folder`."""
    config = read_json(folder / CONFIG)
    # Neither host fetches the second file of a graph of over 2 GB under the name that it has here.
    is_one_file = not (folder / f"{STOCK_ONNX}.data").exists()
    tei_starts = None not in (config.get("max_position_embeddings"), config.get("pad_token_id", 0))
    in_candle = tei_starts and _runs_in_candle(config, encoder, takes_pairs)
    return Hosts(
        transformers=True,
        transformers_js=is_one_file and config["model_type"] in _JS_CLASSIFIERS,
        tei_cpu=in_candle or (tei_starts and is_one_file),
        tei_gpu=in_candle,
    )
