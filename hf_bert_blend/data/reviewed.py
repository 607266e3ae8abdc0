"""The columns that `predict` and `review` add to a file."""

import re

from .formats.names import plain
from .formats.table import Table

CORRECTED = "corrected_label"
_OURS = re.compile(r"(?:predicted label|predicted value|corrected label)( \d+)?")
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
    """The latest first: a file that is reviewed again gets `corrected_label_2`."""
    found = [i for i, name in enumerate(table.columns) if re.fullmatch(r"corrected label( \d+)?", plain(name))]
    return found[::-1]


def added_columns(table: Table) -> set[int]:
    """What we wrote is neither the user's text nor their label. All the columns of one run have one suffix."""
    names = [plain(name) for name in table.columns]
    ours = {index for index, name in enumerate(names) if re.fullmatch(r"labelled by( \d+)?", name)}
    for start, found in enumerate(map(_OURS.fullmatch, names)):
        if found:
            suffix = found[1] or ""
            anywhere = {found[0], *(name + suffix for name in _ALWAYS)}
            anywhere |= {f"score{suffix}"} if found[0].startswith("predicted label") else set()
            # Where these were not written, a column of the user's may have the name. It then stands before ours.
            after = {name + suffix for name in _ON_REQUEST}
            ours |= {index for index, name in enumerate(names) if name in anywhere or (name in after and index > start)}
    return ours
