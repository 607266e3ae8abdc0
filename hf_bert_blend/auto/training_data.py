"""All that a fit learns from, gathered from the user's sources: rows, names, machine labels and unlabelled texts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from ..base.cautions import Caution
from ..base.errors import BertBlendError, NoLabels
from ..base.progress import announce
from ..base.records import Columns
from ..base.texts import Text
from ..inference.predictor import Predictor
from ..io.arrays import are_texts, texts_in
from ..io.columns import is_whole, reference
from ..io.joining import joined
from ..io.label_names import read_names
from ..io.labels import by_number_and_name
from ..io.machine_rows import machine_files, read_machine_rows, with_columns, with_sheets_marked
from ..io.min_recall import check_floor_labels, parse_min_recall
from ..io.options import ReadOptions, ReadSettings
from ..io.other_label import is_labelled, other_label, unknown_as_other, without_label
from ..io.projects import project_table
from ..io.reading import open_texts, read_dataset, read_texts
from ..io.renaming import renamed, stray_label_doubts
from ..io.rows import LabelledRows
from ..io.sources import projects_among, several
from ..io.splits import (
    FEWEST_SCORED,
    Splits,
    apart_from,
    can_score,
    new_label_cautions,
)
from ..io.storage.invocation import Invocation
from ..io.storage.migration import FORMAT_VERSION
from ..io.storage.runs import Identity, fingerprint
from ..io.unlabelled import Unlabelled, sample_unlabelled
from ..stats.out_of_distribution import FEWEST_ROWS
from .inputs import Inputs
from .preconditions import FEWEST_UNLABELLED, check_settings
from .probe_data import MAX_PROBE_ROWS
from .settings import ClassifierSettings
from .splitting import put_other_last, read_and_split, seen_by_encoders

_FEWEST_MACHINE_ROWS = 20


@dataclass
class TrainingData:
    rows: LabelledRows  # all that were given for training, without repeats
    splits: Splits
    unlabelled: Unlabelled
    seen: np.ndarray  # the `text_key` of rows that nothing may be scored on
    is_zero_shot: bool  # there are label names, and too few labelled rows to do without them
    machine: LabelledRows | None = None  # every machine label, also where the text has a person's
    inputs: Inputs | None = None  # unless they are only some of those that the model has learnt
    earlier: Predictor | None = None  # the model that is being updated
    invocation: Invocation | None = None  # where the rows came from files

    @cached_property
    def learnt(self) -> Splits:
        """The splits without the rows that fit no label, which set the boundary and are not learnt."""
        splits = self.splits
        parts = (without_label(rows, splits.other) for rows in (splits.train, splits.tuning))
        return replace(splits, train=next(parts), tuning=next(parts))

    @cached_property
    def other_rows(self) -> LabelledRows:
        return self.splits.train.select(np.flatnonzero(is_labelled(self.splits.train, self.splits.other)))

    @property
    def is_cross_validated(self) -> bool:
        """Whether out-of-fold predictions choose the model, which takes enough rows that nothing has seen."""
        rows = self.learnt.train
        has_new_rows = (~np.isin(rows.keys, self.seen)).sum() >= FEWEST_SCORED
        return self.splits.cross_fitted and can_score(len(rows), len(rows.label_names)) and bool(has_new_rows)

    @property
    def is_judged_by_copies(self) -> bool:
        """Whether fine-tuning is, for want of other rows that could do all the judging."""
        return self.is_cross_validated and not (self.splits.test and self.splits.certifying)

    @cached_property
    def _digests(self) -> Identity:
        """They take a pass over every text, and `train` needs them both before the fit and after it."""
        machine = {"machine labels": self.machine.digest()} if self.machine else {}
        return {**self.splits.digests(), "unlabelled data": fingerprint({"texts": self.unlabelled.texts}), **machine}

    def identity(self, settings: ClassifierSettings, processes: int) -> Identity:
        """Return all that decides the result, so that a resumed run can be checked against its start."""
        return {
            **self._digests,
            **settings.record(),
            "target_precision": settings.target_precision,
            **({"min_recall": settings.min_recall} if settings.min_recall else {}),
            **({"other": self.splits.other} if self.splits.other else {}),
            **({"the earlier model": self.earlier.config.get("weight_sample")} if self.earlier else {}),
            "processes": processes,
            "the release's format": FORMAT_VERSION,
        }


def _with_names(names: LabelledRows, data: object, settings: ClassifierSettings) -> LabelledRows:
    """Return the data's labelled rows, if it has any under these names, followed by a row for each name."""
    renames = Columns(renames=names.columns["renames"]) if "renames" in names.columns else Columns()
    if isinstance(data, LabelledRows) and not data:
        if data.columns.get("text_pair") is not None:
            raise BertBlendError("--names is for single texts, and these are pairs.")
        return replace(names, columns=data.columns | renames, unlabelled=data.unlabelled)
    doubt = "they are not those of --names"
    try:
        rows = renamed(read_dataset(data, **settings.reading()), settings.rename)
    except BertBlendError as error:
        if settings.label and not isinstance(error, NoLabels):
            raise
        doubt = "none was found"
    else:
        is_named = 2 * sum(rows.label_counts().get(name, 0) for name in names.label_names) >= len(rows)
        has_labels = settings.label or is_named or isinstance(data, LabelledRows)
        if has_labels and (rows.task != names.task or not isinstance(rows.text(0), str)):
            raise BertBlendError("--names is for single texts with one label each. Train on these rows without it.")
        if has_labels:
            rows = replace(rows, doubts=rows.doubts + stray_label_doubts(rows, names.label_names))
            return joined([replace(rows, label_names=[*dict.fromkeys(rows.label_names + names.label_names)]), names])
    opened = [open_texts(source, ReadOptions(**settings.reading()), None) for source in several(data)]
    if any(texts.pair is not None for texts in opened):
        raise BertBlendError("--names is for single texts, and these are pairs. Choose one column with --text.")
    table = opened[0].table
    return replace(
        names,
        source=", ".join(texts.table.name for texts in opened),
        columns={"text": [reference(table, i) for i in opened[0].text], "text_pair": None, "count": len(table.columns)}
        | renames,
        unlabelled=[text for texts in opened for text in map(texts.of, texts.table.records()) if text],
        notes=[*table.notes, f"The rows here are the names. The data's own labels are not used: {doubt}."],
    )


