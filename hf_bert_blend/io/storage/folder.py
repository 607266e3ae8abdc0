"""What a model folder holds, and whether it is whole."""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from ...base.errors import BertBlendError

if TYPE_CHECKING:
    from ...base.records import Results, SavedConfig

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
ONNX_WEIGHTS = "model.onnx"
STATIC_TABLE = "static_table.npz"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
RESULTS = "results.json"
CARD = "README.md"
REPORT = "report"
CHECKPOINTS = "checkpoints"
CAUTIONS = f"{REPORT}/cautions.json"  # in full, since some quote the user's files
NOVELTY = "novelty.npz"  # an export's. Before format 6, a trained model had one too
EXIT_NOVELTY = "novelty-after-{}-layers.npz"
STOCK_ONNX = "onnx/model.onnx"  # where transformers.js looks
STOCK_INT8 = "onnx/model_quantized.onnx"
STOCK_LENGTH = "sentence_bert_config.json"  # where TEI looks for the longest input
STOCK_GRAPHS = [f"{name}{part}" for name in (STOCK_ONNX, STOCK_INT8) for part in ("", ".data")]
REMOTE_CODE = sorted(Path(__file__).parents[2].glob("modeling/remote/[!_]*.py"))
RETIRED_CODE = ("encoders.py", "pretrained.py", "products.py", "unpadded.py")  # the first release saved these too
_IMPORTERS = ("modeling_bert_blend.py", "unpadded.py")
TOKENIZER_FILES = (
    *(TOKENIZER, TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model", "spm.model"),
    "sentencepiece.bpe.model",
)
# The only files that are ever uploaded. None holds a row of the user's or a local path.
MODEL_FILES = (
    *(CONFIG, WEIGHTS, ONNX_WEIGHTS, f"{ONNX_WEIGHTS}.data", RESULTS, CARD, NOVELTY, *TOKENIZER_FILES),
    *("model-*-of-*.safetensors", f"{WEIGHTS}.index.json", *(path.name for path in REMOTE_CODE), *RETIRED_CODE),
    *(EXIT_NOVELTY.format("*"), STOCK_LENGTH, STATIC_TABLE),
)
# On Windows, a virus scanner or the indexer opens each new file for a moment, and nothing can rename it meanwhile.
_RENAME_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2) if sys.platform == "win32" else ()


def rename(source: Path, target: Path) -> None:
    """Move a file in one step, over any file at `target`, and into a folder that is made if need be."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for pause in _RENAME_PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def rename_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move in turn or, if one is refused, undo those before it."""
    for done, (source, target) in enumerate(moves):
        try:
            rename(source, target)
        except OSError:
            for before, after in reversed(moves[:done]):
                rename(after, before)
            raise


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise BertBlendError(f"{path} is missing. Copy the whole model folder again.") from None
    except (BadZipFile, EOFError, ValueError) as error:
        raise BertBlendError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with _damage_explained(path), np.load(path) as arrays:
        return dict(arrays)


def is_model_file(name: str) -> bool:
    return "/" not in name and any(fnmatch(name, pattern) for pattern in MODEL_FILES)


def model_files(folder: Path) -> list[Path]:
    """Return the model's own files. One with a retired name may be the user's, unless the saved code imports it."""
    code = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*.py") if path.name in _IMPORTERS)
    paths = [path for path in sorted(folder.iterdir()) if is_model_file(path.name)]
    paths += [folder / name for name in STOCK_GRAPHS if (folder / name).exists() and holds_stock(folder)]
    return [path for path in paths if path.name not in RETIRED_CODE or f"from .{path.stem} import" in code]


def write_remote_code(folder: Path) -> None:
    for path in REMOTE_CODE:
        shutil.copyfile(path, folder / path.name)


def read_json(path: Path) -> Any:
    with _damage_explained(path):
        return json.loads(path.read_text(encoding="utf-8"))


def write_json(path: Path, content: object) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(json.dumps(content, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def are_outdated(results: "Results", config: "SavedConfig") -> bool:
    """Return whether the model was trained further since these results, which clears what was fitted with them."""
    were_fitted = results.get("routing") or ("intervals" in results and config.get("weight_sample"))
    return bool(were_fitted) and not (config.get("routing") or config.get("novel_share"))


def read_results(folder: Path) -> Any:
    """Read the model's results, with the report's full cautions. They are empty if it has none that still hold."""
    parts = [read_json(folder / name) for name in (RESULTS, CAUTIONS) if (folder / name).exists()]
    results: Any = {key: value for part in parts for key, value in part.items()}
    return {} if holds_model(folder) and are_outdated(results, read_json(folder / CONFIG)) else results


def holds_model(folder: Path) -> bool:
    try:
        config = read_json(folder / CONFIG)
    except (BertBlendError, OSError):
        return False
    return isinstance(config, dict) and config.get("model_type") == "bert_blend"


def holds_stock(folder: Path) -> bool:
    """Return whether the folder is from `export --stock`, whose config is like any other plain model's."""
    try:
        return "architecture" in read_json(folder / RESULTS)["export"]
    except (BertBlendError, OSError, LookupError, TypeError):
        return False


def max_input_length(config: "SavedConfig") -> int:
    """Compute `BertBlendConfig.max_input_length` without importing transformers."""
    return (config["max_seq_length"] - 2) * config.get("max_windows", 1) + 2
