from pathlib import Path

from huggingface_hub import get_token

from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..options import takes
from ..settings.shipping import PushSettings
from ..storage.hub import open_repo, upload_model


@takes(PushSettings)
def push(settings: PushSettings) -> str:
    """Upload a model's own files, to a private repo unless `public`, and return the repo's address."""
    folder = Path(settings.folder).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a model folder.")
    if not (settings.token or get_token()):
        raise BertBlendError("No Hugging Face token was found. Run `hf auth login`, or set HF_TOKEN to a write token.")
    Predictor.from_pretrained(folder, device="cpu").logits(["A damaged model must not be published."])
    repo = open_repo(settings.repo_id, not settings.public, settings.token)
    upload_model(folder, repo.repo_id, settings.token)
    return str(repo)
