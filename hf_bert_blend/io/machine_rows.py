"""Reading the rows that a machine labelled: an LLM, a rule or an older model."""

import os
import re
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..base.cautions import Caution, listed
from ..base.errors import BertBlendError
from ..base.folds import cross_fit, deal_folds
from ..base.progress import announce
from ..base.records import Json
from ..base.tasks import task_of
from ..base.texts import Text, shown
from .formats.table import Table, cell_text
from .joining import joined
from .options import ReadOptions
from .reading import read_like
from .renaming import renamed
from .reviewed import correction_columns
from .rows import LabelledRows
from .sources import several, training_table
from .splits import apart_from, known_only

_NEW_LABEL_ROWS = 5
_SENTENCE_ROWS = 15  # with fewer, one wording of a label may differ from the others by chance
_SHORT_NAME = 2  # characters. A name such as `A` or `1` turns up in any sentence
_DISTINCT = 0.75  # area under the ROC curve: halfway from chance to perfect
_TESTED_ROWS = 3000
_FOLDS = 5


class MachineRows(NamedTuple):
    rows: LabelledRows  # all of them, to be held against the people's labels
    usable: LabelledRows  # with the labels that the model will have, the people's first
    cautions: list[Caution]


def _words(name: str) -> str:
    """Put each word between spaces, so that one name is in another only word for word."""
    words = re.findall(r"(?<!\w)-\d+|[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+[+#]*", name.casefold())
    return f" {' '.join(words) or name} "


def _flags(rows: LabelledRows, names: list[str]) -> np.ndarray:
    """Return [rows, names] of whether the row has that label."""
    return np.array([[name in own for name in names] for own in map(task_of(rows.task).names_in, rows.labels)])


def _keywords(texts: list[Text]) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    return vectorizer.fit_transform(shown(text, 1000) for text in texts)


def _auc(features: Any, own: np.ndarray, others: np.ndarray) -> float:
    """Measure how well a linear model tells the `own` rows from the `others`, out of fold. NaN if those are few."""
    from sklearn.metrics import roc_auc_score
    from sklearn.svm import LinearSVC

    if (others & ~own).sum() < _NEW_LABEL_ROWS:
        return np.nan
    tested = np.concatenate([np.flatnonzero(side)[:_TESTED_ROWS] for side in (own, others & ~own)])
    features, own = features[tested], own[tested]

    def fit_and_predict(is_held: np.ndarray) -> np.ndarray:
        return LinearSVC(random_state=0).fit(features[~is_held], own[~is_held]).decision_function(features[is_held])

    folds = deal_folds(own, _FOLDS)
    scores = cross_fit(fit_and_predict, folds)
    # Each fold's model has its own offset, so scores are ranked only within a fold.
    return fmean(roc_auc_score(own[folds == fold], scores[folds == fold]) for fold in range(_FOLDS))


def _spelt_like(rows: LabelledRows, names: list[str]) -> LabelledRows:
    """Read an answer that names exactly one of the people's labels, such as `Intent: Card-arrival.`, as that label."""
    own = {_words(name): name for name in reversed(names)}
    others: dict[str, str] = {}

    def respelt(answer: str) -> str:
        words = _words(answer)
        is_brief = len(words.split()) <= 2
        named = [name for name in own if name in words and (is_brief or len(name.strip()) > _SHORT_NAME)]
        named = [name for name in named if not any(name in longer != name for longer in named)]
        return own[named[0]] if len(named) == 1 else others.setdefault(words, answer)

    spelt = {answer: respelt(answer) for answer in rows.label_names if answer not in names}
    # "Not spam" names a label too. Its rows are then unlike the others that the machine gives that label.
    features = cache(lambda: _keywords(rows.texts()))
    mapped, bare = renamed(rows, spelt), renamed(rows, {a: name for a, name in spelt.items() if _words(a) in own})
    for answer, count in rows.label_counts().items():
        if count >= _SENTENCE_ROWS and (name := spelt.get(answer)) in names and _words(answer) not in own:
            alike = bare if bare.label_counts().get(name, 0) >= _NEW_LABEL_ROWS else mapped
            if _auc(features(), _flags(rows, [answer])[:, 0], _flags(alike, [name])[:, 0]) >= _DISTINCT:
                spelt[answer] = answer
    if taken := [f"{shown(answer, 60)!r} as {name!r}" for answer, name in spelt.items() if name in names]:
        announce(f"{len(taken):,} answers are read as the label that they name, such as {', '.join(taken[:3])}.")
    return renamed(rows, {answer: name for answer, name in spelt.items() if name != answer})


