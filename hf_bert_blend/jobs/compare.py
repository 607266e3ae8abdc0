import shutil
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ..data.splits import Splits
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..inference.quiet import quiet_libraries
from ..reporting.plots import comparison_plot
from ..scoring.intervals import paired_difference
from ..scoring.routing import DEFAULT_TARGET
from ..storage.folder import CHECKPOINTS, read_json, write_json
from ..storage.replacing import check_writable, explained_write_errors
from ..tasks import Task, task_of
from .assessing import collapse_cautions
from .calibrating import calibrate, widened, with_new_labels
from .encoder_choice import encoder_name, starting_model
from .fitting import fit
from .preparing import prepare_rows
from .processes import Processes
from .runs import check_same
from .train import training_arguments_for

_IDENTITY, _RUNS = "comparison.json", "runs"


def _claim(folder: Path, identity: dict[str, Any]) -> None:
    if (folder / _IDENTITY).exists() and any([*folder.glob(f"{_RUNS}/*"), *folder.glob(f"{CHECKPOINTS}/*/*")]):
        check_same(identity, read_json(folder / _IDENTITY), folder, "Give the same data and options, or another -o.")
    elif not (folder / _IDENTITY).exists() and any(folder.glob("[!.]*")):
        raise BertBlendError(f"{folder} holds files that are not a comparison's. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / _IDENTITY, identity)
    (folder / _RUNS).mkdir(exist_ok=True)


def _run(
    splits: Splits, model: dict[str, Any], arguments: dict[str, Any], checkpoints: Path, processes: Processes
) -> list[Any]:
    start = starting_model(splits.train, seed=arguments["seed"], **model)
    fitted = fit(start.model, start.tokenizer, splits, arguments, checkpoints, processes)
    if fitted.interrupted:
        raise KeyboardInterrupt
    predictor = Predictor.from_model(fitted.model, start.tokenizer)

    def logits_of(texts: Sequence[Any]) -> np.ndarray:
        return processes.logits(predictor, texts)

    fields, _ = calibrate(logits_of, splits.label_names, splits.tuning, splits.test.select([]), DEFAULT_TARGET)
    logits = logits_of(splits.test.texts()) / fields["temperature"]
    return predictor.task.answers(logits, fields["label_thresholds"]).predicted.tolist()


def summarise(task: Task, runs: dict[str, list[np.ndarray]], targets: np.ndarray) -> dict[str, Any]:
    def score(predicted: np.ndarray, truth: np.ndarray) -> float:
        return task.metrics(predicted, truth)[task.headline]

    heads: dict[str, Any] = {}
    for head, predictions in runs.items():
        scores = [score(predicted, targets) for predicted in predictions]
        spread = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        heads[head] = {"mean": float(np.mean(scores)), "spread": spread, "scores": scores}

    pairs, differences = list(combinations(runs, 2)), []
    for first, second in pairs:
        row = {"first": first, "second": second, "difference": heads[first]["mean"] - heads[second]["mean"]}
        if len(runs[first]) < 2:
            differences.append(row | {"interval": None, "verdict": "no difference shown: one seed cannot show one"})
            continue
        # Several comparisons share the 5% risk of a false verdict.
        found = paired_difference(score, runs[first], runs[second], targets, level=1 - 0.05 / len(pairs))
        verdict = f"{first if found.mean > 0 else second} is better" if found.is_shown else "no difference shown"
        differences.append(row | {"interval": [found.low, found.high], "verdict": verdict})
    return {"metric": task.headline, "test_rows": len(targets), "heads": heads, "differences": differences}


def compare(
    data: Any,
    output_dir: str | Path,
    *,
    test: Any = None,
    encoder: str | Path | None = None,
    heads: Sequence[str] | str = ("blend", "pooler"),
    seeds: int = 3,
    epochs: float | None = None,
    max_length: int | None = None,
    verbose: bool = True,
    **read_options: Any,
) -> dict[str, Any]:
    """Train each head with each seed on the same split, and say which differences are shown.

    Finished runs are kept in `output_dir`, so the same call carries on, and more heads or seeds can be added later.
    """
    heads = list(dict.fromkeys(head.strip() for head in (heads.split(",") if isinstance(heads, str) else heads)))
    if len(heads) < 2 or seeds < 1:
        raise BertBlendError("A comparison needs two heads or more, such as --heads blend,pooler, and a seed or more.")
    plan = {
        (head, seed): training_arguments_for(head, seed, None, epochs=epochs) for seed in range(seeds) for head in heads
    }
    folder, processes, encoder = Path(output_dir), Processes(verbose), encoder_name(encoder)
    check_writable(folder)
    _, splits = prepare_rows(data, test, None, read_options, 0, encoder, processes.say)
    if not len(splits.test):
        raise BertBlendError("There are too few rows to hold any out for a comparison. Add rows, or give --test.")
    identity: dict[str, Any] = {f"{name} data": getattr(splits, name).digest() for name in splits.sizes()}
    identity |= {"encoder": encoder, "epochs": epochs, "max_length": max_length}

    task, names = task_of(splits.train.task), with_new_labels(splits.label_names, splits.test)
    runs: dict[str, list[np.ndarray]] = {head: [] for head in heads}
    with quiet_libraries(), explained_write_errors(folder):
        processes.on_main(lambda: _claim(folder, identity))
        for (head, seed), arguments in plan.items():
            path, checkpoints = folder / _RUNS / f"{head}-{seed}.json", folder / CHECKPOINTS / f"{head}-{seed}"
            if not processes.on_main(path.exists):
                processes.say(f"Head {head}, seed {seed}.")
                model = {"encoder": encoder, "head": head, "max_length": max_length}
                predicted = _run(splits, model, arguments, checkpoints, processes)
                processes.on_main(partial(write_json, path, predicted))
                processes.on_main(partial(shutil.rmtree, checkpoints, ignore_errors=True))
            runs[head].append(widened(np.array(processes.on_main(partial(read_json, path))), len(names)))

        targets = splits.test.targets(names)
        results = summarise(task, runs, targets)
        collapses = [f"{h}: {c}" for h in heads for c in collapse_cautions(task, runs[h][0], targets, h)]
        results["cautions"] = splits.cautions + collapses
        if processes.is_main:
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
            write_json(folder / "results.json", results)
            (folder / "comparison.svg").write_text(comparison_plot(results), encoding="utf-8")
    return results
