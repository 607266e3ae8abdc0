"""The columns that `predict` and `review` add to a file."""

import re
from collections.abc import Iterable

from .formats.files import free_names
from .formats.names import plain
from .formats.table import Table
from .provenance import FINAL_LABEL, LABELLED_BY

CORRECTED = "corrected_label"
ORDER = "review_order"
REASON = "review_reason"
NO_LABELS = "(none)"  # a multi-label correction, where an empty cell would be no answer
_OURS = re.compile(r"(?:predicted label|predicted value|corrected label)( \d+)?")
_FINAL = re.compile(r"final label( \d+)?")  # a user may have one too, but ours follows `truncated`
_ALWAYS = (
    "predicted label",
    "predicted value",
    "decision",
    "novelty",
    "novel",
    "labels to review",
    "review order",
    "review reason",
)
_ON_REQUEST = ("top labels", "reasons", "truncated")


def correction_columns(table: Table) -> list[int]:
    """Find them, the latest first: an earlier release gave each round its own, such as `corrected_label_2`."""
    return [i for i, name in enumerate(table.columns) if re.fullmatch(r"corrected label( \d+)?", plain(name))][::-1]


def added_columns(table: Table) -> set[int]:
    """Find the columns that we wrote, which are neither text nor label. All those of one run have one suffix."""
    names = [plain(name) for name in table.columns]
    ours = {index for index, name in enumerate(names) if re.fullmatch(r"labelled by( \d+)?|source row", name)}
    for start, match in enumerate(map(_OURS.fullmatch, names)):
        if match:
            suffix = match[1] or ""
            anywhere = {match[0], *(name + suffix for name in _ALWAYS)}
            anywhere |= {f"score{suffix}"} if match[0].startswith("predicted label") else set()
            # Where these were not written, a column of the user's may have the name. It then stands before ours.
            after = {name + suffix for name in _ON_REQUEST}
            ours |= {index for index, name in enumerate(names) if name in anywhere or (name in after and index > start)}
            last = [index + 1 for index in ours if names[index] == f"truncated{suffix}"]
            ours |= {index for index in last if index < len(names) and _FINAL.fullmatch(names[index])}
    return ours


def names_to_reuse(table: Table, names: Iterable[str]) -> list[str]:
    """Give `names` the suffix of our latest columns, to write over those. Where there are none, give free names."""
    names = list(names)
    ours = {table.columns[index]: index for index in added_columns(table)}
    # Another program may write `predicted_label` too, but not these decisions beside it.
    if decision := max((name for name in ours if name.startswith("decision")), key=ours.__getitem__, default=None):
        suffixed = [name + decision.removeprefix("decision") for name in names]
        others = [name for name in suffixed if name not in ours]
        is_ours = {"auto", "review"}.issuperset(table.values[ours[decision]])
        if is_ours and free_names(table, others) == others and all(table.columns.count(name) < 2 for name in suffixed):
            return suffixed
    return free_names(table, names)


def earlier_final_name(table: Table, truncated: str) -> str | None:
    """Name the final column that follows the column `truncated`, if `predict` wrote one there."""
    following = table.columns[table.columns.index(truncated) + 1 :] if truncated in table.columns else []
    is_exports = following[1:] and plain(following[1]).startswith(plain(LABELLED_BY))
    return following[0] if following and _FINAL.fullmatch(plain(following[0])) and not is_exports else None


def with_final_name(table: Table, names: list[str]) -> list[str]:
    """Add the name of `predict`'s final column to those of its others, which end with `truncated`."""
    return [*names, earlier_final_name(table, names[-1]) or free_names(table, [FINAL_LABEL])[0]]
