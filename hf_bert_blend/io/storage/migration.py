"""Opening a model folder of any release. `migrate` is the one place that knows how the formats differ."""

import logging
from contextlib import suppress
from pathlib import Path

from ...base.errors import BertBlendError
from ...base.records import SavedConfig
from .folder import (
    CHECKPOINTS,
    CONFIG,
    NOVELTY,
    ONNX_WEIGHTS,
    RESULTS,
    TOKENIZER,
    WEIGHTS,
    holds_model,
    holds_stock,
    read_json,
)

# The remote code must stand alone, so it has a copy of this number.
FORMAT_VERSION = 8

_FEW_CUT = 0.02
_ANY_LENGTH = 2**31


def migrate(config: SavedConfig, folder: Path) -> SavedConfig:
    """Return the config as today's format has it. Nothing in the folder changes.

    Weights need no migration: a field that an earlier format lacks has a default that gives the earlier behaviour.
    """
    if config.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise BertBlendError(
            f"{folder} has format version {config['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade hf-bert-blend."
        )
    if config.get("format_version", 1) < 7:  # no head was standardised
        config["standardise"] = False
    # Before format 6, the novelty statistics were a file beside the weights, which `save_pretrained` left behind.
    needs_file = config.get("novel_share") and not config.get("novelty_shape") and "export" not in config
    if needs_file and not (folder / NOVELTY).exists():
        if (folder / RESULTS).exists():
            raise BertBlendError(f"{folder / NOVELTY} is missing. Copy it again.")
        logging.getLogger(__name__).warning("%s lacks %s, so every text goes to review. Copy it in.", folder, NOVELTY)
        config |= {"novel_share": None, "routing": None}  # the threshold holds only together with them
    # The first formats kept only the share of the training rows that were cut, and not their usual length.
    with suppress(BertBlendError):
        if not config.get("usual_length") and read_json(folder / RESULTS).get("cut_share", 0) > _FEW_CUT:
            config["usual_length"] = _ANY_LENGTH
    return config | {"format_version": FORMAT_VERSION}


def checked_config(folder: Path) -> SavedConfig:
    """Return the folder's migrated config, once it is known to hold a whole model of ours."""
    if not (folder / CONFIG).exists() and (folder / CHECKPOINTS).exists():
        raise BertBlendError(f"{folder} holds an unfinished run. Finish it with `bert-blend train ... --resume`.")
    if not (folder / CONFIG).exists() and (folder / "adapter_config.json").exists():
        raise BertBlendError(f"{folder} holds a peft adapter. Call merge_and_unload(), and save the result.")
    config = read_json(folder / CONFIG)
    if not holds_model(folder) and holds_stock(folder):
        raise BertBlendError(f"{folder} is a stock export, for transformers and its hosts. Give the trained folder.")
    if not holds_model(folder):
        raise BertBlendError(f"{folder} is not a bert-blend model. To train one on it, give it as --encoder.")
    config = migrate(config, folder)
    if not (folder / TOKENIZER).exists():
        raise BertBlendError(f"{folder / TOKENIZER} is missing. Copy it again, or save the tokenizer there.")
    if not any((folder / name).exists() for name in (WEIGHTS, ONNX_WEIGHTS, f"{WEIGHTS}.index.json")):
        raise BertBlendError(f"{folder / (ONNX_WEIGHTS if 'export' in config else WEIGHTS)} is missing. Copy it again.")
    return config
