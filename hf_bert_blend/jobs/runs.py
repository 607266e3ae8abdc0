"""A training run's claim on its folder: starting, resuming and finishing."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import BertBlendError
from ..storage.folder import CHECKPOINTS, RESULTS, holds_model, read_json, write_json
from ..storage.replacing import RUN_FILE


def fingerprint(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:16]


def check_same(identity: dict[str, Any], earlier: dict[str, Any], folder: Path, fix: str) -> None:
    identity = json.loads(json.dumps(identity, default=str))
    if changed := [name for name in {*identity, *earlier} if identity.get(name) != earlier.get(name)]:
        raise BertBlendError(f"Cannot resume in {folder}: since it began, {', '.join(sorted(changed))} changed. {fix}")


class Run:
    """`identity` is all that decides the result: the data's digests and the settings."""

    def __init__(self, folder: Path, identity: dict[str, Any]) -> None:
        self.folder, self.identity, self.checkpoints = folder, identity, folder / CHECKPOINTS
        self._is_new = not folder.exists()
        self._lock = FileLock(self.checkpoints / ".lock")

    def _finished_results(self) -> dict[str, Any] | None:
        results = read_json(self.folder / RESULTS) if (self.folder / RESULTS).exists() else {}
        is_this_run = results.get("fingerprint") == fingerprint(self.identity) and not results.get("interrupted")
        return results if is_this_run and holds_model(self.folder) else None

    def begin(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Take the folder. If this very run has already finished there, return its results instead."""
        unfinished = (self.folder / RUN_FILE).exists()
        fix = "Give the same data and options, or start afresh with --overwrite instead of --resume."
        if resume and unfinished:
            check_same(self.identity, read_json(self.folder / RUN_FILE), self.folder, fix)
        elif resume and (results := self._finished_results()):
            shutil.rmtree(self.checkpoints, ignore_errors=True)
            return results
        elif resume and holds_model(self.folder) and not overwrite:
            raise BertBlendError(f"Cannot resume: {self.folder} holds a model with other data or settings. {fix}")

        self.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise BertBlendError(f"Another run is training into {self.folder}. Wait, or choose another -o.") from None
        if not (resume and unfinished):
            for stale in filter(Path.is_dir, self.checkpoints.iterdir()):
                shutil.rmtree(stale)
            write_json(self.folder / RUN_FILE, json.loads(json.dumps(self.identity, default=str)))
        return None

    def holds_finished_model(self) -> bool:
        path = self.folder / RESULTS
        return holds_model(self.folder) and not (path.exists() and read_json(path).get("interrupted"))

    def finish(self) -> None:
        (self.folder / RUN_FILE).unlink()
        self._lock.release()
        shutil.rmtree(self.checkpoints)

    def release(self) -> None:
        """A run that fails before its first checkpoint leaves nothing to resume, and so leaves nothing behind."""
        if self._lock.is_locked and not any(path.is_dir() for path in self.checkpoints.iterdir()):
            self.finish()
            if self._is_new and not any(self.folder.iterdir()):
                self.folder.rmdir()
        self._lock.release()
