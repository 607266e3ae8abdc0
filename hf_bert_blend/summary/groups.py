"""`--by`: a column's cells as the groups that a summary is split into."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..base.errors import BertBlendError
from ..io.periods import choose_period, read_dates, start_of
from ..stats.changes import slope_weights

NO_DATE = "(no date)"
_MOST_GROUPS = 30
_MOST_PERIODS = 400
_MOSTLY = 0.9


class Groups(NamedTuple):
    column: str
    names: list[str]
    of_row: np.ndarray  # [rows] of indexes into `names`
    period: str | None = None

    def trend_weights(self) -> np.ndarray | None:
        """Return the rows' weights in a trend, where there are three periods or more."""
        if not self.period or (periods := len(set(self.names) - {NO_DATE})) < 3:
            return None
        # By the periods' order, so that one mistyped year does not decide the line.
        return slope_weights(np.where(self.of_row < periods, self.of_row, np.nan))


def _by_value(column: str, cells: list[str]) -> Groups:
    """Group the rows by value. Those that differ only by case or spacing go under their commonest spelling."""
    counts = Counter(cells)
    spellings: dict[str, str] = {}
    for cell, _ in counts.most_common():
        spellings.setdefault(" ".join(cell.casefold().split()), cell)
    spelt = {cell: spellings[" ".join(cell.casefold().split())] or "(empty)" for cell in counts}
    sizes = Counter(spelt[cell] for cell in cells)
    names = [name for name, _ in sizes.most_common(_MOST_GROUPS)]
    if 2 * sum(sizes[name] for name in names) < len(cells):
        raise BertBlendError(
            f"{column!r} has {len(sizes):,} different values, such as {names[0][:40]!r}, and they were not read as "
            "dates. Give --by a column with a few values, or write the dates as 2026-03-05."
        )
    names.sort(key=lambda name: (not name.isdecimal(), int(name) if name.isdecimal() else 0))
    places = {name: index for index, name in enumerate(names)}
    of_row = np.array([places.get(spelt[cell], len(names)) for cell in cells])
    return Groups(column, names + [f"({len(sizes) - len(names):,} others)"] * (len(sizes) > len(names)), of_row)


def read_groups(
    column: str, cells: list[str], period: str | None, day_first: bool | None, is_only: bool = True
) -> Groups:
    """Group the rows by period where nearly all the filled cells are dates, and otherwise by value.

    Where it `is_only` column to split by, the options for dates say that it must hold them.
    """
    if not any(cells):
        raise BertBlendError(f"{column!r} is empty on every row with a text. Give --by another column.")
    dates = read_dates(column, set(cells), day_first)
    dated = [dates[cell] for cell in cells if cell in dates]
    if len(dated) < _MOSTLY * sum(map(bool, cells)):
        if (is_only and (period or day_first is not None)) or 2 * len(dated) > sum(map(bool, cells)):
            example = next(cell for cell in cells if cell and cell not in dates)
            raise BertBlendError(
                f"{column!r} holds {example[:40]!r}, which was not read as a date. Write it as 2026-03-05."
            )
        return _by_value(column, cells)
    period = choose_period(dated, period)
    starts = {cell: start_of(day, period) for cell, (day, _) in dates.items()}
    places = {start: index for index, start in enumerate(sorted(set(starts.values())))}
    if len(places) > _MOST_PERIODS:
        raise BertBlendError(
            f"{column!r} has {len(places):,} {period}s, over {_MOST_PERIODS}. Choose a longer --period."
        )
    names = [start.isoformat()[: 7 if period == "month" else 10] for start in places]
    of_row = np.array([places[starts[cell]] if cell in starts else len(places) for cell in cells])
    return Groups(column, names + [NO_DATE] * (len(dated) < len(cells)), of_row, period)
