"""The processor time that `read_dataset` takes for 10,000 and for 100,000 rows, in each format.

python scripts/benchmarks/reading.py
"""

import random
import tempfile
import time
from pathlib import Path

import pandas as pd

from hf_bert_blend import read_dataset

SIZES = (10_000, 100_000)
WORDS = ["the", "boiler", "was", "serviced", "late,", "and", "café", "invoice", "never", "came", "back", '"twice"']
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def seconds(path: Path, rows: int) -> float:
    start = time.process_time()
    if len(read_dataset(path)) != rows:
        raise SystemExit(f"{path} was misread.")
    return time.process_time() - start


def main() -> None:
    chance = random.Random(0)
    texts = [" ".join(chance.choices(WORDS, k=12)) for _ in range(max(SIZES))]
    frame = pd.DataFrame({"id": range(len(texts)), "text": texts, "label": chance.choices("abcdefgh", k=len(texts))})
    print("| Format | 10,000 rows | 100,000 rows | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix, write in WRITERS.items():
            times = []
            for size in SIZES:
                write(frame[:size], path := Path(folder, f"{size}.{suffix}"))
                times.append(min(seconds(path, size) for _ in range(2)))
            print(f"| {suffix} | {times[0]:.2f} s | {times[1]:.2f} s | {times[1] / times[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
