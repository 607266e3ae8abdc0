"""Which model ships, and its out-of-fold logits. docs/trust.md gives the reasons.

A frozen model is cross-validated, and a fine-tuned one is trained again without each of some folds. Fine-tuning and
pseudo-labelling are each held against the model without them, on the same rows.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..base.cautions import Caution
from ..base.progress import announce
from ..base.recipe import current_recipe
from ..base.records import Ablation, Results
from ..base.tasks import task_of
from ..base.texts import Text
from ..inference.calibrating import labelled_logits
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, Splits, can_score, folds_of
from ..report.results import metric_name
from ..stats.intervals import paired_standard_error
from .covariate_shift import like_the_pool
from .cross_validation import cross_validate_plan, on_fewer_rows
from .fit import frozen_instead, refit
from .fitted import Fitted
from .planning import Plan, make_plan
from .probe_data import ProbeData
from .processes import Processes
from .settings import FitSettings
from .training_data import TrainingData

_UNSCORED_FOLDS = 3
_NOTABLE_LOSS = 0.01
_JUDGED_SHARE = 0.9  # of the rows that refits should judge. The rest are not worth one more


@dataclass
class Selected:
    fitted: Fitted
    logits: np.ndarray  # [training rows, outputs], each from a model that never saw the row
    # [training rows]: whether that model was made as `fitted` was. The others are frozen, and only point out suspects.
    is_representative: np.ndarray
    is_scored: np.ndarray  # [training rows]: those of them that stand for new texts
    thinned_rows: int | None  # how many fair rows were left out to match the pool, where there is one
    learning_curve: list[list[float]]  # pairs of rows and the headline metric, with the encoder frozen
    is_refit: bool = False
    results: Results = field(default_factory=Results)
    cautions: list[Caution] = field(default_factory=list)


def _predicted(logits: np.ndarray, rows: LabelledRows) -> np.ndarray:
    return labelled_logits(logits, rows, rows.label_names).calibrated_answers(task_of(rows.task)).predicted


def _score(logits: np.ndarray, rows: LabelledRows) -> float:
    return task_of(rows.task).score(_predicted(logits, rows), rows.targets(rows.label_names))


def _ablation(
    with_it: np.ndarray, without_it: np.ndarray, rows: LabelledRows, leeway: float, least: float = 0
) -> Ablation:
    """A step ships if it gains or, with a `leeway`, if it loses at most that many standard errors or `least`."""
    task = task_of(rows.task)
    targets = rows.targets(rows.label_names)
    first, second = _predicted(with_it, rows), _predicted(without_it, rows)
    scores = task.score(first, targets), task.score(second, targets)
    ships = scores[0] > scores[1]
    if leeway and not ships:
        error = paired_standard_error(task.score, first, second, targets, rows.groups)
        ships = scores[0] >= scores[1] - max(leeway * error, least)
    return Ablation(rows=len(rows), with_it=scores[0], without_it=scores[1], shipped=ships)


def _figures(found: Ablation, rows: LabelledRows) -> str:
    metric = metric_name(task_of(rows.task).headline)
    return f"{metric} {found['with_it']:.3f} against {found['without_it']:.3f}, on the same {found['rows']:,} rows"


def _folds(rows: LabelledRows, judges: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[rows]. Those that cannot score the model get the last folds, so that every fold that can has learnt them."""
    groups = rows.fold_groups()
    is_first = np.isin(groups, groups[judges])
    folds = np.empty(len(rows), int)
    folds[is_first] = folds_of(rows.select(np.flatnonzero(is_first)), count, seed)
    if not is_first.all():
        folds[~is_first] = count + folds_of(rows.select(np.flatnonzero(~is_first)), _UNSCORED_FOLDS, seed)
    return folds


def _learning_curve(
    plan: Plan, logits: np.ndarray, judges: np.ndarray, folds: np.ndarray, settings: FitSettings
) -> list[list[float]]:
    """From a quarter, a half and nearly all of the probe's rows. `logits` are those for the last."""
    data = plan.data
    if (kept := judges[data.places]).sum() < 2:
        return []
    rows = data.rows.select(data.places[kept])
    points = [(1 / parts, on_fewer_rows(plan, parts, settings)) for parts in (4, 2)]
    points.append((1 - np.bincount(folds)[folds[judges]].mean() / len(folds), logits[data.places]))
    return [[round(share * len(kept)), _score(found[kept], rows)] for share, found in points]