def _distinct_labels(rows: LabelledRows, people: LabelledRows, names: list[str]) -> list[str]:
    """Keep the `names` whose rows can be told from the rest, and from the nearest of the people's labels.

    A refusal's rows are of any kind, or are those of a label that the machine was unsure of.
    """
    features = _keywords([*people.texts(), *rows.texts()])
    known = np.concatenate([_flags(part, people.label_names) for part in (people, rows)])

    def is_distinct(name: str) -> bool:
        own = np.concatenate([_flags(part, [name])[:, 0] for part in (people, rows)])
        likeness = features @ np.asarray(features[own].mean(0))[0]
        nearest = known[:, (likeness @ known / known.sum(0).clip(min=1)).argmax()]
        return _auc(features, own, known.max(1)) >= _DISTINCT and not _auc(features, own, nearest) < _DISTINCT

    return list(filter(is_distinct, names))


def _read(source: object, options: ReadOptions, people: LabelledRows) -> LabelledRows:
    if isinstance(source, Table) and source.label_columns:
        people = replace(people, columns=people.columns | {"label": [*source.label_columns]})
    return renamed(read_like(source, options, people.columns, people.task, people.label_names, "train"), options.rename)


def with_columns(sources: object, data: object, options: ReadOptions) -> object:
    """Replace each name that is no file, but a column of the data, by the data with that column as its labels."""

    def resolved(source: object) -> object:
        if not isinstance(source, str) or os.access(source, os.F_OK) or isinstance(data, LabelledRows):
            return source
        tables = (training_table(one, options.layout({})) for one in several(data))
        table = next((table for table in tables if source in table.columns), None)
        return replace(table, label_columns=[source], notes=[], doubts=[]) if table else source

    given = list(map(resolved, several(sources)))
    return given if given[1:] else given[0]


def _file_table(source: object, options: ReadOptions) -> Table | None:
    is_file = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_file()
    return training_table(source, options.layout({})) if is_file else None


def _row_digests(table: Table, columns: list[str]) -> set[int]:
    places = [table.columns.index(name) for name in columns]
    return {zlib.crc32(ascii([cell_text(row.cells[at]) for at in places]).encode()) for row in table.records()}


def machine_files(sources: object, options: ReadOptions) -> list[Json]:
    """Sum up each file of machine labels by its `columns` and `rows`, which is enough to know a sheet made from it."""
    tables = filter(None, (_file_table(source, options) for source in several(sources)))
    return [{"columns": [*table.columns], "rows": sorted(_row_digests(table, table.columns))} for table in tables]


def _is_sheet_of(sheet: Table, original: Json) -> bool:
    """Tell whether `review` made `sheet` from one of `machine_files`. Rows may since have been sorted or deleted."""
    if not correction_columns(sheet) or not set(original["columns"]) < set(sheet.columns):
        return False
    return _row_digests(sheet, original["columns"]) <= set(original["rows"])


def with_sheets_marked(data: object, originals: list[Json], options: ReadOptions) -> object:
    """Mark each sheet that `review` made from a file of machine labels, which must not pass for people's."""

    def marked(source: object) -> object:
        sheet = _file_table(source, options)
        is_copy = sheet and any(_is_sheet_of(sheet, original) for original in originals)
        return replace(sheet, has_machine_labels=True) if sheet and is_copy else source

    given = list(map(marked, several(data))) if originals else [data]
    return given if given[1:] else given[0]


def read_machine_rows(sources: object, options: ReadOptions, people: LabelledRows) -> MachineRows:
    """Read machine labels as `people` were read. Of several sources, the later label wins."""
    names = people.label_names
    parts = [_read(one, options, people) for one in several(sources)]
    rows = joined(parts) if parts[1:] else parts[0]
    if not task_of(people.task).has_classes:
        rows = rows.without_repeats()
        return MachineRows(rows, replace(rows, label_names=names), [])
    rows = _spelt_like(rows, names).without_repeats()
    counts = {name: count for name, count in rows.label_counts().items() if count}
    if not counts.keys() & set(names):
        raise BertBlendError(
            f"The machine labels in {rows.source} are {listed(list(counts), 3)}, and none is among the people's, "
            f"{listed(names, 3)}. Spell them alike, or map them with --rename."
            + "".join(f" Their column was taken to be {column!r}." for column in rows.columns.get("label", []))
        )
    learnt = apart_from(rows, people.keys)
    counts = {name: count for name, count in learnt.label_counts().items() if count and name not in names}
    common = [name for name, count in counts.items() if count >= _NEW_LABEL_ROWS]
    new = common and _distinct_labels(learnt, people, common)
    stray = [shown(name, 60) for name in sorted(counts, key=lambda name: -counts[name]) if name not in new]
    usable = replace(known_only(rows, names + new), label_names=names + new)
    cautions = []
    if new:
        text = f"Only the machine gave {listed(new)}. The model learns such labels, but no person's row can score them."
        cautions.append(Caution("machine_labels", f"{text} If one is a slip, mend or empty its cells."))
    if stray:
        count = len(learnt) - len(known_only(learnt, names + new))
        text = f"{count:,} machine labels are left out, as no person gave them and their rows are few or like others"
        cautions.append(Caution("machine_labels", f"{text}: {listed(stray)}."))
    return MachineRows(rows, usable, cautions)
