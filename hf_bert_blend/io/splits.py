"""Which rows do what. This is the only place that decides it."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..base.cautions import Caution, listed
from ..base.errors import BertBlendError
from ..base.folds import deal_folds
from ..base.tasks import task_of
from .grouping import grouped
from .rows import LabelledRows

TEST_SHARE = 0.15
MIN_TEST = 10
MAX_TEST = 3000
TEST_FROM_ROWS_A_LABEL = 2.5
VALIDATION_SHARE = 0.08
MIN_VALIDATION = 120
MAX_VALIDATION = 3000
VALIDATION_FROM_ROWS_A_LABEL = 20
VALIDATION_FROM_ROWS = 1200
# Beyond this, a few thousand rows set aside cost nothing, and out-of-fold predictions would.
MOST_CROSS_FITTED = 20_000
TUNING_SHARE = 0.3
MIN_TUNING = 20
FEWEST_SCORED = 3 * MIN_TEST
_FEWEST_GROUPS = 90  # that can certify the default target


@dataclass
class Splits:
    train: LabelledRows
    tuning: LabelledRows  # fits the temperature and the label thresholds, and picks the depth
    certifying: LabelledRows  # certifies the routing threshold, and does nothing else
    test: LabelledRows  # gives the final score, and does nothing else
    test_is_held_out: bool
    cautions: list[Caution] = field(default_factory=list)
    cross_fitted: bool = False  # out-of-fold predictions do the job of whichever of these is empty
    near_duplicates: int = 0  # rows that nearly repeat an earlier one
    other: str | None = None  # the last label, where that is for texts that fit none

    @property
    def label_names(self) -> list[str]:
        return self.train.label_names

    def sizes(self) -> dict[str, int]:
        return {name: len(getattr(self, name)) for name in ("train", "tuning", "certifying", "test")}

    def digests(self) -> dict[str, object]:
        return {f"{name} data": getattr(self, name).digest() for name in self.sizes()}


def _hold_out(rows: LabelledRows, count: int, seed: int) -> LabelledRows:
    """Draw `count` rows at random. A group is taken whole, and a label's last row is never taken."""
    task = task_of(rows.task)
    remaining = Counter(rows.label_counts())
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    by_group = np.argsort(groups, kind="stable")
    bounds = [*np.unique(groups[by_group], return_index=True)[1], len(rows)]
    taken: list[int] = []
    for group in np.random.default_rng(seed).permutation(len(bounds) - 1):
        if len(taken) >= count:
            break
        members = by_group[bounds[group] : bounds[group + 1]].tolist()
        names = Counter(name for index in members for name in task.names_in(rows.labels[index]))
        if len(taken) + len(members) < len(rows) and all(remaining[name] > names[name] for name in names):
            remaining.subtract(names)
            taken += members
    return rows.select(sorted(taken))


def is_only_row_of_label(rows: LabelledRows) -> np.ndarray:
    """Flag each row that is the only one of a label. No model can get it right without having seen it."""
    counts = rows.label_counts()
    task = task_of(rows.task)
    return np.array([any(counts[name] == 1 for name in task.names_in(label)) for label in rows.labels], dtype=bool)


def fewest_to_score(labels: int) -> int:
    """Return the rows that a score takes. With fewer, a model that lacks some says little of one that has all."""
    return max(FEWEST_SCORED, math.ceil(TEST_FROM_ROWS_A_LABEL * labels))


def can_score(rows: int, labels: int) -> bool:
    return rows >= fewest_to_score(labels)


def split_validation(rows: LabelledRows, seed: int = 0) -> tuple[LabelledRows, LabelledRows]:
    """Divide the fair rows into some to tune on, and others to certify with.

    The routing bound counts each row as new evidence, so a group gives only one, unless the groups are too few.
    """
    rows = grouped(rows.fair())[0]
    generator = np.random.default_rng(seed)
    order = generator.permutation(np.sort(np.unique(rows.keys, return_index=True)[1]))
    first_of_group = np.sort(np.unique(rows.fold_groups()[order], return_index=True)[1])
    if len(first_of_group) >= _FEWEST_GROUPS:
        order = order[first_of_group]
    count = max(round(len(order) * TUNING_SHARE), MIN_TUNING) if task_of(rows.task).routes else len(order)
    return rows.select(np.sort(order[:count])), rows.select(np.sort(order[count:]))


def apart_from(rows: LabelledRows, keys: np.ndarray) -> LabelledRows:
    return rows.select(np.flatnonzero(~np.isin(rows.keys, keys)))


def with_new_labels(names: list[str], rows: LabelledRows) -> list[str]:
    """Return the model's labels, then those that only these rows have."""
    return names + [name for name, count in rows.label_counts().items() if count and name not in names]


def known_only(rows: LabelledRows, names: list[str]) -> LabelledRows:
    known = set(names)
    task = task_of(rows.task)
    return rows.select(index for index, label in enumerate(rows.labels) if known.issuperset(task.names_in(label)))


