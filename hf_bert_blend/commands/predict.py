"""`bert-blend predict`: label texts, or the rows of a file."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from tqdm import tqdm

from ..base import shell
from ..base.errors import BertBlendError
from ..base.options import MODEL, TARGET, Device, Flag
from ..inference.backends import TorchBackend
from ..inference.drift import Drift
from ..inference.journal import Journal
from ..inference.kept_rows import kept_labelled
from ..inference.predictor import Predictor
from ..inference.tables import Answer, Predicted, chunks_of, open_input, predicted_rows, write_predictions
from ..io.columns import TextColumns
from ..io.formats.files import check_format
from ..io.hub.revisions import Pinning, pinned
from ..io.options import ReadOptions, ReadSettings
from ..io.storage.output_file import check_output_file, output_file
from ..report import terminal
from ..report.terminal import note, print_json

if TYPE_CHECKING:
    from ..auto.processes import Processes

Item = TypeVar("Item")
_MANY_ROWS = 20_000  # they take minutes, and an export takes about one to make


@dataclass
class PredictSettings(Pinning, ReadSettings):
    """The command's. `predict_file` and `Predictor` each take their part of it."""

    model: Annotated[str, MODEL]
    texts: Annotated[
        list[str] | None, Flag("Two at a time for a pair model.", metavar="[TEXT]...", is_argument=True)
    ] = None
    source: Annotated[str | None, Flag("Or - for standard input.", names=("--input", "-i"), metavar="FILE")] = None
    output: Annotated[Path | None, Flag("The input, with answers.", names=("--output", "-o"), metavar="FILE")] = None
    top_k: Annotated[int | None, Flag("Also give this many best labels.")] = None
    explain: Annotated[bool, Flag("Show the words that drove each answer.", names=("--explain",))] = False
    target_precision: Annotated[float | None, TARGET] = None
    device: Device = None

    @property
    def typed_texts(self) -> list[str] | None:
        """A lone dash stands for standard input."""
        return None if self.texts == ["-"] else self.texts


def _watched(predicted: Predicted, drift: Drift) -> Predicted:
    for record, text, found in predicted:
        drift.add(text, found)
        yield record, text, found


def _counted(items: Iterable[Item], title: str, verbose: bool, unit: str, total: int | None = None) -> Iterable[Item]:
    """With a running count on a terminal and, given the `total`, the time that is left."""
    return tqdm(items, title, total, unit=unit, smoothing=0, delay=3, leave=False, disable=None if verbose else True)


def _advise_an_export(predictor: Predictor) -> None:
    """Only fp32 on a CPU has anything to gain."""
    backend = predictor.backend
    if (folder := predictor.folder) and isinstance(backend, TorchBackend) and backend.model.device.type == "cpu":
        command = shell.command(["bert-blend", "export", folder, "-o", f"{folder.absolute().name}-int8", "--int8"])
        note(f"An export that is checked and keeps the routing target would take about half as long: `{command}`.")
        if kept_labelled(predictor):
            note("The static form is far faster still. It is less accurate, and says by how much: give --static.")


def _answer_a_share(texts: TextColumns, journal: Journal, processes: "Processes", verbose: bool) -> None:
    """Put this process's chunks into the journal, and wait for the others'."""
    chunks = _counted(chunks_of(texts), "Predicting", verbose, " chunks")
    with suppress(BertBlendError):  # the main process meets a bad row again as it writes, and reports it once
        for chunk in islice(chunks, processes.index, None, processes.count):
            journal.answer([text for _, text in chunk])
    processes.any(False)


