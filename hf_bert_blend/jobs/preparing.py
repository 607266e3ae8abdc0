"""From the user's sources to the splits of a run."""

from collections.abc import Callable
from typing import Any

from ..data.options import ReadOptions
from ..data.reading import read_dataset, read_like
from ..data.rows import LabelledRows
from ..data.splits import Splits, listed, split_rows
from ..reporting.terminal import describe_rows, describe_split
from .assessing import new_label_cautions
from .calibrating import known_only
from .kept_rows import seen_keys

_RARE_LABEL_ROWS = 5


def prepare_rows(
    data: Any,
    test: Any,
    validation: Any,
    options: dict[str, Any],
    seed: int,
    encoder: str | None,
    say: Callable[..., None],
    needs_tuning: bool = False,
) -> tuple[LabelledRows, Splits]:
    read = read_dataset(data, **options)
    rows = read.without_repeats()
    say(*describe_rows(read, rows))

    def companion(source: Any, split: str) -> LabelledRows | None:
        if source is None:
            return read.splits.get(split)
        found = read_like(
            source, ReadOptions(**options, inherited=True), read.columns, read.task, read.label_names, split
        )
        blanks = f", leaving out {len(found.left_out):,} blank" if found.left_out else ""
        say(f"Read {len(found):,} {split} rows from {found.source}{blanks}.")
        return found

    validation, test = companion(validation, "validation"), companion(test, "test")
    splits = split_rows(rows, validation, test, seed, needs_tuning, seen_keys(encoder))
    splits.tuning = known_only(splits.tuning, splits.label_names)
    splits.cautions += new_label_cautions(splits.label_names, splits.test)
    splits.cautions += [note for note in read.notes if "They stay apart" in note]
    if rare := [name for name, count in splits.train.label_counts().items() if count < _RARE_LABEL_ROWS]:
        splits.cautions.append(f"{len(rare)} label(s) have under {_RARE_LABEL_ROWS} training rows: {listed(rare)}.")
    if conflicts := len(rows.left_out_rows()["conflicting"]):
        splits.cautions.append(f"{conflicts:,} rows were left out because the same text has different labels.")
    say(describe_split(splits.sizes()))
    return rows, splits
