"""`export --static`: the static table as a model of its own, with its own scores, threshold and novelty."""

from pathlib import Path
from typing import cast

import numpy as np
import torch
from onnx import TensorProto, helper
from transformers import PreTrainedModel

from ..auto.frozen_features import FrozenEncoder
from ..auto.initial_model import InitialModel
from ..base.cautions import Caution, recorded
from ..base.errors import BertBlendError
from ..base.progress import in_steps
from ..base.records import ExportFacts, Results, SavedConfig
from ..base.texts import Text
from ..inference.calibrating import labelled_logits
from ..inference.kept_rows import (
    forget_answers,
    keep_embeddings,
    keep_out_of_fold,
    keep_rows,
    kept_labelled,
    kept_logits_by_key,
    seen_keys,
)
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, rows_to_score, score_answers
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, known_only
from ..io.storage.folder import CONFIG, ONNX_WEIGHTS, STATIC_TABLE, write_json
from ..modeling.tokenizer_files import load_tokenizer
from ..stats import out_of_distribution
from ..stats.calibration import Calibration
from ..stats.out_of_distribution import standardised
from ..stats.selective_prediction import Goal
from .checks import ENOUGH_FRESH, ScoreChange, routed_share
from .graph_files import divide_logits, save_graph
from .graph_writer import GraphWriter
from .int8 import usable_out_of_fold
from .static_novelty import fit_surprise
from .static_student import StaticStudent, fit_static
from .student_texts import StudentTexts, is_frozen

_STEP_ROWS = 500
_WITHOUT_CUES = (
    "These scores are likely too low: the copies that they come from were taught without the original's cues. "
    f"For true ones, export again with --data and {ENOUGH_FRESH} new labelled rows."
)
# What the original's results say of its data. Their scores are not this model's.
_INHERITED = (
    *("task", "labels", "head", "encoder", "layers", "max_length", "pairs", "versions", "language", "dataset"),
    *("license", "tags", "label_counts", "rows", "cut_share"),
)


def _write_table(student: StaticStudent, texts: list[Text], surprise: np.ndarray, folder: Path) -> None:
    """As arrays, and as a graph of standard operators. `texts` choose the directions of its embeddings."""
    embeddings = student.features.narrow_embeddings(student.features(student.encoder.ids(texts)))
    student.table.save(folder / STATIC_TABLE, embeddings, surprise)
    writer = GraphWriter("static")
    found = student.table.write(writer, embeddings)
    outputs = dict(zip(("logits", "embeddings"), found, strict=True))
    for name, value in outputs.items():
        writer("Identity", value, output=name)
    graph = helper.make_graph(
        [],
        "static",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, [None] * 2)
            for name in ("input_ids", "attention_mask")
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 2) for name in outputs],
    )
    writer.add_to(graph)
    save_graph(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / ONNX_WEIGHTS)


def _teachers_reading(model: PreTrainedModel, student: StudentTexts) -> tuple[np.ndarray, torch.Tensor | None]:
    """The model's logits for the student's texts, and their layers from an encoder that saw no label."""
    original = student.teacher
    texts = student.texts
    layers = None
    if is_frozen(original) and original.folder:  # training has left many in the cache
        frozen = FrozenEncoder(InitialModel(model, load_tokenizer(original.folder), 0, []))
        layers = frozen.layers(texts, "Reading with the original")
    if layers is not None and not model.config.num_cues:  # cues need token states, which `layers` lacks
        head = model.model.head
        with torch.no_grad():
            features = (((part.float() - head.centre) * head.gain).flatten(1) for part in layers.split(_STEP_ROWS))
            logits = list(map(model.classify, features))
        return torch.cat(logits).numpy(), layers
    answers = np.concatenate(in_steps("Labelling with the original", original.logits, texts))
    return answers, student.before_fine_tuning() if layers is None else layers


