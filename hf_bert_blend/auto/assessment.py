"""What follows training: choose the model to ship, teach it what fits no label, calibrate it, and score it."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.records import Json
from ..base.tasks import task_of
from ..base.texts import Text
from ..inference.calibrating import calibrate_on_new_rows, scaling_on
from ..inference.kept_rows import KEPT_TRAINING_ROWS
from ..inference.label_issues import label_issues
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, Scores, answered_by, collapse_cautions, rows_to_score, score_answers
from ..inference.traffic import Traffic
from ..io.min_recall import parse_min_recall
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, can_score, fewest_to_score, is_only_row_of_label
from ..stats.calibration import Calibration
from ..stats.dataset_shift import FEWEST_TEXTS, is_beyond_chance
from ..stats.learning_curve import extrapolate
from ..stats.open_set import fit_boundary
from ..stats.out_of_distribution import FEWEST_ROWS, MOST_ROWS, NOVEL_SHARE
from ..stats.selective_prediction import Goal, rows_needed
from .encoding import KEPT_TEXTS
from .fitted import Fitted
from .machine_label_scores import judge_machine_labels
from .model_selection import Selected, select_model
from .novelty import Embed, Novelty, embedder, fit_novelty
from .out_of_fold import OutOfFold
from .processes import Processes
from .settings import ClassifierSettings
from .training_data import TrainingData

_TRAFFIC_TEXTS = 500  # of the unlabelled ones, that are held against the training rows
_CHECKED_ROWS = 200
_DRAWN_RISK = 0.01
_ONLY_DRAWN = (
    "The reviewed texts are unlike the other labelled rows. So only the {:,} rows that were drawn at random "
    "score the model and set its threshold."
)


@dataclass
class Assessment:
    fitted: Fitted  # the model to ship, which may be the frozen form of the one that was trained
    scores: Scores
    scored_rows: int = 0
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


def _add_open_set(
    fitted: Fitted,
    data: TrainingData,
    selected: Selected | None,
    out_of_fold: OutOfFold | None,
    embed: Embed,
    processes: Processes,
) -> tuple[Novelty | None, np.ndarray]:
    """Give the model its centres, its boundary and any label for texts that fit none.

    Returns:
        The rows' novelty, and the logits that the model gave the rows that fit no label.
    """
    model, predictor, splits = fitted.model, fitted.predictor(), data.learnt
    unseen = splits.tuning.sample(MOST_ROWS)
    is_scored = bool(out_of_fold and out_of_fold.scales.any())
    others = data.other_rows if is_scored else data.other_rows.sample(MOST_ROWS)
    novelty = fit_novelty(
        fitted, embed, others, selected.refit_distances if selected else None, unseen.texts(), is_scored
    )
    other_logits = processes.logits(predictor, others.texts())
    if not novelty:
        return None, other_logits
    model.config.novel_share = NOVEL_SHARE
    model.keep_novelty(novelty.centres._asdict())
    if not predictor.task.exclusive:
        return novelty, other_logits

    # The boundary is fitted on the best rows that the model has not seen. Without any, it goes by novelty alone.
    if out_of_fold and is_scored:
        rows = out_of_fold.rows.select(np.flatnonzero(out_of_fold.scales))
        logits, scores = out_of_fold.logits.logits[out_of_fold.scales], novelty.of(rows)
    elif len(rows := unseen) >= FEWEST_ROWS:
        logits, scores = processes.shared(fitted.predictor().logits_and_novelty, rows.texts())
    else:
        rows = fitted.made_from().features.data.rows.sample(MOST_ROWS)
        logits, scores, other_logits = np.zeros((len(rows), len(predictor.labels))), novelty.of(rows), 0 * other_logits
    temperature = scaling_on(predictor, rows, logits).temperature
    boundary = fit_boundary(
        np.concatenate([logits, other_logits]) / temperature,
        np.append(scores, novelty.of(others)),
        np.append(rows.targets(predictor.labels), np.full(len(others), len(predictor.labels))),
        has_label=splits.other is not None,
        other_share=len(data.other_rows) / len(data.splits.train),
    )
    model.config.boundary = boundary.rescaled(1 / temperature)._asdict()
    if splits.other:
        model.add_label(splits.other)
    return novelty, other_logits


def _traffic_of(texts: list[Text], embed: Embed, novelty: Novelty | None, calibration: Calibration) -> Json | None:
    """Hold some of the unlabelled texts against the rows behind the threshold, where there are enough of both."""
    if not (novelty and calibration.evidence["correct"] and len(texts) >= FEWEST_TEXTS):
        return None
    traffic = Traffic(calibration.routing, lambda: calibration.evidence)
    traffic.count(novelty.centres(embed(texts[:_TRAFFIC_TEXTS])))
    return {"rows": len(texts[:_TRAFFIC_TEXTS]), "unlike_share": traffic.unlike_share}


def _drawn_rows(answered: Answered, calibration: Calibration, is_unlike: bool, target: float) -> Answered | None:
    """Return the rows that `review` drew at random, if the other scored rows do not stand for the file they came from.

    That shows where the model is right less often on the drawn rows, or where the unlabelled rows are unlike them all.
    """
    is_drawn = np.isin(answered.rows.keys, list(answered.rows.provenance.drawn))
    if not rows_needed(target) <= is_drawn.sum() < len(is_drawn):
        return None
    own, others = (np.array(calibration.evidence["correct"])[part] for part in (is_drawn, ~is_drawn))
    differs = is_beyond_chance(own.sum(), len(own), others.sum(), len(others), _DRAWN_RISK)
    return answered.where(is_drawn) if is_unlike or (differs and own.mean() < others.mean()) else None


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


def assess(fitted: Fitted, data: TrainingData, settings: ClassifierSettings, processes: Processes) -> Assessment:
    """Choose the model to ship, calibrate it in place, and score it on the test rows or, without any, out of fold."""
    if fitted.interrupted:
        text = "Training was stopped early. The model is neither calibrated nor scored."
        return Assessment(fitted, Scores({"metrics": {}}, {}, [Caution("interrupted", text)]))
    splits = data.splits
    rows = data.learnt.train
    task = task_of(rows.task)
    collapsed = []
    if fitted.is_fine_tuned:
        collapsed = _check_it_learnt(fitted.predictor(), rows.sample(_CHECKED_ROWS), processes)
    is_new = ~np.isin(rows.keys, data.seen)
    selected = out_of_fold = None
    if splits.cross_fitted and can_score(len(rows), len(rows.label_names)) and is_new.sum() >= FEWEST_SCORED:
        selected = select_model(fitted, data, is_new & rows.is_fair(), bool(collapsed), settings, processes)
        out_of_fold = OutOfFold(selected, data, is_new)
        fitted = selected.fitted
        collapsed = collapsed if fitted.is_fine_tuned else []

    announce("Calibrating and scoring.")
    embed = embedder(fitted, processes)
    novelty, other_logits = _add_open_set(fitted, data, selected, out_of_fold, embed, processes)
    goal = Goal(splits.label_names, settings.target_precision, parse_min_recall(settings.min_recall))
    predictor = fitted.predictor()
    answered, kept = None, None
    if out_of_fold and out_of_fold.is_scored.any():
        answered, kept = out_of_fold.scored(predictor, novelty, other_logits)
    # Other models' predictions say nothing of one that has not learnt its own rows.
    if out_of_fold and not collapsed and not len(splits.certifying):
        calibration = out_of_fold.calibration(answered, goal)
    else:
        read = partial(processes.shared, predictor.logits_and_novelty)
        calibration = calibrate_on_new_rows(predictor, splits.tuning, splits.certifying, goal, read)
    traffic = _traffic_of(data.unlabelled.texts, embed, novelty, calibration)
    drawn = []
    is_unlike = bool(traffic and traffic["unlike_share"])
    if out_of_fold and answered and calibration.evidence.get("out_of_fold"):
        if sample := _drawn_rows(answered, calibration, is_unlike, goal.target):
            answered, calibration = sample, out_of_fold.calibration(sample, goal)
            traffic = _traffic_of(data.unlabelled.texts, embed, novelty, calibration)
            drawn = [Caution("drawn_rows", _ONLY_DRAWN.format(len(sample.rows)))]
    if traffic and traffic["unlike_share"]:
        calibration = calibration.allowing_for(traffic["unlike_share"], goal.target)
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
    return Assessment(fitted, scores, len(answered.rows) if answered else 0, embeddings, None if collapsed else kept)
