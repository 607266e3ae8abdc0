import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ..assessment.assessing import collapse_cautions
from ..assessment.calibrating import calibration_for
from ..assessment.preparing import prepare_rows
from ..data.splits import Splits, with_new_labels
from ..errors import BertBlendError
from ..fitting.fit import fit
from ..fitting.watching import Watch
from ..options import takes
from ..records import Comparison
from ..reporting.plots import comparison_plot
from ..scoring.comparison import compared
from ..scoring.routing import DEFAULT_TARGET
from ..settings.learning import CompareSettings, FitSettings
from ..storage.folder import CHECKPOINTS, RESULTS, read_json, write_json
from ..storage.replacing import check_writable, explained_write_errors
from ..storage.runs import Identity, check_same
from ..tasks import task_of
from ..training.processes import Processes

_IDENTITY, _RUNS = "comparison.json", "runs"


def _claim(folder: Path, identity: Identity) -> None:
    if (folder / _IDENTITY).exists() and any([*folder.glob(f"{_RUNS}/*"), *folder.glob(f"{CHECKPOINTS}/*/*")]):
        check_same(identity, read_json(folder / _IDENTITY), folder, "Give the same data and options, or another -o.")
    elif not (folder / _IDENTITY).exists() and any(folder.glob("[!.]*")):
        raise BertBlendError(f"{folder} holds files that are not a comparison's. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / _IDENTITY, identity)
    (folder / _RUNS).mkdir(exist_ok=True)


def _test_predictions(splits: Splits, settings: FitSettings, watch: Watch) -> np.ndarray:
    fitted = fit(splits.train, settings, tuning=splits.tuning, watch=watch)
    if fitted.interrupted:
        raise KeyboardInterrupt
    logits_of = partial(watch.processes.logits, fitted.predictor())
    fields, _ = calibration_for(logits_of, splits.label_names, splits.tuning, splits.test.select([]), DEFAULT_TARGET)
    logits = logits_of(splits.test.texts()) / fields["temperature"]
    return task_of(splits.train.task).answers(logits, fields["label_thresholds"]).predicted


@takes(CompareSettings)
def compare(settings: CompareSettings) -> Comparison:
    """Train each head with each seed on the same split, and say which differences are shown.

    Finished runs are kept in `output_dir`, so the same call carries on, and more heads or seeds can be added later.
    """
    plan, folder, processes = settings.runs(), Path(settings.output_dir).expanduser(), Processes(settings.verbose)
    check_writable(folder)
    _, splits = prepare_rows(settings.data, settings.test, None, settings, plan[0], processes.say)
    if not len(splits.test):
        raise BertBlendError("There are too few rows to hold any out for a comparison. Add rows, or give --test.")
    identity = splits.digests() | {name: getattr(plan[0], name) for name in ("encoder", "epochs", "max_length")}

    task, names = task_of(splits.train.task), with_new_labels(splits.label_names, splits.test)
    runs: dict[str, list[np.ndarray]] = {run.head: [] for run in plan}
    with explained_write_errors(folder):
        processes.on_main(lambda: _claim(folder, identity))
        for run in plan:
            name = f"{run.head}-{run.seed}"
            path, checkpoints = folder / _RUNS / f"{name}.json", folder / CHECKPOINTS / name
            if not processes.on_main(path.exists):
                processes.say(f"Head {run.head}, seed {run.seed}.")
                predicted = _test_predictions(splits, run, Watch(processes, checkpoints))
                processes.on_main(partial(write_json, path, predicted.tolist()))
            processes.on_main(partial(shutil.rmtree, checkpoints, ignore_errors=True))
            runs[run.head].append(task.widened(np.array(processes.on_main(partial(read_json, path))), len(names)))

        targets = splits.test.targets(names)
        results = compared(task, runs, targets)
        collapses = [f"{h}: {c.text}" for h in runs for c in collapse_cautions(task, runs[h][0], targets, h)]
        results["cautions"] = [caution.text for caution in splits.cautions] + collapses
        if processes.is_main:
            with suppress(OSError):  # it may hold the user's files
                (folder / CHECKPOINTS).rmdir()
            write_json(folder / RESULTS, results)
            (folder / "comparison.svg").write_text(comparison_plot(results), encoding="utf-8")
    return results