def refit_cost(splits: Splits, settings: FitSettings) -> float:
    """Roughly how many times the model's own training its refits will take."""
    recipe = current_recipe()
    rows = splits.train
    if not (splits.cross_fitted and can_score(len(rows), len(rows.label_names))) or (splits.test and splits.certifying):
        return 0
    share = 1 if settings.effort == "best" else min(recipe.refit_rows / len(rows), 1)
    return math.ceil(_JUDGED_SHARE * share * recipe.folds) * (1 - 1 / recipe.folds)


def _refit_logits(
    fitted: Fitted,
    rows: LabelledRows,
    folds: np.ndarray,
    judges: np.ndarray,
    settings: FitSettings,
    processes: Processes,
) -> np.ndarray:
    """[rows, outputs], from refits that each leave out a fold, until enough rows are judged. The rest are NaN."""
    judged = np.bincount(folds, judges).cumsum()
    wanted = judged[-1] if settings.effort == "best" else min(current_recipe().refit_rows, judged[-1])
    held_folds = np.unique(folds)[: np.searchsorted(judged, _JUDGED_SHARE * wanted) + 1]
    logits = np.full((len(rows), len(rows.label_names)), np.nan, np.float32)
    for number, fold in enumerate(held_folds, 1):
        announce(f"Training again without some rows, to judge the model on those ({number} of {len(held_folds)}).")
        held = folds == fold
        # Together the refits read the unlabelled texts at most twice.
        share = min((~held).mean(), 2 / len(held_folds))
        copy = refit(fitted, rows.select(np.flatnonzero(~held)), share, settings, processes)
        logits[held] = processes.logits(copy.predictor(), rows.select(np.flatnonzero(held)).texts())
    return logits


def _lost_cautions(found: Ablation, rows: LabelledRows, settings: FitSettings) -> list[Caution]:
    text = f"Fine-tuning did not beat the frozen encoder with the blend head: {_figures(found, rows)}."
    if found["shipped"]:
        is_notable = settings.asks_for_fine_tuning and found["with_it"] < found["without_it"] - _NOTABLE_LOSS
        text += " This is the fine-tuned model, as you asked."
        return [Caution("fine_tuning_lost", text)] if is_notable else []
    advice = " Try a lower --learning-rate." if settings.learning_rate else " --epochs 0 gets it sooner."
    return [Caution("fine_tuning_lost", f"{text} So the frozen model is the one that was saved and scored.{advice}")]


class _Frozen(NamedTuple):
    """The plan's frozen model, cross-validated."""

    logits: np.ndarray  # [training rows, outputs]
    judges: np.ndarray  # [training rows]
    thinned_rows: int | None
    learning_curve: list[list[float]]
    pseudo_labelling: Ablation | None  # where the plan has that

    @property
    def is_taught(self) -> bool:
        return bool(self.pseudo_labelling and self.pseudo_labelling["shipped"])


def _cross_validated(
    plan: Plan, judges: np.ndarray, folds: np.ndarray, unlabelled: list[Text], settings: FitSettings
) -> _Frozen:
    untaught, taught = cross_validate_plan(plan, folds, settings)
    thinned = None
    if not judges.all() and (kept := like_the_pool(plan, untaught, judges, unlabelled, settings)) is not None:
        judges, thinned = kept, int(judges.sum() - kept.sum())
    curve = _learning_curve(plan, untaught, judges, folds, settings)
    if taught is None:
        return _Frozen(untaught, judges, thinned, curve, None)
    rows = plan.data.rows.select(np.flatnonzero(judges))
    ablation = _ablation(taught[judges], untaught[judges], rows, current_recipe().teaching_leeway)
    return _Frozen(taught if ablation["shipped"] else untaught, judges, thinned, curve, ablation)


