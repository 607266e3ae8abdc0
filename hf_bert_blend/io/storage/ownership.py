"""Which files in a model's folder are ours to replace. A manifest lists what we wrote, with the report's digests."""

import hashlib
import os
from itertools import count
from pathlib import Path

from .folder import CARD, REPORT, RESULTS, holds_model, holds_stock, model_files, read_json, write_json

MANIFEST = ".bert-blend-files.json"
_SAVING_SECONDS = 30
# What a folder from before the manifest holds beside the model.
_FIRST_REPORT = "index.html loss_curve.svg left_out.csv rows/seen.npy rows/train.jsonl rows/tuning.jsonl"
_FIRST_REPORT += " rows/certifying.jsonl"


def files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(folder: Path, name: str) -> str | None:
    """Digest a file of the report. The model's own files need none: edited or not, the user asked to replace them."""
    return file_digest(folder / name) if name.startswith(f"{REPORT}/") else None


def write_manifest(folder: Path) -> None:
    write_json(folder / MANIFEST, {name: _digest(folder, name) for name in files_under(folder)})


def is_evaluation(folder: Path) -> bool:
    return (folder / RESULTS).exists() and "versions" in read_json(folder / RESULTS) and not holds_stock(folder)


def was_edited(folder: Path, name: str) -> bool:
    """Return whether a card or a report file that no manifest lists is newer than the results."""
    path = folder / name
    results = folder / RESULTS
    if (folder / MANIFEST).exists() or not name.startswith((CARD, REPORT)) or not (path.exists() and results.exists()):
        return False
    return path.stat().st_mtime > results.stat().st_mtime + _SAVING_SECONDS


def own_files(folder: Path) -> list[str]:
    if (folder / MANIFEST).exists():
        present = set(files_under(folder))
        written = {name: digest for name, digest in read_json(folder / MANIFEST).items() if name in present}
        names = [MANIFEST, *(name for name, digest in written.items() if digest == _digest(folder, name))]
    else:
        was_ours = holds_model(folder) or (folder / ".bert-blend-old").exists() or is_evaluation(folder)
        names = [*(path.name for path in model_files(folder)), *(f"{REPORT}/{n}" for n in _FIRST_REPORT.split())]
        names = [name for name in names if was_ours and not was_edited(folder, name)]
    return [name for name in names if (folder / name).exists()]


def free_name(path: Path, first: int = 0) -> Path:
    """Return the first of `a.kept.csv`, `a.kept-1.csv` and so on that is not taken, counting from `first`."""
    names = (path.with_stem(f"{path.stem}.kept" + (f"-{number}" if number else "")) for number in count(first))
    return next(name for name in names if not os.path.lexists(name))
