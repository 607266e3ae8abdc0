"""The groups that must share a fold: the user's own, joined with the families of near-duplicates."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..base.cautions import Caution, listed
from ..base.near_duplicates import LARGE_FAMILY, connected, members_of, similar
from ..base.tasks import task_of
from .rows import LabelledRows

_NOTABLE_SHARE = 0.1  # of rows that repeat another
_PURE_SHARE = 0.8


def near_duplicates(rows: LabelledRows) -> np.ndarray:
    """Return [rows] of integers, equal within a family of near-duplicates."""
    if len(rows) < 2:
        return np.arange(len(rows))
    families = similar(rows.text, len(rows))
    for members in members_of(families, LARGE_FAMILY):
        family = rows.select(members)
        # Many rows with mixed labels share only a form or a disclaimer, which weighs nothing among those rows alone.
        if len(members) < len(rows) and max(Counter(family.labels).values()) < _PURE_SHARE * len(members):
            families[members] = families.max() + 1 + near_duplicates(family)
    return families


def _first_alike(groups: np.ndarray) -> np.ndarray:
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return first[group]


def _is_indispensable(rows: LabelledRows, members: np.ndarray, counts: dict[str, int]) -> bool:
    """Tell whether these rows are most of the data, or all the rows of a label, so that no fold can do without."""
    own = Counter(name for index in members for name in task_of(rows.task).names_in(rows.labels[index]))
    return 2 * len(members) > len(rows) or any(counts[name] == count >= LARGE_FAMILY for name, count in own.items())


def grouped(rows: LabelledRows) -> tuple[LabelledRows, int, list[Caution]]:
    """Return the rows with their `groups`, how many nearly repeat an earlier one, and what the user should know."""
    families = near_duplicates(rows)
    repeats = len(rows) - len(np.unique(families))
    if not repeats:
        return rows, 0, []
    cautions = []
    if repeats >= _NOTABLE_SHARE * len(rows):
        text = (
            f"{repeats:,} of the {len(rows):,} rows are near-duplicates: they repeat another but for a name, a number "
            f"or a few words. They count as {len(rows) - repeats:,} different messages, which widens the intervals."
        )
        cautions.append(Caution("near_duplicates", text))

    counts = rows.label_counts()
    forms = [members for members in members_of(families, 2) if _is_indispensable(rows, members, counts)]
    for members in forms:
        families[members] = families.max() + 1 + np.arange(len(members))
    if forms:
        labels = sorted({name for members in forms for name in task_of(rows.task).names_in(rows.labels[members[0]])})
        text = (
            f"{sum(map(len, forms)):,} rows are variations of only {len(forms):,} message(s)"
            f"{f', labelled {listed(labels, 4)}' if labels else ''}. Their score says nothing of other wordings."
        )
        cautions.append(Caution("near_duplicates", text))

    own = rows.fold_groups()
    everyone = np.arange(len(rows))
    groups = connected(np.tile(everyone, 2), np.append(_first_alike(own), _first_alike(families)), len(rows))
    largest, own_largest = int(np.bincount(groups).max()), max(Counter(own.tolist()).values())
    if rows.groups is not None and largest > max(len(rows) / 2, own_largest):
        text = "Near-duplicates tie most of your groups together, so only groups are kept apart. That flatters scores."
        return rows, repeats, [Caution("near_duplicates", text)]
    if rows.groups is not None and largest > max(_NOTABLE_SHARE * len(rows), 2 * own_largest):
        text = (
            f"Near-duplicates tie your {len(np.unique(own)):,} groups together into {len(np.unique(groups)):,}, of "
            f"which one has {largest:,} rows. Each is held out whole, which widens the intervals."
        )
        cautions.append(Caution("near_duplicates", text))
    return replace(rows, groups=groups.astype(np.int64)), repeats, cautions
