"""To the Hub. Every push goes through `upload_model`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base.errors import BertBlendError
from ..io.hub.repos import Token, checked_repo_files, explained_hub_errors, open_repo
from ..io.storage import folder as names
from ..io.storage.card_text import for_repo, with_users_text
from ..io.storage.folder import CARD, CONFIG, RESULTS, holds_stock, is_model_file, model_files, read_json, read_results
from .card import card_for, shareable
from .results import unscored_results

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

# With these, Inference Endpoints runs a model that has remote code.
_ENDPOINT_FILES = [Path(__file__).parent / "endpoint" / name for name in ("handler.py", "requirements.txt")]


def files_to_push(folder: Path, repo_id: str) -> dict[str, Path | bytes]:
    """Gather the model's own files. Results and card are built afresh, as an earlier release's may quote a row."""
    files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in model_files(folder)}
    card = (folder / CARD).read_text(encoding="utf-8") if CARD in files else None
    if RESULTS in files:
        results = read_results(folder) or unscored_results(read_json(folder / CONFIG))
        files[RESULTS] = json.dumps(shareable(results), ensure_ascii=False, indent=1).encode()
        card = card if holds_stock(folder) else card_for(folder, results, repo_id)
    return files | ({CARD: for_repo(card, repo_id, names.ONNX_WEIGHTS in files).encode()} if card else {})


def upload_model(folder: Path, repo_id: str, token: Token, **commit: Any) -> "CommitInfo":
    """Replace any earlier model in one commit, which keeps the user's files and card text."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.errors import RevisionNotFoundError

    api = HfApi(token=token)
    revision = commit.get("revision")
    files = files_to_push(folder, repo_id)
    has_code = any(name.endswith(".py") for name in files)

    def fetched(name: str) -> Path:
        return Path(api.hf_hub_download(repo_id, name, revision=revision))

    with explained_hub_errors(repo_id):
        try:
            present = checked_repo_files(repo_id, token, revision)
        except RevisionNotFoundError:
            api.create_branch(repo_id, branch=str(revision))
            present = checked_repo_files(repo_id, token, revision)
        # A tokenizer may have been pushed apart from its model, and a retired name is ours only beside the others.
        spared = [CARD, *names.TOKENIZER_FILES * (names.TOKENIZER not in files)]
        spared += names.RETIRED_CODE * ("unpadded.py" not in present)
        stale = [name for name in present if is_model_file(name) and name not in {*files, *spared}]
        if names.STOCK_ONNX in present and RESULTS in present and holds_stock(fetched(RESULTS).parent):
            stale += [name for name in names.STOCK_GRAPHS if name in present and name not in files]
        for path in _ENDPOINT_FILES:  # one that differs from ours is the user's
            if path.name not in present and has_code:
                files[path.name] = path
            elif path.name in present and not has_code and fetched(path.name).read_bytes() == path.read_bytes():
                stale.append(path.name)
        if isinstance(card := files.get(CARD), bytes) and CARD in present:
            files[CARD] = with_users_text(card.decode(), fetched(CARD).read_text(encoding="utf-8")).encode()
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
