"""The time and memory of `summarise` beside `predict`, side by side on one thread each.

    python scripts/benchmarks/summary_cost.py MODEL FILE [--rows 100000]

FILE's texts are repeated to that many rows, each with a number of its own and a date.
"""

import argparse
import csv
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from accuracy import read, texts
from measuring import run_measured


def cost(arguments: list[object]) -> str:
    seconds, megabytes = run_measured(sys.executable, "-m", "hf_bert_blend", *arguments)
    return f"{arguments[0]}: {seconds:.0f} s, {megabytes:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        source = Path(folder, "rows.csv")
        rows = enumerate(islice(cycle(texts(read(given.file))), given.rows))
        with source.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "date"), *((f"{t} {n}", f"2026-03-{n % 28 + 1}") for n, t in rows)])
        jobs = [
            ["predict", given.model, "--input", source, "-o", Path(folder, "out.csv")],
            ["summarise", given.model, "--input", source, "-o", Path(folder, "out"), "--by", "date"],
        ]
        print(*pool.map(cost, jobs), sep="\n")


if __name__ == "__main__":
    main()
