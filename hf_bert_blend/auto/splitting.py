"""Labelled rows, freed of repeats and split into those that train, tune, certify and test, with any cautions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..base.cautions import Caution, listed
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.tasks import task_of
from ..inference.kept_rows import seen_keys
from ..io.grouping import grouped
from ..io.options import ReadOptions, ReadSettings
from ..io.other_label import NONE_OF_THESE, unknown_as_other
from ..io.reading import read_dataset, read_like
from ..io.renaming import check_renames_applied, renamed
from ..io.rows import LabelledRows
from ..io.splits import (
    Splits,
    can_score,
    check_learnable,
    known_only,
    new_label_cautions,
    split_rows,
)
from ..report.terminal import describe_rows, describe_split
from .settings import FitSettings

_RARE_LABEL_ROWS = 5


def seen_by_encoders(settings: FitSettings) -> np.ndarray:
    """Return the keys of the rows that trained an encoder or a teacher, which a student has as good as seen."""
    return np.concatenate([seen_keys(name) for name in (None, *settings.named_encoders)])


def _confined_label_cautions(rows: LabelledRows) -> list[Caution]:
    if rows.groups is None or not task_of(rows.task).exclusive:
        return []
    spread = Counter(label for label, _ in set(zip(rows.labels, rows.groups.tolist(), strict=True)))
    confined = sorted(str(label) for label, groups in spread.items() if groups == 1)
    text = f"{listed(confined)}: all the rows of each are in one group, so out of fold they count as wrong."
    return [Caution("rare_labels", text)] if confined else []


def _conflict_cautions(read: LabelledRows, rows: LabelledRows, reading: ReadSettings) -> list[Caution]:
    count = len(rows.left_out_rows()["conflicting"])
    text = f"{count:,} rows were left out because the same text has different labels, and theirs has no majority."
    if 2 * count > len(read) and len(rows) and reading.task is None and task_of(rows.task).exclusive:
        raise BertBlendError(
            f"In {read.source}, {count:,} rows have a text that is also given another label. If a text has a row for "
            "each of its labels, add `--task multi_label`. To leave those rows out, add `--task single_label`."
        )
    kept = rows.label_counts()
    if lost := [name for name, had in read.label_counts().items() if had and not kept.get(name)]:
        text += f" That leaves no row of {listed(lost, 30)}, which the model therefore lacks."
    return [Caution("conflicting_rows", text)] if count else []


def put_other_last(splits: Splits, other: str) -> None:
    """Make `other` the last label, and the label of every row that is said to fit none, or has none of the model's."""
    names = [*(name for name in splits.label_names if name != other and name.casefold() != NONE_OF_THESE), other]
    splits.other = other
    splits.train = replace(unknown_as_other(splits.train, names, other), label_names=names)
    parts = (unknown_as_other(rows, names, other) for rows in (splits.tuning, splits.certifying, splits.test))
    splits.tuning, splits.certifying, splits.test = parts


def read_and_split(
    data: object,
    test: object,
    validation: object,
    reading: ReadSettings,
    settings: FitSettings,
    cross_fits: bool = False,
    name_other: Callable[[LabelledRows], str | None] = lambda _: None,
    seen: np.ndarray | None = None,
) -> tuple[LabelledRows, Splits]:
    """Read the rows, drop their repeats and split them.

    Args:
        data, test, validation: Anything that `read_dataset` takes. The last two may be None.
        cross_fits: Whether out-of-fold predictions can stand in for rows that would otherwise be held out.
        name_other: Gives the label of texts that fit none, for these rows.
        seen: The keys of the rows that have trained an encoder, in place of those that its folder lists.
    """
    renames = reading.reading().get("rename")
    read = renamed(read_dataset(data, **reading.reading()), renames)
    check_renames_applied(read, renames)
    rows = read.without_repeats()
    announce(*describe_rows(read, rows))
    conflicts = _conflict_cautions(read, rows, reading)
    check_learnable(rows)
    confined = _confined_label_cautions(rows)
    rows, repeats, repeat_cautions = grouped(rows)

    def companion(source: object, split: str) -> LabelledRows | None:
        if source is None:
            return read.splits.get(split)
        options = ReadOptions(**reading.reading(), inherited=True)
        others = read_like(source, options, read.columns, read.task, read.label_names, split)
        others = renamed(renamed(others, read.columns.get("renames")), renames)
        blanks = f", leaving out {len(others.left_out):,} blank" if others.left_out else ""
        announce(f"Read {len(others):,} {split} rows from {others.source}{blanks}.")
        return others

    given = companion(validation, "validation"), companion(test, "test")
    seen = seen_by_encoders(settings) if seen is None else seen
    splits = split_rows(rows, *given, settings.seed, settings.max_layers == "auto", seen, cross_fits)
    doubts = read.doubts
    if other := name_other(splits.train):
        put_other_last(splits, other)
        # A later file that brings this label makes no slip.
        doubts = [doubt for doubt in doubts if not doubt.startswith(listed([other]) + ":")]
        doubts += [doubt for doubt in splits.test.doubts if repr(other) in doubt]
    splits.tuning = known_only(splits.tuning, splits.label_names)
    splits.cautions += new_label_cautions(splits.label_names, splits.test)
    splits.cautions += [Caution("doubtful_labels", note) for note in dict.fromkeys(doubts)]
    counts = splits.train.label_counts()
    if rare := [name for name, count in counts.items() if count < _RARE_LABEL_ROWS and name != other]:
        text = f"{len(rare)} label(s) have under {_RARE_LABEL_ROWS} training rows: {listed(rare)}."
        splits.cautions.append(Caution("rare_labels", text))
    splits.cautions += confined + repeat_cautions + conflicts
    splits.near_duplicates = repeats
    is_judged = splits.cross_fitted and can_score(len(splits.train), len(splits.label_names))
    announce(
        *describe_split(splits.sizes(), is_judged, repeats, rows.chosen_count()),
        *(f"Caution: {caution.text}" for caution in splits.cautions),
    )
    return rows, splits
