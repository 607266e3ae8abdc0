"""Paired differences between two systems, which is how `check` says whether a change helped."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from .cells import Cell, System
from .markdown import paragraphs, table
from .results import Record, Results
from .suites import data_set_of

FEW_ROWS = 64


class Difference(NamedTuple):
    mean: float
    error: float  # the mean's standard error
    margin: float  # half of its 95% interval

    @property
    def verdict(self) -> str:
        return "within noise" if abs(self.mean) <= self.margin else "better" if self.mean > 0 else "worse"

    def __str__(self) -> str:
        return f"{self.mean:+.2f} ± {self.error:.2f}" if self.error < float("inf") else f"{self.mean:+.2f}"


def difference(gaps: Sequence[float]) -> Difference:
    """By Student's t, so that two or three draws that happen to agree show nothing."""
    from scipy.stats import t

    if len(gaps) < 2:
        return Difference(fmean(gaps), float("inf"), float("inf"))
    error = stdev(gaps) / len(gaps) ** 0.5
    return Difference(fmean(gaps), error, error * float(t.ppf(0.975, len(gaps) - 1)))


class Pair(NamedTuple):
    cell: Cell
    own: Record
    other: Record

    @property
    def gap(self) -> float:
        return self.own["figures"]["score"] - self.other["figures"]["score"]


def pairs(results: Results, cells: Sequence[Cell], against: System) -> list[Pair]:
    """Those of the cells that both systems have a current record of."""
    found = ((cell, results.find(cell), results.find(cell._replace(system=against))) for cell in cells)
    return [Pair(cell, own, other) for cell, own, other in found if own and other]


def _groups_of(cell: Cell) -> list[str]:
    """The rows of the comparison that the cell counts in."""
    data_set = data_set_of(cell)
    kind = {"multi_label": "Multi-label", "regression": "Pairs"}.get(data_set.task, data_set.language)
    model = "Small encoder, frozen" if ":small" in cell.set else "Encoder chosen"
    return ["All", model, kind, f"{'Up to' if cell.size <= FEW_ROWS else 'Over'} {FEW_ROWS} rows"]


def _machines(paired: Sequence[Pair]) -> str:
    names = "; ".join(dict.fromkeys(record["machine"] for pair in paired for record in (pair.other, pair.own)))
    if any(pair.own["machine"] != pair.other["machine"] for pair in paired):
        return f"The machines differ ({names}), which moves the times, and the scores a little."
    if any(pair.own["figures"].get("had_features") != pair.other["figures"].get("had_features") for pair in paired):
        return f"The machine: {names}. One side found its frozen features already computed, so times do not compare."
    return f"The machine: {names}."


def _other_figures(paired: Sequence[Pair], head: list[str]) -> str:
    """Each figure but the score. No verdict is given, since more is not always better."""
    values: dict[str, list[tuple[float, float]]] = {}
    for pair in paired:
        for name, own in pair.own["figures"].items():
            if name != "score" and type(own) is float and name in pair.other["figures"]:
                values.setdefault(name, []).append((pair.other["figures"][name], own))
    rows = [
        [
            name,
            len(both),
            *(f"{fmean(side):,.1f}" for side in zip(*both, strict=True)),
            difference([b - a for a, b in both]),
        ]
        for name, both in values.items()
    ]
    return table(head, rows)


def comparison(results: Results, cells: Sequence[Cell], against: System) -> str:
    """A table of one system's cells against another's, over all the draws and over each kind of them."""
    paired = pairs(results, cells, against)
    if not paired:
        return ""
    groups: dict[str, list[Pair]] = {}
    for place in range(len(_groups_of(cells[0]))):
        for pair in (pair for pair in paired if "score" in pair.own["figures"]):
            groups.setdefault(_groups_of(pair.cell)[place], []).append(pair)
    rows = []
    for name, group in groups.items():
        found, worst = difference([pair.gap for pair in group]), min(group, key=lambda pair: pair.gap)
        other = fmean(pair.other["figures"]["score"] for pair in group)
        scores = [f"{other:.1f}", f"{other + found.mean:.1f}"]
        shown = f"{worst.gap:+.1f} ({worst.cell.draw})" if worst.gap < 0 else "no loss"
        rows.append([name, len(group), *scores, found, found.verdict, shown])
    head = ["", "Draws", f"`{against}`", f"`{cells[0].system}`", "Difference"]
    lacking = f"{len(cells) - len(paired)} of {len(cells)} draws have no figures." * (len(paired) < len(cells))
    scores = table([*head, "Verdict", "Worst draw"], rows)
    return paragraphs(scores, _other_figures(paired, ["Mean of a draw", *head[1:]]), _machines(paired), lacking)
