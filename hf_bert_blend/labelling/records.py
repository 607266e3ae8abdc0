"""The types of what a `Labeller` returns."""

from typing import TypedDict


class Question(TypedDict):
    """A text to label, from `Labeller.next`."""

    row: int
    text: str
    suggestion: str | list[str] | None  # a list where a text may have several labels. None before there is a model
    reason: str  # it starts with "Random" on a row that was drawn at random
    choices: list[str]  # all the labels, the likeliest first


class LiveScore(TypedDict):
    """Each is None where it is too early to say."""

    accuracy: float | None  # on the random rows, out of fold. With several labels a text, all must be right
    interval: list[float] | None  # 95%
    routed: float | None  # the share of rows that the model is sure enough of
    target_precision: float | None  # the share of those that should be right
    changed: float | None  # the share of rows whose label the last fifth of the answers changed


class LabellingStatus(LiveScore):
    """From `Labeller.status`. The counts are of distinct texts."""

    answers: int  # a person's
    random: int  # those of them that score the model
    skipped_random: int
    unread: int  # machine-made
    more_pays: bool | None


class LabelledText(TypedDict):
    row: int
    text: str
    labels: list[str]
    is_persons: bool


class Group(TypedDict):
    """Similar texts, from `Labeller.groups`."""

    id: int
    size: int  # estimated, where the project is larger than the pool
    keywords: list[str]
    examples: list[str]
    label: str | None
    named: int  # the texts that have that label unread, and lose it if the group is skipped or split
    is_skipped: bool
