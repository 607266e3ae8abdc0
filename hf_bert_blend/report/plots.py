"""Plots as SVG whose text stays text, so that the browser's fonts draw the user's words."""

import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..base.records import Json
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


def comparison_plot(results: Json) -> str:
    """Plot each head's mean over its seeds, with their standard deviation to either side."""
    means, spreads = np.array([[head["mean"], head["spread"]] for head in results["heads"].values()], float).T
    title = f"{metric_name(results['metric'])}: the seeds' mean and spread"
    return groups_plot(list(results["heads"]), np.column_stack([means, means - spreads, means + spreads]), False, title)


def periods_plot(names: list[str], figures: ArrayLike, is_share: bool) -> str:
    """Plot estimates over time. `figures` is [periods, 3]: each estimate, and the ends of its range."""
    value, low, high = np.array(figures, float).T

    def draw(axes: "Axes") -> None:
        places = range(len(names))
        axes.fill_between(places, low, high, color=_BLUE, alpha=0.18, linewidth=0)
        axes.plot(places, value, color=_BLUE, marker="o", markersize=4 if len(names) < 40 else 0, clip_on=False)
        ticks = sorted({0, len(names) // 2, len(names) - 1})
        axes.set_xticks(ticks, [names[tick] for tick in ticks])
        if is_share:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")

    return _svg(draw, 2.4)


def groups_plot(names: list[str], figures: ArrayLike, is_share: bool, title: str = "") -> str:
    """Plot `figures`, which are as for `periods_plot`, as bars. A name stands above its bar, where it has room."""
    value, low, high = np.array(figures, float).T

    def draw(axes: "Axes") -> None:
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

    return _svg(draw, 0.6 + 0.42 * len(names), xlabel=title, yticks=[], ylim=(len(names) - 0.6, -0.8))
