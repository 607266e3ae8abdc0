"""Which columns hold the text and the label."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..errors import BertBlendError
from ..formats.names import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, is_id, plain, rank
from ..formats.table import MAX_CHARACTERS, Cell, Record, Table, Uncomputed, cell_text, filled
from ..records import Column, Columns
from .options import ReadOptions
from .reviewed import added_columns

Text = str | tuple[str, str]
FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
_LETTER = re.compile(r"[^\W\d_]")
_WORDS = re.compile(r"[^\W\d_]{2}[^\w]{0,9}\s|[^\x00-\u024f]{2}")


class ColumnDoubt(BertBlendError):
    """The columns cannot be guessed. `flags` are the likeliest options, for the command line to complete."""

    def __init__(self, message: str, flags: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.flags = list(flags)


@dataclass
class TextColumns:
    table: Table
    text: list[int]
    pair: int | None

    def of(self, record: Record) -> Text:
        text = "\n".join(part for index in self.text if (part := self._cell(record, index)))
        pair = None if self.pair is None else self._cell(record, self.pair)
        if (length := max(len(text), len(pair or ""))) > MAX_CHARACTERS:
            raise BertBlendError(
                f"{self.table.name}, row {record.number}: a text of {length:,} characters, over the limit of "
                f"{MAX_CHARACTERS:,}. Shorten it or remove the row."
            )
        return text if pair is None else (text, pair)

    def _cell(self, record: Record, index: int) -> str:
        text = cell_text(computed(self.table, record, index))
        return "" if self.table.sheet_part and text in SHEET_ERRORS else clean_text(text).replace("\xa0", " ")


def is_whole(text: Text) -> bool:
    return bool(text) if isinstance(text, str) else all(text)


def computed(table: Table, record: Record, index: int) -> Cell:
    if isinstance(cell := record.cells[index], Uncomputed):
        raise BertBlendError(
            f"{table.name}, row {record.number}: {table.columns[index]!r} holds a formula whose result is not stored, "
            "as when a program wrote the file. Open it in Excel or LibreOffice, recalculate it and save it."
        )
    return cell


def clean_text(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # JSON can hold half of an emoji, which no tokenizer accepts.
    return text if text.isascii() else text.encode(errors="replace").decode()


def reference(table: Table, index: int) -> Column:
    name = table.columns[index]
    return name if table.has_names and table.columns.count(name) == 1 else index + 1


def locate(table: Table, column: Column) -> int | None:
    if isinstance(column, str):
        for same in (lambda name: name == column, lambda name: plain(name) == plain(column) != ""):
            matches = [index for index, name in enumerate(table.columns) if same(name)]
            if len(matches) > 1:
                positions = " and ".join(str(index + 1) for index in matches)
                raise BertBlendError(f"{table.name} has several columns {column!r} ({positions}). Give a position.")
            if matches:
                return matches[0]
    return int(column) - 1 if str(column).isdecimal() and 1 <= int(column) <= len(table.columns) else None


def _require(table: Table, column: Column) -> int:
    index = locate(table, column)
    if index is None:
        raise BertBlendError(f"{table.name} has no column {column!r}. Its columns:\n{_listing(table)}")
    return index


def _listing(table: Table, indexes: Sequence[int] = ()) -> str:
    def describe(index: int) -> str:
        distinct = list(dict.fromkeys(table.values[index]))
        examples = ", ".join(repr(value[:40]) for value in distinct[:3])
        return f"  {index + 1}. {table.columns[index]}: {len(distinct)} different values, such as {examples}"

    return "\n".join(describe(index) for index in indexes or range(min(len(table.columns), 40)))


def _doubt(table: Table, role: str, candidates: list[int]) -> ColumnDoubt:
    if not candidates:
        return ColumnDoubt(
            f"{table.name}: found no {role} column. Name it with --{role}, or the separator with --delimiter if the "
            f"columns are not apart. Its columns:\n{_listing(table)}"
        )
    flags = [f"--{role}", str(reference(table, candidates[0]))]
    several = " Several --text columns are joined." if role == "text" else ""
    return ColumnDoubt(
        f"{table.name}: more than one column could be the {role}:\n{_listing(table, candidates)}\n"
        f"Choose, for example, {shlex.join(flags)}.{several}",
        flags,
    )


def _best_named(table: Table, indexes: list[int], tiers: tuple[str, ...]) -> list[int]:
    ranks = {index: rank(table.columns[index], tiers) for index in indexes}
    best = min((value for value in ranks.values() if value is not None), default=-1)
    return [index for index, value in ranks.items() if value == best]


def _length(table: Table, index: int) -> float:
    return fmean(len(value.encode(errors="replace")) for value in table.values[index])


def _is_nested(table: Table, index: int) -> bool:
    return any(isinstance(record.cells[index], list | dict) for record in table.sample)


def _is_prose(table: Table, index: int) -> bool:
    values = table.values[index]
    if not values or _is_nested(table, index):
        return False
    return len(set(values)) * 3 >= len(values) and fmean(bool(_WORDS.search(value)) for value in values) >= 0.4


def _guess_text(table: Table, free: list[int]) -> int:
    for index in free:
        if rank(table.columns[index], TEXT_NAMES) == 0 and not table.values[index]:
            raise BertBlendError(f"{table.name}: the column {table.columns[index]!r} is empty. Choose one with --text.")
    free = [index for index in free if table.values[index] and not _is_nested(table, index)]
    prose = sorted((index for index in free if _is_prose(table, index)), key=lambda index: -_length(table, index))
    worded = [index for index in free if any(map(_LETTER.search, table.values[index]))]
    exact = [index for index in worded if rank(table.columns[index], TEXT_NAMES) == 0]
    named = exact or [index for index in prose if rank(table.columns[index], TEXT_NAMES) is not None]
    if len(named) == 1 and (exact or _length(table, named[0]) * 2 >= _length(table, prose[0])):
        return named[0]
    if len(named) > 1:
        raise _doubt(table, "text", named)
    unnamed = [index for index in prose if rank(table.columns[index], LABEL_NAMES) is None] or prose
    if not named and unnamed and (len(unnamed) == 1 or _length(table, unnamed[0]) >= 2.5 * _length(table, unnamed[1])):
        return unnamed[0]
    others = [index for index in worded if rank(table.columns[index], LABEL_NAMES) is None]
    others = _best_named(table, worded, TEXT_NAMES) or others
    if not prose and len(others) == 1:
        return others[0]
    raise _doubt(table, "text", prose or others)


def find_text(table: Table, options: ReadOptions, trained_on: Columns) -> TextColumns:
    wants_pair = trained_on.get("text_pair") is not None
    if not table.sample and not options.texts:
        raise BertBlendError(f"{table.name} has a header and no rows.")
    text = [_require(table, column) for column in options.texts]
    pair = None if options.text_pair is None else _require(table, options.text_pair)
    if not text:
        names = [plain(name) for name in table.columns]
        both = next((both for both in PAIR_NAMES if set(both) <= set(names)), None)
        if both and pair is None and (wants_pair or not trained_on):
            text, pair = [names.index(both[0])], names.index(both[1])
            table.notes.append(f"Second text: {table.columns[pair]!r} (--text-pair chooses another).")
        else:
            taken = {pair, *added_columns(table), *(locate(table, column) for column in options.labels)}
            text = [_guess_text(table, [index for index in range(len(names)) if index not in taken])]
        table.notes.append(f"Text: {table.columns[text[0]]!r} (--text chooses another).")
    if wants_pair and pair is None:
        raise BertBlendError(
            f"The model takes pairs of texts. Name the second column of {table.name} with --text-pair."
        )
    return TextColumns(table, text, pair)


def _with_labelled_rows(table: Table, free: list[int]) -> Table:
    """Labels may be on a few rows, far down. The sample is then taken from the rows that fill a sparse column."""
    sparse = [index for index in free if len(table.values[index]) * 10 < len(table.sample)]
    found = replace(table, records=lambda: (r for r in table.records() if filled(r.cells[i] for i in sparse)))
    if sparse:
        found.sample = list({record.number: record for record in table.sample + found.sample}.values())
    return found if sparse else table


def _guess_labels(table: Table, free: list[int]) -> list[int]:
    free = [index for index in free if table.columns[index] in table.label_columns] or free
    typed = [index for index in free if table.columns[index] in table.class_names]
    named = _best_named(table, free, LABEL_NAMES)
    if len(named) == 1 and rank(table.columns[named[0]], LABEL_NAMES) == 0:
        return named
    if len(typed) == 1:
        return typed
    table = _with_labelled_rows(table, free)
    flags = [index for index in free if table.values[index] and {*map(str.lower, table.values[index])} <= FLAGS.keys()]
    named = _best_named(table, [index for index in free if len(flags) < 2 or index not in flags], LABEL_NAMES)
    named = [index for index in named if table.values[index]] or named
    if len(named) == 1:
        return named
    free = [index for index in free if table.values[index]]
    repeating = [index for index in free if 2 <= len(set(table.values[index])) <= len(table.values[index]) / 2]
    free = [index for index in free if not is_id(table.columns[index])] or repeating
    repeating = [index for index in repeating if index in free]
    if not named and len(flags) >= 2 and set(repeating) <= set(flags):
        return flags
    candidates = named or repeating or free
    if len(candidates) != 1:
        raise _doubt(table, "label", candidates)
    return candidates


def find_labels(table: Table, options: ReadOptions, texts: TextColumns) -> list[int]:
    """One column, several that each hold 0 or 1, or none where the corrections are the only labels."""
    taken, added = {*texts.text, texts.pair}, added_columns(table)
    if added and options.inherited and any(locate(table, column) is None for column in options.labels):
        return []
    labels = [_require(table, column) for column in options.labels]
    if taken & set(labels):
        raise BertBlendError(f"{table.name}: the same column is given as both text and label.")
    if not labels:
        free = [index for index in range(len(table.columns)) if index not in taken | added]
        # New rows that were sent to review seldom have a label, and a channel or a date must not pass for one.
        if added and (options.inherited or not _best_named(table, free, LABEL_NAMES[:2])):
            table.notes.append("Label: the corrections alone (--label names a column for them to overrule).")
            return []
        labels = _guess_labels(table, free)
        names = ", ".join(repr(table.columns[index]) for index in labels)
        table.notes.append(f"Label: {names} (--label chooses another).")
    return labels


def note_unused_text(texts: TextColumns, labels: Sequence[int | None]) -> None:
    table, taken = texts.table, {*texts.text, texts.pair, *labels, *added_columns(texts.table)}
    unused = [repr(name) for index, name in enumerate(table.columns) if index not in taken and _is_prose(table, index)]
    if unused:
        table.notes.append(f"Text that is not used: {', '.join(unused[:8])} (repeat --text to join columns).")


def with_remembered(table: Table, options: ReadOptions, columns: Columns) -> ReadOptions:
    """Fill in the columns used in training, where the user names none and this table has them."""

    def has(names: list[Column]) -> bool:
        # A position means nothing in a file that is laid out differently.
        same_layout = len(table.columns) == columns.get("count") and not table.has_names
        return bool(names) and all(same_layout if isinstance(n, int) else locate(table, n) is not None for n in names)

    text, pair, label = columns.get("text") or [], columns.get("text_pair"), columns.get("label") or []
    if (options.inherited or not options.texts) and has(text):
        options = replace(options, text=text)
    elif not options.texts and len(text) > 1 and any(has([name]) for name in text):
        raise BertBlendError(f"The model joins the columns {text}, and {table.name} lacks some. Choose with --text.")
    if (options.inherited or options.text_pair is None) and pair is not None and has([pair]):
        options = replace(options, text_pair=pair)
    return replace(options, label=label) if (options.inherited or not options.labels) and has(label) else options
