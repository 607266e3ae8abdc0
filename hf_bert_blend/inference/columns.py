"""The columns that a file of predictions gains."""

from ..tasks.base import AddedColumn
from .predictor import Predictor

_REASON_WORDS = 5


def prediction_columns(predictor: Predictor, top_k: int | None, explain: bool, as_lists: bool) -> dict[str, AddedColumn]:
    separator = None if as_lists else (predictor.config.get("columns") or {}).get("label_sep") or "|"
    columns = predictor.task.added_columns(separator) | {"decision": (str, lambda found: found["decision"])}
    if top_k:
        columns["top_labels"] = (str, lambda f: "; ".join(f"{top['label']} ({top['score']:.3f})" for top in f["top"]))
    if explain:
        columns["reasons"] = (
            str,
            lambda f: ", ".join(w["word"] for w in f["words"][:_REASON_WORDS] if w["weight"] > 0),
        )
    if predictor.novelty:
        columns["novelty"] = (float, lambda found: round(found["novelty"] or 0, 3))
        columns["novel"] = (bool, lambda found: found["novel"])
    return columns
