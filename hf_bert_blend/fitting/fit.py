from typing import NamedTuple

import numpy as np

from ..data.reading import read_dataset
from ..data.rows import LabelledRows
from ..data.splits import check_learnable, folds_of
from ..encoders.starting import LANGUAGE_NAMES, starting_model
from ..errors import BertBlendError
from ..quiet import quiet_libraries
from ..settings import FitSettings
from .fine_tuning import fine_tune
from .fitted import Fitted
from .shortening import shortened
from .watching import Watch

_FEWEST_ROWS_FOR_DEPTH = 20


class OutOfFold(NamedTuple):
    logits: np.ndarray  # [rows, labels]: each row's, from a model that never saw it
    folds: np.ndarray
    label_names: list[str]


def fit(
    rows: object, settings: FitSettings | None = None, *, tuning: LabelledRows | None = None, watch: Watch | None = None
) -> Fitted:
    """Train on all of `rows`, which is anything that `read_dataset` takes. Nothing is written or printed.

    `tuning` is other rows, for the loss curve and for `max_layers="auto"`.
    """
    rows, settings, watch = read_dataset(rows), settings or FitSettings(), watch or Watch()
    tuning = rows.select([]) if tuning is None else tuning
    check_learnable(rows)
    if settings.max_layers == "auto" and len(tuning) < _FEWEST_ROWS_FOR_DEPTH:
        raise BertBlendError("--max-layers auto needs 120 rows or more, or a --validation file. Give a number instead.")
    with quiet_libraries():
        start = starting_model(rows, settings)
        config = start.model.config
        why = (
            "" if settings.encoder else f", as the text is {LANGUAGE_NAMES[start.language]} (--encoder chooses another)"
        )
        watch.processes.say(
            f"Encoder: {settings.encoder or config.encoder_name}{why}. Head: {config.head}.",
            f"Maximum length: {config.max_seq_length} tokens. {start.cut_share:.1%} of rows are longer, and are cut to "
            "their start and end.",
            *(f"Caution: {caution.text}" for caution in start.cautions),
        )
        fitted = fine_tune(start.model, start.tokenizer, rows, tuning, settings.for_trainer(), watch)
        fitted.cautions += start.cautions
        fitted.facts |= {"language": start.language, "cut_share": start.cut_share}
        if settings.max_layers is not None and not fitted.interrupted:
            return shortened(fitted, rows, tuning, settings, watch)
    return fitted


def cross_fit(rows: object, settings: FitSettings | None = None, *, folds: int = 5) -> OutOfFold:
    """An honest prediction for every row, at the cost of a `fit` for each fold. Equal texts share a fold."""
    rows, settings, watch = read_dataset(rows), settings or FitSettings(), Watch()
    if folds < 2:
        raise BertBlendError(f"Cross-fitting needs 2 folds or more, not {folds}.")
    fold, logits = folds_of(rows, folds, settings.seed), np.empty((len(rows), len(rows.label_names)), np.float32)
    for index in np.unique(fold):
        fitted = fit(rows.select(np.flatnonzero(fold != index)), settings, watch=watch)
        held = rows.select(np.flatnonzero(fold == index))
        logits[fold == index] = watch.processes.logits(fitted.predictor(), held.texts())
    return OutOfFold(logits, fold, rows.label_names)
