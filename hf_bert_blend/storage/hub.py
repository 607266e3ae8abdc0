"""To the Hub. Every push goes through `open_repo` and `upload_model`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import BertBlendError
from .folder import (
    CARD,
    ONNX_WEIGHTS,
    RESULTS,
    RETIRED_CODE,
    STOCK_GRAPHS,
    STOCK_ONNX,
    TOKENIZER,
    TOKENIZER_FILES,
    holds_stock,
    is_model_file,
    model_files,
)

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo, RepoUrl

Token = str | bool | None
# With these, Inference Endpoints runs a model that has remote code.
_ENDPOINT_FILES = [Path(__file__).parent / "endpoint" / name for name in ("handler.py", "requirements.txt")]


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def is_connection_error(error: BaseException) -> bool:
    """The HTTP client's share no base class with Python's, and it is another package in each release of the Hub's."""
    return isinstance(error, ConnectionError | TimeoutError) or type(error).__module__.startswith("http")


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        yield
    except HFValidationError as error:
        raise BertBlendError(f"{repo_id!r} is not a valid repo id: {error}") from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        said = (error.server_message or first_line(error)).rstrip(".")
        fix = {
            401: "The token was not accepted: run `hf auth login`.",
            403: "Use a token with write access, and a name under your own account.",
        }.get(status, "Try again later.")
        if any(word in said.lower() for word in ("storage", "quota")):
            fix = "Free some storage on the Hub, or raise the account's limit."
        raise BertBlendError(f"The Hub refused the upload to {repo_id} (HTTP {status}): {said}. {fix}") from None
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


def open_repo(repo_id: str, private: bool | None, token: Token) -> "RepoUrl":
    """Create the repo, or check that the one that exists is as visible as was asked. None takes it as it is."""
    from huggingface_hub import HfApi

    api = HfApi(token=token)
    with _explained(repo_id):
        repo = api.create_repo(repo_id, private=private, exist_ok=True)
        is_private = None if private is None else api.model_info(repo.repo_id).private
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


def upload_model(folder: Path, repo_id: str, token: Token, **commit: Any) -> "CommitInfo":
    """One commit that puts this model in place of any earlier one, and keeps the user's files and card text."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import RevisionNotFoundError

    from .card_text import for_repo, with_users_text

    api = HfApi(token=token)
    revision = commit.get("revision")
    files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in model_files(folder)}
    has_code = any(name.endswith(".py") for name in files)

    def fetched(name: str) -> Path:
        return Path(api.hf_hub_download(repo_id, name, revision=revision))

    with _explained(repo_id):
        try:
            present = api.list_repo_files(repo_id, revision=revision)
        except RevisionNotFoundError:
            api.create_branch(repo_id, branch=str(revision))
            present = api.list_repo_files(repo_id, revision=revision)
        # A tokenizer may have been pushed apart from its model, and a retired name is ours only beside the others.
        spared = [CARD, *TOKENIZER_FILES * (TOKENIZER not in files), *RETIRED_CODE * ("unpadded.py" not in present)]
        stale = [name for name in present if is_model_file(name) and name not in {*files, *spared}]
        if STOCK_ONNX in present and RESULTS in present and holds_stock(fetched(RESULTS).parent):
            stale += [name for name in STOCK_GRAPHS if name in present and name not in files]
        for path in _ENDPOINT_FILES:  # one that differs from ours is the user's
            if path.name not in present and has_code:
                files[path.name] = path
            elif path.name in present and not has_code and fetched(path.name).read_bytes() == path.read_bytes():
                stale.append(path.name)
        if CARD in files:
            card = for_repo((folder / CARD).read_text(encoding="utf-8"), repo_id, ONNX_WEIGHTS in files)
            if CARD in present:
                card = with_users_text(card, fetched(CARD).read_text(encoding="utf-8"))
            files[CARD] = card.encode()
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        commit["commit_message"] = commit.get("commit_message") or "Upload the model"
        return api.create_commit(repo_id, [*map(CommitOperationDelete, stale), *additions], **commit)


def push_folder(folder: Path, repo_id: str, private: bool, token: str | None) -> str:
    """Upload a saved model's own files, and return the repo's address."""
    from huggingface_hub import get_token

    if not (token or get_token()):
        raise BertBlendError("No Hugging Face token was found. Run `hf auth login`, or set HF_TOKEN to a write token.")
    repo = open_repo(repo_id, private, token)
    upload_model(folder, repo.repo_id, token)
    return str(repo)
