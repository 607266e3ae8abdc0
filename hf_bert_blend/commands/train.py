"""`bert-blend train`: read the files, fit a `TextClassifier`, and save it."""

from contextlib import closing
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from .. import shell
from ..errors import BertBlendError
from ..options import Flag, Output, Overwrite, takes
from ..progress import announce
from ..records import Results
from ..report import terminal
from ..report.terminal import is_main_process, print_json, printing
from ..storage.folder import CHECKPOINTS
from ..storage.replacing import check_model_output, explained_write_errors
from ..storage.runs import Run
from ..training.settings import ClassifierSettings

if TYPE_CHECKING:
    from ..classifier import TextClassifier


@dataclass
class TrainSettings(ClassifierSettings):
    data: Annotated[
        object,
        Flag(
            "Files, a folder or a Hub dataset id. A later label wins.", list[str], metavar="DATA...", is_argument=True
        ),
    ]
    output_dir: Output
    _: KW_ONLY
    test: Annotated[
        object, Flag("Rows for the final score. Without it, the score is out-of-fold.", str, metavar="FILE")
    ] = None
    validation: Annotated[object, Flag("Rows that certify the routing threshold.", str, metavar="FILE")] = None
    unlabelled: Annotated[object, Flag("Texts to learn from. Repeat it for several.", list[str], metavar="FILE")] = None
    resume: Annotated[bool, Flag("Carry on from the last whole checkpoint.", names=("--resume",))] = False
    overwrite: Overwrite = False
    verbose: bool = True


@takes(TrainSettings)
def train(settings: TrainSettings) -> Results:
    """Train, calibrate and score a classifier, save it in `output_dir`, and return what `results.json` holds.

    `data`, `test` and `validation` are anything that `read_dataset` takes, and `unlabelled` may also be texts. The
    other options are `TextClassifier`'s. Unlike that, this keeps checkpoints, from which `resume` carries on.
    """
    from ..classifier import TextClassifier
    from ..training.processes import Processes
    from ..training.training_data import prepare_training_data

    folder = Path(settings.output_dir).expanduser()
    processes = Processes()
    processes.on_main(lambda: check_model_output(folder, settings.overwrite, settings.resume))
    classifier = TextClassifier(**{field.name: getattr(settings, field.name) for field in fields(ClassifierSettings)})
    with printing(settings.verbose):
        data = prepare_training_data(settings.data, settings.test, settings.validation, settings.unlabelled, settings)
        for name in settings.named_encoders:
            if Path(name).is_relative_to(folder.resolve() / CHECKPOINTS):
                raise BertBlendError(f"{name} would be cleared away by this run. Copy it, or choose another -o.")

        with explained_write_errors(folder), closing(Run(folder, data.identity(settings, processes.count))) as claim:
            if finished := processes.on_main(lambda: claim.begin(settings.resume, settings.overwrite)):
                announce("This run had already finished.")
                return finished
            classifier.fit(data, checkpoints=claim.checkpoints)
            saved = processes.on_main(lambda: _save_result(classifier, claim))
        if classifier.results_["interrupted"]:
            announce(f"Stopped. The best model so far is in {saved}. Add --resume to the same command to carry on.")
            raise KeyboardInterrupt
    return classifier.results_


def _save_result(classifier: "TextClassifier", claim: Run) -> Path:
    """A half-trained model never replaces a finished one, and its checkpoints stay."""
    is_interrupted = classifier.results_["interrupted"]
    folder = claim.checkpoints / "best" if is_interrupted and claim.holds_finished_model() else claim.folder
    classifier.save_pretrained(folder, overwrite=True)
    if not is_interrupted:
        claim.finish()
    return folder


def run(given: TrainSettings, as_json: bool) -> None:
    """Train, calibrate and score a classifier, and write it with its report."""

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
