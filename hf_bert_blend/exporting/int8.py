"""An export rounded to int8: checked against its original, and given its own temperature, threshold and novelty."""

from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from ..assessment.calibrating import calibration_for
from ..assessment.cross_fitted import Outcomes
from ..assessment.kept_rows import kept_outcomes, kept_training, seen_keys
from ..data.rows import LabelledRows
from ..data.splits import apart_from, known_only, split_validation
from ..inference.bert_weights import has_plain_layers
from ..inference.predictor import NEVER_LEAVES, Predictor
from ..records import Calibrated, Evidence, ExportFacts, Results
from ..scoring import novelty
from ..scoring.routing import DEFAULT_TARGET, routing_for, rows_needed
from ..storage.folder import CONFIG, NOVELTY, ONNX_WEIGHTS, write_json
from .checks import check_loss, checked_loss
from .lean_graph import write_lean_onnx
from .onnx_graph import divide_logits
from .quantise import quantise

_RANGE_ROWS, _NOISE_ROWS, _TRIALS = 200, 500, 10_000


def _tuning_and_certifying(
    original: Predictor, kept: list[LabelledRows], given: list[LabelledRows]
) -> tuple[LabelledRows, LabelledRows]:
    """From the given rows or from the folder's own, whichever has more that the model has not seen."""
    fresh = [apart_from(rows, seen_keys(original.folder)) for rows in given]
    if fresh and len(fresh[0]) >= sum(map(len, kept)):
        return split_validation(fresh[0])
    return kept[0], kept[1] if len(kept) > 1 else kept[0].select([])


def rounding_of(original: Predictor, exported: Predictor, rows: LabelledRows) -> tuple[float, np.ndarray]:
    """What it multiplies the logits by, and what it then adds to those of some of the rows."""
    exact, rounded = (side.logits(rows.sample(_NOISE_ROWS).texts()) for side in (original, exported))
    slope = max(float((exact * rounded).sum() / (exact**2).sum()), 0.1) if original.task.routes else 1.0
    return slope, rounded / slope - exact


def _estimated(
    original: Predictor, exported: Predictor, outcomes: Outcomes, rows: LabelledRows, target: float
) -> tuple[Calibrated, Evidence, list[float]]:
    """What rounding does to the training rows' logits, done to the out-of-fold ones. Also their score before and after.

    The training rows themselves would hide a loss, as a model answers them by a wide margin.
    """
    task, (slope, noise) = original.task, rounding_of(original, exported, rows)
    temperature, thresholds = outcomes.fitted(task)
    trials = np.arange(max(_TRIALS, len(outcomes.logits))) % len(outcomes.logits)
    before = outcomes.logits[trials] / temperature
    after = before + np.random.default_rng(0).choice(noise, len(trials))
    scores = [
        task.metrics(task.answers(side, thresholds).predicted, outcomes.targets[trials])[task.headline]
        for side in (before, after)
    ]
    if not task.routes:
        return (
            Calibrated(temperature=1.0, label_thresholds=None, routing=None),
            Evidence(confidence=[], correct=[]),
            scores,
        )
    noisy = Outcomes(after[: len(outcomes.logits)], outcomes.targets)
    temperature, evidence = slope * noisy.fitted(task)[0], noisy.evidence(task)
    return (
        Calibrated(temperature=temperature, label_thresholds=None, routing=routing_for(evidence, target)),
        evidence,
        scores,
    )


def can_estimate(original: Predictor) -> bool:
    """Further training clears `routing`, and voids the out-of-fold predictions."""
    is_current = bool(original.routing) or not original.task.routes
    return is_current and kept_outcomes(original.folder) is not None and kept_training(original) is not None


def quantise_on(original: Predictor, path: Path, rows: LabelledRows) -> None:
    batches = (make() for make in original.encoder.batches(rows.sample(_RANGE_ROWS).texts(), 256)[0])
    factor = NEVER_LEAVES if has_plain_layers(original.config) else 1
    quantise(path, (batch | {"attention_mask": batch["attention_mask"] * factor} for batch in batches))


def refit_novelty(original: Predictor, exported: Predictor, folder: Path) -> None:
    """Rounding moves every embedding a little."""
    trained = kept_training(original)
    if exported.novelty and trained and len(some := trained.sample(novelty.MOST_ROWS)) >= novelty.FEWEST_ROWS:
        groups = original.task.groups(some.targets(original.labels))
        is_fine_tuned = bool(original.results().get("settings", {}).get("steps"))
        measure, _ = novelty.fit_novelty(exported.whole(some.texts(), "embeddings"), groups, is_fine_tuned)
        measure._replace(leeway=exported.novelty.leeway).save(folder / NOVELTY)


def store_calibration(
    exported: Predictor, folder: Path, fields: Calibrated, evidence: Evidence, results: Results
) -> None:
    divide_logits(folder / ONNX_WEIGHTS, fields["temperature"])
    config = exported.config
    config |= {"routing": fields["routing"], "temperature": fields["temperature"] * config.get("temperature", 1)}
    config["label_thresholds"] = fields["label_thresholds"] or config.get("label_thresholds")  # None with too few rows
    write_json(folder / CONFIG, config)
    results.pop("routing_table", None)
    results.pop("calibration", None)
    results |= {"routing": fields["routing"], "routing_evidence": evidence}
    change = "early exits" if config["export"].get("exits") else "int8"
    results["cautions"].append(f"The test scores are those of the original, before {change}.")
    results.get("caution_kinds", []).append("int8")


def round_to_int8(
    original: Predictor,
    model: PreTrainedModel,
    folder: Path,
    kept: list[LabelledRows],
    given: list[LabelledRows],
    results: Results,
) -> None:
    """Quantise the export in `folder`, and bring `results` up to date."""
    parts = _tuning_and_certifying(original, kept, given) if given or kept else None
    # The training sample has the widest range to measure the scales on, where the folder keeps one.
    sample = kept_training(original) or (parts and parts[0]) or (given or kept)[0]
    if has_plain_layers(original.config):
        write_lean_onnx(model, original, folder / ONNX_WEIGHTS, rounds=True)
    quantise_on(original, folder / ONNX_WEIGHTS, sample)
    exported = Predictor.from_pretrained(folder)
    target = original.routing["target_precision"] if original.routing else DEFAULT_TARGET

    if parts:
        results["export"] |= check_loss(original, exported, given or kept)
        tuning = known_only(parts[0], original.labels)
        fields, evidence = calibration_for(exported.logits, original.labels, tuning, parts[1], target)
    outcomes = kept_outcomes(original.folder) if can_estimate(original) else None
    if outcomes and not (parts and len(parts[1]) >= rows_needed(target)):
        fields, evidence, (before, after) = _estimated(original, exported, Outcomes(*outcomes), sample, target)
        if not parts:
            facts = checked_loss(original.task, before, after, len(outcomes[0]))
            results["export"] |= facts | ExportFacts(estimated=True)
    refit_novelty(original, exported, folder)
    store_calibration(exported, folder, fields, evidence, results)
