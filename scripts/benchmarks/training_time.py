"""The default's time, memory and score, from 1,000 labelled rows and the rest unlabelled, in one or more checkouts.

    python scripts/benchmarks/training_time.py SET_FOLDER WORK_FOLDER CHECKOUT...

They run side by side, each on one thread and with an empty cache. The score is on the first 1,000 test rows.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

ROWS = 1000


def write_rows(source: Path, path: Path, most: int | None) -> None:
    """Rows beyond the first `ROWS` lose their labels."""
    with source.open(encoding="utf-8", newline="") as given, path.open("w", encoding="utf-8", newline="") as file:
        rows = enumerate(islice(csv.DictReader(given), most))
        csv.writer(file).writerows([("text", "label"), *((r["text"], r["label"] * (i < ROWS)) for i, r in rows)])


def measure(data: Path, work: Path, checkout: Path) -> dict[str, object]:
    folder = work / checkout.name
    folder.mkdir(parents=True)
    write_rows(data / "train.csv", folder / "train.csv", None)
    write_rows(data / "test.csv", folder / "test.csv", ROWS)
    command = [sys.executable, "-m", "hf_bert_blend"]
    with tempfile.TemporaryDirectory() as cache, (folder / "log.txt").open("w") as log:
        own = {"PYTHONPATH": str(checkout), "BERT_BLEND_CACHE": cache, "OMP_NUM_THREADS": "1"}
        options = {"cwd": folder, "env": os.environ | own, "stderr": log}
        began = time.perf_counter()
        training = subprocess.Popen([*command, "train", "train.csv", "-o", "model"], stdout=log, **options)
        _, status, usage = os.wait4(training.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise RuntimeError(f"Training failed: see {log.name}.")
        scores = json.loads(subprocess.check_output([*command, "evaluate", "model", "test.csv", "--json"], **options))
    costs = {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1024}
    return {"checkout": checkout.name} | {name: round(cost) for name, cost in costs.items()} | scores["metrics"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+")
    options = parser.parse_args()
    with ThreadPoolExecutor(len(options.checkouts)) as pool:
        for found in pool.map(partial(measure, options.data, options.work), map(Path.resolve, options.checkouts)):
            print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
