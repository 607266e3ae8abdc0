"""An export rounded to int8: checked against its original, and given its own temperature, threshold and novelty."""

from pathlib import Path

import numpy as np

from ..assessment.calibrating import calibration_for
from ..assessment.cross_fitted import Outcomes
from ..assessment.kept_rows import kept_outcomes, kept_training, seen_keys
from ..data.rows import LabelledRows, Text
from ..data.splits import apart_from, known_only, split_validation
from ..inference.predictor import Predictor
from ..records import Calibrated, Evidence, ExportFacts, Results
from ..scoring import novelty
from ..scoring.routing import DEFAULT_TARGET, routing_for, rows_needed
from ..storage.folder import CONFIG, NOVELTY, ONNX_WEIGHTS, write_json
from .checks import check_loss, checked_loss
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


def _estimated(
    original: Predictor, exported: Predictor, outcomes: Outcomes, texts: list[Text], target: float
) -> tuple[Calibrated, Evidence, list[float]]:
    """What rounding does to the training rows' logits, done to the out-of-fold ones. Also their score before and after.

    The training rows themselves would hide a loss, as a model answers them by a wide margin.
    """
    task, exact, rounded = original.task, original.logits(texts), exported.logits(texts)
    slope = max(float((exact * rounded).sum() / (exact**2).sum()), 0.1) if task.routes else 1.0
    temperature, thresholds = outcomes.fitted(task)
    trials = np.arange(max(_TRIALS, len(outcomes.logits))) % len(outcomes.logits)
    before = outcomes.logits[trials] / temperature
    after = before + np.random.default_rng(0).choice(rounded / slope - exact, len(trials))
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


def round_to_int8(
    original: Predictor, folder: Path, kept: list[LabelledRows], given: list[LabelledRows], results: Results
) -> None:
    """Quantise the export in `folder`, and bring `results` up to date."""
    trained, task = kept_training(original), original.task
    parts = _tuning_and_certifying(original, kept, given) if given or kept else None
    # The training sample has the widest range to measure the scales on, where the folder keeps one.
    sample = trained or (parts and parts[0]) or (given or kept)[0]
    batches, _ = original.encoder.batches(sample.sample(_RANGE_ROWS).texts(), 256)
    quantise(folder / ONNX_WEIGHTS, [make() for make in batches])
    exported = Predictor.from_pretrained(folder)
    target = original.routing["target_precision"] if original.routing else DEFAULT_TARGET

    if parts:
        results["export"] |= check_loss(original, exported, given or kept)
        tuning = known_only(parts[0], original.labels)
        fields, evidence = calibration_for(exported.logits, original.labels, tuning, parts[1], target)
    outcomes = kept_outcomes(original.folder) if can_estimate(original) else None
    if outcomes and not (parts and len(parts[1]) >= rows_needed(target)):
        texts = sample.sample(_NOISE_ROWS).texts()
        fields, evidence, (before, after) = _estimated(original, exported, Outcomes(*outcomes), texts, target)
        if not parts:
            results["export"] |= checked_loss(task, before, after, len(outcomes[0])) | ExportFacts(estimated=True)

    if exported.novelty and trained and len(some := trained.sample(novelty.MOST_ROWS)) >= novelty.FEWEST_ROWS:
        embeddings = exported.logits(some.texts(), "embeddings")
        is_fine_tuned = bool(results.get("settings", {}).get("steps"))
        measure, _ = novelty.fit_novelty(embeddings, task.groups(some.targets(original.labels)), is_fine_tuned)
        measure._replace(leeway=exported.novelty.leeway).save(folder / NOVELTY)
    divide_logits(folder / ONNX_WEIGHTS, fields["temperature"])
    config = exported.config
    config |= {"routing": fields["routing"], "temperature": fields["temperature"] * config.get("temperature", 1)}
    config["label_thresholds"] = fields["label_thresholds"] or config.get("label_thresholds")  # None with too few rows
    write_json(folder / CONFIG, config)
    results.pop("routing_table", None)
    results.pop("calibration", None)
    results |= {"routing": fields["routing"], "routing_evidence": evidence}
    results["cautions"].append("The test scores are those of the original, before int8.")
    results.get("caution_kinds", []).append("int8")
