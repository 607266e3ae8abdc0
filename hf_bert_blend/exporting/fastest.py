"""`export --fastest`: int8 and early exits, as far as the allowed loss permits. docs/speed.md gives the method."""

from functools import reduce
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from ..assessment.cross_fitted import Outcomes
from ..assessment.kept_rows import kept_logits_by_key, kept_outcomes, kept_training
from ..data.rows import LabelledRows, Text
from ..data.splits import known_only, with_new_labels
from ..errors import BertBlendError
from ..inference.bert_weights import has_plain_layers
from ..inference.predictor import Predictor
from ..records import Calibrated, Evidence, ExitFacts, ExportFacts, Results, Routing
from ..scoring import novelty
from ..scoring.calibration import fit_temperature
from ..scoring.exits import Trial, cuts_of, shallowest
from ..scoring.routing import DEFAULT_TARGET, goes_unreviewed, routing_for, rows_needed
from ..storage.folder import CONFIG, EXIT_NOVELTY, FORMAT_VERSION, ONNX_WEIGHTS, write_json
from .exit_heads import Exits, exit_depths, fit_exits, summaries
from .int8 import can_estimate, quantise_on, refit_novelty, rounding_of, store_calibration
from .lean_graph import Exit, write_lean_onnx
from .onnx_graph import write_onnx

_FEWEST_TRIED, _ENOUGH_FRESH = 100, 300
_DRAWS = 21  # of the rounding's noise, of which the typical one is used


