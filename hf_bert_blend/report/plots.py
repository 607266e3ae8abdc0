"""Plots as SVG whose text stays text, so that the browser's fonts draw the user's words."""

import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.records import Comparison
from ..base.texts import shown
from .results import metric_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE = "#1f5fa8"
_ORANGE = "#c2570c"
_GREY = "#8a8f98"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bert-blend",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
}


def _svg(draw: Callable[["Axes"], object], height: float = 3, **axes_settings: object) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(4.6, height), layout="constrained")
        axes = figure.subplots()
        draw(axes)
        axes.set(**axes_settings)
        output = io.StringIO()
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return output.getvalue()[output.getvalue().index("<svg") :]


def loss_plot(curves: dict[str, list[list[float]]]) -> str:
    def draw(axes: "Axes") -> None:
        for (name, points), colour in zip(curves.items(), (_BLUE, _ORANGE), strict=True):
            if points:
                axes.plot(*zip(*points, strict=True), color=colour, label=name, marker="." if len(points) < 20 else "")
        axes.legend()
        axes.set_ylim(bottom=0)

    return _svg(draw, xlabel="Step", ylabel="Loss")


def learning_plot(points: list[list[float]], metric: str) -> str:
    def draw(axes: "Axes") -> None:
        axes.plot(*zip(*points, strict=True), color=_BLUE, marker="o")
        axes.set_xlim(left=0)
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, high - 0.15), high + 0.01)  # so that a flat curve looks flat

    return _svg(draw, xlabel="Labelled rows", ylabel=metric_name(metric))


def reliability_plot(bins: list[dict[str, float]]) -> str:
    def draw(axes: "Axes") -> None:
        most = max(part["rows"] for part in bins)
        axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1)
        sizes = [12 + 200 * part["rows"] / most for part in bins]
        confidence, accuracy = ([part[key] for part in bins] for key in ("confidence", "accuracy"))
        axes.scatter(confidence, accuracy, sizes, _BLUE, clip_on=False)

    return _svg(draw, xlabel="Confidence", ylabel="Share right", xlim=(0, 1), ylim=(0, 1))


def layers_plot(shares: list[float]) -> str:
    layers = range(1, len(shares) + 1)
    percents = [100 * share for share in shares]
    return _svg(lambda axes: axes.bar(layers, percents, color=_BLUE), xlabel="Layer", ylabel="Share, %", xticks=layers)


def scatter_plot(points: list[list[float]]) -> str:
    def draw(axes: "Axes") -> None:
        true, predicted = zip(*points, strict=True)
        axes.scatter(true, predicted, s=8, color=_BLUE, alpha=0.4, linewidths=0)
        axes.axline((points[0][0], points[0][0]), slope=1, color=_GREY, linestyle="--", linewidth=1)

    return _svg(draw, xlabel="True value", ylabel="Predicted value")


def comparison_plot(results: Comparison) -> str:
    def draw(axes: "Axes") -> None:
        for place, row in enumerate(results["heads"].values()):
            axes.scatter(
                row["scores"], [place] * len(row["scores"]), color=_GREY, s=16, label="a seed" if not place else ""
            )
            axes.errorbar(
                row["mean"], place, xerr=row["spread"], fmt="D", color=_BLUE, label="mean, spread" if not place else ""
            )
        axes.set_yticks(range(len(results["heads"])), list(results["heads"]))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    return _svg(draw, xlabel=metric_name(results["metric"]), ylim=(len(results["heads"]) - 0.5, -0.5))


def periods_plot(names: list[str], days: list[int], figures: list[list[float]], is_share: bool) -> str:
    """`figures` are the estimates, their lower ends and their upper ends, for periods that start on these `days`."""
    # A long gap shows, and does not squeeze the rest into a corner.
    gaps = np.diff(days)
    places = np.append(0, gaps.clip(max=4 * gaps.min(initial=31)).cumsum())

    def draw(axes: "Axes") -> None:
        value, low, high = figures
        axes.fill_between(places, low, high, color=_BLUE, alpha=0.18, linewidth=0)
        axes.plot(places, value, color=_BLUE, marker="o", markersize=4 if len(days) < 40 else 0, clip_on=False)
        ticks = np.unique(np.abs(places[:, None] - np.linspace(0, places[-1], 3)).argmin(0))
        axes.set_xticks(places[ticks], [names[tick] for tick in ticks])
        if is_share:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")

    return _svg(draw, 2.4)


def groups_plot(names: list[str], figures: list[list[float]], is_share: bool) -> str:
    """`figures` are as for `periods_plot`. A name stands above its bar, where a long one has room."""

    def draw(axes: "Axes") -> None:
        value, low, high = figures
        places = range(len(names))
        axes.hlines(places, low, high, color=_BLUE, alpha=0.3, linewidth=7)
        axes.plot(value, places, "o", color=_BLUE, clip_on=False)
        for place, name in enumerate(names):
            text = "".join(filter(str.isprintable, shown(name, 30)))
            axes.text(0.01, place - 0.25, text, transform=axes.get_yaxis_transform(), in_layout=False)
        axes.spines["left"].set_visible(False)
        if is_share:
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")

    return _svg(draw, 0.5 + 0.42 * len(names), yticks=[], ylim=(len(names) - 0.6, -0.8))
