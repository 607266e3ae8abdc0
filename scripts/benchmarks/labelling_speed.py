"""How long `bert-blend label` keeps a person waiting, and its memory.

    python scripts/benchmarks/labelling_speed.py DATA_FOLDER [--rows 20000] [--answers 300] [--encoder NAME] [--export]

The rows are those of 100 labels of clinc150, with a word added where more are needed. The feature cache starts empty.
Once the pool is read, the answers are given over HTTP while the other rows are still being read. Linux only.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
from accuracy import read

LABELS = 100
ENDINGS = ("", "please", "thanks", "today", "now", "again", "hello", "sorry", "quickly", "ok", "cheers")


def measure(address: str, truth: dict[str, str], began: float, options: argparse.Namespace) -> None:
    def call(name: str, **given: object) -> Any:
        with urlopen(f"{address}/api/{name}", json.dumps(given).encode()) as response:
            return json.load(response)

    def read_as_far_as(count: str) -> None:
        while (state := call("state")["state"])["read"] < state[count]:
            time.sleep(0.5)
        print(f"{state['read']:,} of {state['texts']:,} texts read after {time.perf_counter() - began:.0f} s.")

    call("next", random=False)
    print(f"The first text: {time.perf_counter() - began:.1f} s.")
    read_as_far_as("pool")
    said = call("next", random=False)
    seconds = []
    for _ in range(options.answers):
        labels = [truth[said["result"][0]["text"]]]
        start = time.perf_counter()
        call("answer", row=said["result"][0]["row"], labels=labels, new=labels)
        said = call("next", random=False)
        seconds.append(time.perf_counter() - start)
    median, high = 1000 * np.quantile(seconds, [0.5, 0.95])
    state = said["state"]
    print(f"To the next text: {median:.0f} ms, and {high:.0f} ms at the 95th percentile.")
    print(f"By then there were {len(state['labels'])} labels, and {state['read']:,} texts were read.")
    if options.export:
        read_as_far_as("texts")
        with urlopen(f"{address}/export?file=0") as response:
            print(f"Exported {len(response.read().splitlines()) - 1:,} rows.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--answers", type=int, default=300)
    parser.add_argument("--encoder")
    parser.add_argument("--export", action="store_true", help="Wait for every row to be read, and download the file.")
    options = parser.parse_args()
    rows = read(options.data / "clinc150" / "train.csv")
    kept = sorted({row["label"] for row in rows} - {"oos"})[:LABELS]
    pairs = (
        (f"{row['text']} {word}".strip(), row["label"]) for word in ENDINGS for row in rows if row["label"] in kept
    )
    truth = dict(islice(dict(pairs).items(), options.rows))
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "inbox.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([text] for text in ("text", *truth))
        words = [sys.executable, "-m", "hf_bert_blend", "label", "inbox.csv", "-o", "project", "--port", "0"]
        words += ["--encoder", options.encoder] if options.encoder else []
        began = time.perf_counter()
        environment = os.environ | {"BERT_BLEND_CACHE": folder}
        with subprocess.Popen(words, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
                measure(address, truth, began, options)
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                print(f"Peak memory: {int(peak[1]) / 1e6:.2f} GB.")
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
