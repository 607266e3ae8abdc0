"""`export --int8`, and `export --fastest`, which adds early exits as far as the allowed loss permits.

The exits reuse the layers that a text has passed. A cascade through a separate small encoder cannot. Simulated at a
loss of one point, it needed more arithmetic on thucnews, as much on sst2, and less only on banking77.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..base.progress import in_steps
from ..base.records import ExportFacts, Results
from ..base.texts import Text
from ..inference.bert_weights import has_plain_layers
from ..inference.calibrating import calibrate_on_new_rows, labelled_logits
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.splits import apart_from, split_validation
from ..io.storage.folder import CONFIG, EXIT_NOVELTY, NOVELTY, ONNX_WEIGHTS, read_json, write_json
from ..stats.calibration import Calibration
from ..stats.out_of_distribution import Centres, held_out_distances
from ..stats.selective_prediction import Goal, rows_needed
from .checks import predictions_of, score_change
from .exit_thresholds import ExitLogits, logit_thresholds, shallowest
from .lean_graph import Exit, write_lean_onnx
from .linear_students import Distillation, Student
from .onnx_graph import write_onnx
from .quantization import RANGE_TEXTS, quantize
from .recalibration import estimate_calibration, store_calibration, with_known_labels
from .source import ENOUGH_ROWS, EvaluationSet, ExportSource

_DEPTH_SHARES = (1 / 6, 1 / 3, 1 / 2, 2 / 3)  # of the layers, after which a head is tried
_FEWEST_TRIED = 100  # rows, to judge exits on
_NOISE_ROWS = 500
_NOISE_DRAWS = 21
_ROUNDED_ROWS = 100


def write_fp32(source: ExportSource, path: Path, exits: Sequence[Exit] = ()) -> None:
    """Write the fastest exact graph that the model can have."""
    if has_plain_layers(source.original.config):
        write_lean_onnx(source.model, source.original, path, exits=exits)
    else:
        write_onnx(source.model, source.original.encoder, path)


def _write_int8(source: ExportSource, evaluation: EvaluationSet, path: Path, exits: Sequence[Exit] = ()) -> None:
    """Replace the fp32 graph at `path`."""
    if has_plain_layers(source.original.config):
        write_lean_onnx(source.model, source.original, path, quantizes=True, exits=exits)
    quantize(path, source.original.encoder, (source.trained or evaluation.rows).sample(RANGE_TEXTS).texts())


def _int8_logits(original: Predictor, quantized: Predictor, evaluation: EvaluationSet) -> np.ndarray:
    """Return the quantized model's logits for the evaluation set.

    A model answers its training rows by a wide margin, which would hide a loss. So the factor and the noise that
    quantization gives their logits are applied to the out-of-fold ones instead, in the typical one of several draws.
    """
    if not evaluation.is_out_of_fold:
        return quantized.logits(evaluation.rows.texts())
    texts = evaluation.rows.sample(_NOISE_ROWS).texts()
    exact, rounded = original.logits(texts), quantized.logits(texts)
    factor = max(float((exact * rounded).sum() / (exact**2).sum()), 0.1) if original.task.routes else 1.0
    choose = partial(np.random.default_rng(0).choice, rounded - factor * exact, len(evaluation.rows))
    draws = [factor * evaluation.logits + choose() for _ in range(_NOISE_DRAWS)]
    targets = evaluation.rows.targets(original.labels)
    draws.sort(key=lambda logits: original.task.score(predictions_of(original, logits), targets))
    return draws[_NOISE_DRAWS // 2]


def _exit_depths(source: ExportSource, evaluation: EvaluationSet) -> tuple[list[int], str]:
    """Return the depths at which exits can be judged, where 0 is the static table, and why any others cannot be."""
    layers = source.model.config.num_hidden_layers
    depths = sorted({0, *(round(share * layers) for share in _DEPTH_SHARES)} - {layers})
    if not has_plain_layers(source.original.config):
        return [], "they need the blend head, on BERT, RoBERTa, XLM-R or MPNet"
    if source.original.other:
        return [], "the lower layers cannot tell which texts fit no label"
    if not source.trained:
        return [], "they learn from the training rows, and this folder keeps none"
    if len(evaluation.rows) < _FEWEST_TRIED:
        return [], f"judging them takes {_FEWEST_TRIED} labelled rows. Give new ones with --data, or train again"
    if evaluation.is_out_of_fold and not source.is_frozen:  # fine-tuning leaves a row's label in the layers it trains
        depths = [depth for depth in depths if depth <= source.training_settings.get("frozen_layers", 0)]
        return depths, f"those on fine-tuned layers need {ENOUGH_ROWS} new rows, given with --data"
    return depths, ""


def _read(quantized: Predictor, deepest: int, texts: list[Text]) -> tuple[np.ndarray, Tensor]:
    """Return the logits, and the summaries of the embeddings and of the layers down to `deepest`."""

    def read_some(some: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        logits, summaries = quantized.outputs(some, ["logits", "summaries"])
        return logits, summaries[:, : deepest + 1].astype(np.float16)

    logits, summaries = zip(*in_steps("Reading for the early exits", read_some, texts), strict=True)
    return np.concatenate(logits), torch.from_numpy(np.concatenate(summaries))


def _calibrated(original: Predictor, rows: LabelledRows, student: Student) -> Student:
    """Give an exit its own temperature, so that one margin means the same at every exit."""
    temperature = with_known_labels(original.labels, rows, student.held_out)[1].scaling(original.task).temperature
    return Student(student.linear.rescaled(1 / temperature), student.held_out / temperature)


def _exit_novelty(source: ExportSource, distillation: Distillation, depth: int, path: Path) -> np.ndarray:
    """Save the centres of the training rows after `depth` layers, and return the evaluation set's novelty there."""
    original, rows, evaluation = source.original, distillation.rows, distillation.evaluation
    means = distillation.summaries(depth)[:, 1]
    topics = original.task.topics(rows.targets(original.labels))
    centres = Centres.fit(means[: len(rows)], topics)
    if evaluation.is_out_of_fold:
        usual = held_out_distances(means[: len(rows)], topics, rows.groups)
        by_key = dict(zip(rows.keys.tolist(), usual, strict=True))
        distances = np.array([by_key[key] for key in evaluation.rows.keys.tolist()])
    else:  # a fine-tuned layer has memorised the training rows
        usual = distances = centres.distances(means[-len(evaluation.rows) :])
    centres = centres.marked(usual)
    np.savez(path, **centres._asdict())
    return centres.scaled(distances)


