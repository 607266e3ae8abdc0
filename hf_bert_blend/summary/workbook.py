"""A summary's tables as a workbook. It has every figure that the page has, rounded alike."""

from collections.abc import Iterator
from pathlib import Path

from ..io.formats.table import Cell
from ..io.formats.workbook import Formatted, write_sheets
from ..stats.prevalence import Estimate
from .findings import Split
from .wording import Wording

Rows = Iterator[list[Cell]]
_BASES = {"checked": "Checked rows", "corrected": "The model, corrected", "counted": "The model, uncorrected"}
_WIDTHS = (32, *[18] * 11)


class _Tables:
    def __init__(self, wording: Wording) -> None:
        self.wording = wording
        self.findings = wording.findings
        self.headings: list[Cell] = ["Share" if wording.is_share else "Mean", "At least", "At most"]

    def _figure(self, value: float) -> Cell:
        wording = self.wording
        code = "0.0%" if wording.is_share else f"#,##0.{'0' * wording.places}".rstrip(".")
        return Formatted(wording.rounded(value), code)

    def _three(self, estimate: Estimate | None, label: int) -> list[Cell]:
        if estimate is None or label >= len(estimate.value):
            return [None] * 3
        return [self._figure(part[label]) for part in estimate]

    def shares(self) -> Rows:
        whole = self.findings.whole
        found = self.findings.comparison
        changes = ["Earlier", "Change", "Change at least", "Change at most", "Verdict"]
        yield ["Label", *self.headings, "Model's answers", *(changes if found else [])]
        for label in self.wording.order:
            row = [self.findings.labels[label], *self._three(whole.estimate, label), self._figure(whole.counted[label])]
            if found and label < len(found.earlier):
                change = self._three(self.wording.change(found), label)
                row += [self._figure(found.earlier[label]), *change, self.wording.verdict(label)]
            yield row

    def groups(self, split: Split) -> Rows:
        yield ["Label", split.column, *self.headings, "Beside the others", "Rows", "Checked rows", "Rests on"]
        for label in self.wording.order:
            for part in split.groups:
                figures = [*self._three(part.estimate, label), self.wording.standing(part, label) or None]
                yield [self.findings.labels[label], part.name, *figures, part.rows, part.checked, _BASES[part.basis]]

    def trends(self, split: Split) -> Rows:
        yield ["Label", "First to last", "At least", "At most", "Verdict"]
        for label in self.wording.order:
            verdict = self.wording.trend(split, label) or None
            yield [self.findings.labels[label], *self._three(split.trend, label), verdict]

    def topics(self) -> Rows:
        yield ["Keywords", "Topic", "Rows", "Share", "Taken for", "Share so taken", "Its rows are in", "Examples"]
        for number, topic in enumerate(self.findings.topics, 1):
            shares = (len(topic.rows) / self.findings.whole.rows, topic.mistaken_share)
            share, taken = (Formatted(round(value, 3), "0.0%") for value in shares)
            start = [", ".join(topic.keywords), number, len(topic.rows), share]
            yield [*start, topic.mistaken_for, taken if topic.mistaken_for else None, topic.sheet, *topic.examples]

    def notes(self) -> Rows:
        wording = self.wording
        yield [f"Summary of {wording.file}"]
        for line in (*wording.headlines(), *self.findings.cautions, *wording.trust()):
            yield [line]


def write_summary_workbook(path: Path, wording: Wording) -> None:
    tables = _Tables(wording)
    sheets: dict[str | None, Rows] = {"Shares" if wording.is_share else "Mean": tables.shares()}
    for number, split in enumerate(wording.findings.splits, 1):
        suffix = f" {number}" * (number > 1)
        sheets[f"By group{suffix}"] = tables.groups(split)
        if split.trend:
            sheets[f"Trends{suffix}"] = tables.trends(split)
    write_sheets(path, sheets | {"New topics": tables.topics(), "Notes": tables.notes()}, _WIDTHS)
