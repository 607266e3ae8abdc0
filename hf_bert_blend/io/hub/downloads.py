"""Models by name. With no network the Hub's client retries for minutes, so it is called only once the Hub answers."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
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


def _not_fetched(name: str, cause: BaseException) -> BertBlendError:
    response = getattr(cause, "response", None)  # a mirror may refuse one model and have the next
    reason = f"{type(cause).__name__}: {first_line(cause)}" if response is None else f"HTTP {response.status_code}"
    return (HubUnreachable if response is None else BertBlendError)(
        f"{name} is not a folder here or in the cache, and the Hub did not give it ({reason}). Check the network and "
        "any proxy, or set HF_ENDPOINT to a mirror. With no network, give a folder, or copy the Hugging Face cache "
        "from another machine. HF_HUB_OFFLINE=1 uses the cache alone."
    )


def _require_hub(name: str, options: dict[str, Any], seconds: float | None = None) -> None:
    """Raise unless the Hub answers in time. That it has no such model is an answer, which its client explains well."""
    from huggingface_hub import constants, errors

    seconds = min(seconds or constants.HF_HUB_ETAG_TIMEOUT, threading.TIMEOUT_MAX)
    failure: Future[Exception | None] = Future()

    def ask() -> None:
        place = {key: options.get(key) for key in ("subfolder", "revision", "endpoint")}
        try:
            url = hub.hf_hub_url(name, CONFIG, **place)
            if not hub.get_hf_file_metadata(url, token=options.get("token"), timeout=seconds).commit_hash:
                raise ConnectionError("what answered is not a Hub, but may be a sign-in page")
            failure.set_result(None)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.EntryNotFoundError):
            failure.set_result(None)
        except Exception as error:  # the Hub client and the HTTP client each have their own
            failure.set_result(error)

    # In a thread, since the client's timeout does not cover looking up a host, and starts afresh at each step.
    threading.Thread(target=ask, daemon=True).start()
    is_late = not wait([failure], seconds).done
    late = TimeoutError(f"no answer in {seconds:g} s, which HF_HUB_ETAG_TIMEOUT can lengthen")
    if cause := late if is_late else failure.result():
        raise _not_fetched(name, cause)


@contextmanager
def explained_loading(name: str) -> Iterator[None]:
    """Turn what goes wrong while an encoder is loaded into an error that names it."""
    try:
        yield
    except BertBlendError:
        raise
    except Exception as error:
        if is_connection_error(error):
            raise _not_fetched(name, error) from None
        if isinstance(error, OSError | ValueError | SafetensorError):
            raise BertBlendError(f"Cannot load the encoder {name}: {first_line(error)}") from None
        raise


def _is_whole(folder: Path) -> bool:
    """Return whether a cached encoder has its vocabulary and all its weights. A download may have been cut short."""
    if not any((folder / name).exists() for name in _VOCABULARIES):
        return False
    for name in _WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        shards = read_json(index)["weight_map"].values() if index.exists() else [name]
        if all((folder / shard).exists() for shard in shards):
            return True
    return False


def _cached_config(name: str, options: dict[str, Any]) -> Path | None:
    config = Path(options.get("subfolder") or "", CONFIG).as_posix()
    path = hub.try_to_load_from_cache(name, config, options.get("cache_dir"), options.get("revision"))
    return Path(path) if isinstance(path, str) else None


def cached_encoder(name: str, options: dict[str, Any]) -> Path | None:
    """Return the encoder's snapshot in the cache, if it is whole."""
    config = _cached_config(name, options)
    return (
        config.parents[len(Path(options.get("subfolder") or "").parts)] if config and _is_whole(config.parent) else None
    )


def needs_download(encoder: str) -> bool:
    name, revision = unpinned(encoder)
    return is_hub_id(name) and not cached_encoder(name, revision)


def encoder_source(encoder: str | Path, **hub_options: Any) -> str:
    """Return what to give `from_pretrained`: the cached folder, which opens no connection, or else the name."""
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
    """Return a trained model's folder. One on the Hub may have been pushed again, so the cache is the second choice."""
    name, revision = unpinned(model)
    hub_options |= revision
    path = Path(model).expanduser()
    if path.is_dir():
        finish_replacing(path)
        return path
    if name.count("/") != 1 or not is_hub_id(name):
        raise BertBlendError(f"{model} is not a model folder, nor a Hub id such as me/router.")
    is_cached = _cached_config(name, hub_options)
    try:
        if not hub_options.get("local_files_only") and not (is_cached and hub.is_offline_mode()):
            _require_hub(name, hub_options, _SECONDS_FOR_AN_UPDATE if is_cached else None)
    except BertBlendError:
        if not is_cached:
            raise
        logging.getLogger(__name__).warning("Using the cached %s, unchecked against the Hub.", name)
        hub_options["local_files_only"] = True
    try:
        return Path(hub.snapshot_download(name, allow_patterns=list(MODEL_FILES), **hub_options))
    except Exception as error:  # the Hub client and the HTTP client each have their own
        raise BertBlendError(f"{model} is not a folder, and the Hub did not give it: {first_line(error)}") from None
