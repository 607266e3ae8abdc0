"""What the user should know before trusting a result."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .records import Results

Kind = Literal[
    "collapsed",
    "conflicting_rows",
    "doubtful_labels",
    "dropped_labels",
    "few_test_rows",
    "int8",
    "interrupted",
    "keywords_missing",
    "keywords_win",
    "length_lowered",
    "new_labels",
    "overlap",
    "rare_labels",
    "uncalibrated",
    "unknown_tokens",
    "unscored",
    "untaught",
]


class Caution(NamedTuple):
    kind: Kind  # for programs, since the text may be reworded
    text: str


def recorded(cautions: Sequence[Caution]) -> Results:
    return {"cautions": [found.text for found in cautions], "caution_kinds": [found.kind for found in cautions]}


def listed(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more
