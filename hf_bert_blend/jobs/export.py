import shutil
from importlib.util import find_spec
from pathlib import Path

from ..assessment.calibrating import calibration_for
from ..assessment.kept_rows import KEPT_FOLDER, kept_rows, seen_keys
from ..assessment.preparing import rows_for
from ..data.rows import LabelledRows
from ..data.splits import apart_from, known_only, split_validation
from ..errors import BertBlendError
from ..exporting.checks import check_loss, check_parity
from ..inference.backends import TorchBackend
from ..inference.predictor import Predictor
from ..options import takes
from ..records import ExportFacts, Results
from ..reporting.card import write_card
from ..reporting.results import model_facts
from ..reporting.terminal import note
from ..scoring.routing import DEFAULT_TARGET
from ..settings.shipping import ExportSettings
from ..storage.folder import CONFIG, ONNX_WEIGHTS, RESULTS, TOKENIZER, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing

_MAX_ROWS, _PARITY_ROWS, _RANGE_ROWS = 5000, 64, 200


def _kept_validation(original: Predictor) -> list[LabelledRows]:
    kept = (kept_rows(original.folder, name, original.task.name) for name in ("tuning", "certifying"))
    return [rows for rows in kept if rows is not None]


def _tuning_and_certifying(
    original: Predictor, kept: list[LabelledRows], given: list[LabelledRows]
) -> tuple[LabelledRows, LabelledRows]:
    """From the given rows or from the folder's own, whichever has more that the model has not seen."""
    fresh = [apart_from(rows, seen_keys(original.folder)) for rows in given]
    if fresh and len(fresh[0]) >= sum(map(len, kept)):
        return split_validation(fresh[0])
    return kept[0], kept[1] if len(kept) > 1 else kept[0].select([])


def _to_int8(
    original: Predictor, folder: Path, kept: list[LabelledRows], given: list[LabelledRows], results: Results
) -> None:
    """Quantise the export in `folder`, check it, calibrate it again, and bring `results` up to date."""
    from ..exporting.onnx_graph import divide_logits
    from ..exporting.quantise import quantise

    tuning, certifying = _tuning_and_certifying(original, kept, given)
    # The training sample has the widest range to measure the scales on, where the folder keeps one.
    sample = kept_rows(original.folder, "train", original.task.name) or tuning or (given or kept)[0]
    batches, _ = original.encoder.batches(sample.sample(_RANGE_ROWS).texts(), 256)
    quantise(folder / ONNX_WEIGHTS, [make() for make in batches])
    exported = Predictor.from_pretrained(folder)
    results["export"] |= check_loss(original, exported, given or kept)

    target = original.routing["target_precision"] if original.routing else DEFAULT_TARGET
    known, config = known_only(tuning, original.labels), exported.config
    fields, evidence = calibration_for(exported.logits, original.labels, known, certifying, target)
    divide_logits(folder / ONNX_WEIGHTS, fields["temperature"])
    config |= {"routing": fields["routing"], "temperature": fields["temperature"] * config.get("temperature", 1)}
    config["label_thresholds"] = fields["label_thresholds"] or config.get("label_thresholds")  # None with too few rows
    write_json(folder / CONFIG, config)
    results.pop("routing_table", None)
    results.pop("calibration", None)
    results |= {"routing": fields["routing"], "routing_evidence": evidence}
    results["cautions"].append("The test scores are those of the original, before int8.")
    results.get("caution_kinds", []).append("int8")


@takes(ExportSettings)
def export(settings: ExportSettings) -> Results:
    """Write an ONNX folder that `Predictor` takes like any other, and return its results.

    `data` is labelled rows that the model was not trained on. int8 is checked and calibrated again on them or,
    without them, on the validation rows that the folder keeps.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise BertBlendError(
            "Exporting needs onnx, onnxruntime and onnxscript: install this package with its `onnx` extra."
        )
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
    if settings.int8 and not (given or kept):
        raise BertBlendError("--int8 must be checked on real rows. Give labelled ones, not trained on, with --data.")

    encoder, precision = original.encoder, "int8" if settings.int8 else "fp32"
    details: ExportFacts = {"precision": precision, "pad_id": encoder.pad_id, "uses_types": encoder.uses_types}
    config = original.config | {"export": details}
    config.pop("auto_map", None)
    config.pop("architectures", None)
    results = Results(metrics={}, rows={}, cautions=[]) | original.results() | model_facts(config)
    results.pop("fingerprint", None)

    with explained_write_errors(folder), replacing(folder, note) as staging:
        check_model_output(folder, settings.overwrite)  # again, now that no other run can write here
        write_onnx(original.backend.model, encoder, staging / ONNX_WEIGHTS)
        write_json(staging / CONFIG, config)
        encoder.tokenizer.save(str(staging / TOKENIZER))
        texts = [text for rows in (given or kept)[:1] for text in rows.sample(_PARITY_ROWS).texts()]
        results["export"] = details | {"difference": check_parity(original, Predictor.from_pretrained(staging), texts)}
        if settings.int8:
            _to_int8(original, staging, kept, given, results)
        write_json(staging / RESULTS, results)
        write_card(staging, results, folder.absolute().name)
        if original.folder and (original.folder / KEPT_FOLDER).exists():
            shutil.copytree(original.folder / KEPT_FOLDER, staging / KEPT_FOLDER)
    return results
