"""Which rows do what. This is the only place that decides it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..errors import BertBlendError
from .options import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from .rows import LabelledRows

TEST_SHARE, MIN_TEST, MAX_TEST, TEST_FROM_ROWS_A_LABEL = 0.15, 10, 3000, 2.5
VALIDATION_SHARE, MIN_VALIDATION, MAX_VALIDATION, VALIDATION_FROM_ROWS_A_LABEL = 0.08, 120, 3000, 20
VALIDATION_FROM_ROWS = 1200
TUNING_SHARE, MIN_TUNING = 0.3, 20


@dataclass
class Splits:
    train: LabelledRows
    tuning: LabelledRows  # fits the temperature and the label thresholds, and picks the depth
    certifying: LabelledRows  # certifies the routing threshold, and does nothing else
    test: LabelledRows  # gives the final score, and does nothing else
    test_is_held_out: bool
    cautions: list[str] = field(default_factory=list)

    @property
    def label_names(self) -> list[str]:
        return self.train.label_names

    def sizes(self) -> dict[str, int]:
        return {name: len(getattr(self, name)) for name in ("train", "tuning", "certifying", "test")}


def hold_out(rows: LabelledRows, count: int, seed: int) -> tuple[LabelledRows, LabelledRows]:
    """The rest, and a random `count` rows. A label's last row is never taken."""
    remaining = Counter(rows.label_counts())
    taken: list[int] = []
    for index in np.random.default_rng(seed).permutation(len(rows)):
        if len(taken) == count:
            break
        label = rows.labels[index]
        names = label if isinstance(label, tuple) else [label] if isinstance(label, str) else []
        if all(remaining[name] > 1 for name in names):
            remaining.subtract(names)
            taken.append(int(index))
    return rows.select(np.setdiff1d(np.arange(len(rows)), taken)), rows.select(sorted(taken))


def rows_for_validation(labels: int) -> int:
    """With fewer rows than this beside the test rows, all of them train."""
    return max(VALIDATION_FROM_ROWS, VALIDATION_FROM_ROWS_A_LABEL * labels)


def split_validation(rows: LabelledRows, seed: int = 0) -> tuple[LabelledRows, LabelledRows]:
    """Rows to tune on and rows to certify with. Repeats go, since the routing bound counts each row as new evidence."""
    unique = np.sort(np.unique(rows.keys, return_index=True)[1])
    order = np.random.default_rng(seed).permutation(unique)
    count = max(round(len(order) * TUNING_SHARE), MIN_TUNING) if rows.task != REGRESSION else len(order)
    return rows.select(np.sort(order[:count])), rows.select(np.sort(order[count:]))


def apart_from(rows: LabelledRows, keys: np.ndarray) -> LabelledRows:
    return rows.select(np.flatnonzero(~np.isin(rows.keys, keys)))


def listed(names: list[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def _check_learnable(rows: LabelledRows) -> None:
    distinct = set(rows.labels)
    if len(distinct) < 2 or (rows.task == MULTI_LABEL and len(rows.label_names) < 2):
        found = f"only one label, {next(iter(distinct))!r}" if distinct else "no label"
        raise BertBlendError(
            f"{rows.source} has {found}, once blank and conflicting rows are left out. A model needs examples of at "
            "least two. Add some, or check --label."
        )
    if rows.task == SINGLE_LABEL and len(rows) > 30 and len(distinct) == len(rows):
        raise BertBlendError(
            f"{rows.source}: every row has a label of its own. Check --label, or use --task regression for amounts."
        )


def split_rows(
    rows: LabelledRows,
    validation: LabelledRows | None,
    test: LabelledRows | None,
    seed: int,
    needs_tuning: bool = False,
    seen: np.ndarray | None = None,
) -> Splits:
    """`rows` has no repeats. `seen` holds the keys of rows that trained the encoder earlier: none is held out."""
    _check_learnable(rows)
    if rows.task == SINGLE_LABEL:
        rows.label_names = list(rows.label_counts())
    labels = len(rows.label_names)
    seen = np.array([], dtype=np.int64) if seen is None else seen
    cautions = []

    def take(count: int, salt: int) -> LabelledRows:
        nonlocal rows
        held = hold_out(apart_from(rows, seen), count, seed + salt)[1]
        rows = apart_from(rows, held.keys)
        return held

    held_out = test is None
    if test is None:
        count = min(round(len(rows) * TEST_SHARE), MAX_TEST)
        test = take(count if count >= MIN_TEST and len(rows) >= TEST_FROM_ROWS_A_LABEL * labels else 0, 0)
        if validation is not None:
            test = apart_from(test, validation.keys)
    if validation is None:
        count = int(np.clip(len(rows) * VALIDATION_SHARE, MIN_VALIDATION, MAX_VALIDATION))
        if len(rows) < rows_for_validation(labels):
            # Label thresholds and a depth cannot be chosen without some rows, so those runs spare a few anyway.
            wanted = needs_tuning or (rows.task == MULTI_LABEL and len(rows) >= 300)
            count = min(MIN_VALIDATION, len(rows) // 6) if wanted else 0
            tuning, certifying = take(count, 1), rows.select([])
        else:
            tuning, certifying = split_validation(take(count // (2 if rows.task == REGRESSION else 1), 1), seed)
    else:
        fresh = apart_from(validation, np.concatenate([rows.keys, seen]))
        if repeated := len(validation) - len(fresh):
            cautions.append(f"{repeated:,} validation rows repeat a training text, and were not used.")
        tuning, certifying = split_validation(fresh, seed)

    cautions += overlap_cautions(test, np.concatenate([rows.keys, tuning.keys, seen]))
    return Splits(rows, tuning, certifying, test, held_out, cautions)


def overlap_cautions(test: LabelledRows, seen: np.ndarray) -> list[str]:
    overlap = int(np.isin(test.keys, seen).sum())
    caution = f"{overlap:,} of the {len(test):,} test rows repeat a text that was trained on, which flatters the score."
    return [caution] if overlap else []
