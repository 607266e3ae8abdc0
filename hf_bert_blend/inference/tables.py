"""A table's texts to predictions, and the table written again with them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from ..base.records import Prediction, SavedConfig
from ..base.tasks import Task
from ..base.tasks.base import AddedColumn
from ..base.texts import Text
from ..io.columns import TextColumns
from ..io.formats.files import free_names, keeps_lists, write_table
from ..io.formats.table import Cell, Record, filled
from ..io.options import ReadOptions
from ..io.provenance import FINAL_LABEL
from ..io.reading import open_texts
from ..io.reviewed import REASON, names_to_reuse, with_final_name
from .inputs import characters, in_chunks
from .persons_labels import PersonsLabels

Answer = Callable[[list[Text]], list[Prediction]]
Predicted = Iterable[tuple[Record, Text, Prediction]]
_REASON_WORDS = 5


class Outline(Protocol):
    """All that reading and writing a table ask of a `Predictor`."""

    @property
    def config(self) -> SavedConfig: ...
    @property
    def task(self) -> Task: ...
    @property
    def has_novelty(self) -> bool: ...


def open_input(predictor: Outline, source: object, options: ReadOptions) -> TextColumns:
    """The table of `source`, with its texts found as the model was trained."""
    return open_texts(source, options, predictor.config.get("columns"))


def chunks_of(texts: TextColumns) -> Iterator[list[tuple[Record, Text]]]:
    rows = ((record, texts.of(record)) for record in texts.table.records())
    return in_chunks(rows, lambda row: characters(row[1]))


def predicted_rows(texts: TextColumns, answer: Answer) -> Predicted:
    """Each record with its text and its prediction. `answer` is called once for each chunk."""
    for chunk in chunks_of(texts):
        predictions = answer([text for _, text in chunk])
        yield from ((record, text, found) for (record, text), found in zip(chunk, predictions, strict=True))


def _labels_to_review(found: Prediction) -> list[str]:
    return [label for label, decision in found["label_decisions"].items() if decision == "review"]


def _separator(predictor: Outline, path: Path) -> str | None:
    return None if keeps_lists(path) else (predictor.config.get("columns") or {}).get("label_sep") or "|"


def added_columns(predictor: Outline, path: Path, top_k: int | None, explain: bool) -> dict[str, AddedColumn]:
    """The columns that a prediction fills in a file at `path`, by name. The first is the answer."""
    separator = _separator(predictor, path)
    columns = predictor.task.added_columns(separator) | {"decision": (str, lambda found: found["decision"])}
    if predictor.task.takes_several:
        joined: AddedColumn = (str, lambda found: str(separator).join(_labels_to_review(found)))
        columns["labels_to_review"] = joined if separator else (list, _labels_to_review)
    if top_k:
        columns["top_labels"] = (str, lambda f: "; ".join(f"{top['label']} ({top['score']:.3f})" for top in f["top"]))
    if explain:
        columns["reasons"] = (
            str,
            lambda f: ", ".join(w["word"] for w in f["words"][:_REASON_WORDS] if w["weight"] > 0),
        )
    if predictor.has_novelty:
        columns["novelty"] = (float, lambda found: round(found["novelty"] or 0, 3))
        columns["novel"] = (bool, lambda found: found["novel"])
    return columns | {"truncated": (bool, lambda found: found["truncated"])}


def final_cell(predictor: Outline, path: Path, persons: Cell, answer: Cell) -> Cell:
    """A person's label, as `PersonsLabels` gives it, or else the cell with the model's answer."""
    if isinstance(persons, list) and (separator := _separator(predictor, path)):
        return separator.join(persons)
    return answer if persons is None else persons


class Written(NamedTuple):
    counts: dict[str, int]  # of auto, review and blank
    names: dict[str, str]  # what each of our columns is called in the file
    marked_blanks: int  # rows that have other cells and no text. They are marked for review too


def write_predictions(
    path: Path,
    predictor: Outline,
    texts: TextColumns,
    options: ReadOptions,
    predicted: Predicted,
    top_k: int | None = None,
    explain: bool = False,
) -> Written:
    table = texts.table
    columns = added_columns(predictor, path, top_k, explain)
    persons = PersonsLabels(texts, options, predictor.config)
    counts = Counter(auto=0, review=0, blank=0)
    marked_blanks = 0

    def rows() -> Iterator[tuple[Record, list[Cell]]]:
        nonlocal marked_blanks
        for record, _, found in predicted:
            if found["label"] is not None:
                counts[found["decision"]] += 1
                cells = [cell(found) for _, cell in columns.values()]
            else:
                counts["blank"] += 1
                cells = ["review" if name == "decision" and filled(record.cells) else None for name in columns]
                marked_blanks += any(cells)
            yield record, [*cells, final_cell(predictor, path, persons.of(record), cells[0])]

    kinds = [kind for kind, _ in columns.values()]
    # On a sheet of the weekly loop our columns are brought up to date. Elsewhere two runs stand side by side.
    is_reviewed = any(name.startswith(REASON) for name in table.columns)
    names = with_final_name(table, (names_to_reuse if is_reviewed else free_names)(table, columns))
    write_table(path, table, dict(zip(names, [*kinds, kinds[0]], strict=True)), rows())
    return Written(dict(counts), dict(zip([*columns, FINAL_LABEL], names, strict=True)), marked_blanks)
