"""A summary as one page that needs nothing from elsewhere."""

from ..base.records import Json
from ..report.plots import groups_plot, periods_plot
from ..report.rendering import render
from .findings import WORKBOOK
from .groups import NO_DATE
from .wording import Wording

_PLOTTED = 6
_MOST_PLOTTED = 12
_OPEN_ROWS = 15


def _plots(wording: Wording, split: Json) -> dict[str, str]:
    """Plot the labels that stand out somewhere, and then the largest."""
    tests = [split["trends"], *(group["differences"] for group in split["groups"].values())]
    notable = [label for label in wording.labels if any(test.get(label, {}).get("direction") for test in tests)]
    labels = list(dict.fromkeys(notable + wording.labels))[: max(_PLOTTED, len(notable[:_MOST_PLOTTED]))]
    names = [name for name in split["groups"] if not (split["period"] and name == NO_DATE)]
    plot = periods_plot if split["period"] else groups_plot
    plots = {}
    for label in labels:
        estimates = [wording.estimate(split["groups"][name], label) for name in names]
        figures = [[estimate["value"], *(estimate["interval"] or [None, None])] for estimate in estimates]
        plots[label] = plot(names, figures, wording.is_share)
    return plots


def _topic_plots(topic: Json, splits: list[Json]) -> dict[str, str]:
    """Plot a new topic's share in the groups of each column."""
    plots = {}
    for own, split in zip(topic["splits"], splits, strict=True):
        names = [name for name in own["groups"] if not (split["period"] and name == NO_DATE)]
        figures = [[own["groups"][name]["share"], *own["groups"][name]["interval"]] for name in names]
        plots[split["column"]] = (periods_plot if split["period"] else groups_plot)(names, figures, True)
    return plots


def render_summary(wording: Wording) -> str:
    """Return the page. The smaller labels are folded away, unless they have moved."""
    folded = [label for label in wording.labels[_OPEN_ROWS:] if not wording.changes.get(label, {}).get("direction")]
    splits = [(split, _plots(wording, split)) for split in wording.findings.get("splits", [])]
    topics = [(topic, _topic_plots(topic, [split for split, _ in splits])) for topic in wording.findings["new_topics"]]
    return render(
        "summary.html", wording.findings, w=wording, topics=topics, folded=folded, splits=splits, workbook=WORKBOOK
    )
