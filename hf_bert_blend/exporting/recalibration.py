"""An export that is not exact gets its own temperature, label thresholds and routing threshold."""

from pathlib import Path

import numpy as np

from ..base.records import Evidence, Results, Routing
from ..inference.calibrating import labelled_logits, scaling_on
from ..inference.kept_rows import keep_rows, seen_keys
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.splits import known_only
from ..io.storage.folder import CONFIG, ONNX_WEIGHTS, read_json, write_json
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.selective_prediction import Goal, Judged
from .graph_files import divide_logits


def with_known_labels(labels: list[str], rows: LabelledRows, logits: np.ndarray) -> tuple[np.ndarray, LabelledLogits]:
    """Flag the rows that have only the model's `labels`, and return their logits too. Only they can fit a scaling."""
    known = known_only(rows, labels)
    is_known = np.isin(rows.places, known.places)
    return is_known, labelled_logits(logits[is_known], known, labels)


def estimate_calibration(
    exported: Predictor, folder: Path, rows: LabelledRows, logits: np.ndarray, novelty: np.ndarray
) -> tuple[Calibration, Judged]:
    """Fit the scaling and the threshold to the same rows, and return their calibrated answers too.

    The threshold is therefore an estimate. `folder` lists the rows as seen, so that `calibrate` certifies on others.
    """
    task = exported.task
    keep_rows(folder, np.union1d(seen_keys(folder), rows.keys))
    keeps_scale = exported.exits and task.takes_several  # those exits measure margins from the present thresholds
    scaling = Scaling() if keeps_scale else scaling_on(exported, rows, logits)
    is_overlong = exported.truncation(rows.texts())[1]
    judged = exported.rescaled(scaling).judge(logits / scaling.temperature, novelty, is_overlong)
    if task.takes_several and not keeps_scale:  # each half takes the other's label thresholds
        is_known, known = with_known_labels(exported.labels, rows, logits)
        _, judged.answers.predicted[is_known], judged.answers.confidence[is_known] = known.calibrated_answers(task)
    labelled = labelled_logits(logits, rows, exported.labels)
    goal = Goal.of(exported.labels, exported.routing)
    return Calibration.assemble(task, scaling, judged, labelled, goal, None), judged


def _routed_share(routing: Routing, evidence: Evidence) -> float:
    return float(np.mean(np.array(evidence["confidence"] or [0.0]) >= (routing["threshold"] or np.inf)))


def store_calibration(original: Predictor, folder: Path, calibration: Calibration, results: Results) -> None:
    """Put a calibration into the graph and the config of the export in `folder`, and into `results`.

    Its threshold allows for unlike texts as the original's does.
    """
    if original.routing and (unlike := original.routing.get("unlike_share")):
        calibration = calibration.allowing_for(unlike, original.routing["target_precision"])
    divide_logits(folder / ONNX_WEIGHTS, calibration.scaling.temperature)
    config = read_json(folder / CONFIG)
    write_json(folder / CONFIG, config | calibration.fields(config))
    results.pop("routing_table", None)
    results.pop("calibration", None)
    results |= {"routing": calibration.routing, "routing_evidence": calibration.evidence}
    if original.routing and calibration.routing:
        results["export"]["routed"] = [
            _routed_share(original.routing, original.evidence()),
            _routed_share(calibration.routing, calibration.evidence),
        ]
