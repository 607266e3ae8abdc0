"""The labels that people have given in a file that is being predicted. In the final column they beat the model's."""

from contextlib import suppress
from dataclasses import replace

from ..base.errors import BertBlendError
from ..base.records import SavedConfig
from ..base.tasks import task_of
from ..io.columns import SHEET_ERRORS, TextColumns, labels_among
from ..io.formats.table import Record, as_number
from ..io.labels import PLACEHOLDERS, Labelling
from ..io.options import ReadOptions
from ..io.provenance import is_by_person, origin_column
from ..io.reviewed import NO_LABELS, added_columns, correction_columns
from ..io.spelling import respellings, split_labels


class PersonsLabels:
    """From `corrected_label`, a labelling project's export, and the column that held the labels in training."""

    def __init__(self, texts: TextColumns, options: ReadOptions, config: SavedConfig) -> None:
        table = texts.table
        self.trained_on = config.get("columns") or {}
        self.task = task_of(config.get("problem_type"))
        self.known = list((config.get("id2label") or {}).values())
        # A position means the same only in a file of the same shape.
        remembered = [
            column
            for column in self.trained_on.get("label", [])
            if isinstance(column, str) or (not table.has_names and len(table.columns) == self.trained_on.get("count"))
        ]
        found = labels_among(table, options.labels or remembered)
        taken = {None, *texts.text, texts.pair, *added_columns(table)}
        columns = [index for index in found if index is not None] if taken.isdisjoint(found) else []
        self.origin = origin_column(table)
        if self.origin:
            columns = [self.origin - 1]
        corrections = correction_columns(table)
        options = replace(options, missing_label=options.missing_label or self.trained_on.get("missing_labels"))
        self.separator = options.label_sep or self.trained_on.get("label_sep") or "|"
        self.labelling = Labelling(table, columns or corrections[:1], options, [], corrections)

    def of(self, record: Record) -> str | float | list[str] | None:
        """Read a row's label, or return None if it has no readable one, which is no reason to stop predicting."""
        is_machines = self.origin and not is_by_person(record, self.origin)
        raw = None
        if self.labelling.columns and not (is_machines and self.labelling.correction(record) is None):
            with suppress(BertBlendError):
                raw = self.labelling.raw_label(record)
        if self.task.exclusive and isinstance(raw, str) and raw in self.known:  # nearly every row of a labelled file
            return raw
        if raw is None or (raw not in self.known and (raw in SHEET_ERRORS or raw in PLACEHOLDERS)):
            return None
        if raw == NO_LABELS and self.task.takes_several:
            return []
        if not self.task.has_classes:
            return as_number(str(raw).replace(",", "."))
        parts = split_labels(raw, self.separator * self.task.takes_several, self.known) if isinstance(raw, str) else raw
        spelt = (part if part in self.known else respellings([part], self.known)[part] for part in parts)
        names = list(dict.fromkeys(self.trained_on.get("renames", {}).get(name, name) for name in spelt))
        return names if self.task.takes_several else self.separator.join(names) or None
