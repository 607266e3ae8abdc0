"""Which files in a model's folder are ours to replace. A manifest lists what we wrote, with the report's digests."""

import hashlib
from itertools import count
from pathlib import Path

from .folder import REPORT, holds_model, model_files, read_json, write_json

MANIFEST = ".bert-blend-files.json"
# What a folder from before the manifest holds beside the model.
_FIRST_REPORT = "index.html loss_curve.svg left_out.csv rows/seen.npy rows/train.jsonl rows/tuning.jsonl"
_FIRST_REPORT += " rows/certifying.jsonl"


def files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _digest(folder: Path, name: str) -> str | None:
    """None for the model's own files: edited or not, they are the model that the user asked to replace."""
    return hashlib.sha256((folder / name).read_bytes()).hexdigest() if name.startswith(f"{REPORT}/") else None


def write_manifest(folder: Path) -> None:
    write_json(folder / MANIFEST, {name: _digest(folder, name) for name in files_under(folder)})


def own_files(folder: Path) -> list[str]:
    if (folder / MANIFEST).exists():
        present = set(files_under(folder))
        written = {name: digest for name, digest in read_json(folder / MANIFEST).items() if name in present}
        names = [MANIFEST, *(name for name, digest in written.items() if digest == _digest(folder, name))]
    else:
        was_ours = holds_model(folder) or (folder / ".bert-blend-old").exists()
        names = [*(path.name for path in model_files(folder)), *(f"{REPORT}/{n}" for n in _FIRST_REPORT.split())]
        names = names if was_ours else []
    return [name for name in names if (folder / name).exists()]


def free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.kept{number or ''}{path.suffix}") for number in count())
    return next(name for name in names if not name.exists())
