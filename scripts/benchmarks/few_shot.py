"""The published few-shot suites: SetFit's, the fixed splits of two intent sets, and FewCLUE's eprstmt.

    python scripts/benchmarks/few_shot.py DATA_FOLDER [--cases cr:8,banking77:5] [--systems default setfit] [--runs 2]

A case is a set and its rows a label. `setfit` needs `pip install setfit`. With --development, training rows that no
run draws take the place of the test rows. Results are appended to --results, so the script resumes, and `--runs 0` only
prints them.
"""

import argparse
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch
from accuracy import UNLABELLED_ROWS, Results, Rows, fitted_and_scored, read, texts
from sklearn.metrics import accuracy_score, matthews_corrcoef

from hf_bert_blend.devices import mixed_precision

SETFIT_SUITE = ("sst5", "cr", "amazon_cf", "ag_news")
CASES = [
    *(f"{name}:{shots}" for shots in (8, 64) for name in SETFIT_SUITE),
    *("banking77:5", "clinc150:5", "banking77:10", "eprstmt:16"),
]
SYSTEMS = ("default", "unlabelled", "frozen", "frozen, unlabelled", "setfit")
DRAWN_FROM = 2000
TEST_ROWS = 1000


def split(data: Path, case: str, run: int, is_development: bool) -> tuple[Rows, list[str], Rows]:
    """The labelled rows, the unlabelled texts and the rows to score."""
    name, shots = case.split(":")
    folder = data / name
    train, test = ([row for row in read(folder / f"{part}.csv") if row["label"] != "oos"] for part in ("train", "test"))
    fixed = [path for ending in (shots, f"{shots}_{run}") if (path := folder / f"train_{ending}.csv").exists()]
    if fixed:
        rows = read(fixed[0])
    else:
        drawn = random.Random(run + 100 * is_development).sample(train[:DRAWN_FROM], DRAWN_FROM)
        names = sorted({row["label"] for row in drawn})
        rows = [row for label in names for row in [row for row in drawn if row["label"] == label][: int(shots)]]
    taken = set(texts(rows))
    if is_development:
        test = [row for row in train[DRAWN_FROM:] or train if row["text"] not in taken][: TEST_ROWS // 2]
    pool = read(folder / "unlabelled.csv") if (folder / "unlabelled.csv").exists() else train
    return rows, [text for text in texts(pool) if text not in taken][:UNLABELLED_ROWS], test[:TEST_ROWS]


def setfit(rows: Rows, test: Rows, seed: int) -> list[str]:
    """As in the paper's script: 20 pairs of each kind a row, one epoch, batches of 16, and a rate of 2e-5."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained("sentence-transformers/paraphrase-mpnet-base-v2")
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, num_iterations=20, max_length=256, save_strategy="no", seed=seed)
        trainer = Trainer(model, arguments, Dataset.from_list(rows))
        with torch.autocast("cpu", enabled=mixed_precision(use_cpu=True) == "bf16", cache_enabled=False):
            trainer.train()
            return list(model.predict(texts(test)))


def measure(system: str, case: str, rows: Rows, unlabelled: list[str], test: Rows, seed: int) -> dict[str, Any]:
    metric = matthews_corrcoef if case.startswith("amazon_cf") else accuracy_score
    if system == "setfit":
        return {"score": metric([row["label"] for row in test], setfit(rows, test, seed))}
    settings = {"seed": seed, "epochs": 0 if "frozen" in system else None}
    return fitted_and_scored(rows, unlabelled if "unlabelled" in system else [], test, metric, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path("runs/few_shot.jsonl"))
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=["default", "unlabelled"])
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    results = Results(options.results)
    keys = [
        {"case": case, "system": system, "development": options.development}
        for case in options.cases.split(",")
        for system in options.systems
    ]
    for run in range(options.runs):
        for key in keys:
            parts = split(options.data, key["case"], run, options.development)
            results.get(key | {"run": run}, measure, key["system"], key["case"], *parts, run)
    for key in keys:
        if found := sorted(results.find(**key), key=lambda record: record["run"]):
            scores = [100 * record["score"] for record in found]
            each = " ".join(f"{score:.1f}" for score in scores)
            seconds = statistics.mean(record["seconds"] for record in found)
            print(f"{key['case']}, {key['system']}: {statistics.mean(scores):.1f} ({each}), {seconds:.0f} s")


if __name__ == "__main__":
    main()
