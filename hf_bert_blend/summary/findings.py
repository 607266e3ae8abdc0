"""All that a summary says. The page, the workbook and the JSON are each drawn from it."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..base.tasks import Task
from ..stats.changes import directions
from ..stats.prevalence import Estimate

PAGE = "index.html"
WORKBOOK = "summary.xlsx"
COMMAND = ".command.json"  # that made the page, for the commands that follow it
# What an estimate rests on: a random sample of labels, the model's known mistakes, or its answers alone.
Basis = Literal["checked", "corrected", "counted"]
_DIRECTIONS = {1: "up", -1: "down", 0: None}


@dataclass
class Part:
    """The whole file, or one of its groups. Each array here and below is [labels]."""

    name: str
    rows: int
    basis: Basis
    checked: int
    estimate: Estimate  # where they are only counted, its ends are NaN
    counted: np.ndarray
    difference: Estimate | None = None  # from the other groups


@dataclass
class Comparison:
    source: str | None  # None for the model's own rows
    rows: int
    earlier: np.ndarray
    change: Estimate
    is_through_topic: np.ndarray  # it has risen, but not without the rows of new topics


@dataclass
class Split:
    column: str
    period: str | None
    days: list[int]  # the ordinals of the first groups, which have a date
    groups: list[Part]
    trend: Estimate | None


@dataclass
class NewTopic:
    rows: list[int]  # as the user's file numbers them, the most typical first
    keywords: list[str]
    examples: list[str]
    mistaken_for: str | None
    mistaken_share: float
    sheet: str


@dataclass
class Findings:
    task: Task
    source: str
    labels: list[str]
    blank: int
    whole: Part
    rows_to_check: int | None  # more of them, to halve the margin
    held_out_rows: int  # that measured the model's mistakes
    topics: list[NewTopic]
    earlier_rows: int  # that were searched for their neighbours. 0 where there was no search
    smallest_topic: float  # about the least share that the search could find
    comparison: Comparison | None = None
    splits: list[Split] = field(default_factory=list)
    since: str | None = None
    cautions: list[str] = field(default_factory=list)

    def _figures(self, part: Part) -> dict[str, Any]:
        kind = "share" if self.task.has_classes else "value"
        unknown = [0.0, 1.0] if self.task.has_classes else None
        found = {
            label: {kind: value, "interval": unknown if np.isnan(low) else [low, high], "counted": counted}
            for label, value, low, high, counted in zip(
                self.labels, *_listed(*part.estimate, part.counted), strict=True
            )
        }
        figures = {"shares": found} if self.task.has_classes else {"shares": {}, "mean": found[self.labels[0]]}
        return {"rows": part.rows, "basis": part.basis, "checked": part.checked} | figures

    def _changes(self, change: Estimate | None, **more: np.ndarray) -> dict[str, Any]:
        if change is None:
            return {}
        parts = zip(self.labels, *_listed(*change, directions(change), *more.values()), strict=False)
        return {
            label: {"change": value, "interval": None if np.isnan(low) else [low, high], "direction": _DIRECTIONS[sign]}
            | dict(zip(more, others, strict=True))
            for label, value, low, high, sign, *others in parts
            if not np.isnan(value)
        }

    def as_json(self) -> dict[str, Any]:
        """docs/summary.md describes it."""
        content: dict[str, Any] = self._figures(self.whole)
        content |= {"blank": self.blank, "rows_to_halve_margin": self.rows_to_check}
        content["new_topics"] = [
            vars(topic) | {"rows": sorted(topic.rows), "size": len(topic.rows)} for topic in self.topics
        ]
        if found := self.comparison:
            changes = self._changes(found.change, earlier=found.earlier, through_new_topic=found.is_through_topic)
            content["since"] = {"source": found.source, "rows": found.rows, "changes": changes}
        for split in self.splits:
            groups = {g.name: self._figures(g) | {"differences": self._changes(g.difference)} for g in split.groups}
            trends = self._changes(split.trend)
            by = {"column": split.column, "period": split.period, "groups": groups, "trends": trends}
            content.setdefault("by", by)
            content.setdefault("splits", []).append(by)
        return content | {"cautions": self.cautions}


def _listed(*arrays: np.ndarray) -> list[list[Any]]:
    return [array.tolist() for array in arrays]
