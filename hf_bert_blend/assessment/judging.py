"""A model that has just been fitted, calibrated and then scored."""

from functools import partial

import numpy as np

from ..cautions import Caution
from ..data.splits import Splits, rows_for_validation
from ..errors import BertBlendError
from ..fitting.fitted import Fitted
from ..training.processes import Processes
from .assessing import Assessment, assess, collapse_cautions
from .calibrating import calibration_for
from .kept_rows import KEYWORD_ROWS


def calibrate_and_score(fitted: Fitted, splits: Splits, target: float, processes: Processes) -> Assessment:
    """The calibration goes into the model's config."""
    if fitted.interrupted:
        text = "Training was stopped early. The model is neither calibrated nor scored."
        return Assessment({"metrics": {}}, {}, [Caution("interrupted", text)])
    processes.say("Calibrating and scoring.")
    names, logits_of = splits.label_names, partial(processes.logits, fitted.predictor())
    fields, evidence = calibration_for(logits_of, names, splits.tuning, splits.certifying, target)
    fitted.model.config.update(fields)
    predictor = fitted.predictor()

    scored = splits.test if len(splits.test) else splits.train.sample(200)
    logits = processes.logits(predictor, scored.texts())
    if not np.isfinite(logits).all():
        raise BertBlendError("The trained model gives NaN, and was not saved. Try a lower --learning-rate.")
    if len(splits.test):
        found = processes.on_main(
            lambda: assess(predictor, scored, logits, splits.train.sample(KEYWORD_ROWS), evidence)
        )
    else:
        predicted, head = predictor.answers(logits).predicted, predictor.config["head"]
        text = "Too few rows to hold any out, so no label can be scored. Add rows, or give --test."
        collapsed = collapse_cautions(predictor.task, predicted, scored.targets(names), head)
        found = Assessment({"metrics": {}}, {}, [*collapsed, Caution("unscored", text)])
    found.results.setdefault("routing", fields["routing"])
    found.results["routing_evidence"] = evidence
    if predictor.task.routes and fields["temperature"] == 1:
        text = (
            "Too few rows to spare any for calibration: a score ranks answers, but is not the chance of being right. "
            f"Calibration and routing need {rows_for_validation(len(names)):,} rows beside the test rows, or a "
            "--validation file."
        )
        found.cautions.append(Caution("uncalibrated", text))
    return found
