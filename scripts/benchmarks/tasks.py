"""Multi-label, pairs and long documents: our defaults beside stock fine-tuning on the same rows.

python scripts/benchmarks/tasks.py DATA_FOLDER [--sets goemotions,stsb,bbc_news] [--systems blend,stock]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import ENGLISH, Results
from stock import fine_tune

from hf_bert_blend import read_dataset, train
from hf_bert_blend.tasks import task_of

# Training rows, then the baseline's rate, epochs, batch and length.
SETS = {
    "goemotions": (10_000, 2e-4, 4, 32, 128),
    "stsb": (5749, 1e-4, 4, 32, 128),
    "bbc_news": (300, 1e-4, 5, 16, 512),
}


def stock(rows: Any, test: Any, rate: float, epochs: int, batch: int, length: int) -> dict[str, float]:
    def columns(part: Any) -> dict[str, list[Any]]:
        return {name: [row[name] for row in part] for name in part[0] if name != "label"}

    task, names = task_of(rows.task), rows.label_names
    labels = rows.targets(names).astype(int if task.name == "single_label" else float).tolist()
    settings = {"learning_rate": rate, "num_train_epochs": epochs, "per_device_train_batch_size": batch}
    logits, _ = fine_tune(ENGLISH, {**columns(rows), "labels": labels}, columns(test), len(names), length, **settings)
    # For multi-label, the baseline gets whichever threshold suits the test rows best, which flatters it.
    answers = (task.answers(logits.reshape(len(test), -1), [cut]) for cut in np.arange(0.05, 0.55, 0.05))
    scores = [task.metrics(found.predicted, test.targets(names)) for found in answers]
    return {name: max(score[name] for score in scores) for name in scores[0]}


def blend(rows: Any, test: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return train(rows, folder, test=test, encoder=ENGLISH, verbose=False)["metrics"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path("runs/tasks.jsonl"))
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--systems", default="blend,stock")
    options = parser.parse_args()
    results = Results(options.results)
    for name in options.sets.split(","):
        count, *settings = SETS[name]
        rows, test = (read_dataset(options.data / name / f"{split}.csv") for split in ("train", "test"))
        rows = rows.select(range(count))
        for system in options.systems.split(","):
            job = (blend, rows, test) if system == "blend" else (stock, rows, test, *settings)
            print(results.get({"system": system, "set": name}, *job), flush=True)


if __name__ == "__main__":
    main()
