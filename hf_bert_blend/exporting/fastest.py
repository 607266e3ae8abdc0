"""`export --fastest`: int8 and early exits, as far as the allowed loss permits. docs/speed.md gives the method."""

from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from ..base.errors import BertBlendError
from ..base.records import ExportFacts, Results
from ..base.texts import Text
from ..inference.bert_weights import has_plain_layers
from ..inference.kept_rows import kept_logits_by_key, kept_training
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.splits import known_only
from ..io.storage.folder import CONFIG, EXIT_NOVELTY, ONNX_WEIGHTS, write_json
from ..stats import out_of_distribution
from ..stats.calibration import Calibration, LabelledLogits, Scaling
from ..stats.out_of_distribution import OutOfDistributionDetector, fit_detector
from ..stats.selective_prediction import Goal, rows_needed
from .checks import ENOUGH_FRESH, routed_share, texts_and_targets
from .exit_heads import Exits, exit_depths, fit_exits, summaries
from .exit_thresholds import ExitLogits, logit_thresholds, shallowest
from .int8 import quantization_error, quantize_on, refit_detector, store_calibration, usable_out_of_fold
from .lean_graph import Exit, write_lean_onnx
from .onnx_graph import write_onnx
from .student_texts import StudentTexts, is_frozen

_FEWEST_TRIED = 100
_DRAWS = 21  # of the quantization's noise, of which the typical one is used


