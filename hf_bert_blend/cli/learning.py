"""The commands that train."""

from pathlib import Path

from .. import shell
from ..reporting import terminal
from ..settings import learning as settings
from .commands import command, is_main_process, print_json


@command(settings.TrainSettings)
def train(given: settings.TrainSettings, as_json: bool) -> None:
    """Train, calibrate and score a classifier, and write it with its report."""
    from ..jobs.train import train

    results = train(**vars(given))
    if not is_main_process():
        return
    if as_json:
        terminal.note(*(f"Caution: {caution}" for caution in results["cautions"]))
        print_json(results)
        return
    terminal.show_results(results)
    example = "--input FILE" if results["pairs"] else '"your text"'
    terminal.show("", f"Report: {Path(given.output_dir, 'report', 'index.html')}")
    terminal.show(f"Next:   bert-blend predict {shell.quoted(given.output_dir)} {example}")


@command(settings.CompareSettings)
def compare(given: settings.CompareSettings, as_json: bool) -> None:
    """Find out whether one head is better than another on your data. Run it again to resume."""
    from ..jobs.compare import compare

    results = compare(**vars(given))
    if is_main_process():
        (print_json if as_json else terminal.show_comparison)(results)
        terminal.note(f"Plot: {Path(given.output_dir, 'comparison.svg')}")
