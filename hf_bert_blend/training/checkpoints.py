"""Telling a whole checkpoint from one that a crash cut short."""

import json
import shutil
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open


def _is_whole(checkpoint: Path, processes: int) -> bool:
    # Each process writes a random state, and each of these formats keeps its index or its length where a cut shows.
    try:
        json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
        weights = list(checkpoint.glob("*.safetensors"))
        for path in weights:
            with safe_open(path, "pt"):
                pass
    except (OSError, ValueError, SafetensorError):
        return False
    archives = [checkpoint / "optimizer.pt", checkpoint / "scheduler.pt", *checkpoint.glob("rng_state*.pth")]
    return bool(weights) and len(archives) >= 2 + processes and all(map(zipfile.is_zipfile, archives))


def _checkpoints(folder: Path) -> list[Path]:
    numbered = [path for path in folder.glob("checkpoint-*") if path.name.split("-")[-1].isdigit()]
    return sorted(numbered, key=lambda path: int(path.name.split("-")[-1]), reverse=True)


def last_whole_checkpoint(folder: Path, processes: int) -> Path | None:
    """The latest in `folder` to which all the `processes` finished writing."""
    return next((path for path in _checkpoints(folder) if _is_whole(path, processes)), None)


def remove_partial_checkpoints(folder: Path, processes: int) -> None:
    """Left in place, they would count towards the limit and push out a whole one."""
    for checkpoint in _checkpoints(folder):
        if not _is_whole(checkpoint, processes):
            shutil.rmtree(checkpoint)
