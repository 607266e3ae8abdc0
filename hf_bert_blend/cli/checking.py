"""The commands that look at data, or at a model's answers to it."""

from pathlib import Path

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
