"""`bert-blend review`: choose the rows to label next."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from ..base import shell
from ..base.devices import on_device
from ..base.errors import BertBlendError
from ..base.options import MODEL, Device, Flag, takes, typed_flags
from ..base.records import Columns, Prediction
from ..base.texts import Text, text_key
from ..inference.inputs import characters, in_chunks
from ..inference.kept_rows import seen_keys
from ..inference.predictor import Predictor
from ..inference.review_sheet import ReviewSheet
from ..inference.traffic import Traffic
from ..io.columns import is_whole
from ..io.formats.files import check_format, is_workbook
from ..io.hub.revisions import Pinning
from ..io.options import ReadOptions, ReadSettings
from ..io.other_label import NONE_OF_THESE
from ..io.provenance import KNOWN, KNOWN_AND_DRAWN, RANDOM
from ..io.reading import open_texts
from ..io.reviewed import CORRECTED, ORDER, REASON
from ..io.storage.invocation import Invocation, unused_path
from ..io.storage.output_file import check_output_file, output_file
from ..labelling.review_order import review_order
from ..report import terminal
from ..report.terminal import note, print_json
from ..stats.dataset_shift import CHECKED_ROWS
from ..summary.findings import COMMAND, PAGE, WORKBOOK
from .teaching import EARLIER_FILE, teaching_command

_UNSURE = 0.3


@dataclass
class ReviewSettings(Pinning, ReadSettings):
    model: Annotated[str | Path | Predictor, MODEL]
    input: Annotated[object, Flag("New rows.", str, ("--input", "-i"), "FILE")]
    output: Annotated[str | Path, Flag("The input, with the order to label it in.", Path, ("--output", "-o"), "FILE")]
    _: KW_ONLY
    rows: Annotated[int | None, Flag("Choose only this many. Without it, all are put in order.", metavar="N")] = None
    random: Annotated[bool, Flag("Draw every row at random, to score the model.", names=("--random",))] = False
    keep_order: Annotated[bool, Flag("Put the sheet to label after your own.", names=("--keep-order",))] = False
    device: Device = None
    verbose: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rows is not None and self.rows < 1:
            raise BertBlendError(f"--rows must be 1 or more, not {self.rows}.")


def _read(predictor: Predictor, texts: list[Text]) -> tuple[list[Prediction], np.ndarray, np.ndarray]:
    """Return the predictions, the embeddings, and how much each row's label would teach."""
    predictions = []
    embeddings = []
    uncertainty = []
    for chunk in in_chunks(texts, characters):
        logits, vectors = predictor.outputs(chunk, ["logits", "embeddings"], is_whole=True)
        novelty = predictor.novelty(vectors) if predictor.novelty else np.full(len(chunk), np.nan)
        # The answers are `predict`'s, but only vectors of one layer can be compared. A static export has no detector.
        if predictor.exits or predictor.is_static:
            logits, novelty = predictor.logits_and_novelty(chunk)
        predictions += predictor.predictions(chunk, logits, novelty, 2, False)
        embeddings.append(vectors.astype(np.float16))
        uncertainty.append(predictor.uncertainty(logits, novelty))
    return predictions, np.concatenate(embeddings), np.concatenate(uncertainty)


def _reason(predictor: Predictor, prediction: Prediction, uncertainty: float) -> str:
    if prediction["novel"]:
        return "Unlike the training rows: it may be a new topic"
    if prediction["label"] == predictor.other:
        return "It may fit no label"
    if not predictor.task.routes or uncertainty < _UNSURE:
        return "Adds variety"
    if predictor.task.exclusive:
        return "Unsure between " + " and ".join(top["label"] for top in prediction["top"])
    return "Unsure which labels apply"


@takes(ReviewSettings)
def review(settings: ReviewSettings) -> dict[str, int]:
    """Write the input back with predictions, the order to label it in, and a `corrected_label` to fill.

    Returns the counts of `rows` with a text, and of those that are `chosen`, drawn at `random`, `novel` and
    `already_labelled`.
    """
    return _review(settings)[0]


