"""A summary's tables as a workbook. It has every figure that the page has, rounded alike."""

from collections.abc import Iterator
from pathlib import Path

from ..base.records import Json
from ..io.formats.table import Cell
from ..io.formats.workbook import Formatted, write_sheets
from .wording import Wording

Rows = Iterator[list[Cell]]
_BASES = {"checked": "Checked rows", "corrected": "The model, corrected", "counted": "The model, uncorrected"}
_WIDTHS = (32, *[18] * 11)


def _cell(wording: Wording, value: float) -> Cell:
    code = "0.0%" if wording.is_share else f"#,##0.{'0' * wording.places}".rstrip(".")
    return Formatted(wording.rounded(value), code)


def _with_range(wording: Wording, entry: Json, key: str = "value") -> list[Cell]:
    ends = [_cell(wording, end) for end in entry["interval"] or []]
    return [_cell(wording, entry[key]), *(ends or [None, None])]


def _shares(wording: Wording, heading: str) -> Rows:
    changes = ["Earlier", "Change", "Change at least", "Change at most", "Verdict"]
    yield ["Label", heading, "At least", "At most", "Model's answers", *(changes if wording.changes else [])]
    for label, estimate in wording.whole.items():
        row = [label, *_with_range(wording, estimate), _cell(wording, estimate["counted"])]
        if change := wording.changes.get(label):
            row += [_cell(wording, change["earlier"]), *_with_range(wording, change, "change"), change["verdict"]]
        yield row
    for number, topic in enumerate(wording.topics_apart, 1):
        yield [wording.topic_name(number, topic), *_with_range(wording, topic, "share")]


def _groups(wording: Wording, split: Json, heading: str) -> Rows:
    ranged = [heading, "At least", "At most"]
    yield ["Label", split["column"], *ranged, "Beside the others", "Rows", "Checked rows", "Rests on"]
    for label in wording.labels:
        for name, group in split["groups"].items():
            figures = [*_with_range(wording, wording.estimate(group, label)), wording.standing(group, label)]
            yield [label, name, *figures, group["rows"], group["checked"], _BASES[group["basis"]]]
    for number, topic in enumerate(wording.topics_apart, 1):
        own = next(own for own in topic["splits"] if own["column"] == split["column"])
        for name, group in own["groups"].items():
            figures = [*_with_range(wording, group, "share"), "Higher" if group["higher"] else None]
            yield [wording.topic_name(number, topic), name, *figures, split["groups"][name]["rows"]]


def _trends(wording: Wording, split: Json) -> Rows:
    yield ["Label", "First to last", "At least", "At most", "Verdict"]
    for label in wording.labels:
        if trend := split["trends"].get(label):
            yield [label, *_with_range(wording, trend, "change"), wording.trend(split, label)]


def _topics(findings: Json) -> Rows:
    yield ["Keywords", "Topic", "Rows", "Share", "Taken for", "Share so taken", "Its rows are in", "Examples"]
    for number, topic in enumerate(findings["new_topics"], 1):
        shares = (topic["share"], topic["mistaken_share"])
        share, taken = (Formatted(round(value, 3), "0.0%") for value in shares)
        start = [", ".join(topic["keywords"]), number, topic["size"], share, topic["mistaken_for"]]
        yield [*start, taken if topic["mistaken_for"] else None, topic["sheet"], *topic["examples"]]


def write_summary_workbook(path: Path, wording: Wording) -> None:
    findings = wording.findings
    title, heading = ("Shares", "Share") if wording.is_share else ("Mean", "Mean")
    sheets: dict[str | None, Rows] = {title: _shares(wording, heading)}
    for number, split in enumerate(findings.get("splits", []), 1):
        suffix = f" {number}" * (number > 1)
        sheets[f"By group{suffix}"] = _groups(wording, split, heading)
        if split["trends"]:
            sheets[f"Trends{suffix}"] = _trends(wording, split)
    notes = [f"Summary of {wording.file}", *wording.headlines(), *findings["cautions"], *wording.trust()]
    write_sheets(path, sheets | {"New topics": _topics(findings), "Notes": ([line] for line in notes)}, _WIDTHS)
