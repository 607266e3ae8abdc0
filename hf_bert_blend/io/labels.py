"""Label cells to labels, and the task that they imply."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.records import Columns
from ..base.shell import quoted
from ..base.tasks import TASKS, Label, MultiLabel, Regression, SingleLabel, Task
from .columns import FLAGS, SHEET_ERRORS, computed
from .formats.lists import written_list
from .formats.names import LABEL_NAMES, rank
from .formats.table import Cell, Record, Table, as_number, cell_text
from .label_matrices import as_matrix, interpret
from .options import ReadOptions
from .reviewed import NO_LABELS
from .spelling import (
    SEPARATORS,
    WEAK_SEPARATORS,
    clean_label,
    joins_labels,
    names_with_commas,
    near_twins,
    respellings,
    split_labels,
    weakly_joins_labels,
)

MAX_LABELS = 10_000
# What R, SQL, pandas and people write for a label that is not known. Each could also be a label.
PLACEHOLDERS = {"NA", "N/A", "n/a", "<NA>", "NULL", "null", "NaN", "nan", "None", "\\N", "?", "-", "TBD", "-1"}
RawLabel = str | tuple[str, ...] | None  # what a row's label cells hold, before the task is known
Parts = dict[RawLabel, tuple[str, ...]]  # the names in each distinct raw label


class Labels(NamedTuple):
    """What a column of labels means."""

    task: Task
    names: list[str]
    labels: list[Any]  # each row's `Label`, or None
    columns: Columns  # what a model must remember, to read other labels alike
    probabilities: np.ndarray | None = None  # [rows, names], where the labels are soft
    values: Mapping[str, object] = {}  # the user's own value for each name, where Python gave them
    doubts: Sequence[str] = ()  # of those. A table keeps its own


@dataclass
class Labelling:
    """Reads each row's label cells. `settle` then decides what they mean, for all the rows at once."""

    table: Table
    columns: list[int]
    options: ReadOptions
    known: Sequence[str]  # the labels of the model that these rows go with
    corrections: Sequence[int] = ()  # the first of these columns that is filled overrules the others
    are_names: bool = False  # whether lists such as ["0", "1"] are known to be no rows of a matrix

    @cached_property
    def _flag_names(self) -> list[str]:
        """The label that each of several 0/1 columns stands for. There are none if they hold names, as Jira's do."""
        values = {value.lower() for index in self.columns for value in self.table.values[index]}
        are_flags = len(self.columns) > 1 and (not values or not values.isdisjoint(FLAGS))
        return [clean_label(self.table.columns[index]) for index in self.columns] if are_flags else []

    def correction(self, record: Record) -> Cell:
        return next((cell for i in self.corrections if cell_text(cell := computed(self.table, record, i))), None)

    def raw_label(self, record: Record) -> RawLabel:
        cells = [computed(self.table, record, index) for index in self.columns]
        try:
            if (correction := self.correction(record)) is not None:
                is_typed = self._flag_names and isinstance(correction, str)
                return self._corrected_flags(clean_label(correction)) if is_typed else self._raw(correction)
            return self._flagged(cells) if self._flag_names else self._raw(cells if cells[1:] else cells[0])
        except ValueError as error:
            raise BertBlendError(f"{self.table.name}, row {record.number}: {error}.") from None

    def _corrected_flags(self, correction: str) -> RawLabel:
        """Split a correction that has one cell for all the 0/1 columns."""
        if correction == NO_LABELS:
            return ()
        parts = [correction] if correction in self._flag_names else re.split(r"[|,;]", correction.strip("[]"))
        return self._raw([name for part in parts if (name := part.strip(" '\""))])

    def _raw(self, cell: Cell) -> RawLabel:
        cell = cell.tolist() if hasattr(cell, "tolist") else cell  # NumPy's
        if not isinstance(cell, list | tuple | set):
            return self._name(cell) or None
        names = tuple(name for item in cell if (name := self._name(item)))
        return None if cell and not names else names

    def _name(self, cell: Cell) -> str:
        if isinstance(cell, dict | list | tuple) and cell:
            raise ValueError(
                f"the label holds {cell_text(cell)[:60]}, which is a span or a record and not a name for the whole "
                "text. Choose another column with --label"
            )
        names = self.table.class_names.get(self.table.columns[self.columns[0]])
        if names and isinstance(cell, int) and cell < len(names):
            return names[cell] if cell >= 0 else ""  # -1 marks a hidden label
        name = "" if cell == {} else clean_label(cell)
        return "" if name.removesuffix(".0") in self.options.missing_labels else name

    def _flagged(self, cells: list[Cell]) -> RawLabel:
        blanks = {"", *map(str.lower, self.options.missing_labels)}
        words = zip(self._flag_names, map(str.lower, map(cell_text, cells)), strict=True)
        flags = {name: flag for name, flag in words if flag not in blanks}
        for name, flag in flags.items():
            if flag not in FLAGS:
                raise ValueError(f"{name!r} holds {flag!r}. With several label columns, each must hold 0 or 1")
        return tuple(name for name, flag in flags.items() if FLAGS[flag]) if flags else None

    def settle(self, cells: Sequence[RawLabel], numbers: Sequence[int]) -> Labels:
        """Decide the task and each row's label, from each row's raw label. Messages name the rows by `numbers`."""
        given = TASKS.get(self.options.task or "")
        # JSON with a stated task is taken at its word, as the rows that a model's folder keeps must be.
        is_exact = self.table.verbatim and given is not None and not self.known
        if given is None and self.table.lists_choices:
            cells = self._choices(cells, numbers)
        counts = Counter(cells)
        del counts[None]
        if not is_exact and (errors := sum(counts.pop(error, 0) for error in SHEET_ERRORS)):
            self.table.doubt(f"{errors:,} label cell(s) hold a spreadsheet error such as #N/A, and count as empty.")
        lists: Parts = {raw: raw for raw in counts if isinstance(raw, tuple)}
        if given is None or given.takes_several or not is_exact:
            lists |= self._written_lists(counts, given)
        task, separator, parts = self._split(lists, counts, given)
        columns = Columns(label_sep=separator)
        if self.options.missing_labels:
            columns["missing_labels"] = self.options.missing_labels

        if not self.are_names and (matrix := as_matrix(list(parts.values()))) is not None:
            return self._from_matrix(matrix, list(parts), cells, given, columns)
        if task.has_classes and not is_exact:
            parts = self._respelt(parts)
            self._doubt_placeholders(parts, counts)
        labels: dict[RawLabel, Label | None] = {}
        for raw, names in parts.items():
            try:
                labels[raw] = task.parse_label(names)
            except ValueError as error:
                advice = f" If that means no label, add `--missing-label={quoted(raw)}`." if raw in PLACEHOLDERS else ""
                raise BertBlendError(f"{self.table.name}, row {numbers[cells.index(raw)]}: {error}.{advice}") from None
        return Labels(task, self._label_names(task, parts, counts), list(map(labels.get, cells)), columns)

    def _choices(self, cells: Sequence[RawLabel], numbers: Sequence[int]) -> Sequence[RawLabel]:
        """Unwrap a tool's lists of choices, which mean multi-label only where some text has several."""
        several = [row for row, cell in enumerate(cells) if isinstance(cell, tuple) and cell[1:]]
        if not several:
            return [next(iter(cell), None) if isinstance(cell, tuple) else cell for cell in cells]
        if len(several) * 10 < len(cells) - cells.count(None):
            self.table.doubt(
                f"Only {len(several):,} text(s) have several labels, the first on row {numbers[several[0]]}, and they "
                "make the task multi-label. If that is a slip, mend them."
            )
        return cells

    def _written_lists(self, counts: Counter[RawLabel], given: Task | None) -> Parts:
        """Parse brackets as a list where a program wrote them, or where most labels have them and some hold several."""
        cells = {raw for raw in counts if isinstance(raw, str)} - {*self.known, NO_LABELS}
        lists = {cell: parsed for cell in cells if (parsed := written_list(cell))}
        has_several = any(len(items) > 1 for items, _ in lists.values()) and len(lists) >= 0.6 * len(cells)
        if given and not given.takes_several:
            lists = {cell: (items, is_sure) for cell, (items, is_sure) in lists.items() if is_sure and cell[0] in "[("}
        elif not (given or has_several or any(is_sure for _, is_sure in lists.values())):
            return {}
        return {cell: tuple(filter(None, map(clean_label, items))) for cell, (items, _) in lists.items()}

    def _split(self, lists: Parts, counts: Counter[RawLabel], given: Task | None) -> tuple[Task, str | None, Parts]:
        """Return the task, the separator, and the names in each raw label, of which `lists` need no splitting."""
        strings = Counter({raw: count for raw, count in counts.items() if isinstance(raw, str) and raw not in lists})
        whole = set(self.known)  # names that hold a mark, and must not be split at it
        task = given or TASKS[MultiLabel.name]
        separator = self.options.label_sep if task.takes_several else None
        usual_marks = ""
        if task.takes_several and self.columns[1:]:
            usual_marks = "|"  # a correction has only one cell for all of these columns
            whole.update(*lists.values())
        elif task.takes_several and not separator and not lists:
            whole = whole or names_with_commas(strings)
            task, separator = self._guess_task(strings, whole, given)
        marks = [*filter(None, [separator]), *usual_marks]
        parts = {cell: split_labels(cell, next(filter(cell.count, marks), None), whole) for cell in strings}
        if task.takes_several and NO_LABELS in parts and NO_LABELS not in self.known:
            parts[NO_LABELS] = ()
        names = set(chain(*parts.values(), *lists.values())) if separator and parts else set()
        for mark in (mark for mark in SEPARATORS + "/" if joins_labels(names, mark, whole)):
            self.table.doubt(f"Only {separator!r} parts labels here, though {mark!r} seems to join some. Use one.")
        return task, separator, {raw: lists[raw] if raw in lists else parts[str(raw)] for raw in counts}

    def _guess_task(self, cells: Counter[str], whole: set[str], multi_label: Task | None) -> tuple[Task, str | None]:
        """Return the task that plain strings imply, unless `multi_label` was given, and the mark that joins labels."""
        are_whole = self.table.columns[self.columns[0]] in self.table.label_columns  # a tool has lists for several
        unknown = set() if are_whole else cells.keys() - self.known
        marks = [mark for mark in SEPARATORS if any(mark in cell[1:-1] for cell in unknown)]
        separator = next((mark for mark in marks if joins_labels({*cells, *self.known}, mark, whole)), None)
        weak = [mark for mark in WEAK_SEPARATORS if unknown and weakly_joins_labels(cells, mark)]
        if multi_label:
            return multi_label, separator or next((mark for mark in [*marks, *weak] if mark != "#"), None)
        example = {mark: next(cell for cell in cells if mark in cell) for mark in marks + weak}
        if "," in marks and all(re.fullmatch(r"-?\d+(,\d+)?", cell) for cell in cells):
            raise BertBlendError(
                f"{self.table.name}: the label {example[',']!r} could be two labels or a number with a decimal comma. "
                "Say which, with `--label-sep ,` or with `--task regression`."
            )
        note = self.table.notes.append
        if separator:
            note(f"Task: multi-label, as {separator!r} joins labels (`--task single_label` keeps cells whole).")
            return TASKS[MultiLabel.name], separator
        numbers = {cell: number for cell in cells if (number := as_number(cell)) is not None}
        mostly_numbers = sum(cells[cell] for cell in numbers) >= 0.9 * cells.total()
        if mostly_numbers and any(not number.is_integer() for number in numbers.values()):
            note("Task: regression, as the labels have fractions (`--task single_label` makes them classes).")
            return TASKS[Regression.name], None
        if len(numbers) == len(cells) > 20:
            note("Whole-number labels are read as classes (`--task regression` reads them as amounts).")
        if weak:
            raise BertBlendError(
                f"{self.table.name}: {example[weak[0]]!r} could be one label or several. Say which, with "
                f'`--task single_label` or with `--label-sep "{weak[0]}"`.'
            )
        if marks:
            self.table.doubt(joined_label_doubt(example[marks[0]], marks[0]))
        return TASKS[SingleLabel.name], None

    def _from_matrix(
        self, matrix: np.ndarray, raws: list[RawLabel], cells: Sequence[RawLabel], given: Task | None, columns: Columns
    ) -> Labels:
        """Read `matrix`, which has a row for each of `raws`, as a 0 or 1 or a probability for each label."""
        width = matrix.shape[1]
        names = list(self.known) if len(self.known) == width else [str(position) for position in range(width)]
        task, labels, soft = interpret(matrix, names, given)
        index_of = {raw: index for index, raw in enumerate(raws)}
        indexes = np.array([index_of.get(cell, -1) for cell in cells])
        probabilities = None
        if soft is not None:
            probabilities = np.zeros((len(cells), width))
            probabilities[indexes >= 0] = soft[indexes[indexes >= 0]]
            self.table.notes.append(f"Soft labels: each row has the probabilities of {listed(names)}, in that order.")
        return Labels(task, names, [labels[index] if index >= 0 else None for index in indexes], columns, probabilities)

    def _respelt(self, parts: Parts) -> Parts:
        spelt = respellings(set(chain(*parts.values())), [*self.known, *self._flag_names])
        if changed := [f"{old!r} as {new!r}" for old, new in spelt.items() if old != new]:
            self.table.notes.append(f"Labels that are spelt in two ways: {', '.join(changed[:5])}.")
        return {raw: tuple(spelt[name] for name in names) for raw, names in parts.items()}

    def _doubt_placeholders(self, parts: Parts, counts: Counter[RawLabel]) -> None:
        """Add a doubt for each label that usually stands for no label."""
        rows: Counter[str] = Counter()
        for raw, names in parts.items():
            rows["|".join(names).removesuffix(".0")] += counts[raw]
        # -1 is a label on a scale that runs through it, as sentiment's does.
        is_scale = "-2" in rows or rows.keys() == {"-1", "1"}
        is_scale = is_scale or (rows.keys() == {"-1", "0", "1"} and rows["-1"] * 2 <= rows.total())
        meant = {*self.known, *self._flag_names, *(["-1"] if is_scale else [])}
        for name in sorted(rows.keys() & PLACEHOLDERS - meant):
            self.table.doubt(
                f"{name!r} is read as a label, on {rows[name]:,} of {rows.total():,} rows. If it means that they have "
                f"none, add `--missing-label={quoted(name)}`."
            )

    def _label_names(self, task: Task, parts: Parts, counts: Counter[RawLabel]) -> list[str]:
        """Return them in the order that the table declares, then numbers by their value, then the rest."""
        table = self.table
        column = table.columns[self.columns[0]]
        if not task.has_classes:
            return [column if table.has_names else "value"]
        names = set(chain(*parts.values()))
        if len(names) > MAX_LABELS:
            raise BertBlendError(
                f"{table.name} has {len(names):,} different labels, over the limit of {MAX_LABELS:,}. Check --label, "
                "or use `--task regression` if they are amounts."
            )
        is_guessed = not self.options.labels and not self.options.task
        too_many = max(4 if rank(column, LABEL_NAMES) is None else 20, 0.9 * counts.total())
        if is_guessed and task.exclusive and len(names) >= too_many:
            raise BertBlendError(
                f"{table.name}: {column!r} has {len(names):,} different values in {counts.total():,} rows, such as "
                f"{min(names)[:40]!r}, so it does not look like labels. Name the right column with --label (this one, "
                "if it is right), or use `--task regression` if they are amounts."
            )
        ordered = sorted(names, key=by_number_and_name)
        for twins in near_twins(ordered):
            table.doubt(
                f"Labels {', '.join(map(repr, twins))} differ only by case, spaces, zeros or a stop. They stay apart: "
                "if they mean the same, mend them."
            )
        if self._flag_names and (typed := [name for name in ordered if name not in self._flag_names]):
            table.doubt(f"Corrections add labels that have no column: {listed(typed)}. If one is a slip, mend it.")
        declared = self._flag_names or [name for name in table.class_names.get(column, []) if name in names]
        return list(dict.fromkeys(declared + ordered))


def joined_label_doubt(example: str, mark: str) -> str:
    return f'{example!r} is read as one label. If it is several, add --label-sep "{mark}".'


def by_number_and_name(name: str) -> tuple[bool, float, str]:
    """Return the key that puts a file's labels in order: numbers by their value, and then the others."""
    return as_number(name) is None, as_number(name) or 0.0, name
