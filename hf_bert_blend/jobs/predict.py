from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..data.options import ReadOptions
from ..data.reading import open_texts
from ..data.rows import Text
from ..formats.files import check_format, free_names, keeps_lists, write_table
from ..formats.table import Cell, Record, Table, filled
from ..inference.inputs import characters, in_chunks
from ..inference.predictor import Predictor
from ..records import Prediction
from ..reporting.terminal import note
from ..storage.output_file import check_output_file, output_file
from ..tasks.base import AddedColumn

Predicted = Iterator[tuple[Record, Text, Prediction]]
_REASON_WORDS = 5


def predict_rows(
    predictor: Predictor,
    source: object,
    top_k: int | None,
    explain: bool,
    verbose: bool,
    read_options: Mapping[str, Any],
) -> tuple[Table, Predicted]:
    """The source's table, and each of its rows with its text and prediction, a chunk at a time."""
    texts = open_texts(source, ReadOptions(**read_options), predictor.config.get("columns"))
    if verbose:
        note(*texts.table.notes)

    def predicted() -> Predicted:
        rows = ((record, texts.of(record)) for record in texts.table.records())
        for chunk in in_chunks(rows, lambda item: characters(item[1])):
            predictions = predictor([text for _, text in chunk], top_k=top_k, explain=explain)
            yield from ((record, text, found) for (record, text), found in zip(chunk, predictions, strict=True))

    return texts.table, predicted()


def _columns(predictor: Predictor, top_k: int | None, explain: bool, as_lists: bool) -> dict[str, AddedColumn]:
    separator = None if as_lists else (predictor.config.get("columns") or {}).get("label_sep") or "|"
    columns = predictor.task.added_columns(separator) | {"decision": (str, lambda found: found["decision"])}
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
    source: object,
    output: str | Path,
    *,
    top_k: int | None = None,
    explain: bool = False,
    verbose: bool = True,
    **read_options: Any,
) -> dict[str, int]:
    """Write `source` to `output` with the prediction columns added. Returns the counts of auto, review and blank."""
    path = Path(output).expanduser()
    check_format(path)
    check_output_file(path, source)
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    table, predicted = predict_rows(predictor, source, top_k, explain, verbose, read_options)
    columns = _columns(predictor, top_k, explain, keeps_lists(path))
    counts = Counter(auto=0, review=0, blank=0)

    def rows() -> Iterator[tuple[Record, list[Cell]]]:
        for record, _, found in predicted:
            if found["label"] is not None:
                counts[found["decision"]] += 1
                yield record, [cell(found) for _, cell in columns.values()]
            else:
                counts["blank"] += 1
                yield record, ["review" if name == "decision" and filled(record.cells) else None for name in columns]

    added = dict(zip(free_names(table, columns), (kind for kind, _ in columns.values()), strict=True))
    said = len(table.notes)
    with output_file(path, note) as partial:  # where a file was moved to is said even when all else is quiet
        write_table(partial, table, added, rows())
    if verbose:
        note(*table.notes[said:])
    return dict(counts)
