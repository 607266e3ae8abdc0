import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..assessment.kept_rows import KEPT_FOLDER, keep_rows, kept_rows, kept_training, seen_keys
from ..assessment.preparing import rows_for
from ..data.options import ReadOptions
from ..data.reading import read_texts
from ..data.rows import LabelledRows
from ..data.splits import apart_from
from ..data.unlabelled import sample_unlabelled
from ..errors import BertBlendError
from ..exporting.checks import check_parity
from ..inference.backends import TorchBackend
from ..inference.bert_weights import has_plain_layers
from ..inference.predictor import Predictor
from ..options import takes
from ..records import ExportFacts, Results
from ..reporting.card import write_card
from ..reporting.results import model_facts
from ..reporting.terminal import note
from ..settings.shipping import ExportSettings
from ..storage.folder import CONFIG, NOVELTY, ONNX_WEIGHTS, RESULTS, TOKENIZER, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing

_MAX_ROWS, _PARITY_ROWS = 5000, 64


def _kept_validation(original: Predictor) -> list[LabelledRows]:
    kept = (kept_rows(original.folder, name, original.task.name) for name in ("tuning", "certifying"))
    return [rows for rows in kept if rows is not None]


def _fresh(original: Predictor, parts: list[LabelledRows]) -> list[LabelledRows]:
    """The rows that neither the model nor an exit learns from, each once."""
    tuning, fresh = kept_rows(original.folder, "tuning", original.task.name), []
    taken = np.setdiff1d(seen_keys(original.folder), tuning.keys if tuning else np.zeros(0, np.int64))
    for rows in parts:
        fresh.append(apart_from(rows, taken))
        taken = np.union1d(taken, rows.keys)
    return [rows for rows in fresh if rows]


@takes(ExportSettings)
def export(settings: ExportSettings) -> Results:
    """Write an ONNX folder that `Predictor` takes like any other, and return its results.

    `data` is labelled rows that the model was not trained on. int8 is checked and calibrated again on them or,
    without them, on the validation rows or the out-of-fold predictions that the folder keeps. `fastest` adds
    early exits, for a loss of at most `within` points.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise BertBlendError(
            "Exporting needs onnx, onnxruntime and onnxscript: install this package with its `onnx` extra."
        )
    from ..exporting.exit_heads import MOST_TAUGHT
    from ..exporting.fastest import make_fastest
    from ..exporting.int8 import can_estimate, round_to_int8
    from ..exporting.lean_graph import write_lean_onnx
    from ..exporting.onnx_graph import write_onnx

    folder, original = Path(settings.output_dir).expanduser(), Predictor.from_pretrained(settings.model, device="cpu")
    if not isinstance(original.backend, TorchBackend):
        raise BertBlendError(f"{settings.model} is already an export. Give the trained folder.")
    if original.folder and folder.resolve() == original.folder.resolve():
        raise BertBlendError(f"{folder} is the model itself, which an export cannot stand in for. Choose another -o.")
    check_model_output(folder, settings.overwrite)
    if settings.stock:
        from ..exporting.stock import export_stock

        return export_stock(original, original.backend.model, folder, settings)
    kept = _kept_validation(original)
    given = (
        [] if settings.data is None else [rows_for(original, settings.data, settings, "validation").sample(_MAX_ROWS)]
    )
    flag = "--fastest" if settings.fastest else "--int8" if settings.int8 else None
    fresh = _fresh(original, kept + given) if settings.fastest else given or kept
    if settings.fastest and (repeated := sum(map(len, kept + given)) - sum(map(len, fresh))):
        note(f"{repeated:,} rows of --data are left out, as the folder has seen them before.")
    if flag and not (fresh or can_estimate(original)):
        raise BertBlendError(f"{flag} must be checked on real rows. Give labelled ones, not trained on, with --data.")

    unlabelled = []
    if settings.unlabelled is not None:
        options = ReadOptions(**settings.reading(), inherited=True)
        judges = {*seen_keys(original.folder), *(key for rows in fresh for key in rows.keys)}
        read = read_texts(settings.unlabelled, options, original.config.get("columns"))
        unlabelled = sample_unlabelled(read, judges, MOST_TAUGHT).texts

    encoder, precision = original.encoder, "int8" if settings.int8 else "fp32"
    details: ExportFacts = {"precision": precision, "pad_id": encoder.pad_id, "uses_types": encoder.uses_types}
    config = original.config | {"export": details}
    config.pop("auto_map", None)
    config.pop("architectures", None)
    results = Results(metrics={}, rows={}, cautions=[]) | original.results() | model_facts(config)
    results.pop("fingerprint", None)

    with explained_write_errors(folder), replacing(folder, note) as staging:
        check_model_output(folder, settings.overwrite)  # again, now that no other run can write here
        model = original.backend.model
        if flag and has_plain_layers(config):
            write_lean_onnx(model, original, staging / ONNX_WEIGHTS)
        else:  # standard operators alone, which any runtime has
            write_onnx(model, encoder, staging / ONNX_WEIGHTS)
        write_json(staging / CONFIG, config)
        encoder.tokenizer.save(str(staging / TOKENIZER))
        if original.novelty:
            original.novelty.save(staging / NOVELTY)
        real = (given or kept)[0] if given or kept else kept_training(original)
        texts = real.sample(_PARITY_ROWS).texts() if real else []
        results["export"] = details | {"difference": check_parity(original, Predictor.from_pretrained(staging), texts)}
        if settings.fastest:
            make_fastest(original, model, staging, fresh, unlabelled, settings.allowed_loss, results)
        elif settings.int8:
            round_to_int8(original, model, staging, kept, given, results)
        write_json(staging / RESULTS, results)
        write_card(staging, results, folder.absolute().name)
        if original.folder and (original.folder / KEPT_FOLDER).exists():
            shutil.copytree(original.folder / KEPT_FOLDER, staging / KEPT_FOLDER)
        if settings.fastest and fresh:  # they chose the exits, so `calibrate` must not certify on them
            keep_rows(staging, np.concatenate([seen_keys(original.folder), *(rows.keys for rows in fresh)]))
    return results
