"""What follows training: cross-validate, calibrate, fit the out-of-distribution detector, and score."""

from dataclasses import dataclass, field
from datetime import date
from functools import partial

import numpy as np

from ..cautions import Caution
from ..data.rows import LabelledRows
from ..data.splits import Splits, can_score, is_only_row_of_label
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..progress import announce
from ..recipe import current_recipe
from ..storage.kept_rows import KEPT_TRAINING_ROWS
from ..tasks import task_of
from ..training.fitted import Fitted
from ..training.processes import Processes
from ..training.settings import ClassifierSettings, FitSettings
from ..training.training_data import TrainingData
from . import out_of_distribution
from .calibration import Calibration, LabelledLogits, calibrate_on_new_rows, calibrate_out_of_fold
from .cross_validation import OutOfFoldLogits, RowLogits, out_of_fold_logits
from .label_issues import label_issues
from .learning_curve import extrapolate
from .out_of_distribution import OutOfDistributionDetector, allowing_for_fine_tuning, fit_detector
from .scoring import Answered, Scores, answered_by, collapse_cautions, score_answers

_CHECKED_ROWS = 200


@dataclass
class Assessment:
    scores: Scores
    scored_rows: int = 0
    detector: OutOfDistributionDetector | None = None
    # A folder keeps these with their rows' `text_key`, so that an export can be checked on them.
    out_of_fold: LabelledLogits | None = None
    out_of_fold_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


def _cross_validate(
    fitted: Fitted, data: TrainingData, settings: FitSettings, processes: Processes
) -> OutOfFoldLogits | None:
    """Out-of-fold logits, without any row that trained the encoder or a teacher earlier. None if too few are left."""
    splits = data.splits
    rows = splits.train
    is_new = ~np.isin(rows.keys, data.seen)
    if not (splits.cross_fitted and can_score(len(rows), len(rows.label_names)) and can_score(is_new.sum(), labels=0)):
        return None
    has_other_rows = bool(len(splits.test) and len(splits.certifying))
    found = out_of_fold_logits(fitted, rows, settings, processes, may_refit=not has_other_rows).only(is_new)
    return found if min(len(found.for_temperature.places), len(found.for_scores.places)) >= 2 else None


def _calibrate(
    fitted: Fitted, splits: Splits, out_of_fold: OutOfFoldLogits | None, target: float, processes: Processes
) -> Calibration:
    if out_of_fold and not len(splits.certifying):
        task = task_of(splits.train.task)
        scaling = out_of_fold.for_temperature.labelled(splits.train).scaling(task)
        return calibrate_out_of_fold(task, scaling, out_of_fold.for_routing.labelled(splits.train), target)
    logits_of = partial(processes.logits, fitted.predictor())
    return calibrate_on_new_rows(logits_of, splits.label_names, splits.tuning, splits.certifying, target)


def _check_it_learnt(predictor: Predictor, rows: LabelledRows, processes: Processes) -> list[Caution]:
    """Ask the shipped model about training rows that it should know: NaN is an error, and collapse a caution."""
    logits = processes.logits(predictor, rows.texts())
    if not np.isfinite(logits).all():
        raise BertBlendError("The trained model gives NaN, and was not saved. Try a lower --learning-rate.")
    predicted = predictor.answers(logits).predicted
    return collapse_cautions(predictor.task, predicted, rows.targets(predictor.labels), predictor.config["head"])


def _fit_detector(
    fitted: Fitted, rows: LabelledRows, processes: Processes
) -> tuple[OutOfDistributionDetector | None, np.ndarray]:
    """Fit the out-of-distribution detector. Also give the `text_key` of each training row that it would flag."""
    plan = fitted.plan
    embed = partial(processes.logits, fitted.predictor(), output="embeddings")
    if plan and not fitted.is_fine_tuned and fitted.model.config.num_hidden_layers == plan.shipped.layers.shape[1]:
        rows = plan.data.rows.select(plan.data.places)
        embeddings = plan.shipped.layers[:, -1, 1].numpy()  # the last layer's token mean, which the probe has read
    else:
        rows = (plan.data.rows if plan else rows).sample(out_of_distribution.MOST_ROWS)
        embeddings = embed(rows.texts())
    if len(rows) < out_of_distribution.FEWEST_ROWS:
        return None, rows.keys[:0]
    topics = task_of(rows.task).topics(rows.targets(rows.label_names))
    detector, is_novel = fit_detector(embeddings, topics, fitted.is_fine_tuned, rows.groups)
    if fitted.is_fine_tuned:
        detector = allowing_for_fine_tuning(detector, rows, embed)
    return detector, rows.keys[is_novel]


