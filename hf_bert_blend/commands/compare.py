"""`bert-blend compare`: find out whether one head is better than another."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from ..auto.settings import FitSettings
from ..base.errors import BertBlendError
from ..base.options import Data, Device, Epochs, Flag, MaxLength, Output, Test, takes
from ..base.progress import announce
from ..base.records import Json
from ..base.tasks import task_of
from ..inference.calibrating import scaling_on
from ..inference.comparison import compare_heads
from ..inference.scoring import collapse_cautions
from ..io.hub.revisions import Pinning
from ..io.options import ReadSettings
from ..io.splits import Splits, with_new_labels
from ..io.storage.folder import CHECKPOINTS, RESULTS, read_json, write_json
from ..io.storage.replacing import check_writable, explained_write_errors
from ..io.storage.runs import Identity, check_same
from ..io.unlabelled import sample_unlabelled
from ..report import terminal
from ..report.plots import comparison_plot
from ..report.terminal import is_main_process, print_json, printing

if TYPE_CHECKING:
    from ..auto.run_context import RunContext

_IDENTITY = "comparison.json"
_RUNS = "runs"


@dataclass
class CompareSettings(Pinning, ReadSettings):
    data: Data
    output_dir: Output
    _: KW_ONLY
    test: Test = None
    encoder: Annotated[str | Path | None, Flag("A Hub id or a folder. Without it, the small one.", str)] = None
    heads: Annotated[Sequence[str] | str, Flag("The heads, joined by commas.", str)] = ("blend", "pooler")
    seeds: Annotated[int, Flag("Runs of each head.")] = 3
    epochs: Epochs = None
    max_length: MaxLength = None
    device: Device = None
    verbose: bool = True

    def runs(self) -> list[FitSettings]:
        """List the settings of each head with each seed."""
        named = self.heads.split(",") if isinstance(self.heads, str) else self.heads
        heads = list(dict.fromkeys(head.strip() for head in named))
        if len(heads) < 2 or self.seeds < 1:
            raise BertBlendError(
                "A comparison needs two heads or more, such as `--heads blend,pooler`, and a seed or more."
            )
        shared = FitSettings(encoder=self.encoder, effort="quick", epochs=self.epochs, max_length=self.max_length)
        return [replace(shared, head=head, seed=seed) for seed in range(self.seeds) for head in heads]


def _claim(folder: Path, identity: Identity) -> None:
    """Take the folder for this comparison, unless it holds another one's runs or somebody else's files."""
    if (folder / _IDENTITY).exists() and any([*folder.glob(f"{_RUNS}/*"), *folder.glob(f"{CHECKPOINTS}/*/*")]):
        check_same(identity, read_json(folder / _IDENTITY), folder, "Give the same data and options, or another -o.")
    elif not (folder / _IDENTITY).exists() and any(folder.glob("[!.]*")):
        raise BertBlendError(f"{folder} holds files that are not a comparison's. Choose a new or empty folder.")
    (folder / _RUNS).mkdir(parents=True, exist_ok=True)
    write_json(folder / _IDENTITY, identity)


def _test_predictions(splits: Splits, settings: FitSettings, context: "RunContext") -> np.ndarray:
    from ..auto.fit import fit_model

    fitted = fit_model(splits.train, sample_unlabelled((), set(), 0), splits.tuning, settings, context)
    if fitted.interrupted:
        raise KeyboardInterrupt
    predictor = fitted.predictor()
    logits_of = partial(context.processes.logits, predictor)
    scaling = scaling_on(predictor, splits.tuning, logits_of(splits.tuning.texts()))
    logits = logits_of(splits.test.texts()) / scaling.temperature
    return task_of(splits.train.task).answers(logits, scaling.label_thresholds).predicted


@takes(CompareSettings)
def compare(settings: CompareSettings) -> Json:
    """Train each head with each seed on the same split, and say which differences are shown.

    Finished runs are kept in `output_dir`, so the same call carries on, and more heads or seeds can be added later.

    Returns:
        The `metric`, `test_rows`, `cautions`, the `heads` (each with `mean`, `spread` and `scores`) and their
        `differences` (each with `first`, `second`, `difference`, `interval` and `verdict`).
    """
    from ..auto.processes import Processes
    from ..auto.run_context import RunContext
    from ..auto.splitting import read_and_split

    plan = settings.runs()
    folder = Path(settings.output_dir).expanduser()
    processes = Processes()
    check_writable(folder)
    with printing(settings.verbose):
        _, splits = read_and_split(settings.data, settings.test, None, settings, plan[0])
    if not len(splits.test):
        raise BertBlendError("There are too few rows to hold any out for a comparison. Add rows, or give --test.")
    identity = splits.digests() | {name: getattr(plan[0], name) for name in ("encoder", "epochs", "max_length")}

    task = task_of(splits.train.task)
    names = with_new_labels(splits.label_names, splits.test)
    runs: dict[str, list[np.ndarray]] = {run.head: [] for run in plan}
    with printing(settings.verbose), explained_write_errors(folder):
        processes.on_main(lambda: _claim(folder, identity))
        for run in plan:
            name = f"{run.head}-{run.seed}"
            path = folder / _RUNS / f"{name}.json"
            checkpoints = folder / CHECKPOINTS / name
            if not processes.on_main(path.exists):
                announce(f"Head {run.head}, seed {run.seed}.")
                predicted = _test_predictions(splits, run, RunContext(processes, checkpoints))
                processes.on_main(partial(write_json, path, predicted.tolist()))
            processes.on_main(partial(shutil.rmtree, checkpoints, ignore_errors=True))
            runs[run.head].append(task.widened(np.array(processes.on_main(partial(read_json, path))), len(names)))

        targets = splits.test.targets(names)
        results = compare_heads(task, runs, targets)
        results["cautions"] = [caution.text for caution in splits.cautions]
        for head, (first, *_) in runs.items():
            results["cautions"] += [f"{head}: {text}" for _, text in collapse_cautions(task, first, targets, head)]
        if processes.is_main:
            with suppress(OSError):  # it may hold the user's files
                (folder / CHECKPOINTS).rmdir()
            write_json(folder / RESULTS, results)
            (folder / "comparison.svg").write_text(comparison_plot(results), encoding="utf-8")
    return results


def run(given: CompareSettings, as_json: bool) -> None:
    """Find out whether one head is better than another on your data. Run it again to resume."""

    results = compare(**vars(given))
    if is_main_process():
        (print_json if as_json else terminal.show_comparison)(results)
        terminal.note(f"Plot: {Path(given.output_dir, 'comparison.svg')}")
