from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..cautions import Caution
from ..data.reading import read_dataset
from ..data.rows import LabelledRows, Text
from ..data.splits import check_learnable, folds_of
from ..data.unlabelled import Unlabelled, sample_unlabelled
from ..encoders.candidates import LANGUAGE_NAMES, small_encoder
from ..encoders.ranking import MAX_ROWS, Examples
from ..encoders.starting import check_encoder, language_in, starting_model
from ..errors import BertBlendError
from ..quiet import quiet_libraries
from ..reporting.choice import describe_choice, describe_teachers, describe_unlabelled
from ..settings.learning import FitSettings
from ..storage.runs import hold_to_plan
from ..tasks import task_of
from ..training.processes import Processes
from .fine_tuning import fine_tune
from .fitted import Fitted
from .planning import Plan, plan_for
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
    tuning = rows.select([]) if tuning is None else tuning
    check_learnable(rows)
    check_settings(settings, tuning)
    if not isinstance(unlabelled, Unlabelled):
        unlabelled = sample_unlabelled(
            chain(rows.unlabelled, unlabelled), {*rows.keys, *tuning.keys}, settings.most_unlabelled
        )
    texts, cautions = _usable(unlabelled, rows, settings)
    fitted = _trained(rows, texts, tuning, settings, watch)
    used = fitted.plan.lesson.used if fitted.plan and fitted.plan.lesson else 0
    counts = {"given": unlabelled.given, "excluded": unlabelled.excluded, "unlike": len(texts) - used, "used": used}
    watch.say(*describe_unlabelled(counts) * bool(texts), *describe_teachers(fitted.facts["teachers"]))
    fitted.cautions += cautions
    fitted.facts["unlabelled"] = counts
    return fitted


def _trained(
    rows: LabelledRows,
    texts: list[Text],
    tuning: LabelledRows,
    settings: FitSettings,
    watch: Watch,
    like: Plan | None = None,
) -> Fitted:
    language, processes = language_in(rows), watch.processes
    name, is_open = str(settings.encoder or small_encoder(language)), settings.chooses_encoder or bool(texts)
    why = "" if settings.encoder else f", as the text is {LANGUAGE_NAMES[language]} (--encoder chooses another)"
    opening = f"The text is {LANGUAGE_NAMES[language]}. Trying encoders on it, frozen."
    watch.say(opening if is_open else f"Encoder: {name}{why}. Head: {settings.head}.")
    with quiet_libraries():
        # The trainer's own warm start can read more rows than a plan does.
        if is_open or (settings.head == "blend" and len(rows) <= MAX_ROWS):
            place = watch.within("adapted").checkpoints
            plan = processes.on_main(
                lambda: plan_for(Examples(rows, settings.seed), texts, language, settings, processes, place)
            )
            if like:
                plan.tuned_teacher = like.tuned_teacher if plan.lesson and plan.lesson.texts else None
            if checkpoints := watch.checkpoints:
                processes.on_main(lambda: hold_to_plan(plan.decisions(), checkpoints))
            if is_open:
                metric = task_of(rows.task).headline
                watch.say(*describe_choice(plan.candidates, metric, plan.fine_tunes, settings.chooses_encoder))
            name, fitted = plan.encoder, carry_out(plan, tuning, settings, watch)
        else:
            start = starting_model(name, rows, settings)
            watch.say(*start.described())
            fitted = fine_tune(start, rows, tuning, settings.for_trainer(), watch)
        fitted.source, fitted.facts["language"] = name, language
        if settings.max_layers is not None and not fitted.interrupted:
            return shortened(fitted, rows, tuning, settings, watch)
    return fitted


def rehearse(fitted: Fitted, rows: LabelledRows, share: float, settings: FitSettings, processes: Processes) -> Fitted:
    """The same choices as `fitted`'s, learnt from `rows` alone and that `share` of its unlabelled texts.

    Its teachers are fitted afresh too, so no other row's label can reach it.
    """
    lesson = fitted.plan.lesson if fitted.plan else None
    texts = lesson.texts[: round(share * len(lesson.texts))] if lesson else []
    same = replace(
        settings,
        encoder=fitted.source,
        teacher=lesson.sources if lesson and texts else None,
        epochs=settings.epochs if fitted.recipe["steps"] else 0,
        max_length=fitted.model.config.max_seq_length,
        max_layers=settings.max_layers and fitted.model.config.num_hidden_layers,
    )
    return _trained(rows, texts, rows.select([]), same, Watch(processes, explains=False), fitted.plan)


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
