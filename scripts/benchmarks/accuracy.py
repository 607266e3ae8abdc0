"""Our default against tuned stock fine-tuning, TF-IDF and the other heads.

    python scripts/benchmarks/accuracy.py DATA_FOLDER [--systems stock,default] [--sets trec] [--runs 3]

DATA_FOLDER has a folder for each set, with train.csv and test.csv. Each result is appended to --results as it
arrives, so the script resumes, and several copies can share the work. `--runs 0` only prints the table.
Times are fair only with BERT_BLEND_CACHE=off, since the runs share rows.
"""

import argparse
import csv
import json
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import accuracy_score
from stock import fine_tune

from hf_bert_blend import FitSettings, Predictor, fit, read_dataset
from hf_bert_blend.data.rows import text_key
from hf_bert_blend.devices import mixed_precision
from hf_bert_blend.evaluation.baselines import keyword_predictions
from hf_bert_blend.inference.backends import TorchBackend
from hf_bert_blend.tasks import task_of
from hf_bert_blend.training.fitted import Fitted
from hf_bert_blend.training.frozen_features import FrozenEncoder
from hf_bert_blend.training.initial_model import InitialModel

ENGLISH, CHINESE = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-chinese"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TASK = task_of("single_label")
RESULTS = Path("runs/accuracy.jsonl")
Rows = list[dict[str, str]]


class Set(NamedTuple):
    encoder: str
    block: int
    stock_grid: list[tuple[float, int]]  # learning rate and epochs


SETS = {
    "trec": Set(ENGLISH, 1000, [(1e-4, 10), (2e-4, 10), (2e-4, 5)]),
    "banking77": Set(ENGLISH, 1000, [(2e-4, 20), (4e-4, 20)]),
    "tweeteval_emotion": Set(ENGLISH, 1000, [(1e-4, 4), (1e-4, 8), (2e-4, 4)]),
    "sst2": Set(ENGLISH, 1000, [(1e-4, 3), (5e-5, 6), (2e-4, 3)]),
    "thucnews": Set(CHINESE, 500, [(5e-5, 4), (1e-4, 4)]),
    "waimai": Set(CHINESE, 500, [(5e-5, 3), (2e-5, 3)]),
    "amazon_cf_de": Set(MULTILINGUAL, 500, [(5e-5, 5), (1e-4, 5), (1e-4, 10)]),
}
UNLABELLED_ROWS = 3000
# These choose their encoder, and the others get the baseline's. Only the TAUGHT get unlabelled rows.
CHOOSING, TAUGHT = ("default", "labelled only"), ("default", "small taught")
OURS: dict[str, dict[str, Any]] = {
    "default": {},
    "labelled only": {},
    "small taught": {"teacher": "auto"},
    "blend": {},
    "warm start alone": {"epochs": 0},
    "last layer": {"training_arguments": {"last_layer_only": True}},
    "pooler": {"head": "pooler"},
    "blend_cnn": {"head": "blend_cnn"},
    "text_cnn": {"head": "text_cnn"},
}
SYSTEMS = ["stock", *OURS, "stock on the shipped encoder", "tfidf"]
REPEATED = ("stock", "default", "labelled only", "small taught", "blend", "tfidf")
BASE_SIZE_RATE = 4e-5


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def as_ids(rows: Rows, test: Rows) -> tuple[list[str], np.ndarray, np.ndarray]:
    known = sorted({row["label"] for row in rows})
    names = known + sorted({row["label"] for row in test} - set(known))
    return known, *(np.array([names.index(row["label"]) for row in part]) for part in (rows, test))


def texts(rows: Rows) -> list[str]:
    return [row["text"] for row in rows]


def quick(predictor: Predictor) -> Predictor:
    """Test rows are scored in bf16 where the processor has it, as the baseline's are."""
    predictor.backend = TorchBackend(predictor.backend.model, cpu_bf16=mixed_precision(use_cpu=True) == "bf16")
    return predictor


@torch.no_grad()
def logits_of(fitted: Fitted, test: list[str]) -> np.ndarray:
    """A frozen model reads the test rows through the feature cache, so that only the first draw pays for them."""
    if fitted.is_fine_tuned or fitted.model.config.num_cues:
        return quick(fitted.predictor()).logits(test)
    layers = FrozenEncoder(InitialModel(fitted.model, fitted.tokenizer, 0, [])).layers(test, "Reading")
    head = fitted.model.model.head.cpu()
    return fitted.model.classifier.cpu()(((layers - head.centre) * head.gain).flatten(1)).numpy()


def stock(encoder: str, rows: Rows, test: Rows, seed: int, rate: float, epochs: int) -> dict[str, float]:
    names, labels, truth = as_ids(rows, test)
    columns = {"text": texts(rows), "labels": labels.tolist()}
    settings = {"learning_rate": rate, "num_train_epochs": epochs, "seed": seed}
    logits, _ = fine_tune(encoder, columns, {"text": texts(test)}, len(names), **settings)
    return TASK.metrics(logits.argmax(1), truth)


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def find(self, **key: Any) -> list[dict[str, Any]]:
        records = map(json.loads, self.path.read_text().splitlines())
        return [record for record in records if key.items() <= record.items()]

    def get(self, key: dict[str, Any], job: Any, *arguments: Any) -> dict[str, Any]:
        if not self.find(**key):
            start = time.perf_counter()
            record = {**key, **job(*arguments), "seconds": round(time.perf_counter() - start)}
            with self.path.open("a") as file:
                print(json.dumps(record), file=file)
        return self.find(**key)[0]


