"""The files that are made from the results: the tables in the docs, the plot of speeds, and the reference cards."""

import io
import os
import re
from pathlib import Path

from . import ROOT, UsageError
from .digests import digest
from .results import Results
from .suites import planned
from .tables import TABLES, entries, title

_BLOCK = re.compile(r"(<!-- benchmark: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_PLOT = ROOT / "docs" / "frontier.svg"
_PLOTTED_SET = "banking77"


def _frontier(results: Results) -> str | None:
    """Macro-F1 against texts a second, as SVG."""
    found = entries(results, "speed", lambda cell: (cell.set, cell.system))
    points = {system: draws[0] for (name, system), draws in found.items() if name == _PLOTTED_SET}
    if len(points) < 2:
        return None
    # Another machine may round the drawing otherwise, so a plot of the same points is kept.
    identity = f"Points: {digest((str(system), figures) for system, figures in points.items())}"
    if identity in (drawn := _text_of(_PLOT) or ""):
        return drawn
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8.5, 4.6), layout="constrained").subplots()
    for system in points:
        colour, marker = ("#555555", "s") if system.peer else ("#0b63ce", "o")
        at = points[system]["rate"], points[system]["score"]
        axes.scatter(*at, color=colour, marker=marker)
        name = title(system) if system.peer else str(system).replace(" ", "\n")
        axes.annotate(name, at, (0, 7), textcoords="offset points", ha="center", color=colour, size=8)
    axes.set(xscale="log", xlabel="Texts a second", ylabel="Macro-F1")
    axes.set_title(f"{_PLOTTED_SET} from 1,000 labelled rows: our forms (circles) and peers (squares)", size=11)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.12)
    axes.grid(alpha=0.25)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "frontier"}), io.StringIO() as text:
        axes.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Description": identity})
        return text.getvalue()


def _filled(page: Path, results: Results, has_plot: bool) -> str:
    def block(found: re.Match[str]) -> str:
        if found[2] == "frontier":
            source = Path(os.path.relpath(_PLOT, page.parent)).as_posix()
            content = f'<img src="{source}" width="760" alt="Macro-F1 against texts a second">\n' * has_plot
        elif found[2] in TABLES:
            suite, make = TABLES[found[2]]
            content = f"{make(results) or f'The `{suite}` suite has not measured this on the present code.'}\n"
        else:
            raise UsageError(f"{page} asks for the table {found[2]!r}, which tables.py does not have.")
        return f"{found[1]}\n{content}\n{found[3]}"

    return _BLOCK.sub(block, page.read_text(encoding="utf-8"))


def _text_of(path: Path) -> str | None:
    return path.read_text(encoding="utf-8") if path.exists() else None


def outdated(results: Results) -> dict[Path, str | None]:
    """What each file should hold where it holds something else. None stands for a file that should not be there."""
    wanted: dict[Path, str | None] = {_PLOT: _frontier(results)}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("model_cards/*.md"))]:
        wanted[page] = _filled(page, results, bool(wanted[_PLOT]))
    for cell in planned("cards"):
        record = results.find(cell)
        wanted[ROOT / "model_cards" / f"{cell.set}.md"] = record and record["figures"]["card"]
    return {path: text for path, text in wanted.items() if text != _text_of(path)}


def rewrite(results: Results) -> list[Path]:
    changes = outdated(results)
    for path, text in changes.items():
        if text is None:
            path.unlink()
        else:
            path.write_text(text, encoding="utf-8", newline="\n")
    return list(changes)
