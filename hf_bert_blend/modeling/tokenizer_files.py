"""Tokenizer files that every supported release of transformers reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ..io.storage.folder import TOKENIZER, TOKENIZER_CONFIG, read_json, write_json

_loaded: ContextVar[dict[str, PreTrainedTokenizerBase] | None] = ContextVar("tokenizers", default=None)


@contextmanager
def sharing_tokenizers() -> Iterator[None]:
    """Load each tokenizer only once within the block. A multilingual one takes longer than its encoder's weights."""
    token = _loaded.set({} if (loaded := _loaded.get()) is None else loaded)
    try:
        yield
    finally:
        _loaded.reset(token)


def load_tokenizer(source: str | Path, **hub_options: object) -> PreTrainedTokenizerBase:
    loaded, key = _loaded.get(), repr((str(source), hub_options))
    if loaded and key in loaded:
        return loaded[key]
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, **hub_options)
    if tokenizer.pad_token is None:  # a decoder's has none
        tokenizer.pad_token = tokenizer.eos_token
    if loaded is not None:
        loaded[key] = tokenizer
    return tokenizer


def load_for_training(source: str | Path, **hub_options: object) -> PreTrainedTokenizerBase:
    """Load a tokenizer that lower-cases if it has no capitals. To bert-base-chinese, ATM is otherwise unknown."""
    tokenizer = load_tokenizer(source, **hub_options)
    unknown = [tokenizer.unk_token]
    lacks_capitals = tokenizer.tokenize("A") == unknown != tokenizer.tokenize("a")
    return load_tokenizer(source, do_lower_case=True, **hub_options) if lacks_capitals else tokenizer


def tokenizer_of(source: str, **hub_options: object) -> PreTrainedTokenizerBase | None:
    """Return the tokenizer saved with a model, or None. Without its files, transformers may make an empty one."""
    try:
        tokenizer = load_tokenizer(source, **hub_options)
    except (OSError, ValueError):
        return None
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Save a tokenizer so that every version of transformers takes `tokenizer.json` as it stands.

    A named class rebuilds the tokenizer in its own way, which differs between versions, and 4.57 lacks some classes.
    """
    tokenizer.save_pretrained(folder)
    if not (folder / TOKENIZER).exists():
        return
    settings = read_json(folder / TOKENIZER_CONFIG)
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": tokenizer.model_input_names}
    if isinstance(settings.get("extra_special_tokens"), list):  # 4.57 wants a dict under this name
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    write_json(folder / TOKENIZER_CONFIG, settings)
