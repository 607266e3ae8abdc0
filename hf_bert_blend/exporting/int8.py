"""An export quantized to int8: checked against its original, and given its own temperature, threshold and novelty."""

from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from ..base.records import ExportFacts, Results
from ..inference.bert_weights import has_plain_layers
from ..inference.calibrating import calibrate_on_new_rows
from ..inference.kept_rows import kept_out_of_fold, kept_training, seen_keys
from ..inference.predictor import NEVER_LEAVES, Predictor
from ..io.rows import LabelledRows
from ..io.splits import apart_from, split_validation
from ..io.storage.folder import CONFIG, NOVELTY, ONNX_WEIGHTS, write_json
from ..stats import out_of_distribution
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.out_of_distribution import fit_detector
from ..stats.selective_prediction import Goal, rows_needed
from .checks import ScoreChange, predictions_of, texts_and_targets
from .graph_files import divide_logits
from .lean_graph import write_lean_onnx
from .quantization import quantize

_RANGE_ROWS = 200
_NOISE_ROWS = 500
_NOISE_DRAWS = 10_000


def _tuning_and_certifying(
    original: Predictor, kept: list[LabelledRows], given: list[LabelledRows]
) -> tuple[LabelledRows, LabelledRows]:
    """From the given rows or from the folder's own, whichever has more that the model has not seen."""
    fresh = [apart_from(rows, seen_keys(original.folder)) for rows in given]
    if fresh and len(fresh[0]) >= sum(map(len, kept)):
        return split_validation(fresh[0])
    return kept[0], kept[1] if len(kept) > 1 else kept[0].select([])


def quantization_error(original: Predictor, exported: Predictor, rows: LabelledRows) -> tuple[float, np.ndarray]:
    """The factor by which quantization scales the logits, and the [some rows, labels] of noise that is left."""
    texts = rows.sample(_NOISE_ROWS).texts()
    exact = original.logits(texts)
    quantized = exported.logits(texts)
    factor = max(float((exact * quantized).sum() / (exact**2).sum()), 0.1) if original.task.routes else 1.0
    return factor, quantized / factor - exact


def _estimated(
    original: Predictor, exported: Predictor, out_of_fold: LabelledLogits, rows: LabelledRows, goal: Goal
) -> tuple[Calibration, ScoreChange]:
    """Add to the out-of-fold logits the noise that quantization adds to those of the training `rows`.

    The training rows themselves would hide a loss, as a model answers them by a wide margin.
    """
    task = original.task
    factor, noise = quantization_error(original, exported, rows)
    temperature, thresholds = out_of_fold.scaling(task)
    count = len(out_of_fold.logits)
    draws = np.arange(max(_NOISE_DRAWS, count)) % count
    before = out_of_fold.logits[draws] / temperature
    after = before + np.random.default_rng(0).choice(noise, len(draws))
    predictions = [task.answers(side, thresholds).predicted for side in (before, after)]
    change = ScoreChange.of(task, predictions[0], predictions[1], out_of_fold.targets[draws])._replace(rows=count)
    noisy = out_of_fold._replace(logits=after[:count])
    scaling = Scaling(factor * noisy.scaling(task).temperature)
    return Calibration.assemble(task, scaling, noisy.calibrated_answers(task), noisy, goal, certifies=False), change


def usable_out_of_fold(original: Predictor) -> LabelledLogits | None:
    """The logits that the folder keeps, with its training rows. Further training clears `routing`, and voids them."""
    is_current = bool(original.routing) or not original.task.routes
    arrays = kept_out_of_fold(original.folder)
    return LabelledLogits(**arrays) if is_current and arrays and kept_training(original) is not None else None


def quantize_on(original: Predictor, path: Path, rows: LabelledRows) -> None:
    """Quantize the graph at `path` in place, with activation ranges that are measured on a sample of `rows`."""
    batches = (make() for make in original.encoder.batches(rows.sample(_RANGE_ROWS).texts(), 256)[0])
    factor = NEVER_LEAVES if has_plain_layers(original.config) else 1
    quantize(path, (batch | {"attention_mask": batch["attention_mask"] * factor} for batch in batches))


def refit_detector(original: Predictor, exported: Predictor, folder: Path) -> None:
    """Quantization moves every embedding a little."""
    trained = kept_training(original)
    some = trained and trained.sample(out_of_distribution.MOST_ROWS)
    if exported.novelty and some and len(some) >= out_of_distribution.FEWEST_ROWS:
        topics = original.task.topics(some.targets(original.labels))
        is_fine_tuned = bool(original.results().get("settings", {}).get("steps"))
        embeddings = exported.logits(some.texts(), "embeddings", is_whole=True)
        detector, _ = fit_detector(embeddings, topics, is_fine_tuned, some.groups)
        detector._replace(leeway=exported.novelty.leeway).save(folder / NOVELTY)


def store_calibration(exported: Predictor, folder: Path, calibration: Calibration, results: Results) -> None:
    """Put it into the graph and the config in `folder`, and into `results`."""
    divide_logits(folder / ONNX_WEIGHTS, calibration.scaling.temperature)
    config = exported.config
    config |= calibration.fields(config)
    write_json(folder / CONFIG, config)
    results.pop("routing_table", None)
    results.pop("calibration", None)
    results |= {"routing": calibration.routing, "routing_evidence": calibration.evidence}
    change = "early exits" if config["export"].get("exits") else "int8"
    results["cautions"].append(f"The test scores are those of the original, before {change}.")
    results.get("caution_kinds", []).append("int8")


def quantize_export(
    original: Predictor,
    model: PreTrainedModel,
    folder: Path,
    kept: list[LabelledRows],
    given: list[LabelledRows],
    results: Results,
) -> None:
    """Quantize the export in `folder`, and bring `results` up to date."""
    parts = _tuning_and_certifying(original, kept, given) if given or kept else None
    # The training sample has the widest range to measure the scales on, where the folder keeps one.
    sample = kept_training(original) or (parts and parts[0]) or (given or kept)[0]
    if has_plain_layers(original.config):
        write_lean_onnx(model, original, folder / ONNX_WEIGHTS, quantizes=True)
    quantize_on(original, folder / ONNX_WEIGHTS, sample)
    exported = Predictor.from_pretrained(folder)
    goal = Goal.of(original.labels, original.routing)

    fix = "Export without --int8."
    if parts:
        texts, targets = texts_and_targets(given or kept, original.labels)
        before, after = (predictions_of(original, side.logits(texts)) for side in (original, exported))
        results["export"] |= ScoreChange.of(original.task, before, after, targets).checked("int8", fix)
        calibration = calibrate_on_new_rows(exported.logits, *parts, goal)
    can_certify = parts and len(parts[1]) >= rows_needed(goal.target)
    if not can_certify and (out_of_fold := usable_out_of_fold(original)):
        calibration, change = _estimated(original, exported, out_of_fold, sample, goal)
        if not parts:
            results["export"] |= change.checked("int8", fix) | ExportFacts(estimated=True)
    refit_detector(original, exported, folder)
    store_calibration(exported, folder, calibration, results)
