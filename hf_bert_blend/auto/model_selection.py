"""Which model ships, and its out-of-fold logits.

Each fold is fitted by the functions that made the model: `fit_frozen` and, for fine-tuning, `carry_out`. Fine-tuning
and pseudo-labelling are each held against the model without them, on the same rows.

For the frozen model that is nested cross-validation (Stone 1974).
"""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..base.cautions import Caution
from ..base.folds import cross_fit, deal_folds
from ..base.progress import announce, tracking
from ..base.quiet import quiet_libraries
from ..base.records import Json, Results
from ..base.tasks import task_of
from ..base.texts import Text
from ..inference.calibrating import labelled_logits
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, folds_of
from ..report.results import metric_name
from ..stats.intervals import paired_standard_error
from .copies import FOLDS, Copies
from .covariate_shift import like_the_pool
from .encoding import KEPT_TEXTS
from .fit import left_frozen
from .fitted import Fitted, Plan
from .frozen_model import fit_frozen, frozen_logits
from .run_context import RunContext
from .settings import FitSettings
from .training_data import TrainingData

_MORE_FOLDS_TO_ROWS = 600  # up to which a frozen model has twice as many. Each candidate encoder counts the rows again
_UNSCORED_FOLDS = 3
# Up to this many rows, each fold chooses its own encoder. With more, that doubles the cost of cross-validation, and
# luck has less part in the choice.
_RIVALS_TO_ROWS = 500
# The standard errors by which a step may lose and still ship. Fine-tuning that we chose must win.
_TEACHING_LEEWAY = 1.0
_ASKED_LEEWAY = 2.0
_ASKED_LOSS = 0.04  # of the headline metric, that fine-tuning which was asked for may lose in any case
_NOTABLE_LOSS = 0.01
# The rows that a trial judges before it may end early. Fewer can hide a gain of several points.
_FEWEST_TO_GIVE_UP = 100


@dataclass
class Selected:
    fitted: Fitted
    logits: np.ndarray  # [training rows, outputs], each from a model that never saw the row
    # [training rows]: whether that model was made as `fitted` was. The others are frozen, and only point out suspects.
    is_representative: np.ndarray
    is_scored: np.ndarray  # [training rows]: those of them that stand for new texts
    thinned_rows: int | None  # how many fair rows were left out to match the pool, where there is one
    learning_curve: list[list[float]]  # pairs of rows and the headline metric, with the encoder frozen
    # [training rows], where refits gave the logits: each row's distance from its refit's centres, or NaN
    refit_distances: np.ndarray | None = None
    results: Results = field(default_factory=Results)
    cautions: list[Caution] = field(default_factory=list)


def _predicted(logits: np.ndarray, rows: LabelledRows) -> np.ndarray:
    return labelled_logits(logits, rows, rows.label_names).calibrated_answers(task_of(rows.task)).predicted


def _score(logits: np.ndarray, rows: LabelledRows) -> float:
    return task_of(rows.task).score(_predicted(logits, rows), rows.targets(rows.label_names))


def _ablation(with_it: np.ndarray, without_it: np.ndarray, rows: LabelledRows, leeway: float, least: float = 0) -> Json:
    """Compare a step with its absence. It ships if it gains, or loses at most `leeway` standard errors or `least`."""
    task = task_of(rows.task)
    targets = rows.targets(rows.label_names)
    first, second = _predicted(with_it, rows), _predicted(without_it, rows)
    scores = task.score(first, targets), task.score(second, targets)
    ships = scores[0] > scores[1]
    if leeway and not ships:
        error = paired_standard_error(task.score, first, second, targets, rows.groups)
        ships = scores[0] >= scores[1] - max(leeway * error, least)
    return {"rows": len(rows), "with_it": scores[0], "without_it": scores[1], "shipped": ships}


def _figures(ablation: Json, rows: LabelledRows) -> str:
    metric = metric_name(task_of(rows.task).headline)
    scores = f"{ablation['with_it']:.3f} against {ablation['without_it']:.3f}"
    return f"{metric} {scores}, on the same {ablation['rows']:,} rows"


