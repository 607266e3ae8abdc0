"""A summary's figures and sentences, as the page, the workbook and the terminal all give them."""

import math
from collections.abc import Iterator
from pathlib import PurePath

from ..base.records import Json
from ..base.tasks import task_of

_NAMED = 3  # labels in a sentence
_WIDE = 0.3  # a range from which a share says little
_CHANGES = {"up": "Up", "down": "Down", None: "No change shown"}
_TRENDS = {"up": "Rising", "down": "Falling", None: "No trend shown"}
_STANDINGS = {"up": "Higher", "down": "Lower"}


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + (f", and {len(items) - _NAMED:,} more" if items[_NAMED:] else "")


def _is_wide(estimate: Json) -> bool:
    low, high = estimate["interval"] or (0, 0)
    return high - low > _WIDE


class Wording:
    """Rounds and words the findings. Its dicts go by label."""

    def __init__(self, findings: Json) -> None:
        self.findings = findings
        self.task = task_of(findings["task"])
        self.is_share = self.task.has_classes
        self.places = 3
        if mean := findings.get("mean"):  # it has as many places as show the first two digits of its margin
            low, high = mean["interval"] or (0, 0)
            margin = (high - low) / 2 or abs(mean["value"]) / 100 or 1
            self.places = min(max(1 - math.floor(math.log10(margin)), 0), 8)
        self.labels = sorted(findings["labels"], key=lambda label: -self.estimate(findings, label)["value"])
        self.whole = {label: self.estimate(findings, label) for label in self.labels}
        since = findings.get("since", {})
        self.changes = {label: self._as_printed(label, change) for label, change in since.get("changes", {}).items()}
        # Checked rows count for their labels even in a new topic, which is then no further share of the file.
        self.topics_apart = findings["new_topics"] if self.is_share and findings["basis"] != "checked" else []
        # Whoever gets the page need not see the files' folders.
        self.file = PurePath(findings["source"]).name
        self.earlier = PurePath(since["source"]).name if since.get("source") else "the model's own labelled rows"

    def estimate(self, part: Json, label: str) -> Json:
        """Return a label's `value`, `interval` (or None) and `counted`, for the whole file or a group."""
        if not self.is_share:
            return part["mean"]
        share = part["shares"][label]
        return share | {"value": share["share"], "interval": None if part["basis"] == "counted" else share["interval"]}

    def _as_printed(self, label: str, change: Json) -> Json:
        """Make a change the difference of the two figures as they are printed, and add its `verdict`."""
        verdict = "Cannot tell" if change["answers_moved"] else _CHANGES[change["direction"]]
        verdict = "May be a new topic" if change["through_new_topic"] else verdict
        difference = self.rounded(self.whole[label]["value"]) - self.rounded(change["earlier"])
        return change | {"change": difference, "verdict": verdict}

    def rounded(self, value: float) -> float:
        return round(value, self.places) + 0.0  # never -0.0

    def figure(self, value: float) -> str:
        return f"{self.rounded(value):.1%}" if self.is_share else f"{self.rounded(value):,.{self.places}f}"

    def signed(self, value: float) -> str:
        """Write a change, which for a share is in points."""
        return ("−" if self.rounded(value) < 0 else "+") + self.figure(abs(value)).removesuffix("%")

    def likely(self, estimate: Json) -> str:
        return " to ".join(map(self.figure, estimate["interval"] or [])) or "no margin"

    @staticmethod
    def standing(group: Json, label: str) -> str | None:
        """Say how a label's share in a group stands beside the other groups', where that is beyond chance."""
        return _STANDINGS.get(group["differences"].get(label, {}).get("direction"))

    @staticmethod
    def trend(split: Json, label: str) -> str | None:
        return _TRENDS[split["trends"][label]["direction"]] if label in split["trends"] else None

    def _moves(self, changes: Json, up: str, down: str) -> Iterator[str]:
        """Yield a sentence on the labels that have risen and one on those that have fallen, the largest move first."""
        unit = " points" * self.is_share
        ranked = sorted(changes.items(), key=lambda item: -abs(item[1]["change"]))
        for direction, start in (("up", up), ("down", down)):
            moves = [(label, entry["change"]) for label, entry in ranked if entry["direction"] == direction]
            if moves:
                yield f"{start}: {_listed([f'{label} ({self.signed(change)}{unit})' for label, change in moves])}."

    def leading(self) -> list[str]:
        """List the largest labels whose shares are known well enough to be shown alone."""
        labels = [label for label in self.labels if label != self.findings["other"]][:_NAMED]
        return [label for label in labels if not (self.is_share and _is_wide(self.whole[label]))]

    def _largest(self) -> str:
        rows = self.findings["rows"]
        figures = [f"{self.figure(estimate['value'])} ({self.likely(estimate)})" for estimate in self.whole.values()]
        if not self.is_share:
            return f"Over {rows:,} rows, the mean of {self.labels[0]} is {figures[0]}."
        other = self.findings["other"]
        named = [
            f"{label} {figure}"
            for (label, estimate), figure in zip(self.whole.items(), figures, strict=True)
            if not _is_wide(estimate) and label != other
        ][:_NAMED]
        unsure = [label for label in self.labels[:_NAMED] if _is_wide(self.whole[label]) and label != other]
        if not unsure:
            return f"Of {rows:,} rows, the largest shares are {', '.join(named)}."
        start = f"Of {rows:,} rows, the model cannot tell how many are {_listed(unsure)}: check a random sample."
        return f"{start} The largest other shares are {', '.join(named)}." if named else start

    def _other(self) -> list[str]:
        if (other := self.findings["other"]) is None:
            return []
        estimate = self.whole[other]
        advice = " Check a random sample to narrow that." * _is_wide(estimate)
        return [f"About {self.figure(estimate['value'])} ({self.likely(estimate)}) fit no label: {other}.{advice}"]

    def _since(self) -> list[str]:
        lines = list(self._moves(self.changes, f"Up from {self.earlier}", f"Down from {self.earlier}"))
        if unlike := [label for label, change in self.changes.items() if change["through_new_topic"]]:
            lines.append(
                f"More rows are taken for {_listed(unlike)}, but they are unlike the usual ones: perhaps a new topic."
            )
        for direction, word in (("up", "more"), ("down", "less")):
            if moved := [label for label, change in self.changes.items() if change["answers_moved"] == direction]:
                lines.append(
                    f"The model answers {_listed(moved)} {word} often than in {self.earlier}, but it is too unsure to "
                    "tell how large the change is. To find out, check a random sample, or train it on more rows."
                )
        nothing = "No label's share" if self.findings["new_topics"] or self.findings["other"] else "Nothing"
        return lines or [f"{nothing} differs from {self.earlier} by more than chance."]

    def _split(self, split: Json) -> list[str]:
        span = f"from the first {split['period']} to the last"
        if trends := list(self._moves(split["trends"], f"Rising, {span}", f"Falling, {span}")):
            return trends
        higher = [
            (difference["change"], f"{label} in {name} ({self.figure(self.estimate(group, label)['value'])})")
            for name, group in split["groups"].items()
            for label, difference in group["differences"].items()
            if difference["direction"] == "up"
        ]
        if not higher:
            return [f"By {split['column']}, nothing stands out beyond chance."]
        return [f"Higher than elsewhere: {_listed([text for _, text in sorted(higher, reverse=True)])}."]

    @staticmethod
    def topic_name(number: int, topic: Json) -> str:
        return f"New topic {number}" + (f" ({', '.join(topic['keywords'][:_NAMED])})" if topic["keywords"] else "")

    def topic_share(self, figures: Json) -> str:
        return "{:.1%} ({:.1%} to {:.1%})".format(*(round(end, 3) for end in (figures["share"], *figures["interval"])))

    @staticmethod
    def whereabouts(topic: Json) -> str:
        """Say in which groups a topic is commoner than in the others, with how many of its rows are there."""
        places = []
        for split in topic["splits"]:
            if higher := {name: group["size"] for name, group in split["groups"].items() if group["higher"]}:
                places.append(f"{sum(higher.values()):,} have {split['column']} {_listed(list(higher))}")
        return f" Of those, {'; '.join(places)}." if places else ""

    def _topics(self) -> list[str]:
        if (smallest := self.findings["smallest_topic"]) is None:
            return [
                "New topics were not looked for, as there are too few earlier rows, or too few different texts here."
            ]
        if not (topics := self.findings["new_topics"]):
            return [f"No new topic was found. One of under about {smallest:.0%} of the rows could be missed."]
        lines = [
            f"{self.topic_name(number, topic)}, unlike {self.earlier}: {self.topic_share(topic)}, or about "
            f"{topic['size']:,} rows.{self.whereabouts(topic)}"
            for number, topic in enumerate(topics[:_NAMED], 1)
        ]
        return lines + [f"There are {len(topics) - _NAMED:,} smaller new topic(s)."] * (len(topics) > _NAMED)

    def headlines(self) -> list[str]:
        """Say what is largest, what is new, what has changed, and where it differs."""
        splits = [line for split in self.findings.get("splits", []) for line in self._split(split)]
        changes = [*(self._since() if self.changes else []), *splits]
        return [
            self._largest(),
            *self._other(),
            *(self._topics() + changes if self.findings["new_topics"] else changes + self._topics()),
        ]

    def trust(self) -> list[str]:
        """Say what the figures rest on, and how to make them surer."""
        findings = self.findings
        basis = findings["basis"]
        splits = findings.get("splits", [])
        noun = "shares" if self.is_share else "figures"
        more = findings["rows_to_halve_margin"]
        ranges = "Each range holds the true figure for this file about 19 times in 20."
        if basis == "checked":
            lines = [
                f"A person checked {findings['checked']:,} random rows, and the model's answers are corrected by "
                f"those. The {noun} assume nothing about the model. {ranges}",
                *([f"Checking {more:,} more random rows would halve the margin."] if more else []),
            ]
        elif basis == "corrected":
            lines = [
                f"No row of this file was checked. The {noun} are corrected for the mistakes that the model made on "
                f"{findings['held_out_rows']:,} rows that it had not seen. They assume that texts with each "
                f"{'label' if self.is_share else 'value'} are worded as they were then, however the mix has moved, and "
                f"that nothing new is among them but any topics that were found. {ranges}",
                f"Checking about {more:,} random rows would halve the widest margin, and would need no assumption.",
            ]
        else:
            lines = [
                f"These {noun} only count the model's answers, and have no margin, since its folder has no record of "
                "its mistakes. They assume that it makes none. Check 150 random rows before you rely on them."
            ]
        intervals = [share["interval"] for share in findings["shares"].values()]
        if basis != "counted" and any(high - low > _WIDE for low, high in intervals):
            lines.append("Some ranges are too wide to act on.")
        if findings["new_topics"] and self.is_share:
            whose = (
                "A checked row counts for the label that you gave it, even"
                if basis == "checked"
                else "A row counts for no label"
            )
            lines.append(f"{whose} if it is in a new topic. A topic's range allows for rows just outside its edge.")
        if self.task.takes_several:
            lines.append("A row can have several labels or none, so the shares need not add up.")
        if self.changes or splits:
            lines.append(
                "A change or a difference is called one only if chance would give any like it, over all the labels, "
                "less than 1 time in 20. It is measured by the model on both sides, and so assumes that its mistakes "
                "are alike there."
            )
        if any(group["basis"] != basis for split in splits for group in split["groups"].values()):
            lines.append("The figures of a group with few checked rows rest on that assumption too.")
        if findings["blank"]:
            lines.append(f"{findings['blank']:,} row(s) have no text, and are not counted.")
        return lines
