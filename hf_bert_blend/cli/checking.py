"""The commands that look at data, or at a model's answers to it."""

from pathlib import Path

from .. import shell
from ..records import Columns
from ..reporting import terminal
from ..settings import checking as settings
from .commands import command, print_json


@command(settings.EvaluateSettings)
def evaluate(given: settings.EvaluateSettings, as_json: bool) -> None:
    """Score a model on labelled rows."""
    from ..jobs.evaluate import evaluate

    (print_json if as_json else terminal.show_results)(evaluate(**vars(given)))
    if given.output_dir:
        terminal.note(f"Report: {Path(given.output_dir, 'report', 'index.html')}")


@command(settings.ReviewSettings)
def review(given: settings.ReviewSettings, as_json: bool) -> None:
    """Put new rows in the order in which labelling them would teach the most."""
    from ..inference.predictor import Predictor
    from ..jobs.review import review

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


def _column_flags(trained_on: Columns) -> list[object]:
    """So that the next model reads what this one does."""
    chosen = [("--text", column) for column in trained_on.get("text", [])]
    chosen += [("--text-pair", pair)] if (pair := trained_on.get("text_pair")) else []
    chosen += [("--label", column) for column in trained_on.get("label", [])]
    flags: list[object] = [word for flag, column in chosen for word in (flag, column)]
    if flags in (["--text", "text"], ["--text", "text", "--label", "label"]):
        flags = []
    return flags + [f"--missing-label={name}" for name in trained_on.get("missing_labels", [])]


@command(settings.CalibrateSettings)
def calibrate(given: settings.CalibrateSettings, as_json: bool) -> None:
    """Certify a model's routing threshold on labelled rows that it has not seen."""
    from ..jobs.calibrate import calibrate

    (print_json if as_json else terminal.show_results)(calibrate(**vars(given)))


@command(settings.InspectSettings)
def inspect_data(given: settings.InspectSettings, as_json: bool) -> None:
    """Show what would be read from the data, without training."""
    from ..jobs.inspect import inspect

    summary, description = inspect(**vars(given))
    if as_json:
        terminal.note(*description)
        print_json(summary)
    else:
        terminal.show_inspection(summary, description)
