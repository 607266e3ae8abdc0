"""How labels are written: the one cleaning of a name, marks between labels, and what other programs do to a name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from .columns import clean_text
from .formats.delimited import unmarked
from .formats.table import Cell, as_number, cell_text

SEPARATORS = "|;\n,；，、#"
WEAK_SEPARATORS = "/+& "
# A zero-width joiner stays inside a name, where it shapes an emoji or a Persian word.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]|^[\u200c\u200d]+|[\u200c\u200d]+$")
_FIXED_SPACES = re.compile("[\xa0\u2007\u202f]")
_FEWEST_TOGETHER = 3  # rows in which two parts are side by side, before they count as one name
_MIXES_A_PART = 1.5  # different values for each different part, above which the parts combine freely


def clean_label(cell: Cell) -> str:
    """Give one name to all the spellings that look the same on screen, whichever way they come in."""
    name = cell_text(cell)
    if not name.isascii():
        name = _FIXED_SPACES.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFC", clean_text(name)))).strip()
    return unmarked(name)


def split_labels(cell: str, mark: str | None, whole: Collection[str] = ()) -> tuple[str, ...]:
    """Return the labels that `mark` joins. It does not part the names in `whole`, nor anything in brackets."""
    pieces = cell.split(mark) if mark else [cell]
    names = []
    while pieces:
        runs = [clean_label((mark or "").join(pieces[:end])) for end in range(1, min(len(pieces), 8) + 1)]
        known = [end for end, run in enumerate(runs) if run in whole][-1:]
        closed = [end for end, run in enumerate(runs) if sum(map(run.count, "(（")) == sum(map(run.count, ")）"))]
        end = [*known, *closed, 0][0]
        names.append(runs[end])
        pieces = pieces[end + 1 :]
    return tuple(filter(None, names))


def names_with_commas(counts: Mapping[str, int]) -> set[str]:
    """Find a form's options that hold the ", " which also joins them. Their parts are never seen apart."""
    rows = [split_labels(cell, ",") for cell, count in counts.items() for _ in range(min(count, _FEWEST_TOGETHER))]
    parts = Counter(part for row in rows for part in row)
    pairs = Counter(pair for row in rows for pair in pairwise(row))
    following = {a: b for (a, b), count in pairs.items() if parts[a] == parts[b] == count >= _FEWEST_TOGETHER}
    names = set()
    for part in following.keys() - following.values():
        run = [part]
        while run[-1] in following:
            run.append(following[run[-1]])
        names.add(", ".join(run))
    return names


def joins_labels(values: Collection[str], mark: str, whole: Collection[str] = ()) -> bool:
    """Tell whether most of the parts around a mark also stand alone, change sides, or join several that do."""
    splits = [split_labels(value, mark, whole) for value in values]
    joined = [split for split in splits if len(split) > 1]
    alone = {split[0] for split in splits if len(split) == 1}
    parts = Counter(part for split in joined for part in split)
    known = alone | ({split[0] for split in joined} & {split[-1] for split in joined})
    company = Counter(part for split in joined if known.intersection(split) for part in split)
    proven = sum(count for part, count in parts.items() if part in known or company[part] > 1)
    return bool(parts) and proven >= 0.7 * parts.total()


def weakly_joins_labels(values: Collection[str], mark: str) -> bool:
    """Test a mark that names often hold, as in "very good". It must join two whole labels, or parts in many mixes."""
    splits = [[part.strip() for part in value.split(mark)] for value in values]
    are_mixed = len(values) > _MIXES_A_PART * len({part for split in splits for part in split})
    has_whole = any(sum(part in values for part in split) > 1 for split in splits)
    return (are_mixed or has_whole) and joins_labels(values, mark)


def _resaved(name: str) -> str:
    """Return one key for the spellings that a file gets from passing through a spreadsheet or pandas."""
    name = name.rstrip(";|,；，、 ") or name  # a separator that was left at the end
    return name.lower() if name.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def _value(name: str) -> str | float:
    """Return one key for all that a label can become in another copy of the file, such as 007 and 7."""
    number = as_number(name := clean_label(name))
    return _resaved(name) if number is None or abs(number) >= 1e15 else number


def respellings(names: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Choose each name's one spelling: the model's where it has that label, or else the shortest in the file."""
    exact = set(known)
    by_value = defaultdict(list)
    for name in known:
        by_value[_value(name)].append(name)
    chosen: dict[str, str] = {}
    spelt = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        matches = by_value[_value(name)]
        matches = [match for match in matches if _resaved(match) == _resaved(name)][:1] or matches
        matches = [name] if name in exact else matches
        spelt[name] = matches[0] if len(matches) == 1 else chosen.setdefault(_resaved(name), name)
    return spelt


def near_twins(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_value("".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".。"))].append(name)
    return [group for group in groups.values() if len(group) > 1]