def tuned(name: str, rows: Rows, results: Results) -> tuple[float, int]:
    """The baseline's best settings, trained on the first block and scored on training rows that no run tests on."""
    encoder, block, grid = SETS[name]
    development = rows[3 * block : 5 * block] if len(rows) >= 5 * block else rows[block : 3 * block]

    def score(point: tuple[float, int]) -> float:
        key = {"system": "stock tuning", "set": name, "rate": point[0], "epochs": point[1]}
        return results.get(key, stock, encoder, rows[:block], development, 0, *point)["macro_f1"]

    return max(grid, key=score)


def measure(system: str, encoder: str, rows: Rows, following: Rows, test: Rows, seed: int) -> dict[str, Any]:
    """`following` is the training rows after the block, whose labels nothing sees."""
    if system == "tfidf":
        _, labels, truth = as_ids(rows, test)
        return TASK.metrics(keyword_predictions(TASK, texts(rows), labels, texts(test)), truth)
    settings = {"encoder": None if system in CHOOSING else encoder} | OURS[system]
    return fitted_and_scored(rows, texts(following) if system in TAUGHT else [], test, seed=seed, **settings)


def fitted_and_scored(
    rows: Rows, unlabelled: list[str], test: Rows, metric: Any = accuracy_score, **settings: Any
) -> dict[str, Any]:
    """`fit` gives the model that `train` makes, without the cross-validation and report that the baseline lacks too."""
    held = {text_key(text) for text in texts(test)}
    unlabelled = [text for text in unlabelled if text_key(text) not in held]
    fitted = fit(read_dataset(rows).without_repeats(), FitSettings(**settings), unlabelled=unlabelled)
    known, _, truth = as_ids(rows, test)
    places = np.array([known.index(name) for name in fitted.predictor().labels])
    predicted = places[logits_of(fitted, texts(test)).argmax(1)]
    found = fitted.results()
    chosen = {name: found[name] for name in ("encoder", "candidates", "teachers", "unlabelled")}
    chosen |= {"epochs": found["settings"]["epochs"], "cues": fitted.model.config.num_cues}
    chosen |= {"score": float(metric(truth, predicted))}
    return TASK.metrics(predicted, truth) | chosen


def table(results: Results) -> str:
    def mean(system: str, name: str, field: str = "macro_f1", **key: Any) -> float | None:
        found = [record[field] for record in results.find(system=system, set=name, **key)]
        return statistics.mean(found) if found else None

    def line(title: str, values: list[float | None], form: str = "{:.1f}") -> str:
        values = [*values, None if None in values else statistics.mean(values)]
        return f"| {title} | " + " | ".join("–" if value is None else form.format(value) for value in values) + " |"

    def scores(system: str, **key: Any) -> list[float | None]:
        return [None if (value := mean(system, name, **key)) is None else 100 * value for name in SETS]

    gains = [a - b if a and b else None for a, b in zip(scores("default"), scores("stock"), strict=True)]
    lines = ["| Macro-F1 | " + " | ".join(SETS) + " | Mean |", "|---" * (len(SETS) + 2) + "|"]
    lines += [line(f"{system}, all runs", scores(system)) for system in REPEATED]
    lines += [line("**default minus stock**", gains, "{:+.1f}")]
    lines += [line(f"{system}, first run", scores(system, run=0)) for system in SYSTEMS]
    lines += [line(f"seconds, {s}", [mean(s, name, "seconds") for name in SETS], "{:.0f}") for s in REPEATED]
    lines += [line(f"runs, {s}", [len(results.find(system=s, set=n)) for n in SETS], "{:.0f}") for s in REPEATED]
    if known := [gain for gain in gains if gain is not None]:
        lines += ["", f"Median gain: {statistics.median(known):+.1f}."]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--systems", default=",".join(SYSTEMS))
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    results = Results(options.results)
    for run in range(options.runs):
        for name in options.sets.split(","):
            encoder, block, _ = SETS[name]
            everything, test = read(options.data / name / "train.csv"), read(options.data / name / "test.csv")[:1000]
            rows = everything[run * block : (run + 1) * block]
            for system in options.systems.split(","):
                key = {"system": system, "set": name, "run": run}
                if system == "stock":
                    results.get(key, stock, encoder, rows, test, run, *tuned(name, everything, results))
                elif system == "stock on the shipped encoder":
                    for shipped in results.find(system="default", set=name, run=run) * (run == 0):
                        # The longest schedule in the set's grid, at a rate that suits a base-size encoder.
                        epochs = max(epochs for _, epochs in SETS[name].stock_grid)
                        results.get(key, stock, shipped["encoder"], rows, test, run, BASE_SIZE_RATE, epochs)
                elif system in REPEATED or run == 0:
                    following = everything[(run + 1) * block :][:UNLABELLED_ROWS]
                    results.get(key, measure, system, encoder, rows, following, test, run)
    print(table(results))


if __name__ == "__main__":
    main()
