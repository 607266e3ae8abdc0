"""What a model folder holds, and whether it is whole."""

import json
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..errors import BertBlendError

CONFIG, WEIGHTS, ONNX_WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "model.onnx", "tokenizer.json"
RESULTS, CARD, REPORT, CHECKPOINTS = "results.json", "README.md", "report", "checkpoints"
FORMAT_VERSION = 1
_REMOTE_CODE = [path.name for path in Path(__file__).parents[1].glob("model/[!_]*.py")]
# The only files that are ever uploaded. None holds a row of the user's or a local path.
MODEL_FILES = (
    *(CONFIG, WEIGHTS, ONNX_WEIGHTS, TOKENIZER, RESULTS, CARD),
    *("model-*-of-*.safetensors", "model.safetensors.index.json", "adapter_config.json", "adapter_model.safetensors"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
    *_REMOTE_CODE,
)


def model_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if any(fnmatch(path.name, name) for name in MODEL_FILES)]


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise BertBlendError(f"{path} is missing. Copy the whole model folder again.") from None
    except ValueError as error:
        raise BertBlendError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def write_json(path: Path, content: Any) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(content, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
    partial.replace(path)


def holds_model(folder: Path) -> bool:
    try:
        config = read_json(folder / CONFIG)
    except (BertBlendError, OSError):
        return False
    return isinstance(config, dict) and config.get("model_type") == "bert_blend"


def checked_config(folder: Path) -> dict[str, Any]:
    """The folder's config, once it is known to be a model of ours that this release can read."""
    if not (folder / CONFIG).exists() and (folder / CHECKPOINTS).exists():
        raise BertBlendError(f"{folder} holds an unfinished run. Finish it with `bert-blend train ... --resume`.")
    config = read_json(folder / CONFIG)
    if not holds_model(folder):
        raise BertBlendError(f"{folder} is not a bert-blend model. To train one on it, give it as --encoder.")
    if config.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise BertBlendError(
            f"{folder} has format version {config['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hf-bert-blend."
        )
    if not (folder / TOKENIZER).exists():
        raise BertBlendError(f"{folder / TOKENIZER} is missing. Copy it again, or save the tokenizer there.")
    if not any((folder / name).exists() for name in (WEIGHTS, ONNX_WEIGHTS, f"{WEIGHTS}.index.json")):
        raise BertBlendError(f"{folder / (ONNX_WEIGHTS if 'export' in config else WEIGHTS)} is missing. Copy it again.")
    return config
