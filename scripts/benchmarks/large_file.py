"""`predict` on a large CSV, beside the tokenizer alone. Use a quiet machine.

    python scripts/benchmarks/large_file.py MODEL TEXTS.csv [--rows 1000000]

The file repeats the texts, each time with a new number after it, so that every row has a word that was never met.
"""

import argparse
import csv
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from measuring import run_measured, timed
from tokenizers import Tokenizer

TOKENISED = 100_000
CHUNK = 4096


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with options.texts.open(encoding="utf-8", newline="") as file:
        given = [row["text"] for row in csv.DictReader(file)]
    texts = [f"{text} {number}" for number, text in enumerate(islice(cycle(given), options.rows))]
    encode = Tokenizer.from_file(str(options.model / "tokenizer.json")).encode_batch_fast
    some = texts[:TOKENISED]
    rate = len(some) / sum(timed(encode, some[start : start + CHUNK])() for start in range(0, len(some), CHUNK))
    print(f"The tokenizer alone: {rate:,.0f} texts a second.")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "in.csv")
        command = [sys.executable, "-m", "hf_bert_blend", "predict", options.model, "-i", source]
        for rows in (options.rows // 4, options.rows):
            with source.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("id", "text"), *enumerate(texts[:rows])])
            seconds, megabytes = run_measured(*command, "-o", Path(scratch, f"{rows}.csv"))
            share = rows / seconds / rate
            print(f"{rows:,} rows: {seconds:.1f} s, {share:.2f} of the tokenizer's rate, {megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
