"""`export --static`: the static table as a model of its own, with its own scores, threshold and novelty."""

from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from onnx import TensorProto, helper
from torch import Tensor

from ..auto.frozen_features import FrozenEncoder
from ..auto.initial_model import InitialModel
from ..auto.inputs import Inputs
from ..base.cautions import Caution, recorded
from ..base.errors import BertBlendError
from ..base.progress import in_steps
from ..base.records import ExportFacts, Results, SavedConfig
from ..base.texts import Text
from ..inference.calibrating import labelled_logits, scaling_on
from ..inference.kept_rows import INPUTS, current_file, forget_answers, keep_embeddings, keep_out_of_fold, kept_labelled
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, score_answers
from ..io.other_label import is_labelled
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED
from ..io.storage.folder import CONFIG, ONNX_WEIGHTS, STATIC_TABLE, write_json
from ..modeling.tokenizer_files import load_tokenizer
from ..stats import out_of_distribution
from ..stats.new_topics import MOST_ROWS as MOST_SEARCHED
from ..stats.open_set import Boundary, fit_boundary, share_of_others
from ..stats.selective_prediction import rows_needed, target_of
from ..training.linear_probe import chunked
from .checks import ScoreChange
from .graph_files import save_graph
from .graph_writer import GraphWriter
from .linear_students import Distillation
from .open_set_graph import write_other
from .recalibration import estimate_calibration, store_calibration
from .source import ENOUGH_ROWS, ExportSource
from .static_novelty import fit_surprise
from .static_table import StaticTable

_WITHOUT_CUES = (
    "These scores are likely too low: the copies that they come from were taught without the original's cues. "
    f"For true ones, export again with --data and {ENOUGH_ROWS} new labelled rows."
)
# What the original's results say of its data. Their scores are not this model's.
_INHERITED = (
    *("task", "labels", "head", "encoder", "layers", "max_length", "pairs", "versions", "language", "dataset"),
    *("license", "tags", "label_counts", "rows", "cut_share", "export", "other", "traffic"),
)


