"""The sheet that a person labels: the rows to label on top, and what earlier rounds recorded kept."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..data.columns import TextColumns
from ..data.formats.files import keeps_lists, write_table
from ..data.formats.table import Cell, Record, cell_text, written
from ..data.options import ReadOptions
from ..data.provenance import KNOWN_AND_DRAWN, RANDOM
from ..data.reviewed import CORRECTED, NO_LABELS, ORDER, REASON, earlier_final_name, names_to_reuse
from ..records import Prediction
from .persons_labels import PersonsLabels
from .predictor import Predictor
from .tables import added_columns, final_cell


class ReviewSheet:
    """`names` has the name in the sheet of each of our columns, by its plain one. The first is the answer's."""

    def __init__(self, predictor: Predictor, texts: TextColumns, options: ReadOptions, path: Path) -> None:
        self.predictor = predictor
        self.table = table = texts.table
        self.path = path
        self.persons = PersonsLabels(texts, options, predictor.config)
        self.columns = added_columns(predictor, path, None, False)
        self.kinds = {name: kind for name, (kind, _) in self.columns.items()} | {
            ORDER: int,
            REASON: str,
            CORRECTED: str,
        }
        self.names = dict(zip(self.kinds, names_to_reuse(table, self.kinds), strict=True))
        self.final = earlier_final_name(table, self.names["truncated"])
        self._earlier = {name: table.columns.index(own) for name, own in self.names.items() if own in table.columns}

    @property
    def is_sorted(self) -> bool:
        """Formats for programs keep their order, and so does a workbook whose rows turn out to be tied down."""
        return not (keeps_lists(self.path) or self.table.keeps_order)

    def _cell(self, record: Record, name: str) -> Cell:
        return record.cells[self._earlier[name]] if name in self._earlier else None

    def is_answered(self, record: Record) -> bool:
        """Whether a person has corrected the row, or has labelled it when an earlier round asked."""
        was_asked = cell_text(self._cell(record, REASON)) or self.persons.labelling.correction(record) is not None
        return bool(was_asked) and self.persons.of(record) is not None

    def _row(self, record: Record, found: Prediction | None, rank: int | None, reason: str | None) -> list[Cell]:
        cells = [cell(found) if found else None for _, cell in self.columns.values()]
        if self.is_answered(record):
            # Why it was asked for decides whether it may score a model, so that stays, unless it has now become fair.
            earlier = cell_text(self._cell(record, REASON))
            reason = reason if reason == KNOWN_AND_DRAWN and earlier != RANDOM else earlier or None
            rank = None
        final = [final_cell(self.predictor, self.path, self.persons.of(record), cells[0])] if self.final else []
        corrected = self._cell(record, CORRECTED)
        corrected = written(corrected) if isinstance(corrected, list) else cell_text(corrected)
        return [*cells, *final, rank, reason, corrected or None]

    def write(
        self,
        path: Path,
        predictions: Mapping[int, Prediction],
        order: Sequence[int],
        reasons: Mapping[int, str],
        twins: Mapping[int, int],
    ) -> None:
        """Each argument goes by row number. A row with no text has no prediction, and stays where it is."""
        ranks = {number: rank for rank, number in enumerate(order, 1)}
        is_sorted = self.is_sorted
        moved = sorted(predictions, key=lambda number: ranks.get(number, len(ranks) + 1) if is_sorted else number)
        places = dict(zip(moved, sorted(predictions), strict=True))
        reasons = {**reasons, **{row: f"Nearly the same as row {places[twin]}" for row, twin in twins.items()}}
        records: Iterable[Record] = self.table.records()
        if is_sorted:
            records = sorted(records, key=lambda record: places.get(record.number, record.number))
        rows = (
            (row, self._row(row, predictions.get(row.number), ranks.get(row.number), reasons.get(row.number)))
            for row in records
        )
        added = [(self.names[name], kind) for name, kind in self.kinds.items()]
        if self.final:
            added.insert(len(self.columns), (self.final, added[0][1]))
        task = self.predictor.task
        labels = self.predictor.labels * task.has_classes + [NO_LABELS] * task.takes_several
        write_table(path, self.table, dict(added), rows, {self.names[CORRECTED]: labels})
        if twins and is_sorted != self.is_sorted:  # the rows would not move, so the twins' numbers are wrong
            self.write(path, predictions, order, reasons, twins)
