"""Finding a column by its name or position, and guessing which one holds the text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..base.errors import BertBlendError
from ..base.records import Column, Columns
from ..base.shell import command
from ..base.texts import Text
from .formats.names import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, is_metadata, plain, rank
from .formats.table import MAX_CHARACTERS, Cell, Record, Table, Uncomputed, cell_text, filled
from .options import ReadOptions
from .reviewed import added_columns

FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"}
_LETTER = re.compile(r"[^\W\d_]")
_HEADINGS = ("subject", "title", "summary", "headline", "标题", "主题")  # text, however often it repeats
_WORDS = re.compile(r"[^\W\d_]{2}[^\w]{0,9}\s|[^\x00-\u024f]{2}")
_SENTENCE = re.compile(r"([^\W\d_]\S*\s+\S*?){2}[^\W\d_]|[^\x00-\u052f]{4}")
_CODE = re.compile(r"[!-~]*([\d@]|://)[!-~]*( [\d:.+ -]*([AP]M|UTC|GMT)?)?")  # references, addresses and dates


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
        if len(self.text) == 1:
            text = self._cell(record, self.text[0])
        else:
            text = "\n".join(part for index in self.text if (part := self._cell(record, index)))
        if self.pair is None and len(text) <= MAX_CHARACTERS:
            return text
        pair = None if self.pair is None else self._cell(record, self.pair)
        if (length := max(len(text), len(pair or ""))) > MAX_CHARACTERS:
            raise BertBlendError(
                f"{self.table.name}, row {record.number}: a text of {length:,} characters, over the limit of "
                f"{MAX_CHARACTERS:,}. Shorten it or remove the row."
            )
        return text if pair is None else (text, pair)

    def __iter__(self) -> Iterator[Text]:
        """Yield the text of every record, blank ones too."""
        return map(self.of, self.table.records())

    def remembered(self) -> Columns:
        """Return these columns as a model remembers them."""
        pair = None if self.pair is None else reference(self.table, self.pair)
        text = [reference(self.table, index) for index in self.text]
        return Columns(text=text, text_pair=pair, count=len(self.table.columns))

    def _cell(self, record: Record, index: int) -> str:
        cell = record.cells[index]
        text = cell.strip() if type(cell) is str else cell_text(computed(self.table, record, index))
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


def labels_among(table: Table, columns: Sequence[Column], find: Callable[..., int | None] = locate) -> list[int | None]:
    """Place each label column with `find`. A heading that is repeated stands for all of its columns."""
    single = [find(table, column) for column in columns if table.columns.count(str(column)) < 2]
    return single + [index for index, name in enumerate(table.columns) if name in columns and index not in single]


def require(table: Table, column: Column) -> int:
    index = locate(table, column)
    if index is None:
        raise BertBlendError(f"{table.name} has no column {column!r}. Its columns:\n{_listing(table)}")
    return index


def group_column(table: Table, options: ReadOptions) -> int | None:
    """Find the column of `--group`, which only the training file must have."""
    return None if options.group is None else (locate if options.inherited else require)(table, options.group)


def _listing(table: Table, indexes: Sequence[int] = ()) -> str:
    def describe(index: int) -> str:
        distinct = list(dict.fromkeys(table.values[index]))
        examples = ", ".join(repr(value[:40]) for value in distinct[:3])
        return f"  {index + 1}. {table.columns[index]}: {len(distinct)} different values, such as {examples}"

    return "\n".join(describe(index) for index in indexes or range(min(len(table.columns), 40)))


def doubt(table: Table, role: str, candidates: list[int], kind: type[ColumnDoubt] = ColumnDoubt) -> ColumnDoubt:
    if not candidates:
        return kind(
            f"{table.name}: found no {role} column. Name it with --{role}, or the separator with --delimiter if the "
            f"columns are not apart. Its columns:\n{_listing(table)}"
        )
    flags = [f"--{role}", str(reference(table, candidates[0]))]
    problem = f"more than one column could be the {role}" if candidates[1:] else f"this may not be the {role} column"
    several = " Several --text columns are joined." if role == "text" and candidates[1:] else ""
    advice = f"Choose, for example, {command(flags)}." if candidates[1:] else f"If it is, add {command(flags)}."
    return kind(f"{table.name}: {problem}:\n{_listing(table, candidates)}\n{advice}{several}", flags)


def best_named(table: Table, indexes: list[int], tiers: tuple[str, ...]) -> list[int]:
    ranks = {index: rank(table.columns[index], tiers) for index in indexes}
    best = min((value for value in ranks.values() if value is not None), default=-1)
    return [index for index, value in ranks.items() if value == best]


def _length(table: Table, index: int) -> float:
    return fmean(len(value.encode(errors="replace")) for value in table.values[index])


def _is_flat(table: Table, index: int) -> bool:
    """Tell whether the column holds something, and no list or record."""
    cells = (record.cells[index] for record in table.sample)
    return bool(table.values[index]) and not any(isinstance(cell, list | tuple | dict) for cell in cells)


def _prose_among(table: Table, indexes: Iterable[int]) -> list[int]:
    """Return the columns that hold varied words, the longest first."""
    varied = [i for i in indexes if _is_flat(table, i) and len(set(table.values[i])) * 3 >= len(table.values[i])]
    prose = [index for index in varied if fmean(bool(_WORDS.search(value)) for value in table.values[index]) >= 0.4]
    return sorted(prose, key=lambda index: -_length(table, index))


def _share(table: Table, index: int, test: Callable[[str], object]) -> float:
    return fmean(bool(test(value[:200])) for value in table.values[index])


def _guess_text(table: Table, free: list[int]) -> int:
    """Take a column for the text by its name, or because it alone holds sentences."""
    prose = _prose_among(table, free)
    exact = [index for index in free if rank(table.columns[index], TEXT_NAMES) == 0]
    if empty := [index for index in exact if not table.values[index]]:
        raise _empty_text(table, empty[0], prose)
    exact = [index for index in exact if _is_flat(table, index)]
    named = exact or [index for index in prose if rank(table.columns[index], TEXT_NAMES) is not None]
    if len(named) == 1 and (exact or _length(table, named[0]) * 2 >= _length(table, prose[0])):
        return named[0]
    if len(named) > 1:
        raise doubt(table, "text", named)
    worded = [index for index in free if _is_flat(table, index) and any(map(_LETTER.search, table.values[index]))]
    worded = [index for index in worded if _share(table, index, _CODE.fullmatch) < 0.5]
    others = [index for index in prose or worded if rank(table.columns[index], LABEL_NAMES) is None] or prose
    others = others if prose else best_named(table, worded, TEXT_NAMES) or others
    is_alone = not others[1:] or (prose and _length(table, others[0]) >= 2.5 * _length(table, others[1]))
    if others and is_alone and not named:
        name = table.columns[others[0]]
        values = table.values[others[0]]
        # A word or two, such as a product's name, can be the text where there is nothing else but a label.
        is_varied = len(worded) <= 2 and len(set(values)) * 3 >= len(values) and not is_metadata(name)
        if is_varied or rank(name, TEXT_NAMES) is not None or _share(table, others[0], _SENTENCE.search) >= 0.4:
            return others[0]
    raise doubt(table, "text", prose or others)


def _empty_text(table: Table, index: int, prose: list[int]) -> ColumnDoubt:
    flags = ["--text", str(reference(table, prose[0]))] if prose else []
    advice = f", such as {command(flags)}" if prose else " with --text"
    return ColumnDoubt(f"{table.name}: the column {table.columns[index]!r} is empty. Choose another{advice}.", flags)


def find_text(table: Table, options: ReadOptions, trained_on: Columns) -> TextColumns:
    wants_pair = trained_on.get("text_pair") is not None
    if not table.sample and not options.texts:
        raise BertBlendError(f"{table.name} has a header and no rows.")
    text = [require(table, column) for column in options.texts or table.text_columns]
    pair = None if options.text_pair is None else require(table, options.text_pair)
    if not text:
        names = [plain(name) for name in table.columns]
        both = next((both for both in PAIR_NAMES if set(both) <= set(names)), None)
        if both and pair is None and (wants_pair or not trained_on):
            text = [names.index(both[0])]
            pair = names.index(both[1])
            table.notes.append(f"Second text: {table.columns[pair]!r} (--text-pair chooses another).")
        else:
            taken = {pair, *added_columns(table), *labels_among(table, options.labels)}
            taken.add(None if options.group is None else locate(table, options.group))
            taken |= set() if table.labels_in_doubt else {table.columns.index(name) for name in table.label_columns}
            text = [_guess_text(table, [index for index in range(len(names)) if index not in taken])]
        table.notes.append(f"Text: {table.columns[text[0]]!r} (--text chooses another).")
    if wants_pair and pair is None:
        raise BertBlendError(
            f"The model takes pairs of texts. Name the second column of {table.name} with --text-pair."
        )
    return TextColumns(table, text, pair)


def note_unused_text(texts: TextColumns, labels: Sequence[int | None]) -> None:
    table = texts.table
    taken = {*texts.text, texts.pair, *labels, *added_columns(table)}
    free = [index for index, values in enumerate(table.values) if values and index not in taken]
    unused = {*_prose_among(table, free), *(index for index in free if plain(table.columns[index]) in _HEADINGS)}
    if names := [repr(table.columns[index]) for index in sorted(unused)]:
        table.notes.append(f"Text that is not used: {', '.join(names[:8])} (repeat --text to join columns).")


def with_remembered(table: Table, options: ReadOptions, columns: Columns) -> ReadOptions:
    """Fill in the columns used in training, where the user names none and this table has them."""

    def has(names: list[Column]) -> bool:
        # A position means nothing in a file that is laid out differently.
        same_layout = len(table.columns) == columns.get("count") and not table.has_names
        places = [locate(table, name) if same_layout or isinstance(name, str) else None for name in names]
        return bool(names) and not {None, *added_columns(table)}.intersection(places)

    text = columns.get("text") or []
    pair = columns.get("text_pair")
    label = columns.get("label") or []
    if (options.inherited or not options.texts) and has(text):
        options = replace(options, text=text)
        places = [require(table, name) for name in text]
        is_empty = not any(filled(record.cells[index] for index in places) for record in table.records())
        if is_empty and (prose := _prose_among(table, set(range(len(table.columns))) - added_columns(table))):
            raise _empty_text(table, places[0], prose)
    elif not options.texts and len(text) > 1 and any(has([name]) for name in text):
        raise BertBlendError(f"The model joins the columns {text}, and {table.name} lacks some. Choose with --text.")
    if (options.inherited or options.text_pair is None) and pair is not None and has([pair]):
        options = replace(options, text_pair=pair)
    return replace(options, label=label) if (options.inherited or not options.labels) and has(label) else options


def as_given(cell: object) -> str:
    """Return a Python value as a text. Spaces and line ends stay, as in `pipeline`: some tokenizers read them."""
    if not isinstance(cell, str):
        # pandas' NA is the one missing value that is neither None nor a float.
        return "" if type(cell).__name__ == "NAType" else cell_text(cell)
    return cell if cell.isascii() else cell.encode(errors="replace").decode()
