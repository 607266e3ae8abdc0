"""What the user should know before trusting a result."""

from collections.abc import Sequence
from typing import NamedTuple

from .records import CautionKind, Results


class Caution(NamedTuple):
    kind: CautionKind  # for programs, since the text may be reworded
    text: str


def recorded(cautions: Sequence[Caution]) -> Results:
    return {"cautions": [text for _, text in cautions], "caution_kinds": [kind for kind, _ in cautions]}


def listed(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more
