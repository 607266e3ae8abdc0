from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..cautions import Caution
from ..data.reading import read_dataset
from ..data.rows import LabelledRows, Text
from ..data.splits import check_learnable, folds_of
from ..data.unlabelled import Unlabelled, sample_unlabelled
from ..encoders.candidates import LANGUAGE_NAMES, small_encoder
from ..encoders.ranking import Examples
from ..encoders.starting import check_encoder, language_in, starting_model
from ..errors import BertBlendError
from ..quiet import quiet_libraries
from ..reporting.choice import describe_choice, describe_teachers, describe_unlabelled
from ..settings.learning import FitSettings
from ..storage.runs import hold_to_plan
from ..tasks import task_of
from .fine_tuning import fine_tune
from .fitted import Fitted
from .planning import plan_for
from .shortening import shortened
from .teaching import carry_out
from .watching import Watch

_FEWEST_ROWS_FOR_DEPTH, _FEWEST_UNLABELLED = 20, 50


class OutOfFold(NamedTuple):
    logits: np.ndarray  # [rows, labels]: each row's, from a model that never saw it
    folds: np.ndarray
    label_names: list[str]


def check_settings(settings: FitSettings, tuning: LabelledRows) -> None:
    """What can be refused before any work is done, or any earlier run is cleared away."""
    if settings.max_layers == "auto" and len(tuning) < _FEWEST_ROWS_FOR_DEPTH:
        raise BertBlendError("--max-layers auto needs 120 rows or more, or a --validation file. Give a number instead.")
    for name in settings.named_encoders:
        check_encoder(name)


def _usable(unlabelled: Unlabelled, rows: LabelledRows, settings: FitSettings) -> tuple[list[Text], list[Caution]]:
    """The texts to teach with, and why there are none if the user would expect some."""
    fewest, found = max(_FEWEST_UNLABELLED, len(rows) // 4), len(unlabelled.texts)
    if settings.teachers and found >= fewest and len(set(rows.labels)) == len(rows) and task_of(rows.task).exclusive:
        return [], [Caution("untaught", "No teacher was used: with one row a label, none can be weighed.")]
    if settings.teachers and found >= fewest:
        return unlabelled.texts, []
    if not settings.teachers and not settings.teacher and found >= fewest:
        text = f"{unlabelled.given:,} unlabelled rows were not used. Add --teacher auto to learn from them."
    elif settings.teachers and (settings.teacher or unlabelled.given >= _FEWEST_UNLABELLED):
        text = f"No teacher was used: it takes {fewest:,} different unlabelled rows to help, and there are {found:,}."
    else:
        return [], []
    return [], [Caution("untaught", text)]


def fit(
    rows: object,
    settings: FitSettings | None = None,
    *,
    unlabelled: Iterable[Text] | Unlabelled = (),
    tuning: LabelledRows | None = None,
    watch: Watch | None = None,
) -> Fitted:
    """Train on all of `rows`, which is anything that `read_dataset` takes. Only the cache of features is written.

    `unlabelled` is texts to learn from, beside any rows with an empty label. `tuning` is other labelled rows, for the
    loss curve and for `max_layers="auto"`.
    """
    rows, settings, watch = read_dataset(rows), settings or FitSettings(), watch or Watch()
    tuning, processes = rows.select([]) if tuning is None else tuning, watch.processes
    check_learnable(rows)
    check_settings(settings, tuning)
    if not isinstance(unlabelled, Unlabelled):
        unlabelled = sample_unlabelled(
            chain(rows.unlabelled, unlabelled), {*rows.keys, *tuning.keys}, settings.most_unlabelled
        )
    (texts, cautions), language = _usable(unlabelled, rows, settings), language_in(rows)
    with quiet_libraries():
        if settings.chooses_encoder or texts:
            processes.say(f"The text is {LANGUAGE_NAMES[language]}. Trying encoders on it, frozen.")
            examples = Examples(rows, settings.seed)
            plan = processes.on_main(lambda: plan_for(examples, texts, language, settings, processes))
            if checkpoints := watch.checkpoints:
                processes.on_main(lambda: hold_to_plan(plan.decisions(), checkpoints))
            used = plan.lesson.used if plan.lesson else 0
            counts = {
                "given": unlabelled.given,
                "excluded": unlabelled.excluded,
                "unlike": len(texts) - used,
                "used": used,
            }
            processes.say(
                *describe_choice(plan.candidates, examples.task.headline, plan.fine_tunes, settings.chooses_encoder)
            )
            processes.say(*describe_unlabelled(counts) * bool(texts))
            fitted = carry_out(plan, examples, tuning, settings, watch)
            processes.say(*describe_teachers(fitted.facts["teachers"]))
        else:
            name = str(settings.encoder or small_encoder(language))
            start = starting_model(name, rows, settings)
            why = "" if settings.encoder else f", as the text is {LANGUAGE_NAMES[language]} (--encoder chooses another)"
            processes.say(f"Encoder: {name}{why}. Head: {settings.head}.", *start.described())
            counts = {"given": unlabelled.given, "excluded": unlabelled.excluded, "unlike": 0, "used": 0}
            fitted = fine_tune(start, rows, tuning, settings.for_trainer(), watch)
        fitted.cautions += cautions
        fitted.facts |= {"language": language, "unlabelled": counts}
        if settings.max_layers is not None and not fitted.interrupted:
            return shortened(fitted, rows, tuning, settings, watch)
    return fitted


def cross_fit(
    rows: object, settings: FitSettings | None = None, *, unlabelled: Sequence[Text] = (), folds: int = 5
) -> OutOfFold:
    """An honest prediction for every row, at the cost of a `fit` for each fold. Equal texts share a fold."""
    rows, settings, watch = read_dataset(rows), settings or FitSettings(), Watch()
    if folds < 2:
        raise BertBlendError(f"Cross-fitting needs 2 folds or more, not {folds}.")
    fold, logits = folds_of(rows, folds, settings.seed), np.empty((len(rows), len(rows.label_names)), np.float32)
    for index in np.unique(fold):
        fitted = fit(rows.select(np.flatnonzero(fold != index)), settings, unlabelled=unlabelled, watch=watch)
        held = rows.select(np.flatnonzero(fold == index))
        logits[fold == index] = watch.processes.logits(fitted.predictor(), held.texts())
    return OutOfFold(logits, fold, rows.label_names)