def _review(settings: ReviewSettings) -> tuple[dict[str, int], ReviewSheet, Traffic]:
    path = Path(settings.output).expanduser()
    model = settings.model
    check_format(path)
    check_output_file(path, settings.input)
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    options = ReadOptions(**settings.reading())
    source = open_texts(settings.input, options, predictor.columns)
    table = source.table
    sheet = ReviewSheet(predictor, source, options, path)
    say = note if settings.verbose else lambda *_: None
    read = [(row.number, text, sheet.is_answered(row)) for row in table.records() if is_whole(text := source.of(row))]
    if not read:
        raise BertBlendError(f"{table.name} has no text to review. Check --text.")
    say(*table.notes)
    numbers, texts, is_answered = map(list, zip(*read, strict=True))
    predictions, embeddings, uncertainty = _read(predictor, texts)
    traffic = predictor.traffic()
    traffic.settle(texts, predictions)

    keys = np.array([text_key(text) for text in texts])
    is_known = np.isin(keys, np.concatenate([seen_keys(predictor.folder), keys[is_answered]]))
    picks = review_order(keys, is_known, embeddings, uncertainty, settings.rows, settings.random)
    order = [row for row in picks.order if not is_answered[row]]
    ranks = {row: rank for rank, row in enumerate(order, 1)}
    reasons = {row: KNOWN if is_known[row] else _reason(predictor, predictions[row], uncertainty[row]) for row in order}
    reasons |= dict.fromkeys(picks.drawn_and_known, KNOWN_AND_DRAWN)
    reasons |= dict.fromkeys(picks.drawn, RANDOM)
    reasons |= {row: f"Nearly the same as row {numbers[twin]}" for row, twin in picks.twins.items() if row in ranks}

    said = len(table.notes)
    with output_file(path, note) as partial:
        sheet.write(
            partial,
            dict(zip(numbers, predictions, strict=True)),
            [numbers[row] for row in order],
            {numbers[row]: reason for row, reason in reasons.items()},
            not settings.keep_order,
        )
    say(*table.notes[said:])
    novel = sum(prediction["novel"] for prediction in predictions)
    counts = {"rows": len(texts), "chosen": len(ranks), "random": len(picks.drawn)}
    return counts | {"novel": novel, "already_labelled": int(is_known.sum())}, sheet, traffic


def _column_flags(trained_on: Columns) -> list[str]:
    """Spell the flags that make the next model read the columns that this one does."""
    chosen = [("--text", column) for column in trained_on.get("text", [])]
    chosen += [("--text-pair", pair)] if (pair := trained_on.get("text_pair")) else []
    chosen += [("--label", column) for column in trained_on.get("label", [])]
    flags = [str(word) for flag, column in chosen for word in (flag, column)]
    if flags in (["--text", "text"], ["--text", "text", "--label", "label"]):
        flags = []
    return flags + [f"--missing-label={name}" for name in trained_on.get("missing_labels", [])]


def _next_lines(given: ReviewSettings, model: str, training: list[str], is_for_threshold: bool) -> list[str]:
    """Say what to do with the sheet. A random sample is first for the summary or the threshold that wants it."""
    folder = Path(given.output).parent
    is_for_summary = (folder / WORKBOOK).exists() and (folder / PAGE).exists()
    flags = Invocation.load(folder, COMMAND).flags if is_for_summary else []
    flags = flags or typed_flags(ReadSettings(**given.reading())) or []
    output = folder if is_for_summary else unused_path(Path("summary"))
    summary = shell.command(
        ["bert-blend", "summarise", model, "--input", given.input, "-o", output, "--checked", given.output, *flags]
    )
    if given.random and is_for_summary:
        return [f"Next: {summary}", f"After that, they can teach the model: {shell.command(training)}"]
    before = [f"To correct the file's shares with them, run this before training: {summary}"] if given.random else []
    if given.random and is_for_threshold:
        reading = typed_flags(ReadSettings(**given.reading() | {"sheet": None, "header": None})) or []
        return [
            "These rows can then set the threshold for texts like them.",
            f"Next: {shell.command(['bert-blend', 'calibrate', model, given.output, *reading])}",
            *before,
            f"After that, they can teach the model: {shell.command(training)}",
        ]
    return [*before, f"Next: {shell.command(training)}"]


def run(given: ReviewSettings, as_json: bool) -> None:
    """Put new rows in the order in which labelling them would teach the most."""

    model = str(given.model)
    given.model = predictor = Predictor.for_one_job(model)
    with on_device(given.device):
        counts, sheet, traffic = _review(given)
    if as_json:
        print_json({"output": str(given.output), **counts})
        return
    words = teaching_command(model, [str(given.output)], _column_flags(predictor.config.get("columns") or {}))
    wants_threshold = bool(traffic.unlike_share) or counts["random"] >= CHECKED_ROWS
    named = sheet.names
    predicted, *_ = named.values()
    start = "On the sheet to label, fill" if is_workbook(sheet.path) else f"Sort by {named[ORDER]}, and fill"
    terminal.show(
        f"Wrote {given.output}: {counts['chosen']:,} of its {counts['rows']:,} rows are to be labelled, "
        f"{counts['random']:,} of them drawn at random. {counts['novel']:,} rows are novel.",
        f"{start} {named[CORRECTED]} from the top. Where {predicted} is right, copy it there.",
        *([f"Where no label fits, put {predictor.other or NONE_OF_THESE!r}."] if predictor.task.exclusive else []),
        f"Skip none of the random rows, however easy, and keep {named[REASON]}: the next model's score rests on them.",
        *[f"For {EARLIER_FILE}, put the files that this model was trained on."] * (EARLIER_FILE in words),
        *_next_lines(given, model, words, predictor.task.routes and wants_threshold),
    )