def _fine_tuning_ablation(
    tuned: np.ndarray,
    frozen: np.ndarray,
    rows: LabelledRows,
    has_collapsed: bool,
    is_few_shot: bool,
    settings: FitSettings,
) -> Ablation:
    recipe = current_recipe()
    if settings.asks_for_fine_tuning:
        found = _ablation(tuned, frozen, rows, recipe.asked_leeway, recipe.asked_loss)
    else:
        # It was measured to gain on our own candidates, by less than so few rows can show.
        is_presumed = is_few_shot and settings.chooses_encoder and len(rows) < recipe.few_shot_judges
        found = _ablation(tuned, frozen, rows, recipe.few_shot_leeway * is_presumed)
    found["shipped"] = (found["shipped"] and not has_collapsed) or settings.needs_fine_tuning
    return found


def select_model(
    fitted: Fitted,
    data: TrainingData,
    is_fair: np.ndarray,
    has_collapsed: bool,
    settings: FitSettings,
    processes: Processes,
) -> Selected:
    """Judge `fitted`, and give it back or put a better form of it in its place.

    Args:
        is_fair: [training rows], flags for those that may score a model. Where they are too few, all of them choose.
        has_collapsed: Whether `fitted` has not learnt its own rows, which loses however well its refits do.
    """
    recipe = current_recipe()
    splits = data.splits
    rows = splits.train
    has_enough = is_fair.sum() >= FEWEST_SCORED
    judges = is_fair if has_enough else np.ones(len(rows), bool)
    frozen_settings = replace(settings, encoder=fitted.source, teacher=None, max_layers=None)
    language = str(fitted.facts["language"])
    plan = fitted.plan or processes.on_main(
        lambda: make_plan(ProbeData(rows, settings.seed), [], language, frozen_settings)
    )
    is_probe = fitted.plan is not None and not fitted.is_fine_tuned and not settings.max_layers
    is_cheap = is_probe and not plan.teachers and len(rows) * len(plan.rivals) <= recipe.more_folds_to_rows
    folds = _folds(rows, judges, recipe.folds * (2 if is_cheap else 1), settings.seed)
    frozen = processes.on_main(lambda: _cross_validated(plan, judges, folds, data.unlabelled.texts, frozen_settings))
    judges = frozen.judges
    frozen_model = cache(partial(frozen_instead, fitted, plan, frozen.is_taught, settings, processes))
    everyone = np.ones(len(rows), bool)
    found = Selected(fitted, frozen.logits, everyone, judges & has_enough, frozen.thinned_rows, frozen.learning_curve)

    if not is_probe:
        if len(splits.test) and len(splits.certifying):
            # Other rows do all the judging, so no refit is needed.
            logits = np.full_like(frozen.logits, np.nan)
            held = replace(splits.tuning, label_names=rows.label_names)
            tuned, rival = (processes.logits(model.predictor(), held.texts()) for model in (fitted, frozen_model()))
        else:
            logits = _refit_logits(fitted, rows, folds, judges, settings, processes)
            places = np.flatnonzero(judges & ~np.isnan(logits[:, 0]))
            held, tuned, rival = rows.select(places), logits[places], frozen.logits[places]
        if fitted.is_fine_tuned and len(held) > 1:
            found.results["fine_tuning"] = _fine_tuning_ablation(
                tuned, rival, held, has_collapsed, plan.is_few_shot, settings
            )
            found.cautions += _lost_cautions(found.results["fine_tuning"], rows, settings)
        if "fine_tuning" not in found.results or found.results["fine_tuning"]["shipped"]:
            is_judged = ~np.isnan(logits[:, 0])
            logits = np.where(is_judged[:, None], logits, frozen.logits)
            is_scored = found.is_scored & is_judged
            return replace(found, logits=logits, is_representative=is_judged, is_scored=is_scored, is_refit=True)
        found.fitted = frozen_model()

    if ablation := frozen.pseudo_labelling:
        found.results["pseudo_labelling"] = ablation
        if not frozen.is_taught:
            found.fitted = frozen_model()
            text = f"The unlabelled rows were not used, since they made the model worse: {_figures(ablation, rows)}."
            if data.unlabelled.texts:  # without any, only the machine's texts were pseudo-labelled
                found.cautions.append(Caution("untaught", text))
    return found
