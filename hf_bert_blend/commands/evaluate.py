"""`bert-blend evaluate`: score a model on labelled rows."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, cast

import numpy as np

from ..base.cautions import Caution, recorded
from ..base.errors import BertBlendError
from ..base.options import MODEL, OUTPUT_NAMES, TARGET, Data, Device, Flag, takes, typed_flags
from ..base.records import Results
from ..inference.comparison import compare_models
from ..inference.kept_rows import kept_training, seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import answered_by, rows_for, rows_to_score, score_answers, skipped_rows
from ..io.columns import ColumnDoubt
from ..io.hub.revisions import Pinning
from ..io.options import ReadOptions, ReadSettings
from ..io.other_label import unknown_as_other
from ..io.reading import read_like
from ..io.rows import LabelledRows
from ..io.splits import new_label_cautions, overlap_cautions
from ..io.storage.folder import REPORT, RESULTS, holds_model, write_json
from ..io.storage.invocation import Invocation
from ..io.storage.ownership import is_evaluation
from ..io.storage.replacing import check_writable, explained_write_errors, finish_replacing, replacing
from ..report import terminal
from ..report.page import Sources, write_report
from ..report.results import model_facts
from ..report.terminal import note, print_json

_FROM_TRAINING = ("language", "label_counts", "settings", "loss_curve")


@dataclass
class EvaluateSettings(Pinning, ReadSettings):
    model: Annotated[str | Path | Predictor, MODEL]
    data: Data
    output_dir: Annotated[str | Path | None, Flag("Write a report here.", Path, OUTPUT_NAMES, "DIR")] = None
    _: KW_ONLY
    target_precision: Annotated[float | None, TARGET] = None
    against: Annotated[str | Path | Predictor | None, Flag("A model to beat.", str, metavar="OTHER_MODEL")] = None
    device: Device = None
    verbose: bool = True


def _check_output(folder: Path) -> None:
    check_writable(folder)
    finish_replacing(folder)
    if holds_model(folder):
        raise BertBlendError(f"{folder} holds a model, whose own results would be replaced. Choose another -o.")
    for path in (folder / RESULTS, folder / REPORT / "index.html"):
        if path.exists() and not is_evaluation(folder):
            raise BertBlendError(f"{path} was not written by bert-blend. Choose another -o.")


def _as_read_by(other: Predictor, settings: EvaluateSettings, rows: LabelledRows) -> LabelledRows:
    """Read the texts from the columns that `other` was trained on, where the data has them."""
    columns = rows.columns | {"text": other.columns.get("text", []), "text_pair": other.columns.get("text_pair")}
    if other.task.name != rows.task or columns == rows.columns:
        return rows
    with suppress(ColumnDoubt):
        return read_like(settings.data, ReadOptions(**settings.reading()), columns, rows.task, rows.label_names, "test")
    return rows


def _invocation(settings: EvaluateSettings) -> Invocation | None:
    """Return the words for a command that calibrates this model on these rows, where both can be typed."""
    model, data = settings.model, settings.data
    if not (isinstance(model, str | Path) and Path(model).is_dir() and isinstance(data, str | Path)):
        return None
    flags = typed_flags(settings, without=("model", "data", "output_dir", "against", "verbose"))
    return Invocation(str(model), scored=[str(data), *(flags or [])])


@takes(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Results:
    """Score a model on labelled rows. With `output_dir`, also write `results.json` and `report/index.html` there."""
    model = settings.model
    folder = None if settings.output_dir is None else Path(settings.output_dir).expanduser()
    if folder:
        _check_output(folder)
    predictor = model if isinstance(model, Predictor) else Predictor.for_one_job(model)
    predictor = predictor.aiming_at(settings.target_precision)
    other = settings.against
    other = other if other is None or isinstance(other, Predictor) else Predictor.for_one_job(other)
    read = rows_for(predictor, settings.data, settings, "test", as_given=True)
    if settings.verbose:
        note(f"Read {len(read):,} rows from {read.source}, leaving out {len(read.left_out):,} blank.", *read.notes)
        if not predictor.folder:
            note("This model has no folder, or it has been replaced. Rows that it was trained on cannot be told apart.")

    given, cautions = rows_to_score(read)
    rows = unknown_as_other(given, predictor.labels, predictor.other)
    answered = answered_by(predictor, rows)
    scores = score_answers(predictor, answered, kept_training(predictor), predictor.evidence())
    cautions += overlap_cautions(rows, seen_keys(predictor.folder)) + new_label_cautions(predictor.labels, rows)
    cautions += [Caution("doubtful_labels", doubt) for doubt in rows.doubts[len(given.doubts) :]]
    if gaps := skipped_rows(read, seen_keys(predictor.folder)):
        cautions.append(Caution("doubtful_labels", gaps))
    traffic = predictor.traffic()
    traffic.count(answered.judged.novelty[np.unique(rows.keys, return_index=True)[1]])
    scores.results["traffic"] = {"rows": len(rows), "unlike_share": traffic.unlike_share}
    if other is not None:
        theirs = _as_read_by(other, settings, read)
        # A label that either model has stays itself, or the model that lacks it would be right to say that none fits.
        labels = list(dict.fromkeys(predictor.labels + other.labels))
        shared = answered._replace(rows=unknown_as_other(given, labels, predictor.other or other.other))
        scores.results["against"], unfair = compare_models(predictor, shared, other, theirs)
        scores.examples["changes"] = scores.results["against"].pop("changed")
        cautions += unfair
    earlier = cast(Results, {name: value for name, value in predictor.results().items() if name in _FROM_TRAINING})
    results = scores.results | model_facts(predictor.config) | earlier | recorded(scores.cautions + cautions)
    results["rows"] = {"test": len(rows), "blank": len(rows.left_out)}
    if folder:
        with explained_write_errors(folder), replacing(folder, note) as staging:
            _check_output(folder)  # again, now that no other run can write here
            sources = Sources(rows.source, "", _invocation(settings))
            write_report(staging / REPORT, results, scores.examples, rows.left_out, sources)
            write_json(staging / RESULTS, results)
    if other is not None:
        results["against"]["changed"] = scores.examples["changes"]
    return results


def run(given: EvaluateSettings, as_json: bool) -> None:
    """Score a model on labelled rows."""

    results = evaluate(**vars(given))
    if as_json:
        print_json(results)
    else:
        terminal.show_results(results, _invocation(given))
    if given.output_dir:
        terminal.note(f"Report: {Path(given.output_dir, 'report', 'index.html')}")
