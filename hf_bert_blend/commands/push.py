"""`bert-blend push`: upload a model to the Hub."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from ..base.errors import BertBlendError
from ..base.options import Flag, Folder, takes
from ..base.quiet import quiet_libraries
from ..inference.predictor import Predictor
from ..io.hub.repos import first_line
from ..io.storage.folder import holds_stock
from ..report import terminal
from ..report.uploading import push_folder


@dataclass
class PushSettings:
    folder: Folder
    repo_id: Annotated[str, Flag("Such as me/router.", metavar="REPO_ID", is_argument=True)]
    _: KW_ONLY
    public: Annotated[bool, Flag("Without it, the repo is private.", names=("--public",))] = False
    token: str | None = None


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
    _check_answers(folder)
    return push_folder(folder, settings.repo_id, not settings.public, settings.token)


def run(given: PushSettings) -> None:
    """Upload a model to the Hub. Your rows and the report stay here."""

    terminal.show(f"Pushed to {push(**vars(given))}")
