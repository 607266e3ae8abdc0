"""A line that says how long a large file will take, and which export would shorten that."""

import time
from collections.abc import Callable
from pathlib import Path

from .. import shell
from ..data.columns import TextColumns
from ..data.rows import Text
from ..progress import duration
from ..records import Prediction
from ..storage.kept_rows import kept_labelled
from .backends import TorchBackend
from .predictor import Predictor
from .tables import Answer

_LONG_SECONDS = 120  # an export takes about one minute to make
_INT8_SPEED = 2  # times fp32's, in docs/benchmarks.md
_TIMED_SECONDS = 2  # a chunk that took less came from the journal, or from a model too fast to matter


def with_advice(answer: Answer, predictor: Predictor, texts: TextColumns, say: Callable[[str], None]) -> Answer:
    """`answer`, which also times itself until it knows the rate. Only fp32 on a CPU has anything to gain."""
    backend = predictor.backend
    folder = predictor.folder
    if not (folder and isinstance(backend, TorchBackend) and backend.model.device.type == "cpu"):
        return answer
    done = 0
    is_known = False

    def timed(chunk: list[Text]) -> list[Prediction]:
        nonlocal done, is_known
        began = time.perf_counter()
        found = answer(chunk)
        seconds = time.perf_counter() - began
        done += len(chunk)
        if not is_known and seconds >= _TIMED_SECONDS:
            is_known = True
            rows = sum(1 for _ in texts.table.records()) - done
            if (left := seconds * rows / len(chunk)) >= _LONG_SECONDS:
                say(_advice(predictor, folder, rows, left))
        return found

    return timed


def _advice(predictor: Predictor, folder: Path, rows: int, seconds: float) -> str:
    def export(form: str) -> str:
        return shell.command(["bert-blend", "export", folder, "-o", f"{folder.absolute().name}-{form}", f"--{form}"])

    advice = (
        f"The other {rows:,} rows will take {duration(seconds)}. An export that is checked and keeps the routing "
        f"target would save {duration(seconds - seconds / _INT8_SPEED)}: `{export('int8')}`."
    )
    if kept_labelled(predictor):
        advice += f" One that is less accurate, and says by how much, would save nearly all of it: `{export('static')}`"
    return advice