def rows_after(earlier: LabelledRows, data: object, reading: ReadSettings) -> LabelledRows:
    """Read `data` as the `earlier` rows were, and put it after them. Labels that were in order stay so."""
    parts = several(data)
    for new in (part for part in parts if isinstance(part, LabelledRows) and part):
        if new.task != earlier.task or isinstance(new.text(0), str) != (earlier.columns.get("text_pair") is None):
            raise BertBlendError("The new rows must have the model's task, and be pairs only if its rows were.")
    if earlier.weights is None and any(getattr(part, "weights", None) is not None for part in parts):
        earlier = replace(earlier, weights=np.ones(len(earlier)))
    renames = earlier.columns.get("renames")
    parts = [renamed(part, renames) if isinstance(part, LabelledRows) else part for part in parts]
    rows = renamed(read_dataset([earlier, *parts], **reading.reading()), renames)
    for key in (by_number_and_name, str):
        if (
            earlier
            and earlier.label_names == sorted(earlier.label_names, key=key)
            and "label_matrix" not in rows.columns
        ):
            names = sorted(rows.label_names, key=key)
            return replace(rows, label_names=names, soft_labels=rows.soft_targets(names))
    return rows


def unlabelled_texts(given: object, reading: ReadSettings, trained_on: Columns) -> Iterator[Text]:
    """Read texts that are given as they are, as a source or as a list of sources. Blanks are left out."""
    options = ReadOptions(**reading.reading(), inherited=True)
    sources = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    has_tuples = any(isinstance(item, tuple) for item in sources)
    if are_texts(given) and (trained_on.get("text_pair") is not None or not has_tuples):
        texts, columns = texts_in(given, options)
        if texts and (columns["text_pair"] is None) != (trained_on.get("text_pair") is None):
            raise BertBlendError("The labelled and the unlabelled rows must both be pairs, or both be single texts.")
        return filter(is_whole, texts)
    if has_tuples or any(isinstance(item, dict) and isinstance(item.get("text"), str) for item in sources):
        sources = [given]  # they are rows, not sources
    return chain(*(read_texts(source, options, trained_on) for source in sources))


def _machine_rows(
    sources: object, reading: ReadSettings, splits: Splits, taken: set[int]
) -> tuple[LabelledRows, LabelledRows]:
    """Return all the machine's rows, and those that may train. `splits` gains their cautions and new labels."""
    options = ReadOptions(**reading.reading(), inherited=True, by_machines=True)
    rows, usable, cautions = read_machine_rows(sources, options, splits.train)
    others = apart_from(usable, np.fromiter(taken, np.int64))
    announce(
        f"Read {len(rows):,} machine labels from {rows.source}. {len(others):,} can teach, on rows without a person's."
    )
    if len(others) < _FEWEST_MACHINE_ROWS:
        raise BertBlendError(
            f"{rows.source} has {len(others):,} machine labels on texts that no person labelled, and it takes "
            f"{_FEWEST_MACHINE_ROWS} to learn from. If they are in another column of your data, give "
            "--machine-labels that column's name."
        )
    splits.train = replace(splits.train, label_names=usable.label_names)
    if other := splits.other or other_label(splits.train, None):
        put_other_last(splits, other)
        others = without_label(unknown_as_other(others, splits.label_names, other), other)
    kept = [caution for caution in splits.cautions if caution.kind != "new_labels"]
    splits.cautions = kept + new_label_cautions(splits.label_names, splits.test) + cautions
    return rows, others


