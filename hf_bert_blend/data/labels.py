"""Label cells to labels, and the task that they imply."""

import ast
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import BertBlendError
from .columns import FLAGS, clean_text
from .options import MAX_LABELS, MULTI_LABEL, REGRESSION, SINGLE_LABEL, ReadOptions
from .table import Record, Table, as_number, cell_text

Label = str | float | tuple[str, ...]
RawLabel = str | tuple[str, ...] | None
_SEPARATORS = "|;,；，、"
_LIST_FLAGS = {"0", "1", "true", "false"}
DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


def raw_label(table: Table, columns: list[int], record: Record) -> RawLabel:
    """What a row's label cells hold, before the task is known: None, one string or several."""
    if len(columns) > 1:
        return _flagged(table, columns, record)
    cell = record.cells[columns[0]]
    names = table.class_names.get(table.columns[columns[0]])
    if isinstance(cell, str) and (cell[:1] + cell[-1:] == "[]" or cell[:2] + cell[-1:] == "(')"):
        cell = _written_list(cell)
    if isinstance(cell, list | tuple | set):
        return tuple(label for item in cell if (label := _named(item, names)))
    return _named(cell, names) or None


def _named(cell: Any, names: list[str] | None) -> str:
    if names and isinstance(cell, int):
        return names[cell] if cell >= 0 else ""  # -1 marks a hidden label
    name = cell if isinstance(cell, str) and cell.strip() else cell_text(cell)
    # Spellings that look the same on screen are one label.
    return name if name.isascii() else unicodedata.normalize("NFC", clean_text(name)).replace("\xa0", " ")


def _written_list(cell: str) -> Any:
    """pandas writes a list into a CSV cell as Python does, and an array without the commas."""
    try:
        return ast.literal_eval(re.sub(r"(?<=['\d.])\s+(?=['\d])", ", ", cell) if "," not in cell else cell)
    except (ValueError, SyntaxError, TypeError):
        return cell


def _flagged(table: Table, columns: list[int], record: Record) -> RawLabel:
    cells = {table.columns[index]: cell_text(record.cells[index]).lower() for index in columns}
    for name, cell in cells.items():
        if cell and cell not in FLAGS:
            raise BertBlendError(
                f"{table.name}, row {record.number}: {name!r} holds {cell!r}. With several label columns, each must "
                "hold 0 or 1."
            )
    return tuple(name for name, cell in cells.items() if FLAGS.get(cell)) if any(cells.values()) else None


def flag_positions(labels: list[Any], known: Sequence[str]) -> list[str]:
    """Where every cell is a list such as [1, 0, 1], a name for each position. Otherwise none."""
    if not all(isinstance(label, tuple) and {item.lower() for item in label} <= _LIST_FLAGS for label in labels):
        return []
    width, *others = {len(label) for label in labels} or {0}
    if others or width < 2:
        return []
    return list(known) if len(known) == width else [str(position) for position in range(width)]


def flagged_names(flags: tuple[str, ...], positions: list[str]) -> tuple[str, ...]:
    return tuple(name for name, flag in zip(positions, flags, strict=True) if FLAGS[flag.lower()])


def _guess_separator(values: Counter[str]) -> str | None:
    """A mark separates labels if most of what stands around it also stands alone, or recurs in other company."""
    for mark in _SEPARATORS:
        joined = [[part.strip() for part in value.split(mark)] for value in values if mark in value]
        alone = {value for value in values if mark not in value}
        parts = Counter(part for split in joined for part in split)
        in_both_places = {split[0] for split in joined} & {split[-1] for split in joined}
        known = [part for part in parts if part in alone or part in in_both_places]
        if parts and sum(parts[part] for part in known) >= 0.7 * parts.total():
            return mark
    return None


def decide_task(table: Table, raw: Sequence[RawLabel], options: ReadOptions) -> tuple[str, str | None]:
    """The task, and the separator between the labels of a cell."""
    if options.task in (SINGLE_LABEL, REGRESSION):
        return options.task, None
    values = Counter(label.strip() for label in raw if isinstance(label, str))
    if options.label_sep or any(isinstance(label, tuple) for label in raw):
        return MULTI_LABEL, options.label_sep
    separator = _guess_separator(values)
    if options.task == MULTI_LABEL:
        return MULTI_LABEL, separator or next((mark for mark in _SEPARATORS if any(mark in v for v in values)), None)

    commas = [value for value in values if DECIMAL_COMMA.fullmatch(value)]
    if commas and all(re.fullmatch(r"-?\d+(,\d+)?", value) for value in values):
        raise BertBlendError(
            f"{table.name}: the label {commas[0]!r} could be two labels or a number with a decimal comma. "
            "Say which, with --label-sep , or with --task regression."
        )
    if separator:
        table.notes.append(f"Task: multi-label, as {separator!r} joins labels (--task single_label keeps cells whole).")
        return MULTI_LABEL, separator
    numbers = {value: number for value in values if (number := as_number(value)) is not None}
    mostly_numbers = sum(values[value] for value in numbers) >= 0.9 * values.total()
    if mostly_numbers and any(not number.is_integer() for number in numbers.values()):
        table.notes.append("Task: regression, as the labels have fractions (--task single_label makes them classes).")
        return REGRESSION, None
    if len(numbers) == len(values) > 20:
        table.notes.append("Whole-number labels are read as classes (--task regression reads them as amounts).")
    return SINGLE_LABEL, None


def parse_label(raw: str | tuple[str, ...], task: str, separator: str | None) -> Label:
    """Raises ValueError with the cause, for the caller to add the row."""
    if task == MULTI_LABEL:
        parts = raw if isinstance(raw, tuple) else raw.split(separator) if separator else [raw]
        return tuple(sorted({part.strip() for part in parts} - {""}))
    if isinstance(raw, tuple):
        if len(raw) != 1:
            raise ValueError(f"it has {len(raw)} labels, and the task takes one")
        raw = raw[0]
    if task == SINGLE_LABEL:
        return raw.strip()
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", raw.strip()):
        raise ValueError(f"the comma in {raw!r} could mark thousands or decimals. Write the numbers without commas")
    number = as_number(raw.replace(",", ".") if DECIMAL_COMMA.fullmatch(raw.strip()) else raw)
    if number is None:
        raise ValueError(f"{raw!r} is not a number. Mend or empty the cell, or use --task single_label")
    return number


def label_order(name: str) -> tuple[bool, float, str]:
    number = as_number(name)
    return number is None, number or 0.0, name


def check_count(table: Table, count: int) -> None:
    if count > MAX_LABELS:
        raise BertBlendError(
            f"{table.name} has {count:,} different labels, over the limit of {MAX_LABELS:,}. Check --label, or use "
            "--task regression if they are amounts."
        )


def spelling_notes(spellings: Iterable[str]) -> list[str]:
    groups = defaultdict(list)
    for spelling in spellings:
        groups["".join(unicodedata.normalize("NFKC", spelling).casefold().split()).rstrip(".。")].append(spelling)
    notes = []
    for group in groups.values():
        if len(group) > 1:
            merged = len({spelling.strip() for spelling in group}) == 1
            outcome = "They are read as one." if merged else "They stay apart: if they mean the same, mend the file."
            notes.append(f"Labels {', '.join(map(repr, group))} differ only by case, spaces or a stop. {outcome}")
    return notes
