from copy import copy
from pathlib import Path
from typing import Any

from ..data.options import ReadOptions
from ..data.reading import read_like
from ..data.rows import LabelledRows
from ..data.splits import overlap_cautions
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..reporting.page import write_report
from ..reporting.results import model_facts
from ..reporting.terminal import note
from ..scoring.routing import routing_for
from ..storage.folder import REPORT, RESULTS, holds_model, read_json, write_json
from ..storage.replacing import check_writable, explained_write_errors
from .assessing import assess, new_label_cautions
from .kept_rows import kept_rows, seen_keys

_FROM_TRAINING = ("language", "label_counts", "settings", "loss_curve")


def rows_for(predictor: Predictor, data: Any, read_options: dict[str, Any], split: str) -> LabelledRows:
    columns = predictor.config.get("columns")
    return read_like(data, ReadOptions(**read_options), columns, predictor.task.name, predictor.labels, split)


def _check_output(folder: Path) -> None:
    check_writable(folder)
    if holds_model(folder):
        raise BertBlendError(f"{folder} holds a model, whose own results would be replaced. Choose another -o.")
    is_ours = (folder / RESULTS).exists() and "versions" in read_json(folder / RESULTS)
    for path in (folder / RESULTS, folder / REPORT / "index.html"):
        if path.exists() and not is_ours:
            raise BertBlendError(f"{path} was not written by bert-blend. Choose another -o.")


def evaluate(
    model: str | Path | Predictor,
    data: Any,
    output_dir: str | Path | None = None,
    *,
    target_precision: float | None = None,
    verbose: bool = True,
    **read_options: Any,
) -> dict[str, Any]:
    """Score a model on labelled rows. With `output_dir`, also write `results.json` and `report/index.html` there."""
    if output_dir is not None:
        _check_output(Path(output_dir))
    predictor = copy(model) if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    if target_precision is not None:
        predictor.routing = routing_for(predictor.evidence(), target_precision)
    rows = rows_for(predictor, data, read_options, "test")
    if verbose:
        note(f"Read {len(rows):,} rows from {rows.source}, leaving out {len(rows.left_out):,} blank.", *rows.notes)

    trained = kept_rows(predictor.folder, "train", predictor.task.name)
    if trained is not None and not set(trained.label_counts()) <= set(predictor.labels):
        trained = None  # the labels have been changed since
    assessment = assess(predictor, rows, predictor.logits(rows.texts()), trained, predictor.evidence())
    cautions = overlap_cautions(rows, seen_keys(predictor.folder)) + new_label_cautions(predictor.labels, rows)
    results = {
        **assessment.results,
        **model_facts(predictor.config),
        **{name: value for name, value in predictor.results().items() if name in _FROM_TRAINING},
        "rows": {"test": len(rows), "blank": len(rows.left_out)},
        "cautions": assessment.cautions + cautions,
    }
    if output_dir is not None:
        with explained_write_errors(Path(output_dir)):
            write_report(Path(output_dir) / REPORT, results, assessment.examples, rows.left_out, rows.source)
            write_json(Path(output_dir) / RESULTS, results)
    return results
