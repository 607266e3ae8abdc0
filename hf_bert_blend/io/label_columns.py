"""Which columns hold the label. One is taken only on evidence: its name, its type, or its values."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..base.errors import BertBlendError, NoLabels
from .columns import FLAGS, ColumnDoubt, TextColumns, best_named, doubt, group_column, labels_among, locate, require
from .formats.names import LABEL_NAMES, is_id, is_metadata, rank
from .formats.table import Table, as_number, cell_text, filled
from .options import ReadOptions
from .reviewed import added_columns, correction_columns

_USUAL_LABELS = {"positive", "negative", "neutral", "pos", "neg", "spam", "ham", "正面", "负面", "中性"}
_TESTED_ROWS = 500
_PERMUTATIONS = 299
_SIGNIFICANCE = 0.01
_FEWEST_TO_REPEAT = 50  # in this many rows, a column of labels repeats itself


class NoLabelColumn(ColumnDoubt, NoLabels):
    """No column has the evidence, so among several sources this one is unlabelled."""


def _with_labelled_rows(table: Table, free: list[int]) -> Table:
    """Add the rows that fill a sparse column to the sample, as labels may be on a few rows, far down."""
    sparse = [index for index in free if len(table.values[index]) * 10 < len(table.sample)]
    if not sparse:
        return table
    filling = replace(table, records=lambda: (r for r in table.records() if filled(r.cells[i] for i in sparse)))
    filling.sample = list({record.number: record for record in table.sample + filling.sample}.values())
    return filling


def _with_repeats(table: Table, index: int) -> list[int]:
    """Find a heading's repeats. Jira has one for each of a row's labels, and pandas numbers them."""
    pattern = re.compile(re.escape(table.columns[index]) + r"(\.\d+)?")
    return [other for other, name in enumerate(table.columns) if pattern.fullmatch(name)]


def _parts(labels: Sequence[str]) -> set[str]:
    return {part.strip().casefold() for label in labels for part in re.split(r"[][|;,#'\"]", label)} - {"", "(", ")"}


def _shares_labels(values: Sequence[str], known: Sequence[str]) -> bool:
    ours = _parts(known)
    theirs = _parts(values)
    return len(ours & theirs) * 2 >= min(len(ours), len(theirs)) > 0


def _follows_the_text(texts: TextColumns, table: Table, index: int) -> bool:
    """Test by permutation whether texts with one value are more alike than by chance, in TF-IDF of characters."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    pairs = {
        str(texts.of(record))[:1000]: value for record in table.sample if (value := cell_text(record.cells[index]))
    }
    generator = np.random.default_rng(0)
    rows = np.array(list(pairs.items()), dtype=object)[generator.permutation(len(pairs))[:_TESTED_ROWS]]
    groups = np.unique(rows[:, 1], return_inverse=True)[1]
    if len(set(groups)) > 10 and None not in (amounts := list(map(as_number, rows[:, 1]))):
        groups = np.array(amounts) > np.median(np.array(amounts, dtype=float))
    vectors = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), sublinear_tf=True).fit_transform(rows[:, 0] + " ")
    similarity = (vectors @ vectors.T).toarray()
    # Centred, so that the sum does not depend on which texts are like all the others.
    similarity -= similarity.mean(0) + similarity.mean(1, keepdims=True) - similarity.mean()

    def within(groups: np.ndarray) -> float:
        return similarity[groups[:, None] == groups].sum()

    by_chance = np.array([within(generator.permutation(groups)) for _ in range(_PERMUTATIONS)])
    return (1 + int(np.sum(by_chance >= within(groups) - 1e-9))) / (1 + _PERMUTATIONS) <= _SIGNIFICANCE


