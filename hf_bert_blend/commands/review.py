"""`bert-blend review`: choose the rows to label next."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from .. import shell
from ..data.columns import is_whole
from ..data.formats.files import check_format, free_names, write_table
from ..data.formats.table import Cell, Record
from ..data.options import ReadOptions, ReadSettings
from ..data.reviewed import CORRECTED
from ..data.rows import Text, text_key
from ..errors import BertBlendError
from ..inference.inputs import characters, in_chunks
from ..inference.predictor import Predictor
from ..inference.tables import added_columns, open_input
from ..labelling.active_learning import review_order
from ..options import MODEL, Device, Flag, takes
from ..records import Columns, Prediction
from ..report import terminal
from ..report.terminal import note, print_json
from ..storage.kept_rows import seen_keys
from ..storage.output_file import check_output_file, output_file

_UNSURE = 0.3


@dataclass
class ReviewSettings(ReadSettings):
    model: Annotated[str | Path | Predictor, MODEL]
    input: Annotated[object, Flag("New rows.", str, ("--input", "-i"), "FILE")]
    output: Annotated[str | Path, Flag("The input, with the order to label it in.", Path, ("--output", "-o"), "FILE")]
    _: KW_ONLY
    rows: Annotated[int | None, Flag("Choose only this many. Without it, all are put in order.", metavar="N")] = None
    device: Device = None
    verbose: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rows is not None and self.rows < 1:
            raise BertBlendError(f"--rows must be 1 or more, not {self.rows}.")


def _read(predictor: Predictor, texts: list[Text]) -> tuple[list[Prediction], np.ndarray, np.ndarray]:
    """The predictions, the embeddings, and how much each row's label would teach."""
    predictions = []
    embeddings = []
    uncertainty = []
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
    path = Path(settings.output).expanduser()
    model = settings.model
    check_format(path)
    check_output_file(path, settings.input)
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    source = open_input(predictor, settings.input, ReadOptions(**settings.reading()))
    table = source.table
    say = note if settings.verbose else lambda *_: None
    numbered = [(record.number, text) for record in table.records() if is_whole(text := source.of(record))]
    if not numbered:
        raise BertBlendError(f"{table.name} has no text to review. Check --text.")
    say(*table.notes)
    texts = [text for _, text in numbered]
    predictions, embeddings, uncertainty = _read(predictor, texts)

    is_known = np.isin([text_key(text) for text in texts], seen_keys(predictor.folder))
    fresh = np.flatnonzero(~is_known).tolist()
    known = np.flatnonzero(is_known).tolist()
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


def _column_flags(trained_on: Columns) -> list[object]:
    """So that the next model reads what this one does."""
    chosen = [("--text", column) for column in trained_on.get("text", [])]
    chosen += [("--text-pair", pair)] if (pair := trained_on.get("text_pair")) else []
    chosen += [("--label", column) for column in trained_on.get("label", [])]
    flags: list[object] = [word for flag, column in chosen for word in (flag, column)]
    if flags in (["--text", "text"], ["--text", "text", "--label", "label"]):
        flags = []
    return flags + [f"--missing-label={name}" for name in trained_on.get("missing_labels", [])]


def run(given: ReviewSettings, as_json: bool) -> None:
    """Put new rows in the order in which labelling them would teach the most."""

    given.model = predictor = Predictor.from_pretrained(str(given.model))
    counts = review(**vars(given))
    if as_json:
        print_json({"output": str(given.output), **counts})
        return
    columns = _column_flags(predictor.config.get("columns") or {})
    terminal.show(
        f"Wrote {given.output}: {counts['chosen']:,} of {counts['rows']:,} rows are in order, and {counts['novel']:,} "
        "are novel.",
        "Sort by review_order, and fill corrected_label from the top. Where predicted_label is right, copy it there.",
        "Next: " + shell.command(["bert-blend", "train", "EARLIER_FILE", given.output, "-o", "NEW_FOLDER", *columns]),
    )
