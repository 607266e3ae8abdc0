"""`bert-blend predict`: label texts, or the rows of a file."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tqdm import tqdm

from ..base import shell
from ..base.devices import current_device
from ..base.errors import BertBlendError
from ..base.options import MODEL, TARGET, Device, Flag, typed_flags
from ..base.records import Prediction
from ..base.texts import Text
from ..inference.backends import TorchBackend
from ..inference.drift import Drift
from ..inference.journal import Journal
from ..inference.kept_rows import kept_labelled
from ..inference.predictor import Predictor
from ..inference.tables import Answer, chunks_of, predicted_rows, write_predictions
from ..inference.traffic import Traffic
from ..io.columns import TextColumns
from ..io.formats.files import check_format
from ..io.hub.revisions import Pinning, pinned
from ..io.options import ReadOptions, ReadSettings
from ..io.reading import open_texts
from ..io.storage.output_file import check_output_file, output_file
from ..report import terminal
from ..report.advice import checking_command
from ..report.terminal import note, print_json
from ..stats.dataset_shift import CHECKED_ROWS

if TYPE_CHECKING:
    from ..auto.processes import Processes

_MANY_ROWS = 20_000  # they take minutes, and an export takes about one to make
_READ_FLAGS = {field.name for field in fields(ReadSettings)}
_counted = partial(tqdm, smoothing=0, delay=3, leave=False)  # with `disable=None`, it draws only on a terminal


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


def _advise_an_export(predictor: Predictor) -> None:
    """Name the exports that would be faster. Only fp32 on a CPU has anything to gain."""
    backend = predictor.backend
    device = backend.model.device if isinstance(backend, TorchBackend) else None
    if (folder := predictor.folder) and "export" not in predictor.config and (device or current_device()).type == "cpu":
        command = shell.command(["bert-blend", "export", folder, "-o", f"{folder.absolute().name}-int8", "--int8"])
        note(f"An export that is checked and keeps the routing target would take about half as long: `{command}`.")
        if kept_labelled(predictor):
            note("The static form is far faster still. It is less accurate, and says by how much: give --static.")


def _unlike_lines(traffic: Traffic, predictor: Predictor, source: object, reading: Mapping[str, Any]) -> list[str]:
    """Say what is routed of texts that are unlike the model's rows, and how to set a threshold for them."""
    if not (traffic.unlike_share and predictor.task.routes):
        return []
    step = f"To route such texts, label {CHECKED_ROWS} of them, drawn at random, and give those to calibrate."
    if not (predictor.folder and isinstance(source, str | Path) and Path(source).is_file()):
        return [traffic.sentence(), step]
    flags = typed_flags(ReadSettings(**{name: value for name, value in reading.items() if name in _READ_FLAGS}))
    command = checking_command(predictor.folder, [str(source), *(flags or [])])
    return [traffic.sentence(), f"{step} This command draws them.", f"Next: {command}"]