def _folds(rows: LabelledRows, eval_mask: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Deal the rows into folds. Rows that cannot score get folds of their own, so they train every scoring fold."""
    groups = rows.fold_groups()
    is_first = np.isin(groups, groups[eval_mask])
    folds = np.empty(len(rows), int)
    folds[is_first] = folds_of(rows.select(np.flatnonzero(is_first)), count, seed)
    if not is_first.all():
        folds[~is_first] = count + folds_of(rows.select(np.flatnonzero(~is_first)), _UNSCORED_FOLDS, seed)
    return folds


def _learning_curve(plan: Plan, logits: np.ndarray, is_scored: np.ndarray, folds: np.ndarray) -> list[list[float]]:
    """Score the frozen model on a quarter and a half of the sample, and on nearly all the rows."""
    features = replace(plan.features.only(plan.frozen.source), block=None)
    data = features.data
    if (kept := is_scored[data.places]).sum() < 2:
        return []

    def from_one_part(count: int) -> np.ndarray:
        parts = deal_folds(data.objective.strata(data.targets.values), count, data.targets.groups)

        def fit_and_predict(is_held: np.ndarray) -> np.ndarray:
            following = (parts[is_held][0] + 1) % (parts.max() + 1)
            is_training = np.isin(np.arange(len(data.rows)), data.places[parts == following])
            return frozen_logits(features, fit_frozen(features, is_training, 0), data.places[is_held])[:, 0]

        return cross_fit(fit_and_predict, parts)

    rows = data.rows.select(data.places[kept])
    points = [(len(kept) / count, from_one_part(count)) for count in (4, 2)]
    points.append((len(folds) - np.bincount(folds)[folds[is_scored]].mean(), logits[data.places]))
    return [[round(learnt), _score(held_out[kept], rows)] for learnt, held_out in points]


def _shows_no_gain(tuned: np.ndarray, frozen: np.ndarray, rows: LabelledRows) -> bool:
    """Say whether fine-tuning is behind the frozen model on these rows, both by the headline metric and by the loss."""
    task, targets = task_of(rows.task), rows.targets(rows.label_names)

    def loss(logits: np.ndarray) -> float:
        return task.loss(logits / labelled_logits(logits, rows, rows.label_names).scaling(task).temperature, targets)

    return (
        len(rows) >= _FEWEST_TO_GIVE_UP and _score(tuned, rows) <= _score(frozen, rows) and loss(tuned) >= loss(frozen)
    )


def _copies_outputs(copies: Copies, rows: LabelledRows, folds: np.ndarray, frozen: "_Frozen") -> np.ndarray:
    """Return [rows, outputs + 1] of the copies' logits and distances, with NaN for a row that none held out."""
    folds = copies.held_out(folds, frozen.eval_mask)
    count = len(np.unique(folds[folds >= 0]))

    def is_lost(outputs: np.ndarray) -> bool:
        places = np.flatnonzero(frozen.eval_mask & ~np.isnan(outputs[:, 0]))
        tuned, rival = outputs[places, :-1], frozen.logits[places]
        return copies.fitted.awaits_trial and _shows_no_gain(tuned, rival, rows.select(places))

    return cross_fit(partial(copies.answers, count=count), folds, until=is_lost)


def _lost_cautions(ablation: Json, rows: LabelledRows, settings: FitSettings) -> list[Caution]:
    text = f"Fine-tuning did not beat the frozen encoder with the blend head: {_figures(ablation, rows)}."
    if ablation["shipped"]:
        is_notable = settings.asks_for_fine_tuning and ablation["with_it"] < ablation["without_it"] - _NOTABLE_LOSS
        text += " This is the fine-tuned model, as you asked."
        return [Caution("fine_tuning_lost", text)] if is_notable else []
    advice = " Try a lower --learning-rate." if settings.learning_rate else " `--epochs 0` gets it sooner."
    return [Caution("fine_tuning_lost", f"{text} So the frozen model is the one that was saved and scored.{advice}")]


class _Frozen(NamedTuple):
    """The plan's frozen model, cross-validated."""

    logits: np.ndarray  # [training rows, outputs]
    eval_mask: np.ndarray  # [training rows]
    thinned_rows: int | None
    learning_curve: list[list[float]]
    pseudo_labelling: Json | None  # where the plan has that

    @property
    def is_taught(self) -> bool:
        return bool(self.pseudo_labelling and self.pseudo_labelling["shipped"])


def _cross_validated(plan: Plan, eval_mask: np.ndarray, folds: np.ndarray, unlabelled: list[Text]) -> _Frozen:
    data = plan.features.data
    features = plan.features.only(plan.frozen.source) if len(data.rows) > _RIVALS_TO_ROWS else plan.features

    def fit_and_predict(is_held: np.ndarray) -> np.ndarray:
        model = fit_frozen(features, ~is_held, KEPT_TEXTS if plan.frozen.teaching else 0)
        advance(1)
        return frozen_logits(features, model, np.flatnonzero(is_held))

    with tracking("Cross-validating", len(np.unique(folds)), "folds") as advance:
        untaught, taught = cross_fit(fit_and_predict, folds).swapaxes(0, 1)
    thinned = None
    if not eval_mask.all() and (kept := like_the_pool(plan, untaught, eval_mask, unlabelled)) is not None:
        eval_mask, thinned = kept, int(eval_mask.sum() - kept.sum())
    curve = _learning_curve(plan, untaught, eval_mask, folds)
    if not plan.frozen.teaching:
        return _Frozen(untaught, eval_mask, thinned, curve, None)
    ablation = _ablation(
        taught[eval_mask], untaught[eval_mask], data.rows.select(np.flatnonzero(eval_mask)), _TEACHING_LEEWAY
    )
    return _Frozen(taught if ablation["shipped"] else untaught, eval_mask, thinned, curve, ablation)


def select_model(
    fitted: Fitted,
    data: TrainingData,
    is_fair: np.ndarray,
    has_collapsed: bool,
    settings: FitSettings,
    context: RunContext,
) -> Selected:
    """Judge `fitted`, and give it back or put a better form of it in its place.

    Args:
        is_fair: [training rows], flags for those that may score a model. Where they are too few, all of them choose.
        has_collapsed: Whether `fitted` has not learnt its own rows, which loses however well its refits do.
    """
    splits, processes = data.learnt, context.processes
    rows = splits.train
    has_enough = is_fair.sum() >= FEWEST_SCORED
    eval_mask = is_fair if has_enough else np.ones(len(rows), bool)
    plan = fitted.made_from()
    is_probe = settings.starts_from_the_probe and not plan.schedule.epochs and not settings.max_layers
    is_probe &= not fitted.is_fine_tuned
    is_cheap = (
        is_probe and not plan.frozen.teaching and len(rows) * len(plan.features.candidates) <= _MORE_FOLDS_TO_ROWS
    )
    folds = _folds(rows, eval_mask, FOLDS * (2 if is_cheap else 1), settings.seed)
    with quiet_libraries():
        frozen = processes.on_main(lambda: _cross_validated(plan, eval_mask, folds, data.unlabelled.texts))
    eval_mask = frozen.eval_mask
    frozen_model = cache(partial(left_frozen, fitted, frozen.is_taught, settings, processes))
    everyone = np.ones(len(rows), bool)
    selected = Selected(
        fitted, frozen.logits, everyone, eval_mask & has_enough, frozen.thinned_rows, frozen.learning_curve
    )

    if fitted.awaits_trial and _score(frozen.logits[eval_mask], rows.select(np.flatnonzero(eval_mask))) == 1:
        announce("The encoder stays frozen, since it makes no mistake on the rows that would judge fine-tuning.")
        selected.fitted = frozen_model()
    elif not is_probe:
        copies = Copies(fitted, data.other_rows, settings, context)
        if not data.is_judged_by_copies:
            # Other rows do all the judging, so no refit is needed.
            logits, distances = np.full_like(frozen.logits, np.nan), np.full(len(rows), np.nan)
            held = replace(splits.tuning, label_names=rows.label_names)
            tuned, rival = (processes.logits(model.predictor(), held.texts()) for model in (fitted, frozen_model()))
        else:
            outputs = _copies_outputs(copies, rows, folds, frozen)
            logits, distances = outputs[:, :-1], outputs[:, -1]
            places = np.flatnonzero(eval_mask & ~np.isnan(logits[:, 0]))
            held, tuned, rival = rows.select(places), logits[places], frozen.logits[places]
        if (fitted.is_fine_tuned or fitted.awaits_trial) and len(held) > 1:
            leeway, least = (_ASKED_LEEWAY, _ASKED_LOSS) if settings.asks_for_fine_tuning else (0, 0)
            tuning = selected.results["fine_tuning"] = _ablation(tuned, rival, held, leeway, least)
            tuning["shipped"] = (tuning["shipped"] and not has_collapsed) or settings.needs_fine_tuning
            selected.cautions += _lost_cautions(tuning, rows, settings)
        if "fine_tuning" not in selected.results or selected.results["fine_tuning"]["shipped"]:
            is_judged = ~np.isnan(logits[:, 0])
            logits = np.where(is_judged[:, None], logits, frozen.logits)
            is_scored = selected.is_scored & is_judged
            selected.fitted = copies.as_one_model() if fitted.awaits_trial else fitted
            return replace(
                selected, logits=logits, is_representative=is_judged, is_scored=is_scored, refit_distances=distances
            )
        copies.discard()
        selected.fitted = frozen_model()

    if ablation := frozen.pseudo_labelling:
        selected.results["pseudo_labelling"] = ablation
        if not frozen.is_taught:
            selected.fitted = frozen_model()
            text = f"The unlabelled rows were not used, since they made the model worse: {_figures(ablation, rows)}."
            if data.unlabelled.texts:  # without any, only the machine's texts were pseudo-labelled
                selected.cautions.append(Caution("untaught", text))
    return selected
