"""What follows training: choose the model to ship, calibrate, fit the out-of-distribution detector, and score."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import pairwise

import numpy as np

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.tasks import Answers, task_of
from ..base.texts import Text
from ..inference.calibrating import calibrate_on_new_rows, labelled_logits
from ..inference.kept_rows import KEPT_TRAINING_ROWS
from ..inference.label_issues import label_issues
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, Scores, answered_by, collapse_cautions, rows_to_score, score_answers
from ..io.min_recall import parse_min_recall
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, can_score, fewest_to_score, is_only_row_of_label
from ..stats import out_of_distribution
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.learning_curve import extrapolate
from ..stats.out_of_distribution import OutOfDistributionDetector, fit_detector, standardised
from ..stats.selective_prediction import Goal
from .augmentation import spliced
from .encoding import KEPT_TEXTS
from .fitted import Fitted
from .machine_label_scores import judge_machine_labels
from .model_selection import Selected, select_model
from .processes import Processes
from .settings import ClassifierSettings
from .training_data import TrainingData

_CHECKED_ROWS = 200


@dataclass
class Assessment:
    fitted: Fitted  # the model to ship, which may be the frozen form of the one that was trained
    scores: Scores
    scored_rows: int = 0
    embeddings: dict[str, np.ndarray] | None = None  # of the detector's rows, with their `keys`
    # A folder keeps these with their rows' `text_key`, so that an export can be checked on them.
    out_of_fold: LabelledLogits | None = None
    out_of_fold_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


class _OutOfFold:
    """The one answer that each training row has. Every figure, table and file is drawn from these."""

    def __init__(self, selected: Selected, rows: LabelledRows, is_new: np.ndarray) -> None:
        """Calibrate the logits. `is_new` flags the rows that did not train the encoder or a teacher earlier."""
        task = task_of(rows.task)
        self.rows = rows
        self.logits = labelled_logits(selected.logits, rows, rows.label_names)
        self.is_scored = selected.is_scored
        # A temperature hardly depends on how the rows were picked, so any are better than none.
        scales = self.is_scored if self.is_scored.any() else is_new & selected.is_representative
        self.scaling = self.logits.where(scales).scaling(task) if scales.any() else Scaling()
        self.answers = self.logits.calibrated_answers(task, scales if scales.any() else None)
        if (others := ~selected.is_representative).any():  # another model's logits have a scale of their own
            for whole, own in zip(self.answers, self.logits.where(others).calibrated_answers(task), strict=True):
                whole[others] = own

    def answered(self, kept: np.ndarray, unusual_keys: np.ndarray) -> Answered:
        rows = self.rows.select(np.flatnonzero(kept))
        return Answered(rows, Answers(*(part[kept] for part in self.answers)), np.isin(rows.keys, unusual_keys))

    def calibration(self, goal: Goal, unusual_keys: np.ndarray) -> Calibration:
        task = task_of(self.rows.task)
        _, answers, is_unusual = self.answered(self.is_scored, unusual_keys)
        answers.confidence[is_unusual] = 0  # they are never routed, so they say nothing of a threshold
        scored = self.logits.where(self.is_scored)
        return Calibration.assemble(task, self.scaling, answers, scored, goal, certifies=False)


def _check_it_learnt(predictor: Predictor, rows: LabelledRows, processes: Processes) -> list[Caution]:
    """Ask the shipped model about training rows that it should know: NaN is an error, and collapse a caution."""
    logits = processes.logits(predictor, rows.texts())
    if not np.isfinite(logits).all():
        raise BertBlendError("The trained model gives NaN, and was not saved. Try a lower --learning-rate.")
    predicted = predictor.answers(logits).predicted
    return collapse_cautions(predictor.task, predicted, rows.targets(predictor.labels), predictor.config["head"])


_SPLICED_ROWS = 300


def allowing_for_fine_tuning(
    detector: OutOfDistributionDetector, rows: LabelledRows, embed: Callable[[Sequence[Text]], np.ndarray]
) -> OutOfDistributionDetector:
    """Widen the detector by spliced texts, which scatter as new ones will. The model has memorised its own `rows`."""
    texts = rows.sample(_SPLICED_ROWS).texts()
    random.Random(0).shuffle(texts)
    return detector.allowing(embed([spliced(*both) for both in pairwise(texts)]))


def _fit_detector(
    fitted: Fitted, processes: Processes
) -> tuple[OutOfDistributionDetector | None, np.ndarray, dict[str, np.ndarray] | None]:
    """Return the out-of-distribution detector, the keys of the rows that it would flag, and the embeddings it read."""
    features, frozen, *_ = fitted.made_from()
    layers = features.encoder(frozen.source).layers[: out_of_distribution.MOST_ROWS]
    embed = partial(processes.logits, fitted.predictor(), output="embeddings")
    if not fitted.is_fine_tuned and fitted.model.config.num_hidden_layers == layers.shape[1]:
        rows = features.data.rows.select(features.data.places[: len(layers)])
        embeddings = layers[:, -1, 1].numpy()  # the last layer's token mean, which the probe has read
    else:
        rows = features.data.rows.sample(out_of_distribution.MOST_ROWS)
        embeddings = embed(rows.texts())
    if len(rows) < out_of_distribution.FEWEST_ROWS:
        return None, rows.keys[:0], None
    topics = task_of(rows.task).topics(rows.targets(rows.label_names))
    detector, is_novel = fit_detector(embeddings, topics, fitted.is_fine_tuned, rows.groups)
    if fitted.is_fine_tuned:
        detector = allowing_for_fine_tuning(detector, rows, embed)
    return detector, rows.keys[is_novel], {"keys": rows.keys, "embeddings": standardised(embeddings).astype(np.float16)}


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
    elif selected.is_refit:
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
    rows = splits.train
    task = task_of(rows.task)
    collapsed = []
    if fitted.is_fine_tuned:
        collapsed = _check_it_learnt(fitted.predictor(), rows.sample(_CHECKED_ROWS), processes)
    is_new = ~np.isin(rows.keys, data.seen)
    selected = out_of_fold = None
    if splits.cross_fitted and can_score(len(rows), len(rows.label_names)) and is_new.sum() >= FEWEST_SCORED:
        selected = select_model(fitted, data, is_new & rows.is_fair(), bool(collapsed), settings, processes)
        out_of_fold = _OutOfFold(selected, rows, is_new)
        fitted = selected.fitted
        collapsed = collapsed if fitted.is_fine_tuned else []

    announce("Calibrating and scoring.")
    detector, unusual_keys, embeddings = _fit_detector(fitted, processes)
    if out_of_fold:
        unusual_keys = np.union1d(unusual_keys, rows.keys[fitted.predictor().truncation(rows.texts())[1]])
    goal = Goal(splits.label_names, settings.target_precision, parse_min_recall(settings.min_recall))
    # Other models' predictions say nothing of one that has not learnt its own rows.
    trusted = None if collapsed else out_of_fold
    if trusted and not len(splits.certifying):
        calibration = trusted.calibration(goal, unusual_keys)
    else:
        logits_of = partial(processes.logits, fitted.predictor())
        calibration = calibrate_on_new_rows(logits_of, splits.tuning, splits.certifying, goal)
    config = fitted.model.config
    config.update(calibration.fields(config.to_dict()))
    if detector:
        config.novel_share = out_of_distribution.NOVEL_SHARE
        fitted.model.keep_novelty(detector._asdict())
    predictor = fitted.predictor()

    answered = None
    if has_test := bool(len(splits.test)):
        test, cautions = rows_to_score(splits.test)
        answered = answered_by(predictor, test, processes.shared(predictor.logits_and_novelty, test.texts()))
    else:
        cautions = _method_cautions(fitted, rows, selected)
        if out_of_fold and out_of_fold.is_scored.any():
            answered = out_of_fold.answered(out_of_fold.is_scored, unusual_keys)
    scores = _unscored(fitted, rows)
    if answered:
        sample = rows.sample(KEPT_TRAINING_ROWS)
        scores = processes.on_main(
            lambda: score_answers(predictor, answered, sample, calibration.evidence, not has_test)
        )
    results, examples, _ = scores
    scores.cautions.extend(cautions + [caution for caution in collapsed if caution.kind not in dict(scores.cautions)])
    results.setdefault("routing", predictor.routing)
    results["routing_evidence"] = calibration.evidence
    if data.machine:
        results["machine_labels"] = judge_machine_labels(data.machine, fitted.made_from(), answered)

    if selected and out_of_fold:
        results |= selected.results
        scores.cautions.extend(selected.cautions)
        learnable = out_of_fold.answered(is_new & ~is_only_row_of_label(rows), unusual_keys)
        examples["suspects"], counts = label_issues(learnable.rows, learnable.answers, splits.label_names)
        results |= counts
        if selected.learning_curve and out_of_fold.is_scored.any():
            results["outlook"] = extrapolate(selected.learning_curve, results["routing"], calibration.evidence)
    elif answered and splits.test_is_held_out:
        examples["suspects"], counts = label_issues(answered.rows, answered.answers, splits.label_names)
        results |= counts
    if task.routes and config.temperature == 1:
        text = "The model is not calibrated: a score ranks answers, but is not the chance of being right."
        scores.cautions.append(Caution("uncalibrated", f"{text} The calibrate command mends that, given new rows."))

    assessment = Assessment(fitted, scores, len(answered.rows) if answered else 0, embeddings)
    if trusted and trusted.is_scored.any():
        assessment.out_of_fold = trusted.logits.where(trusted.is_scored)
        assessment.out_of_fold_keys = rows.keys[trusted.is_scored]
    return assessment
