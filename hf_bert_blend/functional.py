"""`fit` and `cross_fit`: training alone, with nothing calibrated or scored. `TextClassifier` does all three."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .classifier import TextClassifier
from .data.arrays import are_texts, read_training_rows, texts_in
from .data.columns import is_whole
from .data.grouping import grouped
from .data.options import ReadOptions
from .data.reading import read_dataset
from .data.rows import LabelledRows, Text
from .data.splits import check_learnable, folds_of
from .data.unlabelled import Unlabelled, sample_unlabelled
from .errors import BertBlendError
from .recipe import using_recipe
from .training.fit import check_settings, fit_model
from .training.run_context import RunContext
from .training.settings import FitSettings


class OutOfFold(NamedTuple):
    logits: np.ndarray  # [rows, labels]: each row's, from a model that never saw it
    folds: np.ndarray  # [rows]
    label_names: list[str]


def _are_labels(settings: object) -> bool:
    """Someone who knows scikit-learn gives texts and labels, where these functions take rows and settings."""
    return settings is not None and not isinstance(settings, FitSettings)


def _sample(given: Iterable[Text], rows: LabelledRows, tuning: LabelledRows, settings: FitSettings) -> Unlabelled:
    texts = texts_in(given, ReadOptions(), rows.columns)[0]
    taken = {*rows.keys, *tuning.keys}
    return sample_unlabelled(chain(rows.unlabelled, filter(is_whole, texts)), taken, settings.most_unlabelled)


def fit(
    rows: object,
    settings: FitSettings | None = None,
    *,
    unlabelled: Iterable[Text] = (),
    tuning: LabelledRows | None = None,
    watch: RunContext | None = None,
) -> Any:
    """Train on every row as given. Only the cache of features is written.

    Args:
        rows: Anything that `read_dataset` takes.
        unlabelled: Texts to learn from, beside any rows with an empty label.
        tuning: Other labelled rows, for the loss curve and for `max_layers="auto"`.
        watch: The processes and the checkpoint folder.

    Returns:
        A `Fitted`. `fit(texts, labels)` returns `TextClassifier().fit(texts, labels)` instead.
    """
    if _are_labels(settings):
        return TextClassifier().fit(rows, settings, unlabelled)
    if isinstance(rows, list) and are_texts(rows) and isinstance(rows[0], str):
        raise BertBlendError("These texts have no labels. Call TextClassifier().fit(texts, labels).")
    rows = read_dataset(rows)
    settings = settings or FitSettings()
    tuning = rows.select([]) if tuning is None else tuning
    check_learnable(rows)
    check_settings(settings, tuning)
    with using_recipe(settings.recipe):
        return fit_model(rows, _sample(unlabelled, rows, tuning, settings), tuning, settings, watch or RunContext())


def cross_fit(
    rows: object, settings: FitSettings | None = None, *, unlabelled: Sequence[Text] = (), folds: int = 5
) -> OutOfFold:
    """An out-of-fold prediction for every row, at the cost of a `fit` for each. Near-duplicates share a fold."""
    if _are_labels(settings):
        rows = read_training_rows(rows, settings, ReadOptions())[0]
        settings = None
    rows = read_dataset(rows)
    settings = settings or FitSettings()
    if folds < 2:
        raise BertBlendError(f"Cross-fitting needs 2 folds or more, not {folds}.")
    context = RunContext()
    fold_of = folds_of(grouped(rows)[0], folds, settings.seed)
    logits = np.empty((len(rows), len(rows.label_names)), np.float32)
    for fold in np.unique(fold_of):
        fitted = fit(rows.select(np.flatnonzero(fold_of != fold)), settings, unlabelled=unlabelled, watch=context)
        held = rows.select(np.flatnonzero(fold_of == fold))
        logits[fold_of == fold] = context.processes.logits(fitted.predictor(), held.texts())
    return OutOfFold(logits, fold_of, rows.label_names)
