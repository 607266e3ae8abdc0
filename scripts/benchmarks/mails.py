"""Train and predict on articles dressed as e-mails, from a CSV and from Parquet, and compare the two.

python scripts/benchmarks/mails.py DATA_FOLDER [options of train]

The folder has train.csv and test.csv, with the columns text and label.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

GREETINGS = ["Hi team,", "Hello,", "Dear desk,", "Morning all, have a look at this", 'Re: "your piece", again']
SIGNATURES = ["Thanks, Jo", "Regards,\nSam\nDesk 4, second floor", "--\nSent from my phone", "Best,\n\nAlex"]


def as_mails(path: Path) -> pd.DataFrame:
    chance, frame = random.Random(0), pd.read_csv(path)
    bodies = [re.sub(r"(?<=[.!?]) +", "\n", text.strip()) for text in frame.text]
    return frame.assign(
        text=[f"{chance.choice(GREETINGS)}\n\n{body}\n\n{chance.choice(SIGNATURES)}" for body in bodies]
    )


def run(*arguments: object) -> dict:
    command = [sys.executable, "-m", "hf_bert_blend", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(data: Path, options: list[str], folder: Path) -> None:
    splits = {name: as_mails(data / f"{name}.csv") for name in ("train", "test")}
    test, outputs = splits["test"], {}
    print("| From | Rows trained on | Rows in | Rows out | Texts unchanged | Accuracy |\n|---|---|---|---|---|---|")
    for kind in ("csv", "parquet"):
        for name, frame in splits.items():
            getattr(frame, f"to_{kind}")(folder / f"{name}.{kind}", index=False)
        results = run("train", folder / f"train.{kind}", "-o", folder / kind, *options)
        run("predict", folder / kind, "--input", folder / f"test.{kind}", "--output", folder / f"out.{kind}")
        out = outputs[kind] = getattr(pd, f"read_{kind}")(folder / f"out.{kind}")
        unchanged = sum(old == new for old, new in zip(test.text, out.text, strict=False))
        accuracy = (out.label == out.predicted_label).mean()
        print(f"| {kind} | {results['rows']['train']:,} | {len(test)} | {len(out)} | {unchanged} | {accuracy:.1%} |")
    first, second = outputs.values()
    print(f"Labels that differ: {(first.predicted_label != second.predicted_label).sum()}.")
    print(f"Largest difference in score: {(first.score - second.score).abs().max():.6f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), sys.argv[2:], Path(scratch))
