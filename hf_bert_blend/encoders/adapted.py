"""An adapted encoder on disk: a folder with its weights, and the name of the encoder that they go into."""

from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

_WEIGHTS = "adapted.safetensors"


def origin_of(name: str | Path) -> str | None:
    """None for any other encoder."""
    if not (path := Path(name, _WEIGHTS)).is_file():
        return None
    with safe_open(path, "pt") as file:
        return file.metadata()["origin"]


def adapted_name(origin: str) -> str:
    return f"{origin}, adapted"


def save_adapted(encoder: nn.Module, origin: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(encoder.state_dict(), folder / "partial", {"origin": origin})
    (folder / "partial").replace(folder / _WEIGHTS)


def load_adapted(encoder: nn.Module, folder: Path) -> None:
    encoder.load_state_dict(load_file(folder / _WEIGHTS))
