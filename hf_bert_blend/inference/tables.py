"""A table's texts to predictions, and the table written again with them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ..base.records import Prediction, SavedConfig
from ..base.tasks import task_of
from ..base.texts import Text
from ..io.columns import TextColumns
from ..io.formats.files import free_names, keeps_lists, write_table
from ..io.formats.table import Cell, Record, filled
from ..io.options import ReadOptions
from ..io.provenance import FINAL_LABEL
from ..io.reviewed import REASON, names_to_reuse, with_final_name
from .inputs import characters, in_chunks
from .persons_labels import PersonsLabels

Answer = Callable[[list[Text]], list[Prediction]]
Predicted = Iterable[tuple[Record, Text, Prediction]]
# A column that is added to a file: its type, and its cell for a prediction.
Column = tuple[type, Callable[[Prediction], Cell]]
_REASON_WORDS = 5


def chunks_of(texts: TextColumns) -> Iterator[list[tuple[Record, Text]]]:
    rows = ((record, texts.of(record)) for record in texts.table.records())
    return in_chunks(rows, lambda row: characters(row[1]))


def predicted_rows(texts: TextColumns, answer: Answer) -> Predicted:
    """Yield each record with its text and its prediction. `answer` is called once for each chunk."""
    for chunk in chunks_of(texts):
        records, some = zip(*chunk, strict=True)
        yield from zip(records, some, answer(list(some)), strict=True)


def _labels_to_review(prediction: Prediction) -> list[str]:
    return [label for label, decision in prediction["label_decisions"].items() if decision == "review"]


def _top_labels(prediction: Prediction) -> str:
    return "; ".join(f"{top['label']} ({top['score']:.3f})" for top in prediction["top"])


def _reasons(prediction: Prediction) -> str:
    return ", ".join(word["word"] for word in prediction["words"][:_REASON_WORDS] if word["weight"] > 0)


class AnswerColumns:
    """The columns that a prediction fills in a file at `path`. The first is the answer."""

    def __init__(
        self,
        config: SavedConfig,
        texts: TextColumns,
        options: ReadOptions,
        path: Path,
        top_k: int | None = None,
        explain: bool = False,
    ) -> None:
        task = task_of(config.get("problem_type"))
        self.persons = PersonsLabels(texts, options, config)
        separator = self.persons.trained_on.get("label_sep") or "|"
        self._joined: Callable[[list[str]], Cell] = list if keeps_lists(path) else separator.join
        several = list if keeps_lists(path) else str
        columns: dict[str, Column] = {}
        if task.takes_several:
            columns["predicted_label"] = (several, lambda row: self._joined(row["labels"]))
            columns["score"] = (float, lambda row: round(row["confidence"], 6))
        elif task.has_classes:
            columns["predicted_label"] = (str, itemgetter("label"))
            columns["score"] = (float, lambda row: round(row["score"] or 0, 6))
        else:
            columns["predicted_value"] = (float, itemgetter("value"))
        columns["decision"] = (str, itemgetter("decision"))
        if task.takes_several:
            columns["labels_to_review"] = (several, lambda row: self._joined(_labels_to_review(row)))
        if top_k:
            columns["top_labels"] = (str, _top_labels)
        if explain:
            columns["reasons"] = (str, _reasons)
        if config.get("novel_share"):
            columns["novelty"] = (float, lambda row: round(row["novelty"] or 0, 3))
            columns["novel"] = (bool, itemgetter("novel"))
        columns["truncated"] = (bool, itemgetter("truncated"))
        self.kinds = {name: kind for name, (kind, _) in columns.items()}
        self._cell_makers = [make for _, make in columns.values()]

    def cells(self, prediction: Prediction) -> list[Cell]:
        return [make(prediction) for make in self._cell_makers]

    def final(self, record: Record, answer: Cell) -> Cell:
        """Return the final column's cell: a person's label where the row has one, and otherwise the model's answer."""
        label = self.persons.of(record)
        return answer if label is None else self._joined(label) if isinstance(label, list) else label


class Written(NamedTuple):
    counts: dict[str, int]  # of auto, review and blank
    names: dict[str, str]  # what each of our columns is called in the file
    marked_blanks: int  # rows that have other cells and no text. They are marked for review too


def write_predictions(
    path: Path,
    config: SavedConfig,
    texts: TextColumns,
    options: ReadOptions,
    predicted: Predicted,
    top_k: int | None = None,
    explain: bool = False,
) -> Written:
    """Write the table of `texts` to `path`, with the columns of its predictions added."""
    table = texts.table
    answers = AnswerColumns(config, texts, options, path, top_k, explain)
    columns = answers.kinds
    counts = Counter(auto=0, review=0, blank=0)
    marked_blanks = 0

    def rows() -> Iterator[tuple[Record, list[Cell]]]:
        nonlocal marked_blanks
        for record, _, prediction in predicted:
            if prediction["label"] is not None:
                counts[prediction["decision"]] += 1
                cells = answers.cells(prediction)
            else:
                counts["blank"] += 1
                cells = ["review" if name == "decision" and filled(record.cells) else None for name in columns]
                marked_blanks += any(cells)
            yield record, [*cells, answers.final(record, cells[0])]

    kinds = list(columns.values())
    # On a sheet of the weekly loop our columns are brought up to date. Elsewhere two runs stand side by side.
    is_reviewed = any(name.startswith(REASON) for name in table.columns)
    names = with_final_name(table, (names_to_reuse if is_reviewed else free_names)(table, columns))
    write_table(path, table, dict(zip(names, [*kinds, kinds[0]], strict=True)), rows())
    return Written(dict(counts), dict(zip([*columns, FINAL_LABEL], names, strict=True)), marked_blanks)
