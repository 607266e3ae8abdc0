"""What an encoder's own files say of it: how it was trained to embed a text, its licence and its commit."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
from yaml import YAMLError

from ..storage.folder import CARD, read_json
from .downloads import cached_encoder

# The E5 models saw "query:" before every text in training, which only their cards' prose says.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")


class EncoderFacts(NamedTuple):
    prompt: str | None = None
    pools_by_cls: bool = False
    license: str | None = None
    commit: str | None = None


def encoder_facts(name: str, is_fresh: bool, hub_options: dict[str, Any]) -> EncoderFacts:
    """Read the facts of an encoder that has been loaded. If it `is_fresh` from the Hub, their files are fetched too."""
    snapshot = None if Path(name).exists() else cached_encoder(name, hub_options)
    folder = (snapshot or Path(name)) / (hub_options.get("subfolder") or "")

    def read(file: str, parse: Callable[[Path], Any] = read_json) -> Any:
        if snapshot and is_fresh:
            with suppress(OSError):  # most encoders lack some
                hub.hf_hub_download(name, file, **hub_options)
        return (parse(folder / file) if (folder / file).exists() else None) or {}

    header: dict[str, Any] = {}
    with suppress(OSError, ValueError, YAMLError):  # a card is anyone's to edit
        header = read(CARD, hub.metadata_load)
    evaluated = [str(entry.get("name")) for entry in header.get("model-index") or [] if isinstance(entry, dict)]
    prompt = "query:" if any(map(_E5.fullmatch, [Path(name).name, *evaluated])) else None
    # These are sentence-transformers' files. It puts the default prompt before every text.
    modules = read("modules.json")
    settings = read("config_sentence_transformers.json")
    if default := settings.get("default_prompt_name"):
        prompt = settings["prompts"][default].strip() or None
    poolings = [read(f"{module['path']}/config.json") for module in modules if module["type"].endswith(".Pooling")]
    return EncoderFacts(
        prompt=prompt,
        pools_by_cls=any(one.get("pooling_mode_cls_token") or one.get("pooling_mode") == "cls" for one in poolings),
        license=header["license"] if isinstance(header.get("license"), str) else None,
        commit=snapshot.name if snapshot else None,
    )
