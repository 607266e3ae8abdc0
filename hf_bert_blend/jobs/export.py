import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..data.rows import LabelledRows, Text
from ..data.splits import apart_from, split_validation
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..reporting.card import write_card
from ..reporting.results import metric_name, model_facts
from ..reporting.verdict import routing_sentence
from ..scoring.routing import DEFAULT_TARGET
from ..storage.folder import CONFIG, ONNX_WEIGHTS, RESULTS, TOKENIZER, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing
from .calibrating import calibrate, known_only, widened, with_new_labels
from .evaluate import rows_for
from .kept_rows import KEPT_FOLDER, kept_rows, seen_keys

MAX_LOSS = 0.01
_MAX_DIFFERENCE, _MAX_ROWS, _PARITY_ROWS, _RANGE_ROWS = 1e-3, 5000, 64, 200


def _check_parity(original: Predictor, exported: Predictor, texts: list[Text]) -> float:
    """The largest difference in score, on shapes that the trace never saw: one text, a padded batch, a cut one."""
    made_up = ["a", "is this the same answer?", "你好 world " * 9, "a long one, " * original.encoder.max_length]
    texts = [*texts, *((text, made_up[1]) if original.takes_pairs else text for text in made_up)]
    difference = 0.0
    for batch in (texts[:1], texts):
        first, second = (side.answers(side.logits(batch)).scores for side in (original, exported))
        difference = max(difference, float(np.nan_to_num(np.abs(first - second), nan=np.inf).max()))
    if difference > _MAX_DIFFERENCE * original.config.get("target_scale", 1):
        raise BertBlendError(f"The export's scores differ from the original's by {difference:.2g}. It was not saved.")
    return difference


def _kept_validation(original: Predictor) -> list[LabelledRows]:
    kept = (kept_rows(original.folder, name, original.task.name) for name in ("tuning", "certifying"))
    return [rows for rows in kept if rows is not None]


def _check_loss(original: Predictor, exported: Predictor, parts: list[LabelledRows]) -> dict[str, Any]:
    task, names = original.task, original.labels
    for rows in parts:
        names = with_new_labels(names, rows)
    texts = [text for rows in parts for text in rows.texts()]
    targets = np.concatenate([rows.targets(names) for rows in parts])
    before, after = (
        task.metrics(widened(side.answers(side.logits(texts)).predicted, len(names)), targets)[task.headline]
        for side in (original, exported)
    )
    if before - after > MAX_LOSS:
        raise BertBlendError(
            f"int8 lowers {metric_name(task.headline)} from {before:.3f} to {after:.3f} on {len(texts):,} rows, "
            "which is over a point, so it was not saved. Export without --int8."
        )
    return {"metric": task.headline, "rows": len(texts), "original": before, "exported": after}


def _tuning_and_certifying(
    original: Predictor, kept: list[LabelledRows], given: list[LabelledRows]
) -> tuple[LabelledRows, LabelledRows]:
    """From the given rows or from the folder's own, whichever has more that the model has not seen."""
    fresh = [apart_from(rows, seen_keys(original.folder)) for rows in given]
    if fresh and len(fresh[0]) >= sum(map(len, kept)):
        return split_validation(fresh[0])
    return kept[0], kept[1] if len(kept) > 1 else kept[0].select([])


def _range_batches(original: Predictor, rows: LabelledRows) -> list[Any]:
    """Texts to measure the int8 scales on. The training sample has the widest range, where the folder keeps one."""
    rows = kept_rows(original.folder, "train", original.task.name) or rows
    return [make() for make in original.encoder.batches(rows.sample(_RANGE_ROWS).texts(), 256)[0]]


def _recalibrate(original: Predictor, exported: Predictor, tuning: LabelledRows, certifying: LabelledRows) -> Any:
    target = (original.routing or {}).get("target_precision", DEFAULT_TARGET)
    return calibrate(exported.logits, original.labels, known_only(tuning, original.labels), certifying, target)


