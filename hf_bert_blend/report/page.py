"""The report: one page, and the lists beside it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..base.records import Change, Example, Examples, Results
from ..base.tasks import task_of
from ..io.formats.delimited import write_csv
from ..io.formats.files import read_table
from ..io.formats.table import Cell, Layout, cell_text
from ..io.reviewed import CORRECTED
from ..io.rows import LeftOut
from ..io.storage.invocation import Invocation
from ..io.suspect_sheet import SUGGESTED
from ..stats.selective_prediction import is_estimated
from . import plots
from .advice import SUSPECTS, next_step
from .rendering import render
from .verdict import against_sentence, good_for, verdict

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


class Sources(NamedTuple):
    """Where a report's rows came from."""

    scored: str
    trained: str = ""  # empty for a model that is only being scored
    invocation: Invocation | None = None


def render_page(
    results: Results, examples: Examples, drawn: dict[str, str], left_out: list[LeftOut] | None, sources: Sources
) -> str:
    """The report as one HTML document."""
    routing = results.get("routing")
    return render(
        "report.html",
        results,
        verdict=verdict(results),
        good_for=good_for(results),
        next_step=next_step(results, sources.invocation),
        is_estimated=routing and is_estimated(routing),
        against=against_sentence(results["against"]) if "against" in results else None,
        examples=examples,
        plots=drawn,
        left_out=left_out and left_out[:_LISTED_LEFT_OUT],
        left_out_count=len(left_out or []),
        test_source=_names(sources.scored),
        source=_names(sources.trained),
    )


def _write_suspects(path: Path, suspects: list[Example], is_pairs: bool) -> None:
    """With an empty column to fill, after which the file can be given to `train`."""
    texts = ["text", "text_pair"][: 1 + is_pairs]
    rows = [
        [row["row"], *map(row.get, texts), row["label"], row["predicted"], round(row["score"], 4), "", row["file"]]
        for row in suspects
    ]
    _write_list(path, ["row", *texts, "label", SUGGESTED, "score", CORRECTED, "file"], rows)


def kept_suspects(folder: Path) -> list[Example]:
    """Those in the report's `folder`, for a page that is written again. The user may have changed the file."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        table = read_table(folder / SUSPECTS, Layout(header=True))
        lines = [dict(zip(table.columns, map(cell_text, row.cells), strict=True)) for row in table.records()]
        return [
            Example(
                row=int(line["row"]),
                text=line["text"],
                text_pair=line.get("text_pair", ""),
                label=line["label"],
                predicted=line[SUGGESTED],
                score=float(line["score"].replace(",", ".")),
                file=line.get("file", ""),
            )
            for line in lines
        ]
    return []


def write_report(
    folder: Path, results: Results, examples: Examples, left_out: list[LeftOut] | None, sources: Sources
) -> None:
    """`index.html`, and the lists beside it. With None for `left_out`, those that training wrote stay as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    drawn = draw_plots(results, examples)
    (folder / "index.html").write_text(render_page(results, examples, drawn, left_out, sources), encoding="utf-8")
    if "loss" in drawn:
        (folder / "loss_curve.svg").write_text(drawn["loss"], encoding="utf-8")
    if left_out is not None:
        _write_list(folder / "left_out.csv", LeftOut._fields, left_out)
    if sources.trained:
        _write_suspects(folder / SUSPECTS, examples.get("suspects", []), results["pairs"])
    if "changes" in examples:
        changes = [[*change.values()] for change in examples["changes"]]
        _write_list(folder / "changed.csv", list(Change.__annotations__), changes)
