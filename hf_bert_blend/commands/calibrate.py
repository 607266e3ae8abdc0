"""`bert-blend calibrate`: certify the routing threshold on new rows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from ..base.cautions import Caution, listed, recorded
from ..base.errors import BertBlendError
from ..base.options import MIN_RECALL, TARGET, Data, Device, Flag, takes
from ..base.records import Results
from ..base.texts import Text
from ..inference.calibrating import calibrate_on_new_rows
from ..inference.kept_rows import keep_rows, keeps_training_rows, kept_training, seen_keys, set_aside_outdated_rows
from ..inference.predictor import Predictor
from ..inference.scoring import answered_by, rows_for, rows_to_score, score_answers, skipped_rows
from ..io.min_recall import MinRecall, check_floor_labels, parse_min_recall
from ..io.options import ReadSettings
from ..io.rows import LabelledRows
from ..io.splits import (
    MIN_TUNING,
    TUNING_SHARE,
    apart_from,
    known_only,
    new_label_cautions,
    split_validation,
    with_new_labels,
)
from ..io.storage.folder import CONFIG, ONNX_WEIGHTS, REPORT, read_results, write_json, write_remote_code
from ..io.storage.integrity import record_parts
from ..io.storage.invocation import Invocation
from ..io.storage.replacing import amending
from ..report import terminal
from ..report.card import write_results
from ..report.page import Sources, kept_suspects, write_report
from ..report.results import model_facts
from ..report.terminal import note, print_json
from ..stats.calibration import Scaling
from ..stats.selective_prediction import Goal, check_target, rows_needed

# These cautions were about scores and thresholds that are now replaced.
_OUTDATED = """chosen_rows collapsed few_test_rows int8 keywords_missing keywords_win near_duplicates new_labels overlap
    uncalibrated understated unscored drawn_rows fine_tuning_lost"""
_FEWEST_KNOWN = 0.1  # of the rows. On real traffic, most may fit no label
_ROWS_UNKNOWN = (
    "This folder does not list the rows that trained the model, so none could be left out. The scores and the "
    "threshold hold only if these rows are new to it."
)


@dataclass
class CalibrateSettings(ReadSettings):
    model: Annotated[str | Path, Flag("A trained folder or an export.", Path, metavar="MODEL", is_argument=True)]
    data: Data
    _: KW_ONLY
    target_precision: Annotated[float | None, TARGET] = None
    min_recall: Annotated[MinRecall, MIN_RECALL] = None
    device: Device = None
    verbose: bool = True


def _goal(predictor: Predictor, settings: CalibrateSettings) -> Goal:
    """Return the model's own routing goal, but for what the settings give."""
    usual = Goal.of(predictor.labels, predictor.routing)
    target = usual.target if settings.target_precision is None else settings.target_precision
    check_target(target)
    floors = {**(usual.min_recall or {}), **(parse_min_recall(settings.min_recall) or {})}
    check_floor_labels(floors, predictor.task.name, predictor.labels)
    return Goal(predictor.labels, target, floors)


def _check_labels(rows: LabelledRows, predictor: Predictor) -> None:
    """Refuse rows that hardly ever have one of the model's labels, as they are another model's."""
    names = [name for name in predictor.labels if name != predictor.other]
    if (known := len(known_only(rows, names))) < _FEWEST_KNOWN * len(rows):
        raise BertBlendError(
            f"{len(rows) - known:,} of the {len(rows):,} rows of {rows.source} have a label that the model lacks, such "
            f"as {listed(with_new_labels(names, rows)[len(names) :], 3)}. Its own are {listed(names, 3)}. "
            "The model is unchanged. Give rows with its labels, or check --label."
        )


def _split(new: LabelledRows, goal: Goal) -> tuple[LabelledRows, LabelledRows]:
    """Return rows that fit the temperature and others that certify the threshold, if there are enough for `goal`."""
    tuning, certifying = split_validation(new)
    if len(certifying) < (needed := rows_needed(goal.target)):
        fewest = max(needed + MIN_TUNING, needed / (1 - TUNING_SHARE) + 1)
        chosen = new.chosen_count()
        picked = f" Its {chosen:,} rows that were picked for review do not count: draw others with --random."
        raise BertBlendError(
            f"Certifying {goal.target * 100:g}% takes about {fewest:,.0f} different rows that the model was not "
            f"trained on, and {new.source} has {len(tuning) + len(certifying):,}.{picked if chosen else ''} "
            "The model is unchanged. Label more, or lower --target-precision."
        )
    return tuning, certifying