def prepare_training_data(
    data: object,
    test: object,
    validation: object,
    unlabelled: object,
    settings: ClassifierSettings,
    machine_labels: object = None,
    earlier: Inputs | None = None,
) -> TrainingData:
    """Read everything, and refuse what cannot be trained on, before any work is done. `earlier` comes before it all."""
    names = None if settings.names is None else renamed(read_names(settings.names), settings.rename)
    projects = projects_among(data)
    options = ReadOptions(**settings.reading())
    originals = [*earlier.machine_files] if earlier else []
    if machine_labels is not None:
        machine_labels = with_columns(machine_labels, data, options)
        originals += machine_files(machine_labels, options)
    data = with_sheets_marked(data, originals, options)
    data = data if names is None else _with_names(names, data, settings)
    read = rows_after(earlier.rows, data, settings) if earlier else read_dataset(data, **settings.reading())
    read = renamed(read, settings.rename)
    earlier = earlier or Inputs(read, [], None, [], seen_by_encoders(settings).tolist(), {})
    if earlier.name_keys:
        names = read.select(np.flatnonzero(np.isin(read.keys, earlier.name_keys)))
    name_keys = names.keys.tolist() if names else []
    name_other = partial(other_label, given=settings.other)
    seen = np.array(earlier.seen, np.int64)
    rows, splits = read_and_split(replace(read), test, validation, settings, settings, True, name_other, seen)
    seen = np.append(seen, np.array(name_keys, np.int64))
    taken = {key for part in (rows, splits.tuning, splits.certifying, splits.test) for key in part.keys}
    texts = chain(rows.unlabelled, unlabelled_texts(unlabelled, settings, rows.columns), earlier.unlabelled)
    machine = learnt = None
    # Too few rows that were accepted unread are no mistake: they stay unlabelled.
    unread = [project_table(path, machines=True) for path in projects]
    if unread := [table for table in unread if len(table.sample) >= _FEWEST_MACHINE_ROWS and names is None]:
        machine_labels = [*([] if machine_labels is None else several(machine_labels)), *unread]
    if earlier.machine:
        left = apart_from(earlier.machine, np.fromiter(taken, np.int64))
        if machine_labels is None and len(left) < _FEWEST_MACHINE_ROWS:  # people have labelled the others since
            texts = chain(texts, left.texts())
        else:
            machine_labels = [earlier.machine, *([] if machine_labels is None else several(machine_labels))]
    if machine_labels is not None:
        machine, others = _machine_rows(machine_labels, settings, splits, taken)
        learnt = others.sample(MAX_PROBE_ROWS)
        taken |= set(learnt.keys)
        texts = chain(texts, apart_from(others, learnt.keys).texts())
    sample = sample_unlabelled(texts, taken, settings.most_unlabelled)._replace(machine=learnt)
    check_settings(settings, splits.tuning)
    check_floor_labels(parse_min_recall(settings.min_recall) or (), rows.task, splits.label_names)
    is_zero_shot = names is not None and not can_score(len(rows) - len(names), len(rows.label_names))
    if is_zero_shot and machine:
        raise BertBlendError(
            "--machine-labels needs rows that people labelled, to weigh them. Label some at random, and drop --names."
        )
    if is_zero_shot:
        splits.cross_fitted = False
        splits.cautions = [caution for caution in splits.cautions if caution.kind != "rare_labels"]
    elif unlabelled is not None and not settings.teacher and sample.given < FEWEST_UNLABELLED and not machine:
        text = f"The unlabelled rows were not used: it takes {FEWEST_UNLABELLED} to help, and there are {sample.given}."
        splits.cautions.append(Caution("untaught", text))
    if machine and learnt:  # the others are among the unlabelled texts
        learnt = machine.select(np.flatnonzero(np.isin(machine.keys, np.append(learnt.keys, rows.keys))))
    inputs = Inputs(
        read, name_keys, learnt, sample.texts, earlier.seen, settings.lasting_options(), earlier.encoder, originals
    )
    prepared = TrainingData(rows, splits, sample, seen, is_zero_shot, machine, inputs)
    if splits.other and (count := len(prepared.learnt.train) + is_zero_shot * len(sample.texts)) < FEWEST_ROWS:
        if settings.other:
            raise BertBlendError(
                f"--other needs {FEWEST_ROWS} rows that have another label, to tell what is far from them, and there "
                f"are {count}. Label more, or leave it out."
            )
        return replace(prepared, splits=replace(splits, other=None))
    return prepared
