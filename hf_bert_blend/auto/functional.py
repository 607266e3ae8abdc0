"""`fit` and `cross_fit`: training alone, with nothing calibrated or scored. `TextClassifier` does all three."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..base import folds as cross_validation
from ..base.errors import BertBlendError
from ..base.texts import Text
from ..io.arrays import are_texts, texts_in
from ..io.columns import is_whole
from ..io.grouping import grouped
from ..io.options import ReadOptions
from ..io.reading import read_dataset
from ..io.splits import check_learnable, folds_of
from ..io.unlabelled import sample_unlabelled
from .classifier import TextClassifier
from .fit import fit_model
from .preconditions import check_settings
from .processes import Processes
from .run_context import RunContext
from .settings import FitSettings


class OutOfFold(NamedTuple):
    logits: np.ndarray  # [rows, labels]: each row's, from a model that never saw it
    folds: np.ndarray  # [rows]
    label_names: list[str]


def fit(rows: object, settings: FitSettings | None = None, *, unlabelled: Iterable[Text] = ()) -> Any:
    """Train on every row as given. Only the cache of features is written.

    Args:
        rows: Anything that `read_dataset` takes.
        unlabelled: Texts to learn from, beside any rows with an empty label.

    Returns:
        A `Fitted`. `fit(texts, labels)` returns `TextClassifier().fit(texts, labels)` instead.
    """
    if not isinstance(settings, FitSettings | None):
        return TextClassifier().fit(rows, settings, unlabelled)
    if isinstance(rows, list) and are_texts(rows) and isinstance(rows[0], str):
        raise BertBlendError("These texts have no labels. Call TextClassifier().fit(texts, labels).")
    rows = read_dataset(rows)
    settings = settings or FitSettings()
    no_rows = rows.select([])
    check_learnable(rows)
    check_settings(settings, no_rows)
    texts = chain(rows.unlabelled, filter(is_whole, texts_in(unlabelled, ReadOptions(), rows.columns)[0]))
    sample = sample_unlabelled(texts, set(rows.keys), settings.most_unlabelled)
    return fit_model(rows, sample, no_rows, settings, RunContext())


def cross_fit(
    rows: object, settings: FitSettings | None = None, *, unlabelled: Sequence[Text] = (), folds: int = 5
) -> OutOfFold:
    """Predict every row out of fold, at the cost of a `fit` for each fold. Near-duplicates share a fold."""
    if not isinstance(settings, FitSettings | None):
        raise BertBlendError("cross_fit takes labelled rows, such as {'text': texts, 'label': labels}, and settings.")
    rows = read_dataset(rows)
    settings = settings or FitSettings()
    if folds < 2:
        raise BertBlendError(f"Cross-fitting needs 2 folds or more, not {folds}.")
    processes = Processes()
    fold_of = folds_of(grouped(rows)[0], folds, settings.seed)

    def fit_and_predict(is_held: np.ndarray) -> np.ndarray:
        fitted = fit(rows.select(np.flatnonzero(~is_held)), settings, unlabelled=unlabelled)
        return processes.logits(fitted.predictor(), rows.select(np.flatnonzero(is_held)).texts())

    return OutOfFold(cross_validation.cross_fit(fit_and_predict, fold_of), fold_of, rows.label_names)