def predict_file(
    model: str | Path | Predictor,
    source: object,
    output: str | Path,
    *,
    top_k: int | None = None,
    explain: bool = False,
    revision: str | None = None,
    device: str | None = None,
    verbose: bool = True,
    processes: "Processes | None" = None,
    **read_options: Any,
) -> dict[str, int]:
    """Write `source` to `output` with the prediction columns added. Returns the counts of auto, review and blank.

    Called again after a kill, it carries on. With `processes`, each of a launcher's must call it, and the main one
    writes and counts.
    """
    path = Path(output).expanduser()
    check_format(path)
    check_output_file(path, source)
    model = pinned(model, revision)
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model, device=device)
    options = ReadOptions(**read_options)
    texts = open_input(predictor, source, options)
    journal = Journal(path, predictor, top_k, explain)
    if processes and not processes.is_main:
        _answer_a_share(texts, journal, processes, False)
        return {}
    table = texts.table
    said = len(texts.table.notes)
    drift = Drift(predictor)
    # Counting would add much to the time of the static form alone.
    total = sum(1 for _ in table.records()) if verbose and not predictor.is_static else None
    if verbose:
        note(*table.notes)
        if (total or 0) >= _MANY_ROWS:
            _advise_an_export(predictor)
        if journal.folder.exists():
            note(f"Carrying on from the answers in {journal.folder}.")
    with output_file(path, note) as unfinished:  # where a file was moved to is said even when all else is quiet
        if processes:
            _answer_a_share(texts, journal, processes, verbose)
        answer = drift.watching(journal.answer) if verbose else journal.answer
        predicted = _watched(predicted_rows(texts, answer), drift)
        predicted = _counted(predicted, "Writing" if processes else "Predicting", verbose, " rows", total)
        counts = write_predictions(unfinished, predictor, texts, options, predicted, top_k, explain).counts
    journal.remove()
    if verbose:
        note(*table.notes[said:], *drift.lines())
    return counts


def _print_predictions(predictor: Predictor, texts: TextColumns, given: PredictSettings, as_json: bool) -> None:
    """A file also gets notes on how it was read, and on any drift."""
    is_file = not given.typed_texts
    drift = Drift(predictor)
    answer: Answer = partial(predictor, top_k=given.top_k, explain=given.explain)
    if is_file:
        note(*texts.table.notes)
        answer = drift.watching(answer)
    for _, text, found in _watched(predicted_rows(texts, answer), drift):
        if as_json:
            print_json(found)
        else:
            terminal.show_prediction(text, found)
    if is_file:
        note(*drift.lines())


def run(given: PredictSettings, as_json: bool) -> None:
    """Label texts, the rows of a file, or lines on standard input."""

    texts = given.typed_texts
    source = given.source
    output = given.output
    reading = given.reading()
    if bool(given.texts) == bool(source) and (given.texts or sys.stdin.isatty()):
        raise BertBlendError("Give either texts or `--input FILE`, or send lines to standard input.")
    processes = None
    if "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        from ..auto.processes import Processes

        if output is None or source in (None, "-"):
            raise BertBlendError("Several processes share a file's rows: give `--input FILE` and `--output FILE`.")
        processes = Processes()  # before the model, since it chooses this process's GPU
    if texts and not given.explain:
        predictor = Predictor.for_texts(given.model, texts, given.target_precision)
    else:
        predictor = Predictor.from_pretrained(given.model, target_precision=given.target_precision)
    if predictor.task.routes and not predictor.routing:
        terminal.note("This model is not calibrated, so every text goes to review. See `bert-blend calibrate`.")
    with ExitStack() as stack:
        rows: object = source
        if texts:
            width = 2 if predictor.takes_pairs else 1
            if len(texts) % width:
                raise BertBlendError("This model takes pairs: give texts two at a time, or `--input FILE`.")
            rows = {name: texts[index::width] for index, name in enumerate(("text", "text_pair")[:width])}
            reading = {"text": "text", "text_pair": "text_pair" if width == 2 else None}
        elif source in (None, "-"):
            rows = Path(stack.enter_context(tempfile.TemporaryDirectory()), "standard input")
            with rows.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        if output is not None:
            counts = predict_file(
                predictor, rows, output, top_k=given.top_k, explain=given.explain, processes=processes, **reading
            )
            if processes and not processes.is_main:
                return
            if as_json:
                print_json({"output": str(output), **counts})
            else:
                terminal.show(f"Wrote {output}: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()) + ".")
            return
        _print_predictions(predictor, open_input(predictor, rows, ReadOptions(**reading)), given, as_json)
