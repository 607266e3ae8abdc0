"""The answers so far, kept beside the output. They let a killed run carry on, and several processes share a run."""

import hashlib
import json
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from ..base.records import Prediction
from ..base.texts import Text
from ..io.storage.folder import model_files
from ..report.results import model_facts
from .inputs import characters
from .predictor import Observer, Predictor

# A chunk below both is quicker to predict again, so a small file leaves nothing behind. So is any of the static form.
_FEWEST_ROWS = 1000
_FEWEST_CHARACTERS = 100_000
_SUFFIX = ".answers"


class Journal:
    """A chunk's file is named for its texts, the model and the options, so a stale answer is never found."""

    def __init__(self, output: Path, predictor: Predictor, top_k: int | None, explain: bool) -> None:
        self.folder = output.with_name(f".{output.name}.progress")
        self.predictor = predictor
        self.top_k = top_k
        self.explain = explain

    @cached_property
    def _identity(self) -> list[object]:
        predictor = self.predictor
        digests = []
        for path in model_files(predictor.folder) if predictor.folder else ():
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return [model_facts(predictor.config), digests, predictor.labels, predictor.routing, self.top_k, self.explain]

    def answer(self, texts: list[Text], observer: Observer | None = None) -> list[Prediction]:
        """Answer each text of a chunk by itself: with the kept answers if there are any, or else with new ones."""
        predict = partial(
            self.predictor, texts, top_k=self.top_k, explain=self.explain, as_a_whole=False, observer=observer
        )
        is_small = len(texts) < _FEWEST_ROWS and sum(map(characters, texts)) < _FEWEST_CHARACTERS
        is_quick = is_small or (self.predictor.is_static and not self.explain)
        if is_quick or not self.predictor.folder:  # a model that is only in memory could not be told from another
            return predict()
        path = self.folder / (hashlib.sha256(json.dumps([self._identity, texts]).encode()).hexdigest() + _SUFFIX)
        with suppress(FileNotFoundError, ValueError):  # a kill may have cut it short
            return json.loads(path.read_bytes())
        predictions = predict()
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        path.write_text(json.dumps(predictions))
        return predictions

    def remove(self) -> None:
        with suppress(OSError):
            for path in self.folder.glob(f"*{_SUFFIX}"):
                path.unlink()
            self.folder.rmdir()
