"""How labels are written: marks between labels, and what other programs do to a name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from .formats.table import as_number

SEPARATORS = "|;,；，、#"
WEAK_SEPARATORS = "/+& \n"


def joins_labels(values: Collection[str], mark: str) -> bool:
    """Whether most of what stands around a mark also stands alone, changes sides, or joins several that stand alone."""
    joined = [split for value in values if len(split := [p.strip() for p in value.split(mark) if p.strip()]) > 1]
    alone = {value for value in values if mark not in value}
    parts = Counter(part for split in joined for part in split)
    known = alone | ({split[0] for split in joined} & {split[-1] for split in joined})
    company = Counter(part for split in joined if known.intersection(split) for part in split)
    proven = sum(count for part, count in parts.items() if part in known or company[part] > 1)
    return bool(parts) and proven >= 0.7 * parts.total()


def weakly_joins_labels(values: Collection[str], mark: str) -> bool:
    """A mark that names often hold needs more: two whole labels joined, which "very positive" is not."""
    splits = ([part.strip() for part in value.split(mark)] for value in values)
    return joins_labels(values, mark) and any(sum(part in values for part in split) > 1 for split in splits)


def _resaved(name: str) -> str:
    """The same for the spellings that one file gets from passing through a spreadsheet or pandas."""
    return name.lower() if name.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def _value(name: str) -> str | float:
    """The same for all that one label can become in another copy of the file, such as 007 and 7."""
    number = as_number(name)
    return _resaved(name) if number is None or abs(number) >= 1e15 else number


def respellings(names: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Each name's one spelling: the model's where it has that label, or else the shortest in the file."""
    exact = set(known)
    by_value = defaultdict(list)
    for name in known:
        by_value[_value(name)].append(name)
    chosen: dict[str, str] = {}
    spelt = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        matches = by_value[_value(name)]
        matches = [match for match in matches if _resaved(match) == _resaved(name)][:1] or matches
        spelt[name] = (
            name if name in exact else matches[0] if len(matches) == 1 else chosen.setdefault(_resaved(name), name)
        )
    return spelt


def near_twins(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_value("".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".。"))].append(name)
    return [group for group in groups.values() if len(group) > 1]
