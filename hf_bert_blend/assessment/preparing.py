"""From the user's sources to the rows of a job."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from ..cautions import Caution, listed
from ..data.columns import reference
from ..data.joining import joined
from ..data.options import ReadOptions, ReadSettings
from ..data.reading import open_texts, read_dataset, read_like, read_texts
from ..data.rows import LabelledRows
from ..data.sources import several
from ..data.splits import Splits, known_only, new_label_cautions, split_rows
from ..data.unlabelled import Unlabelled, sample_unlabelled
from ..errors import BertBlendError, NoLabels
from ..inference.predictor import Predictor
from ..reporting.terminal import describe_rows, describe_split
from ..settings.learning import FitSettings, TrainSettings
from .kept_rows import seen_by_any

_RARE_LABEL_ROWS = 5


def rows_for(predictor: Predictor, data: object, reading: ReadSettings, split: str) -> LabelledRows:
    columns, options = predictor.config.get("columns"), ReadOptions(**reading.reading())
    return read_like(data, options, columns, predictor.task.name, predictor.labels, split)


def with_names(names: LabelledRows, settings: TrainSettings) -> LabelledRows:
    """The data's labelled rows, if it has any under these names, and then a row for each name."""
    doubt = "they are not those of --names"
    try:
        rows = read_dataset(settings.data, **settings.reading())
    except BertBlendError as error:
        if settings.label and not isinstance(error, NoLabels):
            raise
        doubt = "none was found"
    else:
        is_named = 2 * sum(rows.label_counts().get(name, 0) for name in names.label_names) >= len(rows)
        if (settings.label or is_named) and (rows.task != names.task or not isinstance(rows.text(0), str)):
            raise BertBlendError("--names is for single texts with one label each. Train on these rows without it.")
        if settings.label or is_named:
            return joined([replace(rows, label_names=[*dict.fromkeys(rows.label_names + names.label_names)]), names])
    opened = [open_texts(source, ReadOptions(**settings.reading()), None) for source in several(settings.data)]
    if any(texts.pair is not None for texts in opened):
        raise BertBlendError("--names is for single texts, and these are pairs. Choose one column with --text.")
    table = opened[0].table
    return replace(
        names,
        source=", ".join(texts.table.name for texts in opened),
        columns={"text": [reference(table, i) for i in opened[0].text], "text_pair": None, "count": len(table.columns)},
        unlabelled=[text for texts in opened for text in map(texts.of, texts.table.records()) if text],
        notes=[*table.notes, f"The rows here are the names. The data's own labels are not used: {doubt}."],
    )


def prepare_rows(
    data: object,
    test: object,
    validation: object,
    reading: ReadSettings,
    settings: FitSettings,
    say: Callable[..., None],
    cross_fits: bool = False,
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
    splits = split_rows(rows, *given, settings.seed, settings.max_layers == "auto", seen_by_any(settings), cross_fits)
    splits.tuning = known_only(splits.tuning, splits.label_names)
    splits.cautions += new_label_cautions(splits.label_names, splits.test)
    splits.cautions += [Caution("doubtful_labels", note) for note in dict.fromkeys(read.doubts)]
    if rare := [name for name, count in splits.train.label_counts().items() if count < _RARE_LABEL_ROWS]:
        text = f"{len(rare)} label(s) have under {_RARE_LABEL_ROWS} training rows: {listed(rare)}."
        splits.cautions.append(Caution("rare_labels", text))
    if conflicts := len(rows.left_out_rows()["conflicting"]):
        text = f"{conflicts:,} rows were left out because the same text has different labels."
        splits.cautions.append(Caution("conflicting_rows", text))
    say(
        describe_split(splits.sizes(), splits.cross_fitted),
        *(f"Caution: {caution.text}" for caution in splits.cautions),
    )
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
