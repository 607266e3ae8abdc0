from pathlib import Path

from ..data.rows import LeftOut
from ..formats.delimited import write_csv
from ..records import Examples, Results
from . import plots
from .rendering import render
from .verdict import verdict

_LISTED_LEFT_OUT = 30


def write_report(folder: Path, results: Results, examples: Examples, left_out: list[LeftOut], test_source: str) -> None:
    """`index.html`, and beside it the loss curve and every row that was left out."""
    drawn = {}
    if results.get("loss_curve", {}).get("training"):
        drawn["loss"] = plots.loss_plot(results["loss_curve"])
    if "calibration" in results:
        drawn["reliability"] = plots.reliability_plot(results["calibration"]["bins"])
    if "layer_contributions" in results:
        drawn["layers"] = plots.layers_plot(results["layer_contributions"])
    if "points" in examples:
        drawn["scatter"] = plots.scatter_plot(examples["points"])
    page = render(
        "report.html",
        results,
        verdict=verdict(results),
        examples=examples,
        plots=drawn,
        left_out=left_out[:_LISTED_LEFT_OUT],
        left_out_count=len(left_out),
        test_source=Path(test_source).name,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text(page, encoding="utf-8")
    if "loss" in drawn:
        (folder / "loss_curve.svg").write_text(drawn["loss"], encoding="utf-8")
    with (folder / "left_out.csv").open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, [list(LeftOut._fields), *map(list, left_out)])