def _allow_for_rounding(source: ExportSource, exported: Predictor, path: Path) -> None:
    """Move the marks of novelty by as much as quantization moves a text away from the training rows."""
    original = source.original
    if original.novelty and (rows := source.trained or source.new):
        texts = rows.sample(_ROUNDED_ROWS).texts()
        embeddings = (model.logits(texts, "embeddings", is_whole=True) for model in (original, exported))
        before, after = map(original.novelty.distances, embeddings)
        marks = original.novelty.marks + max(float(np.mean(after - before)), 0)
        np.savez(path, **original.novelty._replace(marks=marks)._asdict())


def _add_exits(
    source: ExportSource, evaluation: EvaluationSet, folder: Path, results: Results
) -> tuple[EvaluationSet, np.ndarray]:
    """Turn the int8 export in `folder` into the fastest form. Return the rows that judged it, and its logits."""
    original = source.original
    task = original.task
    layers = source.model.config.num_hidden_layers
    allowed = source.settings.allowed_loss
    quantized = Predictor.from_pretrained(folder)
    depths, obstacle = _exit_depths(source, evaluation)
    students = {}
    if depths and source.trained:
        read = partial(_read, quantized, layers if source.is_frozen else max(depths))
        distillation = Distillation(source, source.trained, evaluation, read)
        evaluation = distillation.evaluation
        features, students[0] = distillation.teach_table()
        students |= {depth: distillation.teach_head(depth) for depth in depths[1:]}
        students = {depth: _calibrated(original, evaluation.rows, student) for depth, student in students.items()}

    thresholds = original.config.get("label_thresholds")
    last = _int8_logits(original, quantized, evaluation)
    quantizes = score_change(original, evaluation.rows, evaluation.logits, last).loss <= allowed
    held_out = {depth: student.held_out for depth, student in students.items()}
    targets = labelled_logits(last, evaluation.rows, original.labels).targets
    trial = ExitLogits(evaluation.logits, held_out, last if quantizes else evaluation.logits, targets)
    cascade = shallowest(task, trial, layers, thresholds, allowed)

    exits = []
    for depth, margin in cascade.margins.items():
        head = students[depth].linear if depth else features.table(students[0].linear)
        exits.append(Exit(depth, head, margin, logit_thresholds(task, thresholds, len(original.labels))))
        if original.novelty:  # a text that leaves early has no last layer to be measured by
            there = _exit_novelty(source, distillation, depth, folder / EXIT_NOVELTY.format(depth))
            evaluation = evaluation._replace(novelty=np.where(cascade.depths == depth, there, evaluation.novelty))
    if not quantizes:
        write_fp32(source, folder / ONNX_WEIGHTS, exits)
    elif exits:
        _write_int8(source, evaluation, folder / ONNX_WEIGHTS, exits)

    shares = [{"layers": depth, "share": float((cascade.depths == depth).mean())} for depth in cascade.margins]
    config = read_json(folder / CONFIG)
    config["export"] |= ExportFacts(precision="int8" if quantizes else "fp32", exits=shares)
    write_json(folder / CONFIG, config)
    results["export"] |= config["export"]
    results["export"] |= ExportFacts(within=100 * allowed, mean_layers=float(cascade.depths.mean()), obstacle=obstacle)
    return evaluation, cascade.logits


