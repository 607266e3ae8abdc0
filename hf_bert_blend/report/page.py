"""The report: one page, and the lists beside it."""

from collections.abc import Sequence
from pathlib import Path

from ..data.formats.delimited import write_csv
from ..data.formats.table import Cell
from ..data.rows import LeftOut
from ..records import Change, Examples, Results
from ..tasks import task_of
from . import plots
from .rendering import render
from .verdict import against_sentence, good_for, next_step, verdict

_LISTED_LEFT_OUT = 30


def _write_list(path: Path, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """A last column named `file` is kept only where there are several."""
    width = len(header) - (header[-1] == "file" and not any(row[-1] for row in rows))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, (row[:width] for row in (header, *rows)))


def _names(source: str) -> str:
    return ", ".join(Path(part).name for part in source.split(", "))


def draw_plots(results: Results, examples: Examples) -> dict[str, str]:
    """Each plot that the results allow, as SVG."""
    drawn = {}
    if results.get("loss_curve", {}).get("training"):
        drawn["loss"] = plots.loss_plot(results["loss_curve"])
    if "outlook" in results and len(results["outlook"]["learning_curve"]) > 1:
        drawn["learning"] = plots.learning_plot(results["outlook"]["learning_curve"], task_of(results["task"]).headline)
    if "calibration" in results:
        drawn["reliability"] = plots.reliability_plot(results["calibration"]["bins"])
    if "layer_contributions" in results:
        drawn["layers"] = plots.layers_plot(results["layer_contributions"])
    if "points" in examples:
        drawn["scatter"] = plots.scatter_plot(examples["points"])
    return drawn


def render_page(
    results: Results,
    examples: Examples,
    drawn: dict[str, str],
    left_out: list[LeftOut] | None,
    test_source: str,
    source: str = "",
) -> str:
    """The report as one HTML document. The sources are the names of the scored rows and of the training rows."""
    return render(
        "report.html",
        results,
        verdict=verdict(results),
        good_for=good_for(results),
        next_step=next_step(results),
        against=against_sentence(results["against"]) if "against" in results else None,
        examples=examples,
        plots=drawn,
        left_out=left_out and left_out[:_LISTED_LEFT_OUT],
        left_out_count=len(left_out or []),
        test_source=_names(test_source),
        source=_names(source),
    )


def write_report(
    folder: Path,
    results: Results,
    examples: Examples,
    left_out: list[LeftOut] | None,
    test_source: str,
    source: str = "",
) -> None:
    """`index.html`, and the lists beside it. With None for `left_out`, those that training wrote stay as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    drawn = draw_plots(results, examples)
    page = render_page(results, examples, drawn, left_out, test_source, source)
    (folder / "index.html").write_text(page, encoding="utf-8")
    if "loss" in drawn:
        (folder / "loss_curve.svg").write_text(drawn["loss"], encoding="utf-8")
    if left_out is not None:
        _write_list(folder / "left_out.csv", LeftOut._fields, left_out)
    if source:
        suspects = [
            [found["row"], found["text"], found["label"], found["predicted"], round(found["score"], 4), found["file"]]
            for found in examples.get("suspects", [])
        ]
        _write_list(folder / "suspects.csv", ["row", "text", "label", "suggested_label", "score", "file"], suspects)
    if "changes" in examples:
        changes = [[*change.values()] for change in examples["changes"]]
        _write_list(folder / "changed.csv", list(Change.__annotations__), changes)