def _unscored(fitted: Fitted) -> Scores:
    cause = "It learnt from label names, so" if fitted.facts.get("from_names") else "With so few new rows,"
    caution = Caution("unscored", f"{cause} no label can be scored. Label more rows, or give --test.")
    return Scores({"metrics": {}, "date": date.today().isoformat()}, {}, [caution])


def assess(fitted: Fitted, data: TrainingData, settings: ClassifierSettings, processes: Processes) -> Assessment:
    """Calibrate `fitted`'s model in place, and score it on the test rows or, without any, out of fold."""
    if fitted.interrupted:
        text = "Training was stopped early. The model is neither calibrated nor scored."
        return Assessment(Scores({"metrics": {}}, {}, [Caution("interrupted", text)]))
    splits = data.splits
    rows = splits.train
    task = task_of(rows.task)
    config = fitted.model.config
    collapsed = []
    if fitted.is_fine_tuned:
        collapsed = _check_it_learnt(fitted.predictor(), rows.sample(_CHECKED_ROWS), processes)
    out_of_fold = _cross_validate(fitted, data, settings, processes)

    announce("Calibrating and scoring.")
    # Another model's predictions say nothing of one that has not learnt its own rows.
    trusted = None if collapsed else out_of_fold
    calibration = _calibrate(fitted, splits, trusted, settings.target_precision, processes)
    config.update(calibration.fields(config.to_dict()))
    detector, novel_keys = _fit_detector(fitted, rows, processes)
    config.novel_share = out_of_distribution.NOVEL_SHARE if detector else None
    predictor = fitted.predictor()
    predictor.novelty = detector

    def answered_out_of_fold(part: RowLogits) -> Answered:
        chosen = rows.select(part.places)
        return Answered(chosen, part.labelled(rows).calibrated_answers(task), np.isin(chosen.keys, novel_keys))

    if has_test := bool(len(splits.test)):
        read = processes.shared(predictor.logits_and_novelty, splits.test.texts())
        answered: Answered | None = answered_by(predictor, splits.test, read)
    else:
        answered = answered_out_of_fold(out_of_fold.for_scores) if out_of_fold else None
    scores = _unscored(fitted)
    if answered:
        sample = rows.sample(KEPT_TRAINING_ROWS)
        scores = processes.on_main(
            lambda: score_answers(predictor, answered, sample, calibration.evidence, not has_test)
        )
    results, examples, cautions = scores
    cautions.extend(caution for caution in collapsed if caution.kind not in dict(cautions))
    results.setdefault("routing", predictor.routing)
    results["routing_evidence"] = calibration.evidence

    if out_of_fold:
        learnable = answered_out_of_fold(out_of_fold.only(~is_only_row_of_label(rows)).for_label_issues)
        examples["suspects"], counts = label_issues(learnable.rows, learnable.answers, splits.label_names)
        results |= counts
        results["outlook"] = extrapolate(
            out_of_fold.learning_curve, results["routing"], calibration.evidence, len(rows)
        )
    elif answered and splits.test_is_held_out:
        examples["suspects"] = label_issues(answered.rows, answered.answers, splits.label_names)[0]
    if out_of_fold and out_of_fold.understates and not has_test:
        share = current_recipe().refit_share
        text = f"The scores are those of a copy trained on {share:.0%} of the rows, so the model is likely better."
        cautions.append(Caution("understated", f"{text} To score the model itself, give --test."))
    if task.routes and config.temperature == 1:
        text = "The model is not calibrated: a score ranks answers, but is not the chance of being right."
        cautions.append(Caution("uncalibrated", f"{text} `bert-blend calibrate` mends that, given new rows."))

    assessment = Assessment(scores, len(answered.rows) if answered else 0, detector)
    if trusted:
        assessment.out_of_fold = trusted.for_routing.labelled(rows)
        assessment.out_of_fold_keys = rows.keys[trusted.for_routing.places]
    return assessment
