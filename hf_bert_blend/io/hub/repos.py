"""A repo on the Hub, and whether a model may be pushed to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub

from ...base.cautions import listed
from ...base.errors import BertBlendError
from ..storage.folder import CARD, CONFIG, RESULTS, TOKENIZER_FILES, holds_model, holds_stock

Token = str | bool | None
_NO_MODEL = (".gitattributes", CARD, *TOKENIZER_FILES)  # a new repo may have these already


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def is_connection_error(error: BaseException) -> bool:
    """Recognise the HTTP client's errors by their module, as each release of the Hub's client uses another."""
    return isinstance(error, ConnectionError | TimeoutError) or type(error).__module__.startswith("http")


@contextmanager
def explained_hub_errors(repo_id: str) -> Iterator[None]:
    """Turn a failed push into an error that gives the cause and the way on."""
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        yield
    except HFValidationError as error:
        raise BertBlendError(f"{repo_id!r} is not a valid repo id: {error}") from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        reason = (error.server_message or first_line(error)).rstrip(".")
        fix = {
            401: "The token was not accepted: run `hf auth login`.",
            403: "Use a token with write access, and a name under your own account.",
        }.get(status, "Try again later.")
        if any(word in reason.lower() for word in ("storage", "quota")):
            fix = "Free some storage on the Hub, or raise the account's limit."
        raise BertBlendError(f"The Hub refused the upload to {repo_id} (HTTP {status}): {reason}. {fix}") from None
    except Exception as error:
        if isinstance(error, ValueError) and "metadata" in str(error):
            raise BertBlendError(
                f"The Hub rejected the header of {CARD}: {' '.join(str(error).split())} Mend it and push again."
            ) from None
        if not is_connection_error(error):
            raise
        raise BertBlendError(
            f"The connection to the Hub failed while pushing {repo_id} ({first_line(error)}). Your folder is "
            "unchanged. Check the network and push again."
        ) from None


def open_repo(repo_id: str, private: bool | None, token: Token) -> "hub.RepoUrl":
    """Create the repo, or check that the one that exists is as visible as was asked. None takes it as it is."""
    api = hub.HfApi(token=token)
    with explained_hub_errors(repo_id):
        repo = api.create_repo(repo_id, private=private, exist_ok=True)
        is_private = None if private is None else api.model_info(repo.repo_id).private
        checked_repo_files(repo.repo_id, token)
    if private and is_private is False:
        raise BertBlendError(
            f"{repo.repo_id} exists and is public, so nothing was pushed. Choose another name or, to publish, add "
            "--public (in Python: public=True for push, private=False for push_to_hub, hub_private_repo=False)."
        )
    if private is False and is_private:
        raise BertBlendError(
            f"{repo.repo_id} exists and is private, and a push does not change that, so nothing was pushed. Make it "
            "public in its settings on the Hub first, or push without asking for public."
        )
    return repo


def checked_repo_files(repo_id: str, token: Token, revision: str | None = None) -> list[str]:
    """List the files of a repo that is empty, or that holds a model of ours. Any other is refused."""
    api = hub.HfApi(token=token)
    present = api.list_repo_files(repo_id, revision=revision)
    others = [name for name in present if name not in _NO_MODEL and not name.upper().startswith("LICEN")]
    for name, is_ours in ((CONFIG, holds_model), (RESULTS, holds_stock)):
        if name in present and is_ours(Path(api.hf_hub_download(repo_id, name, revision=revision)).parent):
            return present
    if others:
        raise BertBlendError(
            f"{repo_id} holds {listed(others, 3)}, which bert-blend did not push, so nothing was pushed or removed. "
            "Choose a new or empty repo."
        )
    return present
