"""The sheet that a person labels: the user's rows where they were, with what earlier rounds recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..base.records import Prediction
from ..io.columns import TextColumns
from ..io.formats.files import write_table
from ..io.formats.table import Cell, Record, Worklist, cell_text, written
from ..io.options import ReadOptions
from ..io.other_label import NONE_OF_THESE
from ..io.provenance import KNOWN_AND_DRAWN, RANDOM
from ..io.reviewed import CORRECTED, NO_LABELS, ORDER, REASON, earlier_final_name, names_to_reuse
from .predictor import Predictor
from .tables import AnswerColumns


class ReviewSheet:
    """`names` has the name in the sheet of each of our columns, by its plain one. The first is the answer's."""

    def __init__(self, predictor: Predictor, texts: TextColumns, options: ReadOptions, path: Path) -> None:
        self.predictor = predictor
        self.table = table = texts.table
        self.path = path
        self.texts = [*texts.text, *([] if texts.pair is None else [texts.pair])]
        self.answers = AnswerColumns(predictor.config, texts, options, path)
        self.kinds = self.answers.kinds | {ORDER: int, REASON: str, CORRECTED: str}
        self.names = dict(zip(self.kinds, names_to_reuse(table, self.kinds), strict=True))
        self.final = earlier_final_name(table, self.names["truncated"])
        self._earlier = {name: table.columns.index(own) for name, own in self.names.items() if own in table.columns}

    def _cell(self, record: Record, name: str) -> Cell:
        return record.cells[self._earlier[name]] if name in self._earlier else None

    def is_answered(self, record: Record) -> bool:
        """Say whether a person has corrected the row, or has labelled it when an earlier round asked."""
        persons = self.answers.persons
        was_asked = cell_text(self._cell(record, REASON)) or persons.labelling.correction(record) is not None
        return bool(was_asked) and persons.of(record) is not None

    def _row(self, record: Record, prediction: Prediction | None, rank: int | None, reason: str | None) -> list[Cell]:
        cells = self.answers.cells(prediction) if prediction else [None] * len(self.answers.kinds)
        if self.is_answered(record):
            # Why it was asked for decides whether it may score a model, so that stays, unless it has now become fair.
            earlier = cell_text(self._cell(record, REASON))
            reason = reason if reason == KNOWN_AND_DRAWN and earlier != RANDOM else earlier or None
            rank = None
        final = [self.answers.final(record, cells[0])] if self.final else []
        corrected = self._cell(record, CORRECTED)
        corrected = written(corrected) if isinstance(corrected, list) else cell_text(corrected)
        return [*cells, *final, rank, reason, corrected or None]

    def write(
        self,
        path: Path,
        predictions: Mapping[int, Prediction],
        order: Sequence[int],
        reasons: Mapping[int, str],
        is_first: bool = True,
    ) -> None:
        """Write the sheet. Rows go by number, and `is_first` is for a workbook's sheet of the rows in `order`."""
        ranks = {number: rank for rank, number in enumerate(order, 1)}
        rows = (
            (row, self._row(row, predictions.get(row.number), ranks.get(row.number), reasons.get(row.number)))
            for row in self.table.records()
        )
        added = [(self.names[name], kind) for name, kind in self.kinds.items()]
        if self.final:
            added.insert(len(self.answers.kinds), (self.final, added[0][1]))
        task = self.predictor.task
        labels = self.predictor.labels * task.has_classes + [NO_LABELS] * task.takes_several
        labels += [NONE_OF_THESE] * (task.exclusive and not self.predictor.other and NONE_OF_THESE not in labels)
        worklist = Worklist(order, self.texts, self.names[CORRECTED], labels, is_first)
        # An answer is found by its column's name, so a new file gets a header even where its source has none.
        write_table(path, replace(self.table, has_names=True), dict(added), rows, worklist)
