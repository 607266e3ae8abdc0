"""The labelling page's button that trains: `train` in a process of its own, so that the page stays quick."""

import json
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base import shell
from ..base.devices import named_device
from ..base.errors import BertBlendError
from ..inference.kept_rows import seen_keys
from ..io.storage.folder import CHECKPOINTS, REPORT, holds_model
from ..io.storage.invocation import unused_path
from .labeller import Labeller

_CHILD = f"{__name__.partition('.')[0]}.commands.train_for_page"
_DIED = "Training ended without a word, perhaps for lack of memory. Try the quick model."


class TrainingJob:
    """Each run writes a new folder beside the project, and so never replaces a model."""

    def __init__(self, labeller: Labeller) -> None:
        self._labeller = labeller
        self._first = labeller.path.with_name(f"{labeller.path.name}-model")
        self._device = named_device()  # now, since a request's thread does not know it
        self._lock = threading.Lock()
        self._child: subprocess.Popen[str] | None = None
        self._progress: dict[str, Any] = {}

    def report(self) -> Path | None:
        """Find the report of the project's latest model. An earlier project may have had the same name."""
        name = re.compile(re.escape(self._first.name) + r"(-\d+)?")
        folders = (path for path in self._first.parent.iterdir() if name.fullmatch(path.name) and holds_model(path))
        inherited = set(seen_keys(self._labeller.store.facts.get("encoder")))
        own = (path for path in folders if set(seen_keys(path)) - inherited <= self._labeller.store.index_of.keys())
        reports = [path / REPORT / "index.html" for path in own]
        return max(filter(Path.exists, reports), key=lambda report: report.stat().st_mtime, default=None)

    def state(self) -> dict[str, Any]:
        model = (report := self.report()) and str(report.parents[1])
        command = model and shell.command(["bert-blend", "serve", model])
        return self._progress | {"is_running": self._child is not None, "model": model, "command": command}

    def start(self, **settings: object) -> None:
        """Run `train` with these settings."""
        with self._lock:
            if self._child:
                raise BertBlendError("A model is being trained already.")
            folder = unused_path(self._first)
            settings |= {"data": str(self._labeller.path), "output_dir": str(folder), "device": self._device}
            self._progress = {"note": "Starting."}
            words = [sys.executable, "-m", _CHILD, json.dumps(settings)]
            # In a session of its own, Ctrl-C does not make it save a half-trained model.
            self._child = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, start_new_session=True
            )
            threading.Thread(target=self._follow, args=(self._child, folder)).start()

    def _follow(self, child: "subprocess.Popen[str]", folder: Path) -> None:
        with child:
            for line in child.stdout or ():
                with suppress(ValueError, TypeError):  # a library may print too
                    self._progress = self._progress | json.loads(line)
        if child.returncode:  # the page never resumes, and checkpoints take hundreds of megabytes
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()
        self._progress = {"error": (self._progress.get("error") or _DIED) if child.returncode else None}
        self._child = None

    def stop(self) -> None:
        if child := self._child:
            self._progress = self._progress | {"error": "Training was stopped, and nothing of it was kept."}
            child.terminate()
