import re
import shutil
import tempfile
from pathlib import Path

from huggingface_hub import HfApi, get_token

from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..storage.folder import CARD, model_files
from ..storage.hub import explained_hub_errors, upload_model

_DOWNLOAD = 'from huggingface_hub import snapshot_download\n\nmodel_id = snapshot_download("{}")'


def push(folder: str | Path, repo_id: str, *, public: bool = False, token: str | None = None) -> str:
    """Upload a model's own files, to a private repo unless `public`, and return the repo's address."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a model folder.")
    if not (token or get_token()):
        raise BertBlendError("No Hugging Face token was found. Run `hf auth login`, or set HF_TOKEN to a write token.")
    predictor = Predictor.from_pretrained(folder, device="cpu")
    predictor.logits(["A damaged model must not be published."])

    api = HfApi(token=token)
    with explained_hub_errors(repo_id):
        repo = api.create_repo(repo_id, private=not public, exist_ok=True)
        if not public and api.model_info(repo.repo_id).private is False:
            raise BertBlendError(f"{repo.repo_id} exists and is public. Add --public to push to it all the same.")
    source = _DOWNLOAD if "export" in predictor.config else 'model_id = "{}"'
    with tempfile.TemporaryDirectory() as staging:
        for path in model_files(folder):
            if path.name == CARD:
                # The card's snippet loads the folder by name; on the Hub it must load the repo.
                card = path.read_text(encoding="utf-8")
                card = re.sub(r"(?m)^model_id = .*$", source.format(repo.repo_id), card)
                Path(staging, CARD).write_text(card, encoding="utf-8")
            else:
                shutil.copy(path, staging)
        upload_model(Path(staging), repo.repo_id, token, commit_message="Upload the model")
    return str(repo)
