"""`export --static`: the static table as a model of its own, with its own scores, threshold and novelty."""

from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from onnx import TensorProto, helper
from torch import Tensor

from ..auto.frozen_features import FrozenEncoder
from ..auto.initial_model import InitialModel
from ..base.cautions import Caution, recorded
from ..base.errors import BertBlendError
from ..base.progress import in_steps
from ..base.records import ExportFacts, Results, SavedConfig
from ..base.texts import Text
from ..inference.calibrating import labelled_logits
from ..inference.kept_rows import forget_answers, keep_embeddings, keep_out_of_fold, kept_labelled
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, score_answers
from ..io.splits import FEWEST_SCORED
from ..io.storage.folder import CONFIG, ONNX_WEIGHTS, STATIC_TABLE, write_json
from ..modeling.tokenizer_files import load_tokenizer
from ..stats import out_of_distribution
from ..training.linear_probe import chunked
from .checks import ScoreChange
from .graph_files import save_graph
from .graph_writer import GraphWriter
from .linear_students import Distillation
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
    *("license", "tags", "label_counts", "rows", "cut_share", "export"),
)


def write_static_onnx(table: StaticTable, embeddings: np.ndarray, path: Path) -> None:
    """Write a table, and its tokens' embeddings, as a graph of standard operators."""
    writer = GraphWriter("static")
    graph = helper.make_graph([], "static", [], [])
    for name in ("input_ids", "attention_mask"):
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, [None] * 2))
    for name, value in zip(("logits", "embeddings"), table.write(writer, embeddings), strict=True):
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
    surprise, is_novel = fit_surprise(token_counts, original.encoder.tokenizer, distillation.rows.groups)
    table.save(folder / STATIC_TABLE, embeddings, surprise)
    write_static_onnx(table, embeddings, folder / ONNX_WEIGHTS)
    novel_share = out_of_distribution.NOVEL_SHARE if len(ids) >= out_of_distribution.FEWEST_ROWS else None
    write_json(folder / CONFIG, config | {"temperature": 1.0, "novel_share": novel_share})
    exported = Predictor.from_pretrained(folder)

    forget_answers(folder)
    sample = trained.sample(out_of_distribution.MOST_ROWS)
    standardised = out_of_distribution.standardised(exported.logits(sample.texts(), "embeddings"))
    keep_embeddings(folder, {"keys": sample.keys, "embeddings": standardised.astype(np.float16)})
    if source.out_of_fold:
        rows = distillation.evaluation.rows
        keep_out_of_fold(folder, labelled_logits(student.held_out, rows, original.labels)._asdict(), rows.keys)

    if evaluation.is_out_of_fold:
        evaluation = distillation.evaluation
        logits = student.held_out
        is_unusual = np.isin(evaluation.rows.keys, distillation.rows.keys[is_novel]) & exported.has_novelty
        cautions = [Caution("understated", _WITHOUT_CUES)] if source.model.config.num_cues else []
    else:
        logits, novelty = exported.logits_and_novelty(evaluation.rows.texts())
        is_unusual = novelty > 1
        cautions = list(evaluation.cautions)
    rows, original_logits, is_estimate, _ = evaluation
    results = cast(Results, {key: value for key, value in inherited.items() if key in _INHERITED})
    is_unusual |= exported.truncation(rows.texts())[1]
    calibration, answers = estimate_calibration(exported, folder, rows, logits, is_unusual)
    store_calibration(original, folder, calibration, results)
    exported = Predictor.from_pretrained(folder)

    answered = Answered(rows, answers, is_unusual)
    scores = score_answers(exported, answered, trained, calibration.evidence, is_estimate)
    # On training rows, both have the label thresholds that they ship with: others can hide the whole loss.
    after = exported.answers(logits / calibration.scaling.temperature) if is_estimate else answers
    targets = labelled_logits(logits, rows, original.labels).targets
    change = ScoreChange.of(original.task, original.answers(original_logits).predicted, after.predicted, targets)
    results["export"] |= change.facts() | ExportFacts(estimated=is_estimate, unlabelled=distillation.unlabelled)
    results["rows"] = results["rows"] | {"test": len(rows)}
    return results | scores.results | recorded([*scores.cautions, *cautions]) | {"test_is_held_out": False}
