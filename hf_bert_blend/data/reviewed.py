"""The columns of a file that has been through `review`."""

import re

from ..formats.names import plain
from ..formats.table import Table

CORRECTED = "corrected_label"
_WITH_A_CORRECTION = ("predicted label", "predicted value", "decision", "novelty", "novel", "review order")


def correction_columns(table: Table) -> list[int]:
    """The latest first: a file that is reviewed again gets `corrected_label_2`."""
    found = [i for i, name in enumerate(table.columns) if re.fullmatch(r"corrected label( \d+)?", plain(name))]
    return found[::-1]


def added_columns(table: Table) -> set[int]:
    """What `review` wrote is neither the user's text nor their label."""
    names, ours = [plain(name) for name in table.columns], set()
    for suffix in (names[index].removeprefix("corrected label") for index in correction_columns(table)):
        ours |= {name + suffix for name in (*_WITH_A_CORRECTION, "review reason", "corrected label")}
        ours |= {f"score{suffix}"} if f"predicted label{suffix}" in names else set()
    return {index for index, name in enumerate(names) if name in ours}
