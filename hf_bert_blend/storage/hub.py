"""To and from the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import BertBlendError
from .folder import MODEL_FILES
from .replacing import finish_replacing


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def local_folder(model: str | Path, **hub_options: Any) -> Path:
    """A model's folder, downloaded first if `model` is a Hub id."""
    path = Path(model).expanduser()
    if path.is_dir():
        finish_replacing(path)
        return path
    if path.exists() or path.is_absolute() or str(model).count("/") != 1 or str(model).startswith("."):
        raise BertBlendError(f"{model} is not a model folder, nor a Hub id such as me/tickets.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(model), allow_patterns=list(MODEL_FILES), **hub_options))
    except Exception as error:  # the Hub client and the HTTP client each have their own
        raise BertBlendError(
            f"{model} is not a folder here, and the Hub did not give it: {first_line(error)}"
        ) from None


@contextmanager
def explained_hub_errors(repo_id: str) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        yield
    except HFValidationError as error:
        raise BertBlendError(f"{repo_id!r} is not a valid repo id: {error}") from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        fix = {
            401: "The token was not accepted: run `hf auth login`.",
            403: "The token may not write there: use one with write access, and a name under your own account.",
        }.get(status, f"{error.server_message or first_line(error)}. Try again later.")
        raise BertBlendError(f"The Hub refused the upload to {repo_id} (HTTP {status}). {fix}") from None
    except Exception as error:
        if not isinstance(error, ConnectionError | TimeoutError) and not type(error).__module__.startswith("http"):
            raise
        raise BertBlendError(
            f"The connection to the Hub failed while pushing {repo_id} ({first_line(error)}). Your folder is "
            "unchanged. Check the network and push again."
        ) from None


def upload_model(folder: Path, repo_id: str, token: str | None = None, **options: Any) -> Any:
    from huggingface_hub import HfApi

    with explained_hub_errors(repo_id):
        api = HfApi(token=token)
        return api.upload_folder(repo_id=repo_id, folder_path=folder, allow_patterns=list(MODEL_FILES), **options)
