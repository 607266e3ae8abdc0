"""What follows training: choose the model to ship, teach it what fits no label, calibrate it, and score it."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.tasks import task_of
from ..inference.calibrating import calibrate_on_new_rows
from ..inference.kept_rows import KEPT_TRAINING_ROWS
from ..inference.label_issues import label_issues
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, Scores, answered_by, collapse_cautions, rows_to_score, score_answers
from ..io.min_recall import parse_min_recall
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, fewest_to_score, is_only_row_of_label
from ..stats.learning_curve import extrapolate
from ..stats.selective_prediction import Goal
from .copies import Interrupted
from .encoding import KEPT_TEXTS
from .fitted import Fitted
from .machine_label_scores import judge_machine_labels
from .model_selection import Selected, select_model
from .novelty import embedder
from .open_set import add_open_set
from .out_of_fold import OutOfFold
from .processes import Processes
from .run_context import RunContext
from .settings import ClassifierSettings
from .threshold import TRAFFIC_TEXTS, for_the_traffic
from .training_data import TrainingData

_CHECKED_ROWS = 200


@dataclass
class Assessment:
    fitted: Fitted  # the model to ship, which may be the frozen form of the one that was trained
    scores: Scores
    answered: Answered | None = None  # the rows that were scored
    embeddings: dict[str, np.ndarray] | None = None  # of some training rows, with their `keys`
    # The scored rows' `LabelledLogits`, `novelty` and `keys`, which a folder keeps for exports and summaries.
    out_of_fold: dict[str, np.ndarray | None] | None = None


def _check_it_learnt(predictor: Predictor, rows: LabelledRows, processes: Processes) -> list[Caution]:
    """Ask the shipped model about training rows that it should know: NaN is an error, and collapse a caution."""
    logits = processes.logits(predictor, rows.texts())
    if not np.isfinite(logits).all():
        raise BertBlendError("The trained model gives NaN, and was not saved. Try a lower --learning-rate.")
    predicted = predictor.answers(logits).predicted
    return collapse_cautions(predictor.task, predicted, rows.targets(predictor.labels), predictor.config["head"])


def _unscored(fitted: Fitted, rows: LabelledRows) -> Scores:
    cause = "It learnt from label names, so" if fitted.facts.get("from_names") else "With so few rows,"
    needed = fewest_to_score(len(rows.label_names))
    text = f"{cause} no label can be scored. That takes {needed:,} labelled rows in all, or --test."
    if chosen := rows.chosen_count():
        text = f"A score takes {FEWEST_SCORED} rows that were drawn at random, and there are {len(rows) - chosen:,}."
    return Scores({"metrics": {}, "date": date.today().isoformat()}, {}, [Caution("unscored", text)])


def _method_cautions(fitted: Fitted, rows: LabelledRows, selected: Selected | None) -> list[Caution]:
    """Say what the out-of-fold scores leave out."""
    cautions = []
    if chosen := rows.chosen_count():
        text = (
            f"{chosen:,} of the {len(rows):,} rows were picked for review, and are harder than usual. They teach the "
            "model, but only the others score it and set its threshold."
        )
        if selected and selected.thinned_rows:
            text += f" To make those as hard as the whole file, the score leaves out {selected.thinned_rows:,} of them."
        cautions.append(Caution("chosen_rows", text))
    if not (selected and selected.is_scored.any()):
        return cautions
    lower = "The scores are a lower bound, so the model is likely better:"
    if chosen and rows.provenance.avoids_fair_rows and selected.thinned_rows is None:
        text = f"{lower} review picked no rows like those that score it, which new texts will have."
        fix = "To allow for that, keep the unlabelled rows in the sheet, or give --test with new random rows."
        if not task_of(rows.task).routes:
            fix = "To score the model itself, give --test with new random rows."
        cautions.append(Caution("understated", f"{text} {fix}"))
    elif selected.refit_distances is not None:
        text = f"{lower} they are those of copies that were trained without some of the rows."
        cautions.append(Caution("understated", f"{text} To score the model itself, give --test."))
    elif fitted.facts["unlabelled"]["used"] > 1.25 * KEPT_TEXTS:
        text = f"{lower} the scored copies learnt from only {KEPT_TEXTS:,} of the unlabelled rows."
        cautions.append(Caution("understated", text))
    return cautions


def assess(fitted: Fitted, data: TrainingData, settings: ClassifierSettings, context: RunContext) -> Assessment:
    """Choose the model to ship, calibrate it in place, and score it on the test rows or, without any, out of fold."""
    if fitted.interrupted:
        text = "Training was stopped early. The model is neither calibrated nor scored."
        return Assessment(fitted, Scores({"metrics": {}}, {}, [Caution("interrupted", text)]))
    splits, processes = data.splits, context.processes
    rows = data.learnt.train
    task = task_of(rows.task)
    collapsed = []
    if fitted.is_fine_tuned:
        collapsed = _check_it_learnt(fitted.predictor(), rows.sample(_CHECKED_ROWS), processes)
    is_new = ~np.isin(rows.keys, data.seen)
    selected = out_of_fold = None
    if data.is_cross_validated:
        try:
            selected = select_model(fitted, data, is_new & rows.is_fair(), bool(collapsed), settings, context)
        except Interrupted as stop:
            return assess(stop.fitted, data, settings, context)
        out_of_fold = OutOfFold(selected, data, is_new)
        was_trial, fitted = fitted.awaits_trial, selected.fitted
        if was_trial and fitted.is_fine_tuned:
            collapsed = _check_it_learnt(fitted.predictor(), rows.sample(_CHECKED_ROWS), processes)
        collapsed = collapsed if fitted.is_fine_tuned else []

    announce("Calibrating and scoring.")
    embed = embedder(fitted, processes)
    novelty, other_logits = add_open_set(fitted, data, selected, out_of_fold, embed, processes)
    goal = Goal(splits.label_names, settings.target_precision, parse_min_recall(settings.min_recall))
    predictor = fitted.predictor()
    answered = None
    if out_of_fold and out_of_fold.is_scored.any():
        answered = out_of_fold.scored(predictor, novelty, other_logits)
    # Other models' predictions say nothing of one that has not learnt its own rows.
    if out_of_fold and not collapsed and not len(splits.certifying):
        calibration = out_of_fold.calibration(answered, goal)
    else:
        read = partial(processes.shared, predictor.logits_and_novelty)
        calibration = calibrate_on_new_rows(predictor, splits.tuning, splits.certifying, goal, read)
    texts = data.unlabelled.texts[:TRAFFIC_TEXTS]
    pool = novelty.centres(embed(texts)) if novelty and texts and task.routes else np.zeros(0)
    calibration, answered, traffic, drawn = for_the_traffic(calibration, out_of_fold, answered, pool, goal)
    kept = out_of_fold.arrays(answered) if out_of_fold and answered and not collapsed else None
    config = fitted.model.config
    config.update(calibration.fields(config.to_dict()))
    predictor = fitted.predictor()

    if has_test := bool(len(splits.test)):
        test, cautions = rows_to_score(splits.test)
        answered = answered_by(predictor, test, processes.shared(predictor.logits_and_novelty, test.texts()))
    else:
        cautions = drawn + _method_cautions(fitted, splits.train, selected)
    scores = _unscored(fitted, rows)
    if answered:
        trained = splits.train.sample(KEPT_TRAINING_ROWS)
        scores = processes.on_main(
            lambda: score_answers(predictor, answered, trained, calibration.evidence, not has_test)
        )
    results, examples, _ = scores
    scores.cautions.extend(cautions + [caution for caution in collapsed if caution.kind not in dict(scores.cautions)])
    results.setdefault("routing", predictor.routing)
    results["routing_evidence"] = calibration.evidence
    if traffic:
        results["traffic"] = traffic
    if data.machine:
        results["machine_labels"] = judge_machine_labels(data.machine, predictor.labels, fitted.made_from(), answered)

    if selected and out_of_fold:
        results |= selected.results
        scores.cautions.extend(selected.cautions)
        learnable = out_of_fold.answers_of(is_new & ~is_only_row_of_label(rows))
        examples["suspects"], counts = label_issues(*learnable, rows.label_names)
        results |= counts
        if selected.learning_curve and out_of_fold.is_scored.any():
            results["outlook"] = extrapolate(selected.learning_curve, results["routing"], calibration.evidence)
    elif answered and splits.test_is_held_out:
        answers = answered.answers._replace(confidence=answered.answers.scores.max(1))
        examples["suspects"], counts = label_issues(answered.rows, answers, splits.label_names)
        results |= counts
    if task.routes and config.temperature == 1:
        text = "The model is not calibrated: a score ranks answers, but is not the chance of being right."
        scores.cautions.append(Caution("uncalibrated", f"{text} The calibrate command mends that, given new rows."))

    embeddings = novelty.embeddings if novelty else None
    return Assessment(fitted, scores, answered, embeddings, kept)
