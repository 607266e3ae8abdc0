"""From the user's sources to the rows of a job."""

from collections.abc import Callable
from itertools import chain

from ..cautions import Caution, listed
from ..data.options import ReadOptions, ReadSettings
from ..data.reading import read_dataset, read_like, read_texts
from ..data.rows import LabelledRows
from ..data.splits import Splits, known_only, new_label_cautions, split_rows
from ..data.unlabelled import Unlabelled, sample_unlabelled
from ..inference.predictor import Predictor
from ..reporting.terminal import describe_rows, describe_split
from ..settings.learning import FitSettings, TrainSettings
from .kept_rows import seen_by_any

_RARE_LABEL_ROWS = 5


def rows_for(predictor: Predictor, data: object, reading: ReadSettings, split: str) -> LabelledRows:
    columns, options = predictor.config.get("columns"), ReadOptions(**reading.reading())
    return read_like(data, options, columns, predictor.task.name, predictor.labels, split)


def prepare_rows(
    data: object,
    test: object,
    validation: object,
    reading: ReadSettings,
    settings: FitSettings,
    say: Callable[..., None],
) -> tuple[LabelledRows, Splits]:
    read = read_dataset(data, **reading.reading())
    rows = read.without_repeats()
    say(*describe_rows(read, rows))

    def companion(source: object, split: str) -> LabelledRows | None:
        if source is None:
            return read.splits.get(split)
        options = ReadOptions(**reading.reading(), inherited=True)
        found = read_like(source, options, read.columns, read.task, read.label_names, split)
        blanks = f", leaving out {len(found.left_out):,} blank" if found.left_out else ""
        say(f"Read {len(found):,} {split} rows from {found.source}{blanks}.")
        return found

    given = companion(validation, "validation"), companion(test, "test")
    splits = split_rows(rows, *given, settings.seed, settings.max_layers == "auto", seen_by_any(settings))
    splits.tuning = known_only(splits.tuning, splits.label_names)
    splits.cautions += new_label_cautions(splits.label_names, splits.test)
    splits.cautions += [Caution("doubtful_labels", note) for note in read.doubts]
    if rare := [name for name, count in splits.train.label_counts().items() if count < _RARE_LABEL_ROWS]:
        text = f"{len(rare)} label(s) have under {_RARE_LABEL_ROWS} training rows: {listed(rare)}."
        splits.cautions.append(Caution("rare_labels", text))
    if conflicts := len(rows.left_out_rows()["conflicting"]):
        text = f"{conflicts:,} rows were left out because the same text has different labels."
        splits.cautions.append(Caution("conflicting_rows", text))
    say(describe_split(splits.sizes()), *(f"Caution: {caution.text}" for caution in splits.cautions))
    return rows, splits


def prepare_unlabelled(rows: LabelledRows, splits: Splits, settings: TrainSettings) -> Unlabelled:
    """From the rows with an empty label and from `unlabelled`, without any text that is labelled or set aside."""
    given, options = settings.unlabelled, ReadOptions(**settings.reading(), inherited=True)
    sources = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if any(
        isinstance(item, tuple) or (isinstance(item, dict) and isinstance(item.get("text"), str)) for item in sources
    ):
        sources = [given]  # they are rows, not sources
    texts = chain(rows.unlabelled, *(read_texts(source, options, rows.columns) for source in sources))
    return sample_unlabelled(
        texts,
        {key for part in (rows, splits.tuning, splits.certifying, splits.test) for key in part.keys},
        settings.most_unlabelled,
    )
