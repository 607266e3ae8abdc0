"""Multi-label, pairs and long documents: the default beside tuned stock fine-tuning of the small encoder.

python scripts/benchmarks/tasks.py DATA_FOLDER [--sets goemotions,stsb,bbc_news] [--systems default stock] [--runs 2]
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from accuracy import ENGLISH, UNLABELLED_ROWS, Results
from stock import fine_tune

from hf_bert_blend import FitSettings, TextClassifier, fit, read_dataset
from hf_bert_blend.tasks import task_of


class Set(NamedTuple):
    rows: int
    test_rows: int
    stock_length: int
    stock_grid: list[tuple[float, int]]  # learning rate and epochs


SETS = {
    "goemotions": Set(1000, 2000, 128, [(2e-4, 10), (4e-4, 20), (2e-4, 40)]),
    "stsb": Set(1000, 1379, 128, [(1e-4, 4), (5e-5, 6)]),
    "bbc_news": Set(150, 426, 512, [(1e-4, 6)]),
}
OURS: dict[str, dict[str, Any]] = {
    "default": {},
    "unlabelled": {},
    "frozen": {"epochs": 0},
    "small, frozen": {"encoder": ENGLISH, "epochs": 0},
    "small, frozen, one window": {"encoder": ENGLISH, "epochs": 0, "max_length": 512},
}


def stock(rows: Any, test: Any, length: int, seed: int, rate: float, epochs: int) -> dict[str, float]:
    def columns(part: Any) -> dict[str, list[Any]]:
        return {name: [row[name] for row in part] for name in part[0] if name != "label"}

    task, names = task_of(rows.task), rows.label_names
    labels = rows.targets(names).astype(int if task.name == "single_label" else float).tolist()
    settings = {"learning_rate": rate, "num_train_epochs": epochs, "seed": seed}
    logits, _ = fine_tune(ENGLISH, {**columns(rows), "labels": labels}, columns(test), len(names), length, **settings)
    # For multi-label, the baseline gets whichever threshold suits the test rows best, which flatters it.
    answers = (task.answers(logits.reshape(len(test), -1), [cut]) for cut in np.arange(0.05, 0.55, 0.05))
    scores = [task.metrics(found.predicted, test.targets(names)) for found in answers]
    return {name: max(score[name] for score in scores) for name in scores[0]}


def ours(system: str, rows: Any, following: Any, test: Any, seed: int) -> dict[str, Any]:
    """Only multi-label needs the cross-validation that `fit` leaves out, for its thresholds."""
    unlabelled = following.texts() if system == "unlabelled" else None
    task = task_of(rows.task)
    if task.takes_several:
        results = TextClassifier(seed=seed, **OURS[system]).fit(rows, unlabelled=unlabelled, test=test).results_
    else:
        fitted = fit(rows, FitSettings(seed=seed, **OURS[system]), unlabelled=unlabelled or [])
        predicted = task.answers(fitted.predictor().logits(test.texts())).predicted
        results = fitted.results() | {"metrics": task.metrics(predicted, test.targets(rows.label_names))}
    return results["metrics"] | {"encoder": results["encoder"], "steps": results["settings"]["steps"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path("runs/tasks.jsonl"))
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--systems", nargs="+", choices=[*OURS, "stock"], default=["default", "stock"])
    parser.add_argument("--runs", type=int, default=2)
    options = parser.parse_args()
    results = Results(options.results)
    for name in options.sets.split(","):
        count, test_rows, length, grid = SETS[name]
        train, test = (read_dataset(options.data / name / f"{split}.csv") for split in ("train", "test"))
        test = test.select(range(min(test_rows, len(test))))
        for run in range(options.runs):
            rows = train.select(range(run * count, (run + 1) * count))
            following = train.select(range((run + 1) * count, len(train))[:UNLABELLED_ROWS])
            for system in options.systems:
                key = {"system": system, "set": name, "run": run}
                if system == "stock":  # it gets the best of its grid on the test rows, which flatters it too
                    tried = [results.get(key | {"point": [*at]}, stock, rows, test, length, run, *at) for at in grid]
                    print(max(tried, key=lambda found: found[task_of(rows.task).headline]), flush=True)
                else:
                    print(results.get(key, ours, system, rows, following, test, run), flush=True)


if __name__ == "__main__":
    main()
