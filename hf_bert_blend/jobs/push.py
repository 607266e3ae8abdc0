from pathlib import Path

from huggingface_hub import get_token

from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..options import takes
from ..quiet import quiet_libraries
from ..settings.shipping import PushSettings
from ..storage.folder import holds_stock
from ..storage.hub import first_line, open_repo, upload_model


def _check_answers(folder: Path) -> None:
    text = "A damaged model must not be published."
    if not holds_stock(folder):
        Predictor.from_pretrained(folder, device="cpu").logits([text])
        return
    from transformers import pipeline

    try:
        with quiet_libraries():
            pipeline("text-classification", str(folder), trust_remote_code=False, device="cpu")(text)
    except Exception as error:  # transformers, tokenizers and safetensors each have their own
        raise BertBlendError(f"Cannot load {folder} ({first_line(error)}). Export it again.") from None


@takes(PushSettings)
def push(settings: PushSettings) -> str:
    """Upload a model's own files, to a private repo unless `public`, and return the repo's address."""
    folder = Path(settings.folder).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a model folder.")
    if not (settings.token or get_token()):
        raise BertBlendError("No Hugging Face token was found. Run `hf auth login`, or set HF_TOKEN to a write token.")
    _check_answers(folder)
    repo = open_repo(settings.repo_id, not settings.public, settings.token)
    upload_model(folder, repo.repo_id, settings.token)
    return str(repo)