def _out_of_fold_trial(original: Predictor, rounded: Predictor, exits: Exits | None) -> list[Trial]:
    outcomes, trained = kept_outcomes(original.folder), kept_training(original)
    if not (outcomes and trained and can_estimate(original)):
        return []
    (logits, targets), held_out = outcomes, {}
    if exits:
        by_key, keys = kept_logits_by_key(original.folder), exits.examples.rows.keys[exits.examples.places]
        if not (known := np.isin(keys, list(by_key))).any():
            return []
        logits, targets = np.array([by_key[key] for key in keys[known]]), exits.examples.labels[known]
        held_out = {depth: head.held_out[known] for depth, head in exits.heads.items()}
    logits = logits / Outcomes(*outcomes).fitted(original.task)[0]
    slope, noise = rounding_of(original, rounded, trained)
    task, thresholds = original.task, original.config.get("label_thresholds")

    def with_noise(seed: int) -> np.ndarray:
        return slope * (logits + np.random.default_rng(seed).choice(noise, len(logits)))

    def score(seed: int) -> float:
        return task.metrics(task.answers(with_noise(seed), thresholds).predicted, targets)[task.headline]

    return [Trial(logits, held_out, with_noise(sorted(range(_DRAWS), key=score)[_DRAWS // 2]), targets)]


def _fresh_trial(
    original: Predictor, rounded: Predictor, exits: Exits | None, fresh: list[LabelledRows], recalibrates: bool
) -> list[Trial]:
    if not (texts := [text for rows in fresh for text in rows.texts()]):
        return []
    targets = np.concatenate([rows.targets(original.labels) for rows in fresh])
    if not exits:
        return [Trial(original.logits(texts), {}, rounded.logits(texts), targets)]
    last, layers = summaries(rounded, texts, max(exits.heads))
    if recalibrates:
        exits.heads.update({at: head.calibrated(original.task, layers, targets) for at, head in exits.heads.items()})
    return [Trial(original.logits(texts), {at: head(layers) for at, head in exits.heads.items()}, last, targets)]


def _tried(
    original: Predictor, rounded: Predictor, fresh: list[LabelledRows], unlabelled: list[Text]
) -> tuple[Exits | None, Trial, str]:
    """The exits that can be judged, the rows that judge them and why any others cannot be."""
    trained, count = kept_training(original), sum(map(len, fresh))
    known = len(kept_logits_by_key(original.folder)) if can_estimate(original) else 0
    is_frozen = bool(known) and original.results().get("settings", {}).get("steps") == 0
    # Fine-tuning leaves a row's label in its layers, so only fresh rows can judge an exit that reads them.
    only_fresh = count >= _ENOUGH_FRESH
    exits = None
    obstacle = "" if is_frozen or only_fresh else f"all but the first need {_ENOUGH_FRESH} new rows, given with --data"
    if not has_plain_layers(original.config):
        obstacle = "they need the blend head, on BERT, RoBERTa, XLM-R or MPNet"
    elif not trained:
        obstacle = "they learn from the training rows, and this folder keeps none"
    elif known + count < _FEWEST_TRIED:
        obstacle = f"judging them takes {_FEWEST_TRIED} labelled rows. Give new ones with --data, or train again"
    else:
        depths = exit_depths(original.config["text_config"]["num_hidden_layers"]) if is_frozen or only_fresh else [0]
        exits = fit_exits(rounded, trained, unlabelled, depths, is_frozen)
    parts = _fresh_trial(original, rounded, exits, fresh, only_fresh and not is_frozen)
    parts += [] if only_fresh else _out_of_fold_trial(original, rounded, exits)
    if not parts:
        raise BertBlendError("--fastest must be checked on real rows. Give labelled ones, not trained on, with --data.")
    return exits, Trial.joined(parts), obstacle


def _calibration(exported: Predictor, tried: Outcomes, fresh: list[LabelledRows]) -> tuple[Calibrated, Evidence]:
    """The rows chose the exits too, so the threshold is an estimate. The label thresholds stay as they were judged."""
    task, names, (logits, targets) = exported.task, exported.labels, tried
    fields = Calibrated(temperature=1.0, label_thresholds=None, routing=None)
    if not task.routes:
        return fields, Evidence(confidence=[], correct=[])
    target = exported.routing["target_precision"] if exported.routing else DEFAULT_TARGET
    # New rows may be unlike the training rows, which must not outvote them. A new label counts as a wrong answer.
    if sum(map(len, fresh)) >= rows_needed(target):
        names = reduce(with_new_labels, fresh, names)
        logits = exported.logits([text for rows in fresh for text in rows.texts()])
        targets = np.concatenate([rows.targets(names) for rows in fresh])
    if task.exclusive and (is_known := targets < len(exported.labels)).any():
        fields["temperature"] = fit_temperature(task, logits[is_known], targets[is_known])
    answers = task.answers(logits / fields["temperature"], exported.config.get("label_thresholds"))
    correct = task.correct(task.widened(answers.predicted, len(names)), targets).astype(int).tolist()
    evidence = Evidence(confidence=answers.confidence.round(6).tolist(), correct=correct, out_of_fold=True)
    return fields | {"routing": routing_for(evidence, target)}, evidence


def _routed_share(routing: Routing, evidence: Evidence) -> float:
    confidence = np.array(evidence["confidence"] or [0.0])
    return float(goes_unreviewed(routing, confidence, np.zeros(len(confidence), dtype=bool)).mean())


def _keep_exit_novelty(
    exits: Exits, depths: list[int], folder: Path, last: novelty.Novelty, is_fine_tuned: bool
) -> None:
    """A text that leaves early has no last layer to be measured by."""
    groups, some = exits.examples.task.groups(exits.examples.labels), slice(novelty.MOST_ROWS)
    for depth in depths:
        embeddings = exits.layers[some, depth, 1].astype(np.float32)
        measure, _ = novelty.fit_novelty(embeddings, groups[some], is_fine_tuned and depth > 0)
        measure._replace(leeway=last.leeway if depth else measure.leeway).save(folder / EXIT_NOVELTY.format(depth))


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
    path, task, thresholds = folder / ONNX_WEIGHTS, original.task, original.config.get("label_thresholds")
    is_plain, sample = has_plain_layers(original.config), kept_training(original) or fresh[0]
    if is_plain:
        write_lean_onnx(model, original, path, rounds=True, gives_layers=True)
    quantise_on(original, path, sample)
    known = [known_only(rows, original.labels) for rows in fresh]
    exits, trial, obstacle = _tried(original, Predictor.from_pretrained(folder), known, unlabelled)
    total = model.config.num_hidden_layers
    cascade = shallowest(task, trial, total, thresholds, loss)
    if not (rounds := cascade.before - cascade.after <= loss):
        cascade = shallowest(task, trial._replace(last=trial.original), total, thresholds, loss)

    if is_plain:
        cuts = cuts_of(task, thresholds, len(original.labels))
        chosen = [Exit(at, exits.heads[at].head, lead, cuts) for at, lead in cascade.leads.items()] if exits else []
        write_lean_onnx(model, original, path, rounds=rounds, exits=chosen)
        if rounds:
            quantise_on(original, path, sample)
    elif not rounds:
        write_onnx(model, original.encoder, path)
    shares = [ExitFacts(layers=at, share=float((cascade.depths == at).mean())) for at in cascade.leads]
    config = Predictor.from_pretrained(folder).config
    config["export"] |= ExportFacts(precision="int8" if rounds else "fp32", exits=shares)
    # An earlier reader would measure an exit's novelty as if it were the last layer's.
    write_json(folder / CONFIG, config | ({"format_version": FORMAT_VERSION} if shares else {}))
    if exits and original.novelty and len(exits.layers) >= novelty.FEWEST_ROWS:
        _keep_exit_novelty(
            exits, list(cascade.leads), folder, original.novelty, bool(results.get("settings", {}).get("steps"))
        )

    results["export"] |= config["export"] | ExportFacts(
        metric=task.headline,
        rows=len(trial.targets),
        original=cascade.before,
        exported=cascade.after,
        estimated=len(trial.targets) > sum(map(len, known)),
        standard_error=cascade.error,
        within=100 * loss,
        mean_layers=float(cascade.depths.mean()),
        obstacle=obstacle,
    )
    if rounds or shares:
        exported = Predictor.from_pretrained(folder)
        refit_novelty(original, exported, folder)
        fields, evidence = _calibration(exported, Outcomes(cascade.logits, trial.targets), fresh)
        if original.routing and fields["routing"]:
            sides = (original.routing, original.evidence()), (fields["routing"], evidence)
            results["export"]["routed"] = [_routed_share(*side) for side in sides]
        store_calibration(exported, folder, fields, evidence, results)