def write_static_onnx(
    table: StaticTable, embeddings: np.ndarray, path: Path, other: tuple[np.ndarray, Boundary] | None = None
) -> None:
    """Write a table, and its tokens' embeddings, as a graph of standard operators.

    Args:
        other: The tokens' surprise and the boundary, where the last label is for texts that fit none.
    """
    writer = GraphWriter("static")
    graph = helper.make_graph([], "static", [], [])
    for name in ("input_ids", "attention_mask"):
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [None] * 2))
    logits, vectors, is_read = table.write(writer, embeddings)
    if other:
        surprise, boundary = other
        read = writer("Cast", is_read, to=TensorProto.FLOAT)
        total = writer("ReduceSum", writer("Mul", writer("Gather", surprise, "input_ids"), read), [1])
        novelty = writer("Div", total, writer("Max", writer("ReduceSum", read, [1]), 1.0))
        logits = write_other(writer, logits, novelty, boundary)
    for name, value in (("logits", logits), ("embeddings", vectors)):
        writer.output(graph, name, value, rank=2)
    writer.add_to(graph)
    save_graph(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def _read(source: ExportSource, texts: list[Text]) -> tuple[np.ndarray, Tensor | None]:
    """Return the original's logits and, if it is frozen, its layers, many of which training has left in the cache."""
    original, model = source.original, source.model
    layers = None
    if source.is_frozen and original.folder:
        encoder = FrozenEncoder(InitialModel(model, load_tokenizer(original.folder), 0, []))
        layers = encoder.layers(texts, "Reading with the original")
    if layers is None or model.config.num_cues:  # cues need the tokens' states
        return np.concatenate(in_steps("Labelling with the original", original.logits, texts)), layers
    head = model.model.head
    logits = chunked(lambda part: model.classify(((part - head.centre) * head.gain).flatten(1)).detach(), layers)
    return logits.numpy(), layers


def _boundary(original: Predictor, rows: LabelledRows, logits: np.ndarray, novelty: np.ndarray) -> Boundary:
    """Fit the table's own boundary, from its uncalibrated `logits` and `novelty` for rows that it was not taught."""
    temperature = scaling_on(original, rows, logits).temperature
    own = logits[:, :-1] if original.other else logits
    targets = labelled_logits(logits, rows, original.labels).targets
    kept = (targets < own.shape[1]) | bool(original.other)
    # Only the original's inputs still say which rows were drawn at random.
    given = Inputs.load(original.folder).rows if original.folder and current_file(original.folder, INPUTS) else rows
    boundary = fit_boundary(
        own[kept] / temperature,
        novelty[kept],
        targets[kept],
        has_label=original.other is not None,
        other_share=share_of_others(
            is_labelled(given, original.other), np.isin(given.keys, list(given.provenance.drawn))
        ),
    )
    return boundary.rescaled(1 / temperature)


def write_static(source: ExportSource, folder: Path, config: SavedConfig, inherited: Results) -> Results:
    """Write the table and its config into `folder`, which has the tokenizer and the kept rows. Return its results."""
    original = source.original
    if (trained := kept_labelled(original)) is None:
        raise BertBlendError(
            "--static learns from the labelled rows that a model's folder keeps, and this one has none with its "
            "labels. Give the folder that train wrote from labelled rows, with its report and its labels' names."
        )
    evaluation = source.evaluation_set("--static")
    if len(evaluation.rows) < FEWEST_SCORED:
        raise BertBlendError(f"--static takes {FEWEST_SCORED} labelled rows to score. Give new ones with --data.")

    # Even where new rows judge it, `summarise` needs its out-of-fold answers.
    distillation = Distillation(source, trained, source.out_of_fold or evaluation, partial(_read, source))
    features, student = distillation.teach_table()
    table = features.table(student.linear)
    ids = original.encoder.ids(distillation.rows.texts())
    embeddings = features.narrow_embeddings(ids)
    token_counts = features.counts(ids)[:, : len(embeddings)]
    fits = ~is_labelled(distillation.rows, original.other)
    surprise, held_out = fit_surprise(token_counts, original.encoder.tokenizer, distillation.rows.groups, fits)
    table.save(folder / STATIC_TABLE, embeddings, surprise)

    novel_share = out_of_distribution.NOVEL_SHARE if len(ids) >= out_of_distribution.FEWEST_ROWS else None
    config = config | {"temperature": 1.0, "novel_share": novel_share, "boundary": None}
    write_static_onnx(table, embeddings, folder / ONNX_WEIGHTS)
    write_json(folder / CONFIG, config)
    exported = Predictor.from_pretrained(folder)
    # Its own answers for the rows that it was not taught, which are out of fold wherever the original's are.
    rows, logits = distillation.evaluation.rows, student.held_out
    novelty = exported.logits(rows.texts(), "novelty")
    if source.out_of_fold and novel_share:
        by_key = dict(zip(distillation.rows.keys.tolist(), held_out, strict=True))
        novelty = np.array([by_key[key] for key in rows.keys.tolist()])
    if original.boundary and novel_share:
        boundary = _boundary(original, rows, logits, novelty)
        write_json(folder / CONFIG, config | {"boundary": boundary._asdict()})
        if original.other:
            write_static_onnx(table, embeddings, folder / ONNX_WEIGHTS, (surprise, boundary))
            logits = boundary.with_other(logits, novelty)
        exported = Predictor.from_pretrained(folder)

    forget_answers(folder)
    sample = trained.sample(MOST_SEARCHED)
    standardised = out_of_distribution.standardised(exported.logits(sample.texts(), "embeddings"))
    keep_embeddings(folder, {"keys": sample.keys, "embeddings": standardised.astype(np.float16)})
    if source.out_of_fold:
        arrays = labelled_logits(logits, rows, original.labels)._asdict()
        keep_out_of_fold(folder, arrays | {"keys": rows.keys, "novelty": novelty})

    if evaluation.is_out_of_fold:
        evaluation = distillation.evaluation
        cautions = [Caution("understated", _WITHOUT_CUES)] if source.model.config.num_cues else []
    else:
        logits, novelty = exported.logits_and_novelty(evaluation.rows.texts())
        cautions = list(evaluation.cautions)
    rows, original_logits, _, is_estimate, _ = evaluation
    results = cast(Results, {key: value for key, value in inherited.items() if key in _INHERITED})
    calibration, judged = estimate_calibration(exported, folder, rows, logits, novelty)
    new = source.validation
    if is_estimate and new and len(new) >= rows_needed(target_of(original.routing)):
        # They are too few to score it, but they set the original's threshold, and may be real traffic.
        calibration, _ = estimate_calibration(exported, folder, new, *exported.logits_and_novelty(new.texts()))
        scaling = calibration.scaling
        is_overlong = exported.truncation(rows.texts())[1]
        judged = exported.rescaled(scaling).judge(logits / scaling.temperature, novelty, is_overlong)
    store_calibration(original, folder, calibration, results)
    exported = Predictor.from_pretrained(folder)

    answered = Answered(rows, judged)
    scores = score_answers(exported, answered, trained, results["routing_evidence"], is_estimate)
    # On training rows, both have the label thresholds that they ship with: others can hide the whole loss.
    after = exported.answers(logits / calibration.scaling.temperature) if is_estimate else judged.answers
    targets = labelled_logits(logits, rows, original.labels).targets
    change = ScoreChange.of(original.task, original.answers(original_logits).predicted, after.predicted, targets)
    results["export"] |= change.facts() | ExportFacts(estimated=is_estimate, unlabelled=distillation.unlabelled)
    results["rows"] = results["rows"] | {"test": len(rows)}
    return results | scores.results | recorded([*scores.cautions, *cautions]) | {"test_is_held_out": False}
