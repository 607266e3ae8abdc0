"""The one flow that writes an export's folder. Nothing is saved unless the export passes its checks."""

import shutil
from pathlib import Path

import numpy as np

from ..base.progress import announce
from ..base.quiet import quiet_libraries
from ..base.records import ExportFacts, Results
from ..inference.kept_rows import INPUTS, KEPT_FOLDER, current_file, keep_rows, seen_keys
from ..inference.predictor import Predictor
from ..io.storage.folder import CONFIG, NOVELTY, ONNX_WEIGHTS, REPORT, RESULTS, TOKENIZER, write_json
from ..io.storage.integrity import record_parts, vocabulary_digest
from ..io.storage.replacing import check_model_output, explained_write_errors, replacing
from ..report.card import write_results
from ..report.results import model_facts
from ..report.terminal import note
from .checks import PARITY_TEXTS, check_parity
from .fastest import make_faster, write_fp32
from .onnx_graph import write_onnx
from .source import ExportSource
from .static import write_static
from .stock import write_stock
from .stock_card import write_stock_card


def _write_for_predictor(source: ExportSource, folder: Path) -> Results:
    """Write a folder that `Predictor` opens without torch: in fp32, in int8, or in the fastest or the static form."""
    original, settings = source.original, source.settings
    encoder = original.encoder
    encoder.tokenizer.save(str(folder / TOKENIZER))
    precision = "int8" if settings.int8 else "fp32"
    facts = ExportFacts(precision=precision, pad_id=encoder.pad_id, uses_types=encoder.uses_types)
    config = original.config | {"export": facts, "novelty_shape": None}
    config["vocabulary_digest"] = vocabulary_digest(encoder.tokenizer)
    config.pop("auto_map", None)
    config.pop("architectures", None)
    results = Results(metrics={}, rows={}, cautions=[]) | original.results() | model_facts(config) | {"export": facts}
    results.pop("fingerprint", None)
    if settings.static:
        facts["static"] = True
        return write_static(source, folder, config, results)

    evaluation = None
    if settings.fastest or settings.int8:
        evaluation = source.evaluation_set("--fastest" if settings.fastest else "--int8")
        write_fp32(source, folder / ONNX_WEIGHTS)
    else:  # in standard operators alone, which any runtime has
        write_onnx(source.model, encoder, folder / ONNX_WEIGHTS)
    write_json(folder / CONFIG, config)
    if original.novelty:
        np.savez(folder / NOVELTY, **original.novelty._asdict())
    rows = source.given or source.new or source.trained
    texts = rows.sample(PARITY_TEXTS).texts() if rows else []
    facts["difference"] = check_parity(original, original.logits, Predictor.from_pretrained(folder).logits, texts)
    if evaluation:
        make_faster(source, evaluation, folder, results)
    return results


def write_export(source: ExportSource, folder: Path) -> Results:
    """Write the form that the settings ask for, and return its results."""
    name = folder.absolute().name
    kept = current_file(source.original.folder, KEPT_FOLDER)
    with explained_write_errors(folder), replacing(folder, note) as staging:
        check_model_output(folder, source.settings.overwrite)  # again, now that no other run can write here
        if source.settings.stock:
            with quiet_libraries():
                results = write_stock(source, staging)
            write_json(staging / RESULTS, results)
            write_stock_card(staging, name, results)
            return results
        if kept:
            shutil.copytree(kept, staging / KEPT_FOLDER, ignore=shutil.ignore_patterns(Path(INPUTS).name))
        elif len(seen := seen_keys(source.original.folder)):  # the model has been trained further since it saw those
            keep_rows(staging, seen)
        results = _write_for_predictor(source, staging)
        record_parts(staging)
        write_results(staging, results, name)
    if kept:
        announce(
            f"{folder / REPORT} has a copy of your labelled rows, for evaluate, calibrate, review and summarise. "
            "Predicting does not need it, and push leaves it out. Delete it before you share the export in another way."
        )
    return results