def _answer_a_share(texts: TextColumns, journal: Journal, processes: "Processes", verbose: bool) -> None:
    """Put this process's chunks into the journal, and wait for the others'."""
    chunks = _counted(chunks_of(texts), "Predicting", unit=" chunks", disable=None if verbose else True)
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
    texts = open_texts(source, options, predictor.columns)
    journal = Journal(path, predictor, top_k, explain)
    if processes and not processes.is_main:
        _answer_a_share(texts, journal, processes, False)
        return {}
    table = texts.table
    said = len(table.notes)
    drift = Drift(predictor, journal.answer)
    # Counting would add much to the time of the static form alone.
    total = sum(1 for _ in table.records()) if verbose and not predictor.is_static else None
    if verbose:
        note(*table.notes)
        if (total or 0) >= _MANY_ROWS:
            _advise_an_export(predictor)
        if journal.folder.exists():
            note(f"Carrying on from the answers in {journal.folder}.")
    thresholds = set()

    def answer(some: list[Text]) -> list[Prediction]:
        if verbose:
            predictions = drift.answer(some)
        else:
            drift.traffic.settle(some, predictions := journal.answer(some))
        thresholds.add(drift.traffic.threshold)
        return predictions

    def answer_again(some: list[Text]) -> list[Prediction]:
        drift.traffic.hold_back(predictions := journal.answer(some))
        return predictions

    def write(target: Path, answer: Answer, title: str) -> dict[str, int]:
        predicted = predicted_rows(texts, answer)
        predicted = _counted(predicted, title, total, unit=" rows", disable=None) if verbose else predicted
        return write_predictions(target, predictor.config, texts, options, predicted, top_k, explain).counts

    with output_file(path, note) as unfinished:  # where a file was moved to is said even when all else is quiet
        if processes:
            _answer_a_share(texts, journal, processes, verbose)
        counts = write(unfinished, answer, "Writing" if processes else "Predicting")
        if len(thresholds) > 1:  # each chunk was decided by the rows up to it, and one threshold holds for a file
            counts = write(unfinished, answer_again, "Writing again")
    journal.remove()
    if verbose:
        note(*dict.fromkeys(table.notes[said:]), *drift.lines())
        note(*_unlike_lines(drift.traffic, predictor, source, read_options))
    return counts


def _print_predictions(predictor: Predictor, texts: TextColumns, given: PredictSettings, as_json: bool) -> None:
    drift = Drift(predictor, partial(predictor, top_k=given.top_k, explain=given.explain, as_a_whole=False))
    if predictor.task.takes_several and not as_json:
        note("Columns: the labels, the confidence that the whole answer is right, the decision and the text.")
    for _, text, prediction in predicted_rows(texts, drift.answer):
        if as_json:
            print_json(prediction)
        else:
            terminal.show_prediction(text, prediction)
    note(*drift.lines(), *_unlike_lines(drift.traffic, predictor, given.source, given.reading()))


def run(given: PredictSettings, as_json: bool) -> None:
    """Label texts, the rows of a file, or lines on standard input."""

    if bool(given.texts) == bool(given.source) and (given.texts or sys.stdin.isatty()):
        raise BertBlendError("Give either texts or `--input FILE`, or send lines to standard input.")
    # A lone dash stands for standard input.
    typed = None if given.texts == ["-"] else given.texts
    source: object = None if given.source == "-" else given.source
    processes = None
    if "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        from ..auto.processes import Processes

        if not (source and given.output):
            raise BertBlendError("Several processes share a file's rows: give `--input FILE` and `--output FILE`.")
        processes = Processes()  # before the model, since it chooses this process's GPU
    load = Predictor.for_one_job if typed or source else Predictor.from_pretrained  # standard input may take any time
    predictor = load(given.model, target_precision=given.target_precision)
    if predictor.task.routes and not predictor.routing:
        note("This model is not calibrated, so every text goes to review. See `bert-blend calibrate`.")
    reading = given.reading()
    with ExitStack() as stack:
        if typed:
            names = ["text", "text_pair"] if predictor.takes_pairs else ["text"]
            if len(typed) % len(names):
                raise BertBlendError("This model takes pairs: give texts two at a time, or `--input FILE`.")
            source = {name: typed[index :: len(names)] for index, name in enumerate(names)}
            reading = {name: name for name in names}
        elif source is None:
            source = Path(stack.enter_context(tempfile.TemporaryDirectory()), "standard input")
            with source.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        if given.output is None:
            texts = open_texts(source, ReadOptions(**reading), predictor.columns)
            note(*([] if typed else texts.table.notes))
            _print_predictions(predictor, texts, given, as_json)
            return
        counts = predict_file(
            predictor, source, given.output, top_k=given.top_k, explain=given.explain, processes=processes, **reading
        )
    if counts and as_json:  # only a launcher's main process has counts
        print_json({"output": str(given.output), **counts})
    elif counts:
        terminal.show(f"Wrote {given.output}: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()) + ".")
