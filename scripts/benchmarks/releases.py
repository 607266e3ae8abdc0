"""This checkout beside an earlier one, taking turns, on the same rows and the same small encoder. Use a quiet machine.

python scripts/benchmarks/releases.py SET_FOLDER EARLIER_CHECKOUT [--rows 1000] [--rounds 3]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TRAIN = """
import csv, json, sys
from hf_bert_blend import export, train
data, folder, count = sys.argv[1:]
rows, test = (list(csv.DictReader(open(f"{data}/{name}.csv", encoding="utf-8"))) for name in ("train", "test"))
found = train(rows[: int(count)], f"{folder}/fp32", test=test, encoder="sentence-transformers/all-MiniLM-L6-v2")
export(f"{folder}/fp32", f"{folder}/int8", int8=True, data=rows[-1000:])
print(json.dumps({**found["metrics"], "seconds to train and score": found["seconds"]}))
"""
PREDICT = """
import json, sys, time
from hf_bert_blend import Predictor, read_dataset
texts, rates = read_dataset(f"{sys.argv[1]}/test.csv").texts()[:1500], {}
for form in ("fp32", "int8"):
    predictor = Predictor.from_pretrained(f"{sys.argv[2]}/{form}")
    predictor(texts[:200])
    start = time.perf_counter()
    predictor(texts)
    rates[f"texts a second, {form}"] = len(texts) / (time.perf_counter() - start)
print(json.dumps(rates))
"""


def run(checkout: Path, code: str, *arguments: object) -> dict[str, float]:
    command, environment = (
        [sys.executable, "-c", code, *map(str, arguments)],
        {**os.environ, "PYTHONPATH": str(checkout)},
    )
    return json.loads(subprocess.check_output(command, cwd=checkout, env=environment).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    data, checkouts = options.data.resolve(), {"earlier": options.earlier.resolve(), "this": Path(__file__).parents[2]}
    with tempfile.TemporaryDirectory() as scratch:
        found = {name: run(path, TRAIN, data, Path(scratch, name), options.rows) for name, path in checkouts.items()}
        for _ in range(options.rounds):
            for name, path in checkouts.items():
                rates = run(path, PREDICT, data, Path(scratch, name))
                found[name] |= {key: max(rate, found[name].get(key, 0)) for key, rate in rates.items()}
    print("| | Earlier | This checkout |\n|---|---|---|")
    for key in found["this"]:
        print(f"| {key} | {found['earlier'][key]:.4g} | {found['this'][key]:.4g} |")


if __name__ == "__main__":
    main()
