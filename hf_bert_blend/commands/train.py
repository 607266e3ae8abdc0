"""`bert-blend train`: read the files, fit a `TextClassifier`, and save it."""

import os
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..auto.settings import ClassifierSettings
from ..base.errors import BertBlendError
from ..base.options import Flag, Output, Overwrite, takes, typed_flags
from ..base.progress import announce
from ..base.records import Results
from ..io.hub.revisions import pinned
from ..io.options import ReadSettings
from ..io.sources import several
from ..io.storage.folder import CHECKPOINTS, REPORT
from ..io.storage.invocation import Invocation
from ..io.storage.ownership import free_name
from ..io.storage.replacing import check_model_output, explained_write_errors
from ..io.storage.runs import Run
from ..report import terminal
from ..report.advice import SUSPECTS
from ..report.terminal import is_main_process, print_json, printing

if TYPE_CHECKING:
    from ..auto.classifier import TextClassifier
    from ..auto.training_data import TrainingData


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
    machine_labels: Annotated[
        object,
        Flag(
            "A file, or a column of DATA, that an LLM or a rule labelled. They never score.", list[str], metavar="FILE"
        ),
    ] = None
    from_model: Annotated[
        str | Path | None, Flag("Update this model with DATA, which may have new labels.", str, ("--from",), "MODEL")
    ] = None
    resume: Annotated[bool, Flag("Carry on from the last whole checkpoint.", names=("--resume",))] = False
    overwrite: Overwrite = False
    verbose: bool = True
    named = frozenset[str]()  # the options that were given

    def __post_init__(self) -> None:
        if self.from_model:
            self.from_model, self.revision = pinned(self.from_model, self.revision), None
        super().__post_init__()


def _files(source: object) -> list[str]:
    """Return the sources' names, or none unless every source is a file or a folder."""
    paths = [str(one) for one in several(source) if isinstance(one, str | Path) and os.access(one, os.F_OK)]
    return paths if len(paths) == len(several(source)) else []


def _invocation(settings: TrainSettings, data: "TrainingData") -> Invocation:
    """Record how `train` was called, so that the report can spell its commands alike."""
    flags = typed_flags(settings, without=("data", "output_dir", "from_model", "resume", "overwrite", "verbose"))
    if flags is not None and settings.from_model:  # the next update starts from this model
        flags += ["--from", str(settings.output_dir)]
    files = _files(settings.data)
    if flags is None or not all(source is None or _files(source) for source in (settings.unlabelled, settings.names)):
        flags = files = []
    pool = _files(settings.unlabelled) or [name for name in files if name == data.rows.pool]
    pool = (pool or files)[:1] if data.unlabelled.texts else []
    if settings.unlabelled is None and not data.rows.unlabelled:
        pool = _files(settings.machine_labels)[:1]
    if pool and pool == files[:1]:
        layout = {name: getattr(settings, name) for name in ("sheet", "delimiter", "encoding", "header")}
        pool += typed_flags(ReadSettings(**layout)) or []
    # A list of suspects that was corrected in this very folder makes way for the new one, under another name.
    replaced = Path(settings.output_dir, REPORT, SUSPECTS).expanduser().resolve()
    files = [str(free_name(Path(name))) if Path(name).resolve() == replaced else name for name in files]
    return Invocation(str(settings.output_dir), files, flags, pool, _files(settings.test))


@takes(TrainSettings)
def train(settings: TrainSettings) -> Results:
    """Train, calibrate and score a classifier, save it in `output_dir`, and return what `results.json` holds.

    `data`, `test`, `validation` and `machine_labels` are anything that `read_dataset` takes, and `unlabelled` may also
    be texts. The other options are `TextClassifier`'s. Unlike that, this keeps checkpoints, for `resume`.
    With `from_model`, it does what `partial_fit` does.
    """
    from ..auto.classifier import TextClassifier
    from ..auto.processes import Processes
    from ..auto.run_context import RunContext
    from ..auto.training_data import prepare_training_data
    from ..auto.update import changed_options, prepare_update
    from ..inference.predictor import Predictor

    folder = Path(settings.output_dir).expanduser()
    processes = Processes()
    processes.on_main(lambda: check_model_output(folder, settings.overwrite, settings.resume))
    classifier = TextClassifier(**{field.name: getattr(settings, field.name) for field in fields(ClassifierSettings)})
    with printing(settings.verbose):
        companions = {name: getattr(settings, name) for name in ("test", "validation", "unlabelled", "machine_labels")}
        used: ClassifierSettings = settings
        if settings.from_model:
            changed = changed_options(vars(settings), vars(ClassifierSettings()) | dict.fromkeys(settings.named))
            earlier = Predictor.from_pretrained(settings.from_model)
            data, used = prepare_update(earlier, settings, changed, settings.data, **companions)
        else:
            data = prepare_training_data(settings.data, settings=settings, **companions)
        data.invocation = _invocation(settings, data)
        for name in used.named_encoders:
            if Path(name).is_relative_to(folder.resolve() / CHECKPOINTS):
                raise BertBlendError(f"{name} would be cleared away by this run. Copy it, or choose another -o.")

        with explained_write_errors(folder), closing(Run(folder, data.identity(used, processes.count))) as claim:
            if finished := processes.on_main(lambda: claim.begin(settings.resume, settings.overwrite)):
                announce("This run had already finished.")
                return finished
            classifier.fit_prepared(data, used, RunContext(processes, claim.checkpoints), {})
            saved = processes.on_main(lambda: _save_result(classifier, claim))
        if classifier.results_["interrupted"]:
            announce(f"Stopped. The best model so far is in {saved}. Add --resume to the same command to carry on.")
            raise KeyboardInterrupt
    return classifier.results_


def _save_result(classifier: "TextClassifier", claim: Run) -> Path:
    """Save the model. A half-trained one never replaces a finished one, and its checkpoints stay."""
    is_interrupted = classifier.results_["interrupted"]
    folder = claim.checkpoints / "best" if is_interrupted and claim.holds_finished_model() else claim.folder
    classifier.save_pretrained(folder, overwrite=True)
    if not is_interrupted:
        claim.finish()
    return folder


def run(given: TrainSettings, as_json: bool) -> None:
    """Train, calibrate and score a classifier, and write it with its report."""

    results = train(**{name: getattr(given, name) for name in given.named if name != "revision"})
    if not is_main_process():
        return
    if as_json:
        terminal.note(*(f"Caution: {caution}" for caution in results["cautions"]))
        print_json(results)
        return
    invocation = replace(Invocation.load(given.output_dir), scored=_files(given.test))
    terminal.show_results(results, invocation, Path(given.output_dir, REPORT, "index.html"))