def new_label_cautions(names: list[str], rows: LabelledRows) -> list[Caution]:
    new = with_new_labels(names, rows)[len(names) :]
    text = f"No training row has the label {listed(new)}, so its test rows are scored as wrong."
    return [Caution("new_labels", text)] if new else []


def folds_of(rows: LabelledRows, count: int, seed: int) -> np.ndarray:
    """Return each row's fold. Labels are spread evenly, and a group, or the copies of a text, stay together."""
    _, groups = np.unique(rows.fold_groups(), return_inverse=True)
    kinds = [task_of(rows.task).names_in(label) for label in rows.labels]
    ranks = {kind: rank for rank, kind in enumerate(sorted(set(kinds)))}
    strata = np.array([ranks[kind] for kind in kinds])
    shuffled_groups = np.argsort(np.random.default_rng(seed).permutation(groups.max() + 1))[groups]
    order = np.argsort(shuffled_groups, kind="stable")
    return deal_folds(strata[order], count, groups[order])[np.argsort(order)]


def check_learnable(rows: LabelledRows) -> None:
    distinct = set(rows.labels)
    task = task_of(rows.task)
    if len(distinct) < 2 or (task.routes and len(rows.label_names) < 2):
        shortage = f"only one label, {next(iter(distinct))!r}" if distinct else "no label"
        raise BertBlendError(
            f"{rows.source} has {shortage}, once blank and conflicting rows are left out. A model needs more than "
            "one class. Add some, or check --label."
        )
    if rows.groups is not None and len(set(rows.groups)) < 2:
        raise BertBlendError("All the rows are in one group, so none can be held out. Give two groups or more.")
    if task.exclusive and len(rows) > 30 and len(distinct) == len(rows) and not rows.are_names:
        raise BertBlendError(
            f"{rows.source}: every row has a label of its own. Check --label, or use `--task regression` for amounts."
        )


def split_rows(
    rows: LabelledRows,
    validation: LabelledRows | None,
    test: LabelledRows | None,
    seed: int,
    needs_tuning: bool = False,
    seen: np.ndarray | None = None,
    cross_fits: bool = False,
) -> Splits:
    """Split `rows`, which have no repeats. Those with keys in `seen` trained the encoder, and are never held out."""
    task = task_of(rows.task)
    if task.exclusive and rows.soft_labels is None:
        rows.label_names = list(rows.label_counts())
    labels = len(rows.label_names)
    seen = np.array([], dtype=np.int64) if seen is None else seen
    cautions = []

    def take(count: int, salt: int) -> LabelledRows:
        nonlocal rows
        held = _hold_out(apart_from(rows.fair(), seen), count, seed + salt)
        rows = apart_from(rows, held.keys)
        return held

    held_out = test is None
    cross_fits = cross_fits and len(rows) <= MOST_CROSS_FITTED
    if test is None and cross_fits:
        test = rows.select([])
    elif test is None:
        count = min(round(len(rows) * TEST_SHARE), MAX_TEST)
        test = take(count if count >= MIN_TEST and len(rows) >= TEST_FROM_ROWS_A_LABEL * labels else 0, 0)
        if validation is not None:
            test = apart_from(test, validation.keys)
    if validation is None:
        count = int(np.clip(len(rows) * VALIDATION_SHARE, MIN_VALIDATION, MAX_VALIDATION))
        if cross_fits or len(rows) < max(VALIDATION_FROM_ROWS, VALIDATION_FROM_ROWS_A_LABEL * labels):
            # Label thresholds and a depth cannot be chosen without some rows, so those runs spare a few anyway.
            wanted = needs_tuning or (len(rows) >= task.tunes_from_rows and not cross_fits)
            count = min(MIN_VALIDATION, len(rows) // 6) if wanted else 0
            tuning = take(count, 1)
            certifying = rows.select([])
        else:
            tuning, certifying = split_validation(take(count // (1 if task.routes else 2), 1), seed)
    else:
        fresh = apart_from(validation, np.concatenate([rows.keys, seen]))
        if repeated := len(validation) - len(fresh):
            cautions.append(
                Caution("overlap", f"{repeated:,} validation rows repeat a training text, and were not used.")
            )
        if chosen := fresh.chosen_count():
            text = f"{chosen:,} validation rows were picked for review and not at random, and were not used."
            cautions.append(Caution("chosen_rows", text))
        tuning, certifying = split_validation(fresh, seed)

    cautions += overlap_cautions(test, np.concatenate([rows.keys, tuning.keys, seen]))
    return Splits(rows, tuning, certifying, test, held_out, cautions, cross_fits)


def overlap_cautions(test: LabelledRows, seen: np.ndarray) -> list[Caution]:
    overlap = int(np.isin(test.keys, seen).sum())
    caution = f"{overlap:,} of the {len(test):,} test rows repeat a text that was trained on, which flatters the score."
    return [Caution("overlap", caution)] if overlap else []
