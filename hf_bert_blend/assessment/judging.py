"""A model that has just been fitted, calibrated and then scored."""

from dataclasses import dataclass, field
from datetime import date
from functools import partial

import numpy as np

from ..cautions import Caution
from ..data.rows import LabelledRows
from ..data.splits import Splits, are_alone, can_judge
from ..errors import BertBlendError
from ..fitting.fitted import Fitted
from ..fitting.out_of_fold import REHEARSED_SHARE, HeldOut, Part, held_out
from ..inference.predictor import Predictor
from ..records import Evidence
from ..scoring.novelty import NOVEL_SHARE, Novelty
from ..settings.learning import TrainSettings
from ..tasks import task_of
from ..training.processes import Processes
from .assessing import Answered, Assessment, answered_by, assess, collapse_cautions
from .calibrating import calibration_for
from .cross_fitted import Outcomes, estimated_calibration, label_doubts, outlook
from .kept_rows import KEYWORD_ROWS
from .usual_texts import novelty_of

_CHECKED_ROWS = 200


@dataclass
class Judgement:
    assessment: Assessment
    novelty: Novelty | None = None
    outcomes: Outcomes | None = None
    scored_rows: int = 0
    outcome_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


def _held_out(
    fitted: Fitted, splits: Splits, seen: np.ndarray, settings: TrainSettings, processes: Processes
) -> HeldOut | None:
    """Without the rows that the encoder, or a teacher, was trained on earlier."""
    rows, is_fresh = splits.train, ~np.isin(splits.train.keys, seen)
    if not splits.cross_fitted or not can_judge(len(rows), len(rows.label_names)) or not can_judge(is_fresh.sum(), 0):
        return None
    held = held_out(fitted, rows, settings, processes, rehearses=not (len(splits.test) and len(splits.certifying)))
    parts = [part.where(is_fresh[part.places]) for part in held if isinstance(part, Part)]
    if min(len(part.places) for part in parts) < 2:
        return None
    raw, scored, routed, every = parts
    return held._replace(raw=raw, scored=scored, routed=routed, every=every)


def _calibrate(fitted: Fitted, splits: Splits, held: HeldOut | None, target: float, processes: Processes) -> Evidence:
    if held and not len(splits.certifying):
        raw, routed = (Outcomes.of(part, splits.train) for part in (held.raw, held.routed))
        fields, evidence = estimated_calibration(task_of(splits.train.task), raw, routed, target)
    else:
        logits_of = partial(processes.logits, fitted.predictor())
        fields, evidence = calibration_for(logits_of, splits.label_names, splits.tuning, splits.certifying, target)
    fitted.model.config.update(fields)
    return evidence


def _collapse(predictor: Predictor, rows: LabelledRows, processes: Processes) -> list[Caution]:
    """The shipped model itself, on rows that it should know."""
    logits = processes.logits(predictor, rows.texts())
    if not np.isfinite(logits).all():
        raise BertBlendError("The trained model gives NaN, and was not saved. Try a lower --learning-rate.")
    predicted, targets = predictor.answers(logits).predicted, rows.targets(predictor.labels)
    return collapse_cautions(predictor.task, predicted, targets, predictor.config["head"])


def judge(fitted: Fitted, splits: Splits, seen: np.ndarray, settings: TrainSettings, processes: Processes) -> Judgement:
    """The calibration goes into the model's config. `seen` holds the keys of rows that nothing may be judged on."""
    if fitted.interrupted:
        text = "Training was stopped early. The model is neither calibrated nor scored."
        return Judgement(Assessment({"metrics": {}}, {}, [Caution("interrupted", text)]))
    rows, task, names = splits.train, task_of(splits.train.task), splits.label_names
    collapsed = _collapse(fitted.predictor(), rows.sample(_CHECKED_ROWS), processes) if fitted.recipe["steps"] else []
    held = _held_out(fitted, splits, seen, settings, processes)
    processes.say("Calibrating and scoring.")
    # Another run's predictions say nothing of a model that has not learnt its own rows.
    evidence = _calibrate(fitted, splits, None if collapsed else held, settings.target_precision, processes)
    measure, novel_keys = novelty_of(fitted, rows, processes)
    fitted.model.config.novel_share = NOVEL_SHARE if measure else None
    predictor = fitted.predictor()
    predictor.novelty = measure

    def out_of_fold(part: Part) -> Answered:
        chosen = rows.select(part.places)
        return Answered(chosen, Outcomes.of(part, rows).answers(task), np.isin(chosen.keys, novel_keys))

    answered = out_of_fold(held.scored) if held and not len(splits.test) else None
    if len(splits.test):
        answered = answered_by(
            predictor, splits.test, processes.shared(predictor.logits_and_novelty, splits.test.texts())
        )
    if answered:
        sample = rows.sample(KEYWORD_ROWS)
        found = processes.on_main(lambda: assess(predictor, answered, sample, evidence, not len(splits.test)))
    else:
        cause = "It learnt from label names, so" if fitted.facts.get("from_names") else "With so few new rows,"
        text = f"{cause} no label can be scored. Label more rows, or give --test."
        found = Assessment({"metrics": {}, "date": date.today().isoformat()}, {}, [Caution("unscored", text)])
    found.cautions.extend(caution for caution in collapsed if caution.kind not in dict(found.cautions))
    results = found.results
    results.setdefault("routing", predictor.routing)
    results["routing_evidence"] = evidence
    if not held and answered and splits.test_is_held_out:
        found.examples["suspects"] = label_doubts(*answered[:2], names)[0]
    if held:
        learnable = held.every.where(~are_alone(rows)[held.every.places])
        found.examples["suspects"], doubts = label_doubts(*out_of_fold(learnable)[:2], names)
        results |= doubts | {"outlook": outlook(held.curve, results, evidence, len(rows))}
    if held and held.understates and not len(splits.test):
        text = (
            f"The scores are those of a rehearsal on {REHEARSED_SHARE:.0%} of the rows, so the model is likely better."
        )
        found.cautions.append(Caution("understated", f"{text} To score the model itself, give --test."))
    if task.routes and predictor.config["temperature"] == 1:
        text = "The model is not calibrated: a score ranks answers, but is not the chance of being right."
        found.cautions.append(Caution("uncalibrated", f"{text} `bert-blend calibrate` mends that, given new rows."))
    outcomes = Outcomes.of(held.routed, rows) if held and not collapsed else None
    keys = rows.keys[held.routed.places if held else []]
    return Judgement(found, measure, outcomes, len(answered.rows) if answered else 0, keys)
