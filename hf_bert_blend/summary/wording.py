"""A summary's figures and sentences, as the page, the workbook and the terminal all give them."""

import math
from pathlib import PurePath

import numpy as np

from ..stats.changes import directions
from ..stats.prevalence import Estimate
from .findings import Comparison, Findings, Part, Split

_NAMED = 3  # labels in a sentence
_WIDE = 0.15  # a margin from which a share says little


class Wording:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.is_share = findings.task.has_classes
        value, low, high = findings.whole.estimate
        self.order = np.argsort(-value, kind="stable").tolist()
        # A mean has as many places as show the first two digits of its margin.
        margin = np.nan_to_num(high[0] - low[0]) / 2 or abs(value[0]) / 100 or 1
        self.places = 3 if self.is_share else min(max(1 - math.floor(math.log10(margin)), 0), 8)

    def rounded(self, value: float) -> float | None:
        return None if np.isnan(value) else round(float(value), self.places) + 0.0

    def change(self, found: Comparison) -> Estimate:
        """Its value is the difference of the two figures as they are printed."""
        sides = (self.findings.whole.estimate.value[: len(found.earlier)], found.earlier)
        now, then = (np.array([round(float(value), self.places) for value in side]) for side in sides)
        return found.change._replace(value=now - then)

    def figure(self, value: float) -> str:
        if (rounded := self.rounded(value)) is None:
            return "–"
        return f"{rounded:.1%}" if self.is_share else f"{rounded:,.{self.places}f}"

    def signed(self, value: float) -> str:
        """A change of a share is in points."""
        return ("−" if (self.rounded(value) or 0) < 0 else "+") + self.figure(abs(value)).removesuffix("%")

    def likely(self, estimate: Estimate, label: int) -> str:
        low, high = estimate.low[label], estimate.high[label]
        return "no margin" if np.isnan(low) else f"{self.figure(low)} to {self.figure(high)}"

    def moved(self, change: Estimate, label: int) -> str:
        return self.signed(change.value[label]) + " points" * self.is_share

    @property
    def file(self) -> str:
        """Without its folder, which whoever gets the page need not see."""
        return PurePath(self.findings.source).name

    @property
    def earlier(self) -> str:
        return PurePath(self.findings.since).name if self.findings.since else "the rows that the model learnt from"

    def verdict(self, label: int) -> str:
        """Of the comparison with earlier rows."""
        found = self.findings.comparison
        if not found or label >= len(found.earlier):
            return ""
        if found.is_through_topic[label]:
            return "Up, through a new topic"
        return {1: "Up", -1: "Down", 0: "No change shown"}[directions(found.change)[label]]

    @staticmethod
    def standing(part: Part, label: int) -> str:
        """Of a group beside the others."""
        if part.difference is None or label >= len(part.difference.value):
            return ""
        return {1: "Higher", -1: "Lower", 0: ""}[directions(part.difference)[label]]

    @staticmethod
    def trend(split: Split, label: int) -> str:
        trend = split.trend
        if not trend or np.isnan(trend.value[label]):
            return ""
        return {1: "Rising", -1: "Falling", 0: "No trend shown"}[directions(trend)[label]]

    def _listed(self, items: list[str]) -> str:
        more = f", and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
        return ", ".join(items[:_NAMED]) + more

    def _moves(self, change: Estimate, words: tuple[str, str], skipped: np.ndarray | None = None) -> list[str]:
        signs = directions(change) * (1 if skipped is None else ~skipped)
        order = np.argsort(-np.abs(change.value), kind="stable")
        sides = [
            [f"{self.findings.labels[label]} ({self.moved(change, label)})" for label in order if signs[label] == sign]
            for sign in (1, -1)
        ]
        return [f"{word}: {self._listed(items)}." for word, items in zip(words, sides, strict=True) if items]

    def _shares(self) -> str:
        findings = self.findings
        estimate = findings.whole.estimate
        items = [
            f"{self.figure(estimate.value[label])} ({self.likely(estimate, label)})" for label in self.order[:_NAMED]
        ]
        if not self.is_share:
            return f"Over {findings.whole.rows:,} rows, the mean of {findings.labels[0]} is {items[0]}."
        named = [f"{findings.labels[label]} {item}" for label, item in zip(self.order, items, strict=False)]
        return f"Of {findings.whole.rows:,} rows, the largest shares are {', '.join(named)}."

    def _changes(self) -> list[str]:
        found = self.findings.comparison
        if not found:
            return []
        words = (f"Up from {self.earlier}", f"Down from {self.earlier}")
        lines = self._moves(self.change(found), words, found.is_through_topic)
        if through := [self.findings.labels[label] for label in np.flatnonzero(found.is_through_topic)]:
            lines.append(f"Up only because a new topic is taken for it: {self._listed(through)}.")
        return lines or [f"Nothing differs from {self.earlier} by more than chance."]

    def _split(self, split: Split) -> list[str]:
        words = (
            f"Rising, from the first {split.period} to the last",
            f"Falling, from the first {split.period} to the last",
        )
        lines = self._moves(split.trend, words) if split.trend else []
        highest = [
            (part.difference.value[label], f"{name} in {part.name} ({self.figure(part.estimate.value[label])})")
            for part in split.groups
            for label, name in enumerate(self.findings.labels)
            if part.difference and self.standing(part, label) == "Higher"
        ]
        if highest and not lines:
            lines = [f"Higher than elsewhere: {self._listed([text for _, text in sorted(highest, reverse=True)])}."]
        return lines or [f"By {split.column}, nothing stands out beyond chance."]

    def topics(self) -> str:
        findings = self.findings
        if not findings.earlier_rows:
            return "New topics were not looked for, as there are too few earlier rows, or too few different texts here."
        if not findings.topics:
            share = findings.smallest_topic
            return f"No new topic was found. One of under about {share:.0%} of the rows could be missed."
        items = [
            f"about {len(topic.rows):,} rows" + (f" ({', '.join(topic.keywords[:_NAMED])})" if topic.keywords else "")
            for topic in findings.topics
        ]
        return f"New topic{'s' * (len(items) > 1)}, unlike {self.earlier}: {self._listed(items)}."

    def headlines(self) -> list[str]:
        splits = [line for split in self.findings.splits for line in self._split(split)]
        return [self._shares(), *self._changes(), *splits, self.topics()]

    def trust(self) -> list[str]:
        """What the figures rest on, and how to make them surer."""
        findings = self.findings
        whole = findings.whole
        noun = "shares" if self.is_share else "figures"
        more = findings.rows_to_check
        ranges = "Each range holds the true figure for this file about 19 times in 20."
        assumed = (
            "texts of each label are worded as they were then, however the mix has moved"
            if self.is_share
            else "texts with each value are worded as they were then"
        )
        if whole.basis == "checked":
            lines = [
                f"A person checked {whole.checked:,} random rows, and the model's answers are corrected by those. The "
                f"{noun} assume nothing about the model. {ranges}",
                *([f"Checking {more:,} more random rows would halve the margin."] if more else []),
            ]
        elif whole.basis == "corrected":
            lines = [
                f"No row of this file was checked. The {noun} are corrected for the mistakes that the model made on "
                f"{findings.held_out_rows:,} rows that it had not seen. They assume that {assumed}, and that nothing "
                f"new is among them. {ranges}",
                f"Checking about {more:,} random rows would halve the widest margin, and would need no assumption.",
            ]
        else:
            lines = [
                f"These {noun} only count the model's answers, and have no margin, since its folder has no record of "
                "its mistakes. They assume that it makes none. Check 150 random rows before you rely on them."
            ]
        if self.is_share and np.max(np.nan_to_num(whole.estimate.high - whole.estimate.low)) > 2 * _WIDE:
            lines.append("Some ranges are too wide to act on.")
        if findings.task.takes_several:
            lines.append("A row can have several labels or none, so the shares need not add up.")
        if findings.comparison or findings.splits:
            lines.append(
                "A change or a difference is called one only if chance would give any like it, over all the labels, "
                "less than 1 time in 20. It is measured by the model on both sides, and so assumes that its mistakes "
                "are alike there."
            )
        if whole.basis == "checked" and any(g.basis != "checked" for one in findings.splits for g in one.groups):
            lines.append("The figures of a group with few checked rows rest on that assumption too.")
        if findings.blank:
            lines.append(f"{findings.blank:,} row(s) have no text, and are not counted.")
        return lines
