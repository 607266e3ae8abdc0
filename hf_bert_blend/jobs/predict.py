from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.columns import find_text
from ..data.options import ReadOptions
from ..data.reading import with_remembered
from ..data.sources import open_source
from ..data.table import Record, Table, filled
from ..data.writing import check_output, free_names, keeps_lists, write_table
from ..errors import BertBlendError
from ..inference.inputs import characters, in_chunks
from ..inference.predictor import Predictor
from ..reporting.terminal import note

Predicted = Iterator[tuple[Record, Any, dict[str, Any]]]
_REASON_WORDS = 5


def predict_rows(
    predictor: Predictor, source: Any, top_k: int | None, explain: bool, verbose: bool, read_options: dict[str, Any]
) -> tuple[Table, Predicted]:
    """The source's table, and each of its rows with its text and prediction, a chunk at a time."""
    options = ReadOptions(**read_options)
    remembered = predictor.config.get("columns") or {}
    tables = open_source(source, replace(options, remembered=remembered), labelled=False)
    table = tables.get("test") or next(iter(tables.values()))
    texts = find_text(table, with_remembered(table, options, remembered), pairs=predictor.takes_pairs or not remembered)
    if predictor.takes_pairs and texts.pair is None:
        raise BertBlendError(
            f"The model takes pairs of texts. Name the second column of {table.name} with --text-pair."
        )
    if verbose:
        note(*table.notes)

    def with_text(record: Record) -> tuple[Record, Any]:
        first, second = texts.of(record)
        return record, first if second is None else (first, second)

    def predicted() -> Predicted:
        for chunk in in_chunks(map(with_text, table.records()), lambda item: characters(item[1])):
            predictions = predictor([text for _, text in chunk], top_k=top_k, explain=explain)
            yield from ((record, text, found) for (record, text), found in zip(chunk, predictions, strict=True))

    return table, predicted()


def _columns(predictor: Predictor, top_k: int | None, explain: bool, as_lists: bool) -> dict[str, tuple[type, Any]]:
    """Each added column's type, and how to get its cell from a prediction."""
    columns: dict[str, tuple[type, Any]] = {
        "predicted_label": (str, lambda found: found["label"]),
        "score": (float, lambda found: round(found["score"], 6)),
        "decision": (str, lambda found: found["decision"]),
    }
    if predictor.task.name == "regression":
        columns = {"predicted_value": (float, lambda found: found["value"]), "decision": columns["decision"]}
    elif predictor.task.name == "multi_label":
        separator = (predictor.config.get("columns") or {}).get("label_sep") or "|"
        joined = (list, lambda found: found["labels"]) if as_lists else (str, lambda f: separator.join(f["labels"]))
        columns |= {"predicted_label": joined, "score": (float, lambda found: round(found["confidence"], 6))}
    if top_k:
        columns["top_labels"] = (str, lambda f: "; ".join(f"{top['label']} ({top['score']:.3f})" for top in f["top"]))
    if explain:
        columns["reasons"] = (
            str,
            lambda f: ", ".join(w["word"] for w in f["words"][:_REASON_WORDS] if w["weight"] > 0),
        )
    return columns


def predict_file(
    model: str | Path | Predictor,
    source: Any,
    output: str | Path,
    *,
    top_k: int | None = None,
    explain: bool = False,
    verbose: bool = True,
    **read_options: Any,
) -> dict[str, int]:
    """Write `source` to `output` with the prediction columns added. Returns the counts of auto, review and blank."""
    path = Path(output).expanduser()
    check_output(path, Path(source).expanduser() if isinstance(source, str | Path) else None)
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    table, predicted = predict_rows(predictor, source, top_k, explain, verbose, read_options)
    columns = _columns(predictor, top_k, explain, keeps_lists(path))
    counts = Counter(auto=0, review=0, blank=0)

    def rows() -> Iterator[tuple[Record, list[Any]]]:
        for record, _, found in predicted:
            if found["label"] is not None:
                counts[found["decision"]] += 1
                yield record, [cell(found) for _, cell in columns.values()]
            else:
                counts["blank"] += 1
                yield record, ["review" if name == "decision" and filled(record.cells) else None for name in columns]

    added = dict(zip(free_names(table, columns), (kind for kind, _ in columns.values()), strict=True))
    said = len(table.notes)
    write_table(path, table, added, rows())
    if verbose:
        note(*table.notes[said:])
    return dict(counts)