def _calibration(
    source: ExportSource, exported: Predictor, folder: Path, evaluation: EvaluationSet, logits: np.ndarray
) -> Calibration:
    """Calibrate on the evaluation set, unless there are enough new ones, which may be unlike the training rows."""
    goal = Goal.of(exported.labels, exported.routing)
    rows, novelty = evaluation.rows, evaluation.novelty
    if new := source.new:
        certifying = apart_from(new, source.seen_keys)
        tuning = apart_from(new, certifying.keys)  # the original's, which cannot certify
        tuning, certifying = (tuning, certifying) if tuning else split_validation(new)
        if len(certifying) >= rows_needed(goal.target):
            if not source.settings.fastest:
                return calibrate_on_new_rows(exported, tuning, certifying, goal)
            rows = new.fair()  # they may have chosen the exits, so they cannot certify
            logits, novelty = exported.logits_and_novelty(rows.texts())
    return estimate_calibration(exported, folder, rows, logits, novelty)[0]


def make_faster(source: ExportSource, evaluation: EvaluationSet, folder: Path, results: Results) -> None:
    """Turn the fp32 export in `folder` into the int8 or the fastest form, and bring `results` up to date."""
    original = source.original
    _write_int8(source, evaluation, folder / ONNX_WEIGHTS)
    if source.settings.fastest:
        evaluation, logits = _add_exits(source, evaluation, folder, results)
    else:
        logits = _int8_logits(original, Predictor.from_pretrained(folder), evaluation)
    change = score_change(original, evaluation.rows, evaluation.logits, logits)
    if not source.settings.fastest:
        change.check("int8", "Export without --int8.")
    results["export"] |= change.facts() | ExportFacts(estimated=evaluation.is_out_of_fold)
    exported = Predictor.from_pretrained(folder)
    if results["export"]["precision"] == "fp32" and not exported.exits:
        return

    _allow_for_rounding(source, exported, folder / NOVELTY)
    exported = Predictor.from_pretrained(folder)
    store_calibration(original, folder, _calibration(source, exported, folder, evaluation, logits), results)
    cause = "early exits" if exported.exits else "int8"
    results["cautions"].append(f"The test scores are those of the original, before {cause}.")
    results.get("caution_kinds", []).append("int8")