@takes(CalibrateSettings)
def calibrate(settings: CalibrateSettings) -> Results:
    """Fit the temperature and set the routing threshold on new labelled rows, in place. The weights stay.

    Returns the folder's new `Results`.
    """
    folder = Path(settings.model).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a folder. For a model on the Hub: download it, calibrate it, and push.")
    with amending(folder, note) as staging:
        predictor = Predictor.from_pretrained(staging)
        if not predictor.task.routes:
            raise BertBlendError("A regression has no confidence to calibrate. The evaluate command scores it.")
        earlier = predictor.results()  # now, as a new threshold would make outdated ones look current
        goal = _goal(predictor, settings)
        read = rows_for(predictor, settings.data, settings, "validation")
        _check_labels(read, predictor)
        seen = seen_keys(folder)
        if gaps := skipped_rows(read, seen):
            raise BertBlendError(f"{gaps} The model is unchanged.")
        new = apart_from(read, seen)
        tuning, certifying = _split(new, goal)
        rows, cautions = rows_to_score(new)
        if not (knows_rows := keeps_training_rows(folder)):
            cautions.append(Caution("overlap", _ROWS_UNKNOWN))
        if settings.verbose:
            picked = ", or were picked for review" * bool(new.chosen_count())
            spare = len(new) - len(tuning) - len(certifying)
            left_out = f" {len(read) - len(new):,} are left out as seen before." * (len(new) < len(read))
            note(f"Read {len(read):,} rows from {read.source}.{left_out}")
            note(*read.doubts)
            note(
                f"{len(tuning):,} rows calibrate the scores, and {len(certifying):,} others certify the threshold."
                + f" The other {spare:,} nearly repeat one of those{picked}." * bool(spare)
            )

        logits, novelty = predictor.logits_and_novelty(rows.texts())
        # From the uncalibrated logits, so that an earlier calibration leaves no trace.
        before = predictor.config.get("temperature", 1.0)
        predictor = predictor.rescaled(Scaling(1 / before))
        place_of = {text: place for place, text in enumerate(rows.texts())}

        def at_hand(texts: Sequence[Text]) -> list[np.ndarray]:
            places = [place_of[text] for text in texts]
            return [logits[places] * before, novelty[places]]

        calibration = calibrate_on_new_rows(predictor, tuning, certifying, goal, at_hand)
        divisor = calibration.scaling.temperature / before
        config = predictor.config = predictor.config | calibration.fields(predictor.config | {"temperature": 1.0})
        predictor.routing = calibration.routing
        answered = answered_by(predictor, rows, [logits / divisor, novelty])
        trained = kept_training(predictor)
        scores = score_answers(predictor, answered, trained, calibration.evidence)
        earlier["traffic"] = {"rows": len(rows), "unlike_share": 0.0}  # the threshold now rests on these rows
        standing = zip(earlier.get("caution_kinds", []), earlier.get("cautions", []), strict=False)
        cautions += new_label_cautions(predictor.labels, rows)
        cautions += [Caution(kind, text) for kind, text in standing if kind not in _OUTDATED.split()]
        counts = {"tuning": len(tuning), "certifying": len(certifying), "test": len(rows)}
        results = model_facts(config) | earlier | scores.results
        results |= recorded(list(dict.fromkeys(scores.cautions + cautions)))
        results["rows"] = earlier.get("rows", {}) | counts
        results |= {"routing_evidence": calibration.evidence, "test_is_held_out": False}

        set_aside_outdated_rows(staging)
        write_json(staging / CONFIG, config)
        if "export" in config:
            from ..exporting.graph_files import divide_logits

            divide_logits(staging / ONNX_WEIGHTS, divisor)
            record_parts(staging)
        else:
            write_remote_code(staging)  # an earlier release's would refuse this format
        write_results(staging, results, folder.absolute().name)
        scores.examples["suspects"] = kept_suspects(folder / REPORT) if knows_rows else []
        sources = Sources(rows.source, "", Invocation.load(settings.model))
        write_report(staging / REPORT, results, scores.examples, None, sources)
        keep_rows(staging, seen, tuning=tuning, certifying=certifying)
    return results


def run(given: CalibrateSettings, as_json: bool) -> None:
    """Certify a model's routing threshold on labelled rows that it has not seen."""

    earlier = read_results(Path(given.model).expanduser()).get("routing") or {}
    results = calibrate(**vars(given))
    if as_json:
        print_json(results)
        return
    if (routing := results["routing"]) and routing["threshold"] is not None:
        kind = "certified" if routing["certified"] else "estimated"
        more = "" if routing["certified"] else " Certifying one would take more rows."
        terminal.show(
            f"The threshold is now a confidence of {routing['threshold']:.4f}, "
            f"{kind} for {routing['target_precision'] * 100:g}% precision.{more}",
            "A text's confidence is its score, or less if the text is far from the training rows.",
        )
    elif earlier.get("threshold") is not None:
        terminal.show(
            f"No threshold meets the target on these rows, so the earlier one, {earlier['threshold']:.4f}, no longer "
            "applies. To route again, calibrate on more rows, or with a lower --target-precision."
        )
    terminal.show_results(results, Invocation.load(given.model))