def make_static(
    original: Predictor,
    model: PreTrainedModel,
    folder: Path,
    config: SavedConfig,
    fresh: list[LabelledRows],
    unlabelled: list[Text],
    earlier: Results,
) -> Results:
    """Write the graph and the config into `folder`, which has the tokenizer and the kept rows. Returns its results."""
    task = original.task
    if (trained := kept_labelled(original)) is None:
        raise BertBlendError(
            "--static learns from the labelled rows that a model's folder keeps, and this one has none with its "
            "labels. Give the folder that train wrote from labelled rows, with its report and its labels' names."
        )
    student = StudentTexts(original, trained, unlabelled)
    data = student.data
    out_of_fold = usable_out_of_fold(original)
    by_key = kept_logits_by_key(original.folder) if out_of_fold else {}
    places = [place for place, key in enumerate(trained.keys[data.places].tolist()) if key in by_key]
    # Where several parts have enough fair rows, the last wins: `--data` before the folder's validation rows.
    parts = [known_only(rows, original.labels) for rows in reversed(fresh)]
    new = max(parts, key=lambda rows: min(len(rows.fair()), ENOUGH_FRESH), default=trained.select([]))
    is_estimate = len(places) >= FEWEST_SCORED and len(new.fair()) < min(ENOUGH_FRESH, len(places))
    if max(len(new), len(places)) < FEWEST_SCORED:
        raise BertBlendError(
            f"--static must be checked on real rows. Give {FEWEST_SCORED} labelled ones or more, not trained on, "
            "with --data."
        )

    logits, layers = _teachers_reading(model, student)
    static = fit_static(model, student, logits, student.folds(layers))
    counts = static.features.counts(static.encoder.ids(data.texts))[0]
    surprise, is_novel = fit_surprise(counts, static.encoder.tokenizer, trained.select(data.places).groups)
    _write_table(static, data.texts, surprise, folder)
    novel_share = out_of_distribution.NOVEL_SHARE if len(data.texts) >= out_of_distribution.FEWEST_ROWS else None
    facts = config["export"] | ExportFacts(static=True)
    config = config | {"export": facts, "temperature": 1.0, "novel_share": novel_share}
    write_json(folder / CONFIG, config)
    exported = Predictor.from_pretrained(folder)
    forget_answers(folder)
    some = trained.sample(out_of_distribution.MOST_ROWS)
    embeddings = standardised(exported.logits(some.texts(), "embeddings"))
    keep_embeddings(folder, {"keys": some.keys, "embeddings": embeddings.astype(np.float16)})

    rows = trained.select(data.places[places])
    tried = labelled_logits(static.held_out[places], rows, original.labels)
    if places:
        keep_out_of_fold(folder, tried._asdict(), rows.keys)
    cautions: list[Caution] = []
    if is_estimate and out_of_fold:
        theirs = np.array([by_key[key] for key in rows.keys.tolist()])
        before = original.answers(theirs / out_of_fold.scaling(task).temperature).predicted
        is_unusual = is_novel[places] & exported.has_novelty
        if model.config.num_cues:
            cautions.append(Caution("understated", _WITHOUT_CUES))
    else:
        # They set the scaling, so `calibrate` must not certify on them.
        keep_rows(folder, np.concatenate([seen_keys(folder), new.keys]))
        rows, cautions = rows_to_score(new)
        logits, novelty = exported.logits_and_novelty(rows.texts())
        tried = labelled_logits(logits, rows, original.labels)
        before = original.answers(original.logits(rows.texts())).predicted
        is_unusual = novelty > 1
    is_unusual |= exported.truncation(rows.texts())[1]
    answers = tried.calibrated_answers(task)
    routable = answers._replace(confidence=np.where(is_unusual, 0, answers.confidence))
    goal = Goal.of(original.labels, original.routing)
    calibration = Calibration.assemble(task, tried.scaling(task), routable, tried, goal, certifies=False)
    divide_logits(folder / ONNX_WEIGHTS, calibration.scaling.temperature)
    exported.config |= calibration.fields(exported.config)
    exported.routing = calibration.routing
    write_json(folder / CONFIG, exported.config)

    scores = score_answers(exported, Answered(rows, answers, is_unusual), trained, calibration.evidence, is_estimate)
    # Both have the label thresholds that they ship with: others, fitted to half the rows, can hide the whole loss.
    after = exported.answers(tried.logits / calibration.scaling.temperature) if is_estimate else answers
    facts |= ScoreChange.of(task, before, after.predicted, tried.targets).facts()
    facts |= ExportFacts(estimated=is_estimate, unlabelled=student.unlabelled)
    if original.routing and calibration.routing:
        facts["routed"] = [
            routed_share(original.routing, original.evidence()),
            routed_share(calibration.routing, calibration.evidence),
        ]
    results = cast(Results, {key: value for key, value in earlier.items() if key in _INHERITED})
    results |= scores.results | recorded([*scores.cautions, *cautions])
    results["rows"] = results["rows"] | {"test": len(rows)}
    return results | {"routing_evidence": calibration.evidence, "test_is_held_out": False, "export": facts}
