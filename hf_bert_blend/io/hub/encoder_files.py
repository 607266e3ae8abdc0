"""What an encoder's own files say of it: how it was trained to embed a text, its licence and its commit."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import hf_hub_download, metadata_load
from yaml import YAMLError

from ..storage.folder import CARD, read_json
from .downloads import cached_encoder

_MODULES = "modules.json"
_PROMPTS = "config_sentence_transformers.json"
# The E5 models saw "query:" before every text in training, which only their cards' prose says.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")


class EncoderFacts(NamedTuple):
    prompt: str | None = None
    pools_by_cls: bool = False
    license: str | None = None
    commit: str | None = None


def _pooling_files(folder: Path) -> list[str]:
    modules = read_json(folder / _MODULES) if (folder / _MODULES).exists() else []
    return [f"{module['path']}/config.json" for module in modules if module["type"].endswith(".Pooling")]


def _pools_by_cls(folder: Path) -> bool:
    poolings = [read_json(folder / name) for name in _pooling_files(folder) if (folder / name).exists()]
    return any(pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls" for pooling in poolings)


def _card_header(folder: Path) -> dict[str, Any]:
    try:
        return metadata_load(folder / CARD) or {}
    except (OSError, ValueError, YAMLError):  # a card is optional, and anyone's to edit
        return {}


def _prompt(folder: Path, names: list[str]) -> str | None:
    """The one that sentence-transformers would put before every text."""
    settings = read_json(folder / _PROMPTS) if (folder / _PROMPTS).exists() else {}
    if default := settings.get("default_prompt_name"):
        return settings["prompts"][default].strip() or None
    return "query:" if any(map(_E5.fullmatch, names)) else None


def _download(name: str, folder: Path, hub_options: dict[str, Any]) -> None:
    def fetch(files: list[str]) -> None:
        for file in files:
            with suppress(OSError):  # most encoders lack some
                hf_hub_download(name, file, **hub_options)

    fetch([CARD, _MODULES])
    if poolings := _pooling_files(folder):
        fetch([*poolings, _PROMPTS])


def encoder_facts(name: str, is_fresh: bool, hub_options: dict[str, Any]) -> EncoderFacts:
    """For an encoder that has been loaded. If it `is_fresh` from the Hub, these files are downloaded too."""
    snapshot = None if Path(name).exists() else cached_encoder(name, hub_options)
    folder = (snapshot or Path(name)) / (hub_options.get("subfolder") or "")
    if snapshot and is_fresh:
        _download(name, folder, hub_options)
    header = _card_header(folder)
    evaluated = [str(entry.get("name")) for entry in header.get("model-index") or [] if isinstance(entry, dict)]
    return EncoderFacts(
        prompt=_prompt(folder, [Path(name).name, *evaluated]),
        pools_by_cls=_pools_by_cls(folder),
        license=header["license"] if isinstance(header.get("license"), str) else None,
        commit=snapshot.name if snapshot else None,
    )
