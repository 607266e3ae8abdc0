"""How labels are written: lists in a cell, marks between labels, and what other programs do to a name."""

import ast
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..formats.table import as_number

SEPARATORS, WEAK_SEPARATORS = "|;,；，、#", "/+& \n"
_BRACKETED = re.compile(r"\[(.*)\]|(?:c|set)?\((.*)\)|\{(.*)\}", re.DOTALL)
_STRING = re.compile(
    r"""'(?:[^'\\\r\n\0]|\\['"\\nt]|\\x[\da-f]{2})*+'|"(?:[^"\\\r\n\0]|\\['"\\nt]|\\u[\da-fA-F]{4})*+\""""
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


def written_list(cell: str) -> tuple[tuple[str, ...], bool] | None:
    """The items of a list as Python, NumPy, JSON, R, SQL or a person writes it, and whether a program surely did."""
    if not (found := _BRACKETED.fullmatch(cell)):
        return None
    inner = _NUMPY_SCALAR.sub(r"\1", found[found.lastindex or 0])
    if not _STRING.sub("", inner).strip(", \r\n"):
        items = (ast.literal_eval(item) for item in _STRING.findall(inner))
        return tuple(item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for item in items), True
    words = inner.replace(",", " ").split()
    if all(as_number(word) is not None or word.lower() in ("true", "false") for word in words):
        return tuple(re.sub(r"\.0*$", "", word) for word in words), cell[0] == "["
    return tuple(item.strip(" '\"") for item in re.split(r"[,;|，]", inner)), False


def joins_labels(values: Collection[str], mark: str) -> bool:
    """Whether most of what stands around a mark also stands alone, changes sides, or joins several that stand alone."""
    joined = [split for value in values if len(split := [p.strip() for p in value.split(mark) if p.strip()]) > 1]
    alone = {value for value in values if mark not in value}
    parts = Counter(part for split in joined for part in split)
    known = alone | ({split[0] for split in joined} & {split[-1] for split in joined})
    company = Counter(part for split in joined if known.intersection(split) for part in split)
    proven = sum(count for part, count in parts.items() if part in known or company[part] > 1)
    return bool(parts) and proven >= 0.7 * parts.total()


def _resaved(name: str) -> str:
    """The same for the spellings that one file gets from passing through a spreadsheet or pandas."""
    return name.lower() if name.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def _value(name: str) -> str | float:
    """The same for all that one label can become in another copy of the file, such as 007 and 7."""
    number = as_number(name)
    return _resaved(name) if number is None or abs(number) >= 1e15 else number


def respellings(names: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Each name's one spelling: the model's where it has that label, or else the shortest in the file."""
    exact, by_value = set(known), defaultdict(list)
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
