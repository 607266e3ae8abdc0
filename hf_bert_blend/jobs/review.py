from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..assessment.kept_rows import seen_keys
from ..bulk.tables import added_columns, open_input
from ..data.columns import is_whole
from ..data.options import ReadOptions
from ..data.reviewed import CORRECTED
from ..data.rows import Text, text_key
from ..errors import BertBlendError
from ..formats.files import check_format, free_names, write_table
from ..formats.table import Cell, Record
from ..inference.inputs import characters, in_chunks
from ..inference.predictor import Predictor
from ..options import takes
from ..records import Prediction
from ..reporting.terminal import note
from ..scoring.review_order import review_order
from ..settings.checking import ReviewSettings
from ..storage.output_file import check_output_file, output_file

_UNSURE = 0.3


def _read(predictor: Predictor, texts: list[Text]) -> tuple[list[Prediction], np.ndarray, np.ndarray]:
    """The predictions, the embeddings, and how much each row's label would teach."""
    predictions, embeddings, uncertainty = [], [], []
    for chunk in in_chunks(texts, characters):
        logits, vectors = predictor.outputs(chunk, ["logits", "embeddings"], is_whole=True)
        novelty = predictor.novelty(vectors) if predictor.novelty else np.zeros(len(chunk))
        if predictor.exits:  # the answers are `predict`'s, but only vectors of one layer can be compared
            logits, novelty = predictor.logits_and_novelty(chunk)
        predictions += predictor.predictions(chunk, logits, novelty, 2, False)
        embeddings.append(vectors.astype(np.float16))
        # A confident answer to a novel row is no knowledge.
        uncertainty.append(np.maximum(predictor.task.uncertainty(predictor.answers(logits)), 0.7 * (novelty > 1)))
    return predictions, np.concatenate(embeddings), np.concatenate(uncertainty)


def _reason(predictor: Predictor, found: Prediction, uncertainty: float) -> str:
    if found["novel"]:
        return "Unlike the training rows: it may be a new topic"
    if not predictor.task.routes or uncertainty < _UNSURE:
        return "Adds variety"
    if predictor.task.exclusive:
        return "Unsure between " + " and ".join(top["label"] for top in found["top"])
    return "Unsure which labels apply"


@takes(ReviewSettings)
def review(settings: ReviewSettings) -> dict[str, int]:
    """Write the input back with predictions, the order to label it in, and an empty `corrected_label` to fill.

    Returns how many rows have a text, how many of them were chosen, and how many are novel or already labelled.
    """
    path, model = Path(settings.output).expanduser(), settings.model
    check_format(path)
    check_output_file(path, settings.input)
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    source = open_input(predictor, settings.input, ReadOptions(**settings.reading()))
    table, say = source.table, note if settings.verbose else lambda *_: None
    numbered = [(record.number, text) for record in table.records() if is_whole(text := source.of(record))]
    if not numbered:
        raise BertBlendError(f"{table.name} has no text to review. Check --text.")
    say(*table.notes)
    texts = [text for _, text in numbered]
    predictions, embeddings, uncertainty = _read(predictor, texts)

    is_known = np.isin([text_key(text) for text in texts], seen_keys(predictor.folder))
    fresh, known = np.flatnonzero(~is_known).tolist(), np.flatnonzero(is_known).tolist()
    order, twins = review_order(embeddings[fresh], uncertainty[fresh]) if fresh else ([], {})
    reasons = dict.fromkeys(known, "Already in the training rows")
    reasons |= {fresh[row]: f"Nearly the same as row {numbered[fresh[twin]][0]}" for row, twin in twins.items()}
    ranks = {row: rank for rank, row in enumerate([*(fresh[row] for row in order), *known][: settings.rows], 1)}
    columns = added_columns(predictor, path, None, False)
    kinds = {name: kind for name, (kind, _) in columns.items()} | {
        "review_order": int,
        "review_reason": str,
        CORRECTED: str,
    }

    def rows() -> Iterator[tuple[Record, list[Cell]]]:
        places = iter(range(len(texts)))
        for record in table.records():
            if not is_whole(source.of(record)):
                yield record, [None] * len(kinds)
                continue
            found = predictions[row := next(places)]
            reason = reasons.get(row) or _reason(predictor, found, uncertainty[row]) if row in ranks else None
            yield record, [*(cell(found) for _, cell in columns.values()), ranks.get(row), reason, None]

    said = len(table.notes)
    with output_file(path, note) as partial:
        write_table(partial, table, dict(zip(free_names(table, kinds), kinds.values(), strict=True)), rows())
    say(*table.notes[said:])
    novel = sum(found["novel"] for found in predictions)
    return {"rows": len(texts), "chosen": len(ranks), "novel": novel, "already_labelled": len(known)}
