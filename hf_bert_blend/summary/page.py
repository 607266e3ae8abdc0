"""A summary as one page that needs nothing from elsewhere."""

from ..report.plots import groups_plot, periods_plot
from ..report.rendering import filled_in
from .findings import Split
from .wording import Wording

_PLOTTED = 6
_MOST_PLOTTED = 12
_OPEN_ROWS = 15


def _plots(wording: Wording, split: Split) -> dict[int, str]:
    """For the labels that stand out somewhere, and then for the largest."""
    notable = [
        label
        for label in wording.order
        if wording.trend(split, label) in ("Rising", "Falling")
        or any(wording.standing(part, label) for part in split.groups)
    ][:_MOST_PLOTTED]
    labels = list(dict.fromkeys([*notable, *wording.order]))[: max(_PLOTTED, len(notable))]
    groups = split.groups[: len(split.days) or None]
    names = [part.name for part in groups]
    plots = {}
    for label in labels:
        figures = [[float(part.estimate[end][label]) for part in groups] for end in range(3)]
        if split.days:
            plots[label] = periods_plot(names, split.days, figures, wording.is_share)
        else:
            plots[label] = groups_plot(names, figures, wording.is_share)
    return plots


def render_summary(wording: Wording, workbook: str) -> str:
    """`workbook` is the name of the file with its tables."""
    findings = wording.findings
    order = wording.order
    # A label that has moved is never folded away.
    shown = [
        label for place, label in enumerate(order) if place < _OPEN_ROWS or wording.verdict(label)[:2] in ("Up", "Do")
    ]
    return filled_in(
        "summary.html",
        f=findings,
        w=wording,
        shown=shown,
        folded=[label for label in order if label not in shown],
        largest=max(float(findings.whole.estimate.value.max()), 1e-9),
        splits=[(split, _plots(wording, split)) for split in findings.splits],
        workbook=workbook,
    )
