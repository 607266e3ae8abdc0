"""A training run's claim on its folder: starting, resuming and finishing."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ...base.errors import BertBlendError
from ...base.records import Results
from .folder import CHECKPOINTS, REMOTE_CODE, holds_model, read_json, read_results, write_json
from .locking import locked, try_removing
from .replacing import RUN_FILE, check_model_output

# All that decides a result: the data's digests and the settings.
Identity = Mapping[str, object]
_PLAN = "plan.json"
_OUR_FOLDERS = re.compile(r"(checkpoint|layers|copy)-\d+|best")


def _as_json(identity: Identity) -> dict[str, object]:
    return json.loads(json.dumps(identity, default=str))


def fingerprint(identity: Identity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:16]


def check_same(identity: Identity, earlier: Identity, folder: Path, fix: str) -> None:
    """Refuse to resume a run whose identity has changed, and name what did."""
    identity = _as_json(identity)
    if changed := [name for name in {*identity, *earlier} if identity.get(name) != earlier.get(name)]:
        raise BertBlendError(f"Cannot resume in {folder}: since it began, {', '.join(sorted(changed))} changed. {fix}")


def _check_or_record(identity: Identity, path: Path, fix: str) -> None:
    if path.exists() and any(path.parent.rglob("checkpoint-*")):
        check_same(identity, read_json(path), path.parent, fix)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, _as_json(identity))


def check_same_rows(identity: Identity, checkpoints: Path) -> None:
    """Refuse to resume a fit on other rows, where it was given its checkpoints outside a `Run`. Record them."""
    _check_or_record(identity, checkpoints / "fit.json", "Give the same rows and parameters, or another folder.")


def check_same_plan(plan: Identity, checkpoints: Path) -> None:
    """Refuse to resume under another plan, which can follow from less free memory or a failed download. Record it."""
    fix = "Less memory is free, or an encoder is out of reach. Mend that, or start afresh with --overwrite."
    _check_or_record(plan, checkpoints / _PLAN, fix)


class Run(ExitStack):
    """Holds an output folder from `begin` until it is closed."""

    def __init__(self, folder: Path, identity: Identity) -> None:
        super().__init__()
        self.folder = folder
        self.identity = identity
        self.checkpoints = folder / CHECKPOINTS

    def _own_checkpoints(self) -> list[Path]:
        return [path for path in self.checkpoints.iterdir() if path.is_dir() and _OUR_FOLDERS.fullmatch(path.name)]

    def holds_finished_model(self) -> bool:
        return holds_model(self.folder) and not read_results(self.folder).get("interrupted")

    def begin(self, resume: bool, overwrite: bool) -> Results | None:
        """Take the folder. If this very run has already finished there, return its results instead."""
        self.callback(try_removing, self.checkpoints.rmdir)
        busy = f"Another run is training into {self.folder}. Wait, or choose another -o."
        self.enter_context(locked(self.checkpoints / ".lock", busy))
        # Again, as another run may have finished here while this one was reading its data.
        check_model_output(self.folder, overwrite, resume)
        is_unfinished = (self.folder / RUN_FILE).exists()
        may_be_done = resume and not is_unfinished and self.holds_finished_model()
        fix = "Give the same data and options, or start afresh with --overwrite instead of --resume."
        if not is_unfinished and (foreign := self._own_checkpoints()):
            raise BertBlendError(f"{foreign[0]} is not from a run of ours, and training needs that name. Move it.")
        if resume and is_unfinished:
            check_same(self.identity, read_json(self.folder / RUN_FILE), self.folder, fix)
        elif may_be_done and (results := read_results(self.folder)).get("fingerprint") == fingerprint(self.identity):
            return results
        elif resume and holds_model(self.folder) and not overwrite:
            raise BertBlendError(f"Cannot resume: {self.folder} holds a model with other data or settings. {fix}")
        else:
            for stale in self._own_checkpoints():
                shutil.rmtree(stale)
            write_json(self.folder / RUN_FILE, _as_json(self.identity))
        self.callback(self._tidy)
        return None

    def finish(self) -> None:
        """Remove the checkpoints, once the model is saved. Windows keeps any that is still mapped into memory."""
        for checkpoint in self._own_checkpoints():
            shutil.rmtree(checkpoint, ignore_errors=True)

    def _tidy(self) -> None:
        """Leave nothing behind where there is no checkpoint to resume from."""
        if not self._own_checkpoints():
            # Saving a checkpoint also puts the code beside it.
            for name in (Path(RUN_FILE).name, _PLAN, *(code.name for code in REMOTE_CODE)):
                (self.checkpoints / name).unlink(missing_ok=True)
