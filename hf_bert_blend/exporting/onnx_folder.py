"""An ONNX export: a folder that `Predictor` opens without torch, in fp32, int8, the fastest or the static form."""

import shutil
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.records import ExportFacts, Results
from ..inference.bert_weights import has_plain_layers
from ..inference.kept_rows import KEPT_FOLDER, keep_rows, kept_rows, kept_training, seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import rows_for
from ..io.options import ReadOptions
from ..io.reading import read_texts
from ..io.rows import LabelledRows
from ..io.splits import apart_from, known_only
from ..io.storage.folder import CONFIG, NOVELTY, ONNX_WEIGHTS, TOKENIZER, write_json
from ..io.storage.integrity import record_parts, vocabulary_digest
from ..io.storage.replacing import check_model_output, explained_write_errors, replacing
from ..io.unlabelled import sample_unlabelled
from ..report.card import write_results
from ..report.results import model_facts
from ..report.terminal import note
from .checks import ENOUGH_FRESH, check_parity
from .fastest import make_fastest
from .int8 import quantize_export, usable_out_of_fold
from .lean_graph import write_lean_onnx
from .onnx_graph import write_onnx
from .settings import ExportSettings
from .static import make_static
from .student_texts import MOST_UNLABELLED

_MAX_ROWS = 5000
_PARITY_ROWS = 64


def _kept_validation(original: Predictor) -> list[LabelledRows]:
    kept = (kept_rows(original.folder, name, original.task.name) for name in ("tuning", "certifying"))
    return [rows for rows in kept if rows is not None]


def _fresh(original: Predictor, parts: list[LabelledRows]) -> list[LabelledRows]:
    """The rows that neither the model nor an exit learns from, each once."""
    tuning = kept_rows(original.folder, "tuning", original.task.name)
    fresh = []
    taken = np.setdiff1d(seen_keys(original.folder), tuning.keys if tuning else np.zeros(0, np.int64))
    for rows in parts:
        fresh.append(apart_from(rows, taken))
        taken = np.union1d(taken, rows.keys)
    return [rows for rows in fresh if rows]


def _write_exact(
    original: Predictor, model: PreTrainedModel, folder: Path, rows: LabelledRows | None, may_be_lean: bool
) -> float:
    """The fp32 graph and its detector. Returns the largest difference from the original's scores."""
    if may_be_lean and has_plain_layers(original.config):
        write_lean_onnx(model, original, folder / ONNX_WEIGHTS)
    else:  # standard operators alone, which any runtime has
        write_onnx(model, original.encoder, folder / ONNX_WEIGHTS)
    if original.novelty:
        original.novelty.save(folder / NOVELTY)
    texts = rows.sample(_PARITY_ROWS).texts() if rows else []
    return check_parity(original, original.logits, Predictor.from_pretrained(folder).logits, texts)


def export_onnx(original: Predictor, model: PreTrainedModel, folder: Path, settings: ExportSettings) -> Results:
    """`model` is `original`'s. Nothing is saved unless the export passes its checks."""
    kept = _kept_validation(original)
    data = settings.data
    given = [] if data is None else [rows_for(original, data, settings, "validation").sample(_MAX_ROWS)]
    distils = settings.fastest or settings.static
    flag = "--fastest" if settings.fastest else "--int8" if settings.int8 else None
    fresh = _fresh(original, kept + given) if distils else given or kept
    if distils and (repeated := sum(map(len, kept + given)) - sum(map(len, fresh))):
        announce(f"{repeated:,} rows of --data are left out, as the folder has seen them before.")
    if flag and not (fresh or usable_out_of_fold(original)):
        raise BertBlendError(f"{flag} must be checked on real rows. Give labelled ones, not trained on, with --data.")

    unlabelled = []
    if settings.unlabelled is not None:
        options = ReadOptions(**settings.reading(), inherited=True)
        taken = {*seen_keys(original.folder), *(key for rows in fresh for key in rows.keys)}
        read = read_texts(settings.unlabelled, options, original.config.get("columns"))
        unlabelled = sample_unlabelled(read, taken, MOST_UNLABELLED).texts

    encoder = original.encoder
    precision = "int8" if settings.int8 else "fp32"
    details: ExportFacts = {"precision": precision, "pad_id": encoder.pad_id, "uses_types": encoder.uses_types}
    config = original.config | {"export": details, "novelty_shape": None}
    config["vocabulary_digest"] = vocabulary_digest(encoder.tokenizer)
    config.pop("auto_map", None)
    config.pop("architectures", None)
    results = Results(metrics={}, rows={}, cautions=[]) | original.results() | model_facts(config)
    results.pop("fingerprint", None)

    with explained_write_errors(folder), replacing(folder, note) as staging:
        check_model_output(folder, settings.overwrite)  # again, now that no other run can write here
        encoder.tokenizer.save(str(staging / TOKENIZER))
        if original.folder and (original.folder / KEPT_FOLDER).exists():
            shutil.copytree(original.folder / KEPT_FOLDER, staging / KEPT_FOLDER)
        if settings.static:
            results = make_static(original, model, staging, config, fresh, unlabelled, results)
            if given and not np.isin(known_only(given[0], original.labels).keys, seen_keys(staging)).all():
                announce(f"--data was not used: it has under {ENOUGH_FRESH} new rows that were drawn at random.")
        else:
            write_json(staging / CONFIG, config)
            real = (given or kept)[0] if given or kept else kept_training(original)
            results["export"] = details | {"difference": _write_exact(original, model, staging, real, bool(flag))}
        if settings.fastest:
            make_fastest(original, model, staging, fresh, unlabelled, settings.allowed_loss, results)
        elif settings.int8:
            quantize_export(original, model, staging, kept, given, results)
        record_parts(staging)
        write_results(staging, results, folder.absolute().name)
        if settings.fastest and fresh:  # they chose the exits, so `calibrate` must not certify on them
            keep_rows(staging, np.concatenate([seen_keys(original.folder), *(rows.keys for rows in fresh)]))
    return results
