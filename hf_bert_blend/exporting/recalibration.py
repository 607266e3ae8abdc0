"""An export that is not exact gets its own temperature, label thresholds and routing threshold."""

from pathlib import Path

import numpy as np

from ..base.records import Evidence, Results, Routing
from ..base.tasks import Answers
from ..inference.calibrating import labelled_logits
from ..inference.kept_rows import keep_rows, seen_keys
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.splits import known_only
from ..io.storage.folder import CONFIG, ONNX_WEIGHTS, read_json, write_json
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.selective_prediction import Goal
from .graph_files import divide_logits


def with_known_labels(labels: list[str], rows: LabelledRows, logits: np.ndarray) -> tuple[np.ndarray, LabelledLogits]:
    """Flag the rows that have only the model's `labels`, and return their logits too. Only they can fit a scaling."""
    known = known_only(rows, labels)
    is_known = np.isin(rows.places, known.places)
    return is_known, labelled_logits(logits[is_known], known, labels)


def estimate_calibration(
    exported: Predictor, folder: Path, rows: LabelledRows, logits: np.ndarray, is_unusual: np.ndarray | bool = False
) -> tuple[Calibration, Answers]:
    """Fit the scaling and the threshold to the same rows, and return their calibrated answers too.

    The threshold is therefore an estimate. `folder` lists the rows as seen, so that `calibrate` certifies on others.
    A row that `is_unusual` is never routed, so it says nothing of a threshold.
    """
    task = exported.task
    keep_rows(folder, np.union1d(seen_keys(folder), rows.keys))
    scaling = Scaling()
    answers = exported.answers(logits)
    if not (exported.exits and task.takes_several):  # those exits measure their margins from the present thresholds
        is_known, known = with_known_labels(exported.labels, rows, logits)
        scaling = known.scaling(task)
        answers = task.answers(logits / scaling.temperature, scaling.label_thresholds)
        _, answers.predicted[is_known], answers.confidence[is_known] = known.calibrated_answers(task)
    labelled = labelled_logits(logits, rows, exported.labels)
    goal = Goal.of(exported.labels, exported.routing)
    routable = answers._replace(confidence=np.where(is_unusual, 0, answers.confidence))
    return Calibration.assemble(task, scaling, routable, labelled, goal, certifies=False), answers


def _routed_share(routing: Routing, evidence: Evidence) -> float:
    return float(np.mean(np.array(evidence["confidence"] or [0.0]) >= (routing["threshold"] or np.inf)))


def store_calibration(original: Predictor, folder: Path, calibration: Calibration, results: Results) -> None:
    """Put a calibration into the graph and the config of the export in `folder`, and into `results`."""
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
