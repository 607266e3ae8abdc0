"""Telling a whole checkpoint from one that a crash cut short."""

import json
import shutil
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..base.errors import BertBlendError

_SHARDS = ("global_step*", "pytorch_model_fsdp*", "optimizer_[0-9]*", "optimizer.bin")  # DeepSpeed's, and FSDP's


def _is_sharded(checkpoint: Path) -> bool:
    return any(any(checkpoint.glob(pattern)) for pattern in _SHARDS)


def refuse_if_sharded(checkpoint: Path) -> None:
    if _is_sharded(checkpoint):
        raise BertBlendError(f"{checkpoint} was written under FSDP or DeepSpeed. Resume it under the same launcher.")


def _is_whole(checkpoint: Path, processes: int) -> bool:
    # Each process writes a random state, and each of these formats keeps its index or its length where a cut shows.
    try:
        json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
        if _is_sharded(checkpoint):  # that state is written after the shards, which only their own library can check
            return True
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
    """Find the latest checkpoint in `folder` to which all the `processes` finished writing."""
    return next((path for path in _checkpoints(folder) if _is_whole(path, processes)), None)


def remove_partial_checkpoints(folder: Path, processes: int) -> None:
    """Remove unfinished checkpoints, which would count towards the limit and push out a whole one."""
    for checkpoint in _checkpoints(folder):
        if not (_is_whole(checkpoint, processes) or _is_sharded(checkpoint)):
            shutil.rmtree(checkpoint)
