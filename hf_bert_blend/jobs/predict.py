from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tqdm import tqdm

from ..bulk.journal import Journal
from ..bulk.tables import Predicted, added_columns, chunks_of, open_input, predicted_rows, write_predictions
from ..data.columns import TextColumns
from ..data.options import ReadOptions
from ..errors import BertBlendError
from ..formats.files import check_format
from ..formats.table import Table
from ..inference.drift import Drift
from ..inference.predictor import Predictor
from ..reporting.terminal import note
from ..storage.output_file import check_output_file, output_file

if TYPE_CHECKING:
    from ..training.processes import Processes

Item = TypeVar("Item")


def _watched(predicted: Predicted, drift: Drift) -> Predicted:
    for record, text, found in predicted:
        drift.add(text, found)
        yield record, text, found


def predict_rows(
    predictor: Predictor,
    source: object,
    top_k: int | None,
    explain: bool,
    verbose: bool,
    read_options: Mapping[str, Any],
) -> tuple[Table, Predicted]:
    """The source's table, and each of its rows with its text and prediction, a chunk at a time."""
    texts = open_input(predictor, source, ReadOptions(**read_options))
    if verbose:
        note(*texts.table.notes)

    def rows() -> Predicted:
        drift = Drift(predictor)
        yield from _watched(predicted_rows(texts, partial(predictor, top_k=top_k, explain=explain)), drift)
        note(*drift.lines() * verbose)

    return texts.table, rows()


def _counted(items: Iterable[Item], title: str, verbose: bool, unit: str = " rows") -> Iterable[Item]:
    """With a running count, on a terminal."""
    return tqdm(items, title, unit=unit, smoothing=0, delay=3, leave=False, disable=None if verbose else True)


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
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model, device=device)
    texts, journal = (
        open_input(predictor, source, ReadOptions(**read_options)),
        Journal(path, predictor, top_k, explain),
    )
    if processes and not processes.is_main:
        _answer_a_share(texts, journal, processes, False)
        return {}
    table, said, drift = texts.table, len(texts.table.notes), Drift(predictor)
    if verbose:
        note(*table.notes, *[f"Carrying on from the answers in {journal.folder}."] * journal.folder.exists())
    with output_file(path, note) as unfinished:  # where a file was moved to is said even when all else is quiet
        if processes:
            _answer_a_share(texts, journal, processes, verbose)
        predicted = _watched(predicted_rows(texts, journal.answer), drift)
        predicted = _counted(predicted, "Writing" if processes else "Predicting", verbose)
        counts = write_predictions(unfinished, table, predicted, added_columns(predictor, path, top_k, explain))
    journal.remove()
    if verbose:
        note(*table.notes[said:], *drift.lines())
    return counts
