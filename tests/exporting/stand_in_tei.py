"""What Text Embeddings Inference demands of a classifier's folder, and how it answers, as read from its source.

The sources are `router/src/lib.rs`, `core/src/infer.rs`, and `backends/` with `ort` and `candle`.
"""

import json

import numpy as np
import onnxruntime
from safetensors import safe_open
from scipy.special import expit, softmax
from tokenizers import Tokenizer

_SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads max_position_embeddings"
_BERT = f"{_SIZES} pad_token_id hidden_act hidden_dropout_prob type_vocab_size initializer_range layer_norm_eps"
_MODERNBERT = f"""{_SIZES} pad_token_id eos_token_id bos_token_id cls_token_id sep_token_id hidden_activation
    classifier_activation initializer_range initializer_cutoff_factor norm_eps norm_bias attention_bias
    attention_dropout local_attention global_attn_every_n_layers global_rope_theta local_rope_theta"""
_ROBERTA = _BERT, "classifier.dense", "classifier.out_proj"
# For each architecture with a classifier in candle: the config's fields that have no default, and the head's layers.
_CANDLE = {
    "bert": (_BERT, "bert.pooler.dense", "classifier"),
    "modernbert": (_MODERNBERT, "head.dense", "classifier"),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), _ROBERTA),
}


def routed_config(folder):
    """The config and the longest input, as the router finds them before it starts a backend."""
    config = json.loads((folder / "config.json").read_bytes())
    assert config["architectures"][0].endswith("Classification")
    assert {label: int(index) for index, label in config["id2label"].items()} == config["label2id"]
    assert isinstance(config.get("pad_token_id", 0), int)
    longest = config["max_position_embeddings"]
    if config["model_type"] in ("roberta", "xlm-roberta", "camembert"):
        longest -= config["pad_token_id"] + 1
    if (path := folder / "sentence_bert_config.json").exists():
        longest = json.loads(path.read_bytes())["max_seq_length"]
    return config, longest


def starts_on_a_gpu(folder):
    config = routed_config(folder)[0]
    if config["model_type"] not in _CANDLE:
        return False
    fields, *layers = _CANDLE[config["model_type"]]
    outputs = config.get("num_labels", 1) if config["model_type"] == "modernbert" else len(config["id2label"])
    with safe_open(folder / "model.safetensors", "np") as weights:
        shapes = [weights.get_slice(f"{layer}.weight").get_shape() for layer in layers]
    width = config["hidden_size"]
    return None not in map(config.get, fields.split()) and shapes == [[width, width], [outputs, width]]


class OnCpu:
    def __init__(self, folder):
        self.config, self.longest = routed_config(folder)
        assert {"hidden_size", "num_hidden_layers"} <= set(self.config)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx")
        for shape in ((1, 1), (8, self.longest)):  # its health check and its warm-up
            assert len(self._logits(np.zeros(shape), np.zeros(shape))) == shape[0]

    def _logits(self, ids, types):
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        if "token_type_ids" in [given.name for given in self.session.get_inputs()]:
            inputs["token_type_ids"] = types
        return self.session.run(["logits"], {name: np.array(ids, np.int64) for name, ids in inputs.items()})[0]

    def predict(self, inputs, truncate=False, raw_scores=False):
        """`POST /predict` for one text or one pair: each label's score."""
        self.tokenizer.enable_truncation(self.longest) if truncate else self.tokenizer.no_truncation()
        encoding = self.tokenizer.encode(*[inputs] if isinstance(inputs, str) else inputs)
        assert len(encoding) <= self.longest
        scores = self._logits([encoding.ids], [encoding.type_ids])[0]
        if not raw_scores:
            scores = softmax(scores) if len(scores) > 1 else expit(scores)
        return {self.config["id2label"][str(index)]: float(score) for index, score in enumerate(scores)}