def _out_of_fold_trial(original: Predictor, quantized: Predictor, exits: Exits | None) -> list[ExitLogits]:
    out_of_fold = usable_out_of_fold(original)
    trained = kept_training(original)
    if not (out_of_fold and trained):
        return []
    logits, targets = out_of_fold[:2]
    held_out = {}
    if exits:
        by_key = kept_logits_by_key(original.folder)
        place_of = {key: place for place, key in enumerate(exits.data.rows.keys[exits.data.places].tolist())}
        if not (keys := [key for key in by_key if key in place_of]):
            return []
        known = [place_of[key] for key in keys]  # in the order of the kept logits, as their groups are
        logits = np.array([by_key[key] for key in keys])
        targets = exits.data.labels[known]
        held_out = {depth: found[known] for depth, found in exits.held_out().items()}
    logits = logits / out_of_fold.scaling(original.task).temperature
    factor, noise = quantization_error(original, quantized, trained)
    task = original.task
    thresholds = original.config.get("label_thresholds")

    def with_noise(seed: int) -> np.ndarray:
        return factor * (logits + np.random.default_rng(seed).choice(noise, len(logits)))

    def score(seed: int) -> float:
        return task.score(task.answers(with_noise(seed), thresholds).predicted, targets)

    return [ExitLogits(logits, held_out, with_noise(sorted(range(_DRAWS), key=score)[_DRAWS // 2]), targets)]


def _fresh_trial(
    original: Predictor, quantized: Predictor, exits: Exits | None, fresh: list[LabelledRows], recalibrates: bool
) -> tuple[Exits | None, list[ExitLogits]]:
    if not (texts := [text for rows in fresh for text in rows.texts()]):
        return exits, []
    targets = np.concatenate([rows.targets(original.labels) for rows in fresh])
    if not exits:
        return exits, [ExitLogits(original.logits(texts), {}, quantized.logits(texts), targets)]
    last, layers = summaries(quantized, texts, max(exits.heads, default=0))
    if recalibrates:
        heads = {at: head.calibrated(original.task, layers, targets) for at, head in exits.heads.items()}
        exits = exits._replace(static=exits.static.calibrated(original.task, texts, targets), heads=heads)
    found = {0: exits.static(texts)} | {at: head(layers) for at, head in exits.heads.items()}
    return exits, [ExitLogits(original.logits(texts), found, last, targets)]


def _tried(
    original: Predictor, model: PreTrainedModel, quantized: Predictor, fresh: list[LabelledRows], unlabelled: list[Text]
) -> tuple[Exits | None, ExitLogits, str]:
    """The exits that can be judged, the rows that judge them and why any others cannot be."""
    trained = kept_training(original)
    count = sum(map(len, fresh))
    known = len(kept_logits_by_key(original.folder)) if usable_out_of_fold(original) else 0
    # Fine-tuning leaves a row's label in the layers that it trains, so only fresh rows can judge an exit on those.
    only_fresh = count >= ENOUGH_FRESH
    depths = exit_depths(model.config.num_hidden_layers)
    obstacle = ""
    if not (only_fresh or (known and is_frozen(original))):
        untrained = original.results().get("settings", {}).get("frozen_layers", 0) if known else 0
        depths = [depth for depth in depths if depth <= untrained]
        obstacle = f"those on fine-tuned layers need {ENOUGH_FRESH} new rows, given with --data"
    exits = None
    if not has_plain_layers(original.config):
        obstacle = "they need the blend head, on BERT, RoBERTa, XLM-R or MPNet"
    elif not trained:
        obstacle = "they learn from the training rows, and this folder keeps none"
    elif known + count < _FEWEST_TRIED:
        obstacle = f"judging them takes {_FEWEST_TRIED} labelled rows. Give new ones with --data, or train again"
    else:
        exits = fit_exits(quantized, model, StudentTexts(original, trained, unlabelled), depths)
    exits, parts = _fresh_trial(original, quantized, exits, fresh, only_fresh and not is_frozen(original))
    parts += [] if only_fresh else _out_of_fold_trial(original, quantized, exits)
    if not parts:
        raise BertBlendError("--fastest must be checked on real rows. Give labelled ones, not trained on, with --data.")
    return exits, ExitLogits.joined(parts), obstacle


def _calibration(exported: Predictor, tried: LabelledLogits, fresh: list[LabelledRows]) -> Calibration:
    """The rows chose the exits too, so the threshold is an estimate. The label thresholds stay as they were judged."""
    task = exported.task
    goal = Goal.of(exported.labels, exported.routing)
    fair = [rows.fair() for rows in fresh]
    # New rows may be unlike the training rows, which must not outvote them.
    if task.routes and sum(map(len, fair)) >= rows_needed(goal.target):
        texts, targets = texts_and_targets(fair, exported.labels)
        tried = LabelledLogits(exported.logits(texts), targets)
    scaling = Scaling()
    if task.exclusive and (is_known := tried.targets < len(exported.labels)).any():
        scaling = tried.where(is_known).scaling(task)
    answers = task.answers(tried.logits / scaling.temperature, exported.config.get("label_thresholds"))
    return Calibration.assemble(task, scaling, answers, tried, goal, certifies=False)


def _keep_exit_detectors(
    exits: Exits, depths: list[int], folder: Path, last: OutOfDistributionDetector, is_fine_tuned: bool
) -> None:
    """A text that leaves early has no last layer to be measured by."""
    topics = exits.data.task.topics(exits.data.labels)
    some = slice(out_of_distribution.MOST_ROWS)
    for depth in depths:
        embeddings = exits.layers[some, depth, 1].astype(np.float32)
        detector, _ = fit_detector(embeddings, topics[some], is_fine_tuned and depth > 0)
        detector._replace(leeway=last.leeway if depth else detector.leeway).save(folder / EXIT_NOVELTY.format(depth))


def make_fastest(
    original: Predictor,
    model: PreTrainedModel,
    folder: Path,
    fresh: list[LabelledRows],
    unlabelled: list[Text],
    loss: float,
    results: Results,
) -> None:
    """Rewrite the fp32 export in `folder`, and bring `results` up to date."""
    path = folder / ONNX_WEIGHTS
    task = original.task
    thresholds = original.config.get("label_thresholds")
    is_plain = has_plain_layers(original.config)
    sample = kept_training(original) or fresh[0]
    if is_plain:
        write_lean_onnx(model, original, path, quantizes=True, gives_layers=True)
    quantize_on(original, path, sample)
    known = [known_only(rows, original.labels) for rows in fresh]
    exits, trial, obstacle = _tried(original, model, Predictor.from_pretrained(folder), known, unlabelled)
    total = model.config.num_hidden_layers
    cascade = shallowest(task, trial, total, thresholds, loss)
    if not (quantizes := cascade.change.loss <= loss):
        cascade = shallowest(task, trial._replace(last=trial.original), total, thresholds, loss)

    if is_plain:
        boundaries = logit_thresholds(task, thresholds, len(original.labels))
        heads = {0: exits.static.table} | {at: found.head for at, found in exits.heads.items()} if exits else {}
        chosen = [Exit(at, heads[at], margin, boundaries) for at, margin in cascade.margins.items()]
        write_lean_onnx(model, original, path, quantizes=quantizes, exits=chosen)
        if quantizes:
            quantize_on(original, path, sample)
    elif not quantizes:
        write_onnx(model, original.encoder, path)
    shares = [{"layers": at, "share": float((cascade.depths == at).mean())} for at in cascade.margins]
    config = Predictor.from_pretrained(folder).config
    config["export"] |= ExportFacts(precision="int8" if quantizes else "fp32", exits=shares)
    write_json(folder / CONFIG, config)
    if exits and original.novelty and len(exits.layers) >= out_of_distribution.FEWEST_ROWS:
        _keep_exit_detectors(
            exits, list(cascade.margins), folder, original.novelty, bool(results.get("settings", {}).get("steps"))
        )

    results["export"] |= (
        config["export"]
        | cascade.change.facts()
        | ExportFacts(
            estimated=len(trial.targets) > sum(map(len, known)),
            within=100 * loss,
            mean_layers=float(cascade.depths.mean()),
            obstacle=obstacle,
        )
    )
    if quantizes or shares:
        exported = Predictor.from_pretrained(folder)
        refit_detector(original, exported, folder)
        kept = usable_out_of_fold(original)
        groups = kept.groups if kept and len(kept.logits) == len(trial.targets) and not fresh else None
        calibration = _calibration(exported, LabelledLogits(cascade.logits, trial.targets, groups=groups), fresh)
        if original.routing and calibration.routing:
            results["export"]["routed"] = [
                routed_share(original.routing, original.evidence()),
                routed_share(calibration.routing, calibration.evidence),
            ]
        store_calibration(exported, folder, calibration, results)