def _guess_labels(texts: TextColumns, free: list[int], known: Sequence[str]) -> list[int]:
    table = texts.table
    by_tool = [index for index in free if table.columns[index] in table.label_columns]
    free = by_tool or free
    if table.labels_in_doubt:
        free = [index for index in free if not is_metadata(table.columns[index])] or free
        if len(free) > 1:
            raise doubt(table, "label", free)
    typed = [index for index in free if table.columns[index] in table.class_names]
    named = best_named(table, free, LABEL_NAMES)
    if named and {*named} <= {*(repeats := _with_repeats(table, named[0]))} and repeats[1:]:
        return repeats
    if len(named) == 1 and rank(table.columns[named[0]], LABEL_NAMES) == 0:
        return named
    if len(typed) == 1 or (by_tool and len(free) == 1):
        return typed or free
    table = _with_labelled_rows(table, free)
    flags = [index for index in free if table.values[index] and {*map(str.lower, table.values[index])} <= FLAGS.keys()]
    singles = [
        index for index in free if (len(flags) < 2 or index not in flags) and not is_metadata(table.columns[index])
    ]
    named = best_named(table, singles, LABEL_NAMES)
    named = [index for index in named if table.values[index]] or named
    if len(named) == 1:
        return named
    free = [index for index in free if table.values[index]]
    repeating = [index for index in free if 2 <= len(set(table.values[index])) <= len(table.values[index]) / 2]
    free = [index for index in free if not is_id(table.columns[index])] or repeating
    repeating = [index for index in repeating if index in free]
    if not named and len(flags) >= 2 and set(repeating) <= set(flags):
        return flags
    candidates = named or repeating or free
    # With no names to go by, a text and one other column that could be its label is how benchmarks are laid out.
    if len(candidates) == 1 and (by_tool or re.fullmatch(r"(column )?\d+", table.columns[candidates[0]])):
        return candidates
    if any(as_number(name) is None for name in known):
        likely = [index for index in candidates if _shares_labels(table.values[index], known)]
        if len(likely) == 1:
            return likely
    else:
        plausible = [index for index in candidates if not is_metadata(table.columns[index])]
        likely = [index for index in plausible if _parts(table.values[index]) <= _USUAL_LABELS]
        likely = likely or [index for index in plausible[:8] if _follows_the_text(texts, table, index)]
        if len(plausible) == 1 and likely:
            return likely
    if not (likely or named or by_tool or repeating) and len(table.sample) >= _FEWEST_TO_REPEAT:
        raise doubt(table, "label", [], NoLabelColumn)
    ordered = likely + [index for index in candidates if index not in likely]
    raise doubt(table, "label", ordered, ColumnDoubt if likely or named or by_tool else NoLabelColumn)


def find_labels(texts: TextColumns, options: ReadOptions, known: Sequence[str]) -> list[int]:
    """Find one column, several that each hold 0 or 1, or none where the corrections are the only labels.

    `known` are labels from elsewhere, of a model or of another file, that this one's are expected to share.
    """
    table = texts.table
    taken = {*texts.text, texts.pair, group_column(table, options)}
    is_reviewed = bool(correction_columns(table))
    if table.has_machine_labels:
        table.notes.append("Label: the corrections alone, since its other labels are the machine's.")
        return []
    if is_reviewed and options.inherited and any(locate(table, column) is None for column in options.labels):
        return []
    labels = [index for index in labels_among(table, options.labels, require) if index is not None]
    if taken & set(labels):
        raise BertBlendError(f"{table.name}: the same column is given as the label and as the text or the group.")
    if not labels:
        ours = added_columns(table)
        free = [index for index in range(len(table.columns)) if index not in taken | ours]
        # New rows that were sent to review seldom have a label, and a channel or a date must not pass for one.
        if is_reviewed and (options.inherited or not best_named(table, free, LABEL_NAMES[:2])):
            table.notes.append("Label: the corrections alone. If another column has labels too, give it to --label.")
            return []
        if ours and not free:
            raise NoLabelColumn(
                f"{table.name} has no label column: {table.columns[min(ours)]!r} and those after it are a model's "
                "answers. Add a column corrected_label, and fill it where you have checked the text."
            )
        labels = _guess_labels(texts, free, known)
        names = ", ".join(repr(table.columns[index]) for index in labels)
        table.notes.append(f"Label: {names} (--label chooses another).")
    return labels