def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    int8: bool = False,
    data: Any = None,
    overwrite: bool = False,
    **read_options: Any,
) -> dict[str, Any]:
    """Write an ONNX folder that `Predictor` takes like any other, and return its results.

    `data` is labelled rows that the model was not trained on. int8 is checked and calibrated again on them or,
    without them, on the validation rows that the folder keeps.
    """
    if not find_spec("onnx") or not find_spec("onnxruntime"):
        raise BertBlendError("Exporting needs onnx and onnxruntime: install this package with its `onnx` extra.")
    from ..inference.onnx_graph import divide_logits, to_onnx
    from ..inference.quantise import quantise

    folder, original = Path(output_dir).expanduser(), Predictor.from_pretrained(model, device="cpu")
    if "export" in original.config:
        raise BertBlendError(f"{model} is already an export. Give the trained folder.")
    if original.folder and folder.resolve() == original.folder.resolve():
        raise BertBlendError(f"{folder} is the model itself, which an export cannot stand in for. Choose another -o.")
    check_model_output(folder, overwrite)
    kept = _kept_validation(original)
    given = [] if data is None else [rows_for(original, data, read_options, "validation").sample(_MAX_ROWS)]
    parts = given or kept
    if int8 and not parts:
        raise BertBlendError("--int8 must be checked on real rows. Give labelled ones, not trained on, with --data.")

    encoder, torch_model = original.encoder, original.backend.model  # type: ignore[attr-defined]
    details = {"precision": "int8" if int8 else "fp32", "pad_id": encoder.pad_id, "uses_types": encoder.uses_types}
    config = {key: value for key, value in original.config.items() if key not in ("auto_map", "architectures")}
    config["export"] = details
    results = {"metrics": {}, "rows": {}, "cautions": [], **original.results(), **model_facts(config)}
    results.pop("fingerprint", None)
    graph = to_onnx(torch_model, encoder)

    with explained_write_errors(folder), replacing(folder) as staging:

        def written() -> Predictor:
            (staging / ONNX_WEIGHTS).write_bytes(graph.SerializeToString())
            write_json(staging / CONFIG, config)
            return Predictor.from_pretrained(staging)

        encoder.tokenizer.save(str(staging / TOKENIZER))
        check = {
            "difference": _check_parity(original, written(), parts[0].sample(_PARITY_ROWS).texts() if parts else [])
        }
        if int8:
            tuning, certifying = _tuning_and_certifying(original, kept, given)
            quantise(graph, _range_batches(original, tuning or parts[0]))
            exported = written()
            check |= _check_loss(original, exported, parts)
            fields, evidence = _recalibrate(original, exported, tuning, certifying)
            divide_logits(graph, fields["temperature"])
            config |= fields | {"temperature": fields["temperature"] * config.get("temperature", 1)}
            if fields["temperature"] == 1:  # too few rows to fit again
                config["label_thresholds"] = original.config.get("label_thresholds")
            written()
            results = {key: value for key, value in results.items() if key not in ("routing_table", "calibration")}
            results |= {"routing": fields["routing"], "routing_evidence": evidence}
            results["cautions"] = [*results["cautions"], "The test scores are those of the original, before int8."]
        results["export"] = details | check
        write_json(staging / RESULTS, results)
        write_card(staging, results, folder.absolute().name)
        if original.folder and (original.folder / KEPT_FOLDER).exists():
            shutil.copytree(original.folder / KEPT_FOLDER, staging / KEPT_FOLDER)
    return results


def describe_check(results: dict[str, Any]) -> list[str]:
    check = results["export"]
    lines = [f"In fp32, the export's scores differ from the original's by at most {check['difference']:.1g}."]
    if "metric" in check:
        lines.append(
            f"In int8, {metric_name(check['metric'])} is {check['exported']:.3f}, against the original's "
            f"{check['original']:.3f}, on {check['rows']:,} rows."
        )
        lines.append(routing_sentence(results))
    return lines
