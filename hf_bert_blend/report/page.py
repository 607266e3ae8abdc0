"""The report: one page, and the lists beside it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..base.records import Json, Results
from ..io.formats.delimited import write_csv
from ..io.formats.files import read_table
from ..io.formats.table import Cell, Layout, cell_text
from ..io.reviewed import CORRECTED
from ..io.rows import LeftOut
from ..io.storage.invocation import Invocation
from ..io.suspect_sheet import SUGGESTED
from . import plots
from .advice import SUSPECTS, next_step
from .rendering import render


class Sources(NamedTuple):
    """Where a report's rows came from."""

    scored: str
    trained: str = ""  # empty for a model that is only being scored
    invocation: Invocation | None = None


def _file_names(source: str) -> str:
    return ", ".join(Path(part).name for part in source.split(", "))


def render_page(results: Results, examples: Json, left_out: list[LeftOut] | None, sources: Sources) -> str:
    """Return the report as one HTML document.

    `examples` quote the user's rows, and so are no part of the results. They may hold `mistakes`, `suspects`, confused
    `pairs`, a row `missed` for each weak label, the `changes` from another model, and a regression's `points`.
    """
    return render(
        "report.html",
        results,
        next_step=next_step(results, sources.invocation),
        examples=examples,
        plots=plots,
        left_out=left_out,
        test_source=_file_names(sources.scored),
        source=_file_names(sources.trained),
    )


def _write_list(path: Path, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Write a CSV file. A last column named `file` is kept only where there are several."""
    width = len(header) - (header[-1] == "file" and not any(row[-1] for row in rows))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, (row[:width] for row in (header, *rows)))


def write_report(
    folder: Path, results: Results, examples: Json, left_out: list[LeftOut] | None, sources: Sources
) -> None:
    """Write `index.html` and the lists beside it. With None for `left_out`, the list that training wrote stays."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text(render_page(results, examples, left_out, sources), encoding="utf-8")
    if results.get("loss_curve", {}).get("training"):
        (folder / "loss_curve.svg").write_text(plots.loss_plot(results["loss_curve"]), encoding="utf-8")
    if left_out is not None:
        _write_list(folder / "left_out.csv", LeftOut._fields, left_out)
    if sources.trained:
        # Once its empty column is filled, this file can be given to `train`.
        texts = ["text", "text_pair"][: 1 + results["pairs"]]
        suspects = [
            [row["row"], *map(row.get, texts), row["label"], row["predicted"], round(row["score"], 4), "", row["file"]]
            for row in examples.get("suspects", [])
        ]
        _write_list(folder / SUSPECTS, ["row", *texts, "label", SUGGESTED, "score", CORRECTED, "file"], suspects)
    if "changes" in examples:
        columns = ["row", "text", "label", "before", "after", "outcome"]
        _write_list(folder / "changed.csv", columns, [[*map(row.get, columns)] for row in examples["changes"]])


def kept_suspects(folder: Path) -> list[Json]:
    """Read back the suspects in the report's `folder`, for a new page. The user may have changed the file."""
    with suppress(OSError, ValueError, LookupError):
        table = read_table(folder / SUSPECTS, Layout(header=True))
        rows = [dict(zip(table.columns, map(cell_text, row.cells), strict=True)) for row in table.records()]
        return [row | {"text": row["text"], "predicted": row[SUGGESTED]} for row in rows]
    return []
