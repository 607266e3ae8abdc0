"""What `/info` says. It is gathered at the start, since the model's folder may change afterwards."""

from contextlib import suppress

from ..base.errors import BertBlendError
from ..base.records import Results
from ..inference.kept_rows import kept_training
from ..inference.predictor import Predictor
from ..report.results import model_facts
from .file_tasks import FORMATS
from .limits import LIMITS


def _scored_on(results: Results) -> dict[str, object] | None:
    if not results.get("metrics"):
        return None
    rows = results.get("rows", {}).get("test")
    return {"source": "cross_validation" if results.get("out_of_fold") else "test", "rows": rows}


def _trained_values(predictor: Predictor) -> dict[str, float] | None:
    """Describe a regression's scale. The ends come from the kept rows, which a model from the Hub lacks."""
    if predictor.task.has_classes:
        return None
    scale = {"mean": predictor.config.get("target_mean", 0.0), "deviation": predictor.config.get("target_scale", 1.0)}
    with suppress(BertBlendError):
        if rows := kept_training(predictor):
            values = rows.targets(predictor.labels)
            scale |= {"lowest": float(values.min()), "highest": float(values.max())}
    return scale


def describe(predictor: Predictor, name: str, most_waiting: int, file_memory: int) -> dict[str, object]:
    results = predictor.results()
    return {
        "model_id": name,
        "versions": model_facts(predictor.config)["versions"],
        "task": predictor.task.name,
        "labels": predictor.labels,
        "other": predictor.other,
        "pairs": predictor.takes_pairs,
        "max_input_length": predictor.encoder.max_length,
        "max_client_batch_size": LIMITS.texts,
        "export": "static" if predictor.is_static else predictor.config.get("export", {}).get("precision"),
        "routing": predictor.routing,
        "metrics": results.get("metrics", {}),
        "scored_on": _scored_on(results),
        "trained_values": _trained_values(predictor),
        "limits": LIMITS._asdict() | {"queued_texts": most_waiting, "file_memory": file_memory},
        "file_formats": list(FORMATS),
    }
