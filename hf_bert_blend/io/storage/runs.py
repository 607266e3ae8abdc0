"""A training run's claim on its folder: starting, resuming and finishing."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ...base.errors import BertBlendError
from ...base.records import Results
from .folder import CHECKPOINTS, REMOTE_CODE, holds_model, read_json, read_results, write_json
from .locking import locked
from .replacing import RUN_FILE, check_model_output

# All that decides a result: the data's digests and the settings.
Identity = Mapping[str, object]
PLAN = "plan.json"
_OUR_FOLDERS = re.compile(r"(checkpoint|layers)-\d+|best")


def as_json(identity: Identity) -> dict[str, object]:
    return json.loads(json.dumps(identity, default=str))


def fingerprint(identity: Identity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:16]


def check_same(identity: Identity, earlier: Identity, folder: Path, fix: str) -> None:
    identity = as_json(identity)
    if changed := [name for name in {*identity, *earlier} if identity.get(name) != earlier.get(name)]:
        raise BertBlendError(f"Cannot resume in {folder}: since it began, {', '.join(sorted(changed))} changed. {fix}")


def _check_or_record(identity: Identity, path: Path, fix: str) -> None:
    if path.exists() and any(path.parent.rglob("checkpoint-*")):
        check_same(identity, read_json(path), path.parent, fix)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, as_json(identity))


def check_same_rows(identity: Identity, checkpoints: Path) -> None:
    """For a fit that is given a folder of checkpoints, outside a `Run`."""
    _check_or_record(identity, checkpoints / "fit.json", "Give the same rows and parameters, or another folder.")


def check_same_plan(plan: Identity, checkpoints: Path) -> None:
    """Refuse to resume under another plan, which can follow from less free memory or a failed download. Record it."""
    fix = "Less memory is free, or an encoder is out of reach. Mend that, or start afresh with --overwrite."
    _check_or_record(plan, checkpoints / PLAN, fix)


class Run:
    def __init__(self, folder: Path, identity: Identity) -> None:
        self.folder = folder
        self.identity = identity
        self.checkpoints = folder / CHECKPOINTS
        self._is_new = not folder.exists()
        self._has_begun = False
        self._lock: ExitStack | None = None

    def _finished_results(self) -> Results | None:
        results: Results = read_results(self.folder)
        is_this_run = results.get("fingerprint") == fingerprint(self.identity) and not results.get("interrupted")
        return results if is_this_run and holds_model(self.folder) else None

    def _own_checkpoints(self) -> list[Path]:
        return [path for path in self.checkpoints.iterdir() if path.is_dir() and _OUR_FOLDERS.fullmatch(path.name)]

    def begin(self, resume: bool, overwrite: bool) -> Results | None:
        """Take the folder. If this very run has already finished there, return its results instead."""
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        busy = f"Another run is training into {self.folder}. Wait, or choose another -o."
        lock = ExitStack()
        lock.enter_context(locked(self.checkpoints / ".lock", busy))
        self._lock = lock
        # Again, as another run may have finished here while this one was reading its data.
        check_model_output(self.folder, overwrite, resume)
        unfinished = (self.folder / RUN_FILE).exists()
        fix = "Give the same data and options, or start afresh with --overwrite instead of --resume."
        if not unfinished and (foreign := self._own_checkpoints()):
            raise BertBlendError(f"{foreign[0]} is not from a run of ours, and training needs that name. Move it.")
        if resume and unfinished:
            check_same(self.identity, read_json(self.folder / RUN_FILE), self.folder, fix)
        elif resume and (results := self._finished_results()):
            return results
        elif resume and holds_model(self.folder) and not overwrite:
            raise BertBlendError(f"Cannot resume: {self.folder} holds a model with other data or settings. {fix}")
        else:
            for stale in self._own_checkpoints():
                shutil.rmtree(stale)
            (self.checkpoints / PLAN).unlink(missing_ok=True)
            write_json(self.folder / RUN_FILE, as_json(self.identity))
        self._has_begun = True
        return None

    def holds_finished_model(self) -> bool:
        return holds_model(self.folder) and not read_results(self.folder).get("interrupted")

    def finish(self) -> None:
        for checkpoint in self._own_checkpoints():
            # The model is saved by now, and Windows removes no file that is still mapped into memory.
            shutil.rmtree(checkpoint, ignore_errors=True)

    def close(self) -> None:
        """A run that has no checkpoint has nothing to resume, and so leaves nothing behind."""
        if self._lock is None:
            return
        if self._has_begun and not self._own_checkpoints():
            # Saving a checkpoint also puts the code beside it.
            for path in (
                self.folder / RUN_FILE,
                self.checkpoints / PLAN,
                *(self.checkpoints / code.name for code in REMOTE_CODE),
            ):
                path.unlink(missing_ok=True)
        self._lock.close()
        self._lock = None
        with suppress(OSError):  # they hold a run, or the user's files
            self.checkpoints.rmdir()
            if self._is_new:
                self.folder.rmdir()
