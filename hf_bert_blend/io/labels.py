"""Label cells to labels, and the task that they imply."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.shell import quoted
from ..base.tasks import TASKS, Label, MultiLabel, Regression, SingleLabel, Task
from .columns import FLAGS, SHEET_ERRORS, computed
from .formats.lists import written_list
from .formats.names import LABEL_NAMES, rank
from .formats.table import Cell, Record, Table, as_number, cell_text
from .options import ReadOptions
from .reviewed import NO_LABELS
from .soft_labels import are_soft, interpret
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
Cells = dict[RawLabel, str | tuple[str, ...]]


@dataclass
class Labelling:
    """Takes in each row's label cells. `settle` then decides what they mean, for the whole column at once."""

    table: Table
    columns: list[int]
    options: ReadOptions
    known: Sequence[str]  # the labels of the model that these rows go with
    corrections: Sequence[int] = ()  # the first of these columns that is filled overrules the others
    counts: Counter[RawLabel] = field(default_factory=Counter)
    first_rows: dict[RawLabel, tuple[RawLabel, int]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    probabilities: dict[RawLabel, np.ndarray] = field(default_factory=dict)  # where the labels are soft

    @cached_property
    def _are_flags(self) -> bool:
        """Whether each of several columns stands for a label. Otherwise each holds one, as in Jira's export."""
        values = {value.lower() for index in self.columns for value in self.table.values[index]}
        return len(self.columns) > 1 and (not values or not values.isdisjoint(FLAGS))

    def take(self, record: Record) -> RawLabel:
        raw = self.raw_label(record)
        self.counts[raw] += 1
        return self.first_rows.setdefault(raw, (raw, record.number))[0]  # one object for all the rows that share it

    def raw_label(self, record: Record) -> RawLabel:
        cells = [computed(self.table, record, index) for index in self.columns]
        correction = self.correction(record)
        try:
            if correction is not None:
                return self._named(clean_label(correction)) if self._are_flags else self._raw(correction)
            return self._flagged(cells) if self._are_flags else self._raw(cells if cells[1:] else cells[0])
        except ValueError as error:
            raise BertBlendError(f"{self.table.name}, row {record.number}: {error}.") from None

    def correction(self, record: Record) -> Cell:
        return next((cell for i in self.corrections if cell_text(cell := computed(self.table, record, i))), None)

    def _named(self, correction: str) -> RawLabel:
        """A correction where each label has a column of its own."""
        known = [clean_label(self.table.columns[index]) for index in self.columns]
        if correction == NO_LABELS:
            return ()
        parts = [correction] if correction in known else re.split(r"[|,;]", correction.strip("[]"))
        names = tuple(filter(None, (part.strip(" '\"") for part in parts)))
        if unknown := set(names) - set(known):
            raise ValueError(f"the correction {min(unknown)!r} is not one of the label columns")
        return names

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
        flags = {
            clean_label(self.table.columns[i]): cell_text(cell).lower()
            for i, cell in zip(self.columns, cells, strict=True)
        }
        flags = {
            name: "" if flag in map(str.lower, self.options.missing_labels) else flag for name, flag in flags.items()
        }
        for name, flag in flags.items():
            if flag and flag not in FLAGS:
                raise ValueError(f"{name!r} holds {flag!r}. With several label columns, each must hold 0 or 1")
        return tuple(name for name, flag in flags.items() if FLAGS.get(flag)) if any(flags.values()) else None

    def settle(self) -> tuple[Task, str | None, list[str], dict[RawLabel, Label]]:
        """The task, the separator, the label names, and the label for each raw one that stands for any."""
        given = TASKS.get(self.options.task or "")
        # JSON with a stated task is taken at its word, as the rows that a model's folder keeps must be.
        is_exact = self.table.verbatim and given is not None and not self.known
        cells: Cells = {raw: raw for raw in self.counts if raw is not None and (is_exact or raw not in SHEET_ERRORS)}
        if errors := sum(self.counts[error] for error in SHEET_ERRORS - cells.keys()):
            self.doubts.append(f"{errors:,} label cell(s) hold a spreadsheet error such as #N/A, and count as empty.")
        if given is None or given.takes_several or not is_exact:
            cells |= self._lists(cells, given)
        if soft := self._soft_labels(cells, given):
            return soft
        if given is None and self.table.lists_choices and all(isinstance(c, str) or len(c) < 2 for c in cells.values()):
            cells = {raw: cell if isinstance(cell, str) else cell[0] for raw, cell in cells.items() if cell}
        elif given is None and self.table.lists_choices:
            several = sum(self.counts[raw] for raw, cell in cells.items() if isinstance(cell, tuple) and cell)
            if several * 10 < sum(self.counts[raw] for raw in cells):
                row = min(self.first_rows[raw][1] for raw, cell in cells.items() if isinstance(cell, tuple) and cell)
                self.doubts.append(
                    f"Only {several:,} text(s) have several labels, the first on row {row}, and they make the task "
                    "multi-label. If that is a slip, mend them."
                )
        values = Counter({cell: self.counts[raw] for raw, cell in cells.items() if isinstance(cell, str)})
        whole = {*self.known, *(() if self.known or self.options.label_sep else names_with_commas(values))}
        task, separator = self._task(cells, values, whole, given)
        parts = {
            raw: split_labels(cell, separator, whole)
            if isinstance(cell, str)
            else tuple(filter(None, map(clean_label, cell)))
            for raw, cell in cells.items()
        }
        if task.takes_several and not is_exact and NO_LABELS in parts and NO_LABELS not in self.known:
            parts[NO_LABELS] = ()
        if positions := self._flag_positions(list(parts.values())):
            parts = {raw: tuple(compress(positions, (FLAGS[f.lower()] for f in parts[raw]))) for raw in parts}
        elif task.has_classes and not is_exact and not self._are_flags:
            spelt = respellings({name for names in parts.values() for name in names}, self.known)
            parts = {raw: tuple(spelt[name] for name in names) for raw, names in parts.items()}
            if changed := [f"{old!r} as {new!r}" for old, new in spelt.items() if old != new]:
                self.table.notes.append(f"Labels that are spelt in two ways: {', '.join(changed[:5])}.")
        found = {name for names in parts.values() for name in names}
        for mark in (mark for mark in SEPARATORS + "/" if separator and joins_labels(found, mark, whole)):
            self.doubts.append(f"Only {separator!r} parts labels here, though {mark!r} seems to join some. Use one.")
        labels = {}
        for raw, names in parts.items():
            try:
                if (label := task.parse_label(names)) is not None:
                    labels[raw] = label
            except ValueError as error:
                advice = f" If that means no label, add `--missing-label={quoted(raw)}`." if raw in PLACEHOLDERS else ""
                raise BertBlendError(f"{self.table.name}, row {self.first_rows[raw][1]}: {error}.{advice}") from None
        if task.has_classes and not is_exact and not self._are_flags:
            self._doubt_placeholders({raw: names for raw, names in parts.items() if raw in labels})
        return task, separator, positions or self._names(task, labels), labels

    def _soft_labels(
        self, cells: Cells, given: Task | None
    ) -> tuple[Task, None, list[str], dict[RawLabel, Label]] | None:
        """What `settle` returns, where every cell is a list of probabilities."""
        if not cells or not all(isinstance(cell, tuple) for cell in cells.values()):
            return None
        numbers = [list(map(as_number, cell)) for cell in cells.values()]
        width = len(numbers[0])
        if any(len(row) != width or None in row for row in numbers) or not are_soft(values := np.array(numbers)):
            return None
        names = list(self.known) if len(self.known) == width else [str(position) for position in range(width)]
        task, values, labels = interpret(values, names, given)
        self.probabilities = dict(zip(cells, values, strict=True))
        self.table.notes.append(f"Soft labels: each cell holds the probabilities of {listed(names)}, in that order.")
        return task, None, names, dict(zip(cells, labels, strict=True))

    def _doubt_placeholders(self, parts: dict[RawLabel, tuple[str, ...]]) -> None:
        counts: Counter[str] = Counter()
        for raw, names in parts.items():
            counts["|".join(names).removesuffix(".0")] += self.counts[raw]
        self.doubts += placeholder_doubts(counts, self.known)

    def _lists(self, cells: Cells, given: Task | None) -> Cells:
        """Brackets make a list where a program wrote them, or where every label has them and some hold several."""
        names = {raw for raw in cells if isinstance(raw, str)} - {*self.known, NO_LABELS}
        lists = {name: found for name in names if (found := written_list(name))}
        if given and not given.takes_several:
            return {name: items for name, (items, is_sure) in lists.items() if is_sure and name[0] in "[("}
        has_several = any(len(items) > 1 for items, _ in lists.values()) and len(lists) >= 0.6 * len(names)
        is_list = given or has_several or any(is_sure for _, is_sure in lists.values())
        return {name: items for name, (items, _) in lists.items() if is_list}

    def _task(self, cells: Cells, values: Counter[str], whole: set[str], given: Task | None) -> tuple[Task, str | None]:
        if given and not given.takes_several:
            return given, None
        if self.options.label_sep or any(isinstance(cell, tuple) for cell in cells.values()):
            # Where several columns hold labels, a correction has only one cell for them all.
            return TASKS[MultiLabel.name], self.options.label_sep or ("|" if self.columns[1:] and values else None)
        are_whole = self.table.columns[self.columns[0]] in self.table.label_columns  # a tool has lists for several
        unknown = set() if are_whole else values.keys() - self.known
        marks = [mark for mark in SEPARATORS if any(mark in value[1:-1] for value in unknown)]
        separator = next((mark for mark in marks if joins_labels({*values, *self.known}, mark, whole)), None)
        weak = [mark for mark in WEAK_SEPARATORS if unknown and weakly_joins_labels(values, mark)]
        if given:
            return given, separator or next((mark for mark in [*marks, *weak] if mark != "#"), None)
        if "," in marks and all(re.fullmatch(r"-?\d+(,\d+)?", value) for value in values):
            raise BertBlendError(
                f"{self.table.name}: the label {next(value for value in values if ',' in value)!r} could be two labels "
                "or a number with a decimal comma. Say which, with `--label-sep ,` or with `--task regression`."
            )
        note = self.table.notes.append
        if separator:
            note(f"Task: multi-label, as {separator!r} joins labels (`--task single_label` keeps cells whole).")
            return TASKS[MultiLabel.name], separator
        numbers = {value: number for value in values if (number := as_number(value)) is not None}
        mostly_numbers = sum(values[value] for value in numbers) >= 0.9 * values.total()
        if mostly_numbers and any(not number.is_integer() for number in numbers.values()):
            note("Task: regression, as the labels have fractions (`--task single_label` makes them classes).")
            return TASKS[Regression.name], None
        if len(numbers) == len(values) > 20:
            note("Whole-number labels are read as classes (`--task regression` reads them as amounts).")
        for mark in weak[:1]:
            raise BertBlendError(
                f"{self.table.name}: {next(value for value in values if mark in value)!r} could be one label or "
                f'several. Say which, with `--task single_label` or with `--label-sep "{mark}"`.'
            )
        for mark in marks[:1]:
            example = next(value for value in values if mark in value)
            self.doubts.append(f'{example!r} is read as one label. If it is several, add --label-sep "{mark}".')
        return TASKS[SingleLabel.name], None

    def _flag_positions(self, lists: list[tuple[str, ...]]) -> list[str]:
        """Where every cell is a list such as [1, 0, 1], a name for each position. Otherwise none."""
        width, *others = {len(flags) for flags in lists} or {0}
        items = {flag.lower() for flags in lists for flag in flags}
        are_names = len(lists) == 1 and len(items) == width  # every row has the labels 0 and 1
        if others or width < 2 or are_names or not items <= FLAGS.keys() - {"yes", "no"}:
            return []
        return list(self.known) if len(self.known) == width else [str(position) for position in range(width)]

    def _names(self, task: Task, labels: dict[RawLabel, Label]) -> list[str]:
        table = self.table
        column = self.table.columns[self.columns[0]]
        if not task.has_classes:
            return [column if table.has_names else "value"]
        if self._are_flags:
            return [clean_label(table.columns[index]) for index in self.columns]
        names = {name for label in labels.values() for name in task.names_in(label)}
        if len(names) > MAX_LABELS:
            raise BertBlendError(
                f"{table.name} has {len(names):,} different labels, over the limit of {MAX_LABELS:,}. Check --label, "
                "or use `--task regression` if they are amounts."
            )
        rows = sum(self.counts[raw] for raw in labels)
        is_guessed = not self.options.labels and not self.options.task
        too_many = max(4 if rank(column, LABEL_NAMES) is None else 20, 0.9 * rows)
        if is_guessed and task.exclusive and len(names) >= too_many:
            raise BertBlendError(
                f"{table.name}: {column!r} has {len(names):,} different values in {rows:,} rows, such as "
                f"{min(names)[:40]!r}, so it does not look like labels. Name the right column with --label (this one, "
                "if it is right), or use `--task regression` if they are amounts."
            )
        ordered = sorted(names, key=lambda name: (as_number(name) is None, as_number(name) or 0.0, name))
        self.doubts += [
            f"Labels {', '.join(map(repr, group))} differ only by case, spaces, zeros or a stop. They stay apart: if "
            "they mean the same, mend the file."
            for group in near_twins(ordered)
        ]
        return list(dict.fromkeys([*(name for name in table.class_names.get(column, []) if name in names), *ordered]))


def placeholder_doubts(counts: Counter[str], known: Sequence[str] = ()) -> list[str]:
    """A caution for each label that usually stands for no label. `known` are those of a model."""
    # -1 is a label on a scale that runs through it, as sentiment's does.
    is_scale = "-2" in counts or counts.keys() == {"-1", "1"}
    is_scale = is_scale or (counts.keys() == {"-1", "0", "1"} and counts["-1"] * 2 <= counts.total())
    return [
        f"{name!r} is read as a label, on {counts[name]:,} of {counts.total():,} rows. If it means that they have "
        f"none, add `--missing-label={quoted(name)}`."
        for name in sorted(counts.keys() & PLACEHOLDERS - {*known} - ({"-1"} if is_scale else set()))
    ]
