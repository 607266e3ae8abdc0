"""Models by name. With no network the Hub's client retries for minutes, so it is called only once the Hub answers."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ...base.errors import BertBlendError
from ..storage.folder import CONFIG, MODEL_FILES, TOKENIZER, WEIGHTS, read_json
from ..storage.replacing import finish_replacing
from .repos import first_line, is_connection_error
from .revisions import is_hub_id, unpinned

_WEIGHT_FILES = (WEIGHTS, "pytorch_model.bin")
_VOCABULARIES = (TOKENIZER, "vocab.txt", "merges.txt", "spiece.model", "spm.model", "sentencepiece.bpe.model")
_SECONDS_FOR_AN_UPDATE = 2


class HubUnreachable(BertBlendError, OSError):
    """No other model could be fetched either. It is an OSError, as transformers' own is."""


def _ask_for_config(name: str, options: dict[str, Any], seconds: float) -> Exception | None:
    """Why the Hub gave no answer of its own. That it has no such model is one, which its client explains well."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    place = {key: options.get(key) for key in ("subfolder", "revision", "endpoint")}
    try:
        found = get_hf_file_metadata(hf_hub_url(name, CONFIG, **place), token=options.get("token"), timeout=seconds)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.EntryNotFoundError):
        return None
    except Exception as error:  # the Hub client and the HTTP client each have their own
        return error
    return None if found.commit_hash else ConnectionError("what answered is not a Hub, but may be a sign-in page")


def _hub_trouble(name: str, options: dict[str, Any], seconds: float) -> Exception | None:
    """In a thread, since the client's timeout does not cover looking up a host, and starts afresh at each step."""
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        return ConnectionError("HF_HUB_OFFLINE is set")
    answer: Future[Exception | None] = Future()
    threading.Thread(target=lambda: answer.set_result(_ask_for_config(name, options, seconds)), daemon=True).start()
    try:
        return answer.result(min(seconds, threading.TIMEOUT_MAX))
    except TimeoutError:
        return TimeoutError(f"no answer in {seconds:g} s, which HF_HUB_ETAG_TIMEOUT can lengthen")


def not_fetched(name: str, cause: BaseException) -> BertBlendError:
    from huggingface_hub.errors import HfHubHTTPError

    kind: type[BertBlendError] = HubUnreachable
    said = f"{type(cause).__name__}: {first_line(cause)}"
    if isinstance(cause, HfHubHTTPError):  # a mirror may refuse one model and have the next
        kind = BertBlendError
        said = f"HTTP {cause.response.status_code} {cause.response.reason_phrase}"
    return kind(
        f"{name} is not a folder here or in the cache, and the Hub did not give it ({said}). Check the network and any "
        "proxy, or set HF_ENDPOINT to a mirror. With no network, give a folder, or copy the Hugging Face cache from "
        "another machine. HF_HUB_OFFLINE=1 uses the cache alone."
    )


@contextmanager
def explained_loading(name: str) -> Iterator[None]:
    """Turn what goes wrong while an encoder is loaded into an error that names it."""
    try:
        yield
    except BertBlendError:
        raise
    except Exception as error:
        if is_connection_error(error):
            raise not_fetched(name, error) from None
        if isinstance(error, OSError | ValueError | SafetensorError):
            raise BertBlendError(f"Cannot load the encoder {name}: {first_line(error)}") from None
        raise


def _require_hub(name: str, options: dict[str, Any]) -> None:
    from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT

    if cause := _hub_trouble(name, options, HF_HUB_ETAG_TIMEOUT):
        raise not_fetched(name, cause)


def _is_whole(folder: Path) -> bool:
    """The cache holds whichever files someone asked for, and a download may have been cut short."""
    if not any((folder / name).exists() for name in _VOCABULARIES):
        return False
    for name in _WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        shards = read_json(index)["weight_map"].values() if index.exists() else [name]
        if all((folder / shard).exists() for shard in shards):
            return True
    return False


def cached_encoder(name: str, options: dict[str, Any]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = Path(options.get("subfolder") or "", CONFIG)
    found = try_to_load_from_cache(name, config.as_posix(), options.get("cache_dir"), options.get("revision"))
    if isinstance(found, str) and _is_whole(Path(found).parent):
        return Path(found).parents[len(config.parts) - 1]
    return None


def needs_download(encoder: str) -> bool:
    name, revision = unpinned(encoder)
    return is_hub_id(name) and not cached_encoder(name, revision)


def encoder_source(encoder: str | Path, **hub_options: Any) -> str:
    """What to give `from_pretrained`: the cached folder, for which it opens no connection, or else the name."""
    name, revision = unpinned(encoder)
    hub_options |= revision
    if not is_hub_id(name):
        return name
    if not hub_options.get("force_download") and (folder := cached_encoder(name, hub_options)):
        return str(folder)
    if not hub_options.get("local_files_only"):
        _require_hub(name, hub_options)
    return name


def local_folder(model: str | Path, **hub_options: Any) -> Path:
    """A trained model's folder. One on the Hub is pushed again and again, so its cached copy is the second choice."""
    name, revision = unpinned(model)
    hub_options |= revision
    path = Path(model).expanduser()
    if path.is_dir():
        finish_replacing(path)
        return path
    if name.count("/") != 1 or not is_hub_id(name):
        raise BertBlendError(f"{model} is not a model folder, nor a Hub id such as me/router.")
    from huggingface_hub import is_offline_mode, snapshot_download, try_to_load_from_cache

    if not hub_options.get("local_files_only"):
        config = try_to_load_from_cache(name, CONFIG, hub_options.get("cache_dir"), hub_options.get("revision"))
        if not isinstance(config, str):
            _require_hub(name, hub_options)
        elif not is_offline_mode() and _hub_trouble(name, hub_options, _SECONDS_FOR_AN_UPDATE):
            logging.getLogger(__name__).warning("Using the cached %s, unchecked against the Hub.", name)
            hub_options["local_files_only"] = True
    try:
        return Path(snapshot_download(name, allow_patterns=list(MODEL_FILES), **hub_options))
    except Exception as error:  # the Hub client and the HTTP client each have their own
        raise BertBlendError(
            f"{model} is not a folder here, and the Hub did not give it: {first_line(error)}"
        ) from None
