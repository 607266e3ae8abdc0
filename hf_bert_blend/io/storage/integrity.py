"""Whether a folder's parts are from one model. The remote code holds the weights against the config."""

import zlib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.errors import BertBlendError
from ...base.records import SavedConfig
from .folder import CONFIG, TOKENIZER, model_files, read_json, write_json

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_SAMPLED_TOKENS = 4096


def vocabulary_digest(tokenizer: "Tokenizer") -> str:
    """Digest a sample of the tokens, which survives saving with any release of transformers, and adding tokens."""
    size = tokenizer.get_vocab_size(with_added_tokens=False)
    tokens = [tokenizer.id_to_token(index) for index in range(0, size, size // _SAMPLED_TOKENS + 1)]
    return f"{zlib.crc32(ascii([size, *tokens]).encode()):08x}"


def _file_digest(path: Path) -> str:
    digest = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            digest = zlib.crc32(block, digest)
    return f"{digest:08x}"


def record_parts(folder: Path) -> None:
    """Put the digests of a finished export's graph and tables into its config."""
    parts = [path for path in model_files(folder) if path.suffix in (".onnx", ".data", ".npz")]
    write_json(folder / CONFIG, read_json(folder / CONFIG) | {"parts": {p.name: _file_digest(p) for p in parts}})


def check_parts(folder: Path, config: SavedConfig, tokenizer: "Tokenizer") -> None:
    if missing := [name for name in config.get("parts", {}) if not (folder / name).exists()]:
        raise BertBlendError(f"{folder / missing[0]} is missing. Copy it again.")
    foreign = [name for name, digest in config.get("parts", {}).items() if _file_digest(folder / name) != digest]
    if (recorded := config.get("vocabulary_digest")) is not None and recorded != vocabulary_digest(tokenizer):
        foreign.append(TOKENIZER)
    if foreign:
        raise BertBlendError(
            f"{' and '.join(foreign)} in {folder} cannot go with its {CONFIG}: one of them is damaged, or is from "
            "another model. Copy the whole folder again."
        )
