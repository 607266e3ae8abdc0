"""What a few hundred labelled rows can be trusted for, and what the weekly loop brings.

    python scripts/benchmarks/few_labels.py DATA_FOLDER CHECK... [--sets trec] [--runs 2] [--effort quick]

routing    coverage and precision on test rows, beside what hindsight on those rows would allow
suspects   6% of 1,000 labels are flipped: the share of them in the top 6% of suspects, beside cleanlab (install it)
novelty    AUROC for topics that were held out of training, beside the model's own confidence
review     300 rows and 300 chosen by `review`, against 600 random ones
names      banking77 from its labels' names and unlabelled rows
overhead   the seconds of `train`, beside those of `fit` alone

Results are appended to --results, so the script resumes, and `--runs 0` only prints them.
"""

import argparse
import csv
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Results, Rows, fitted_and_scored, quick, read, texts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

from hf_bert_blend import FitSettings, Predictor, fit, review, train

SETS = ("banking77", "trec", "clinc150", "sst2", "thucnews")
INTENTS = ("banking77", "clinc150")
Figures = dict[str, Any]


class Trial:
    """One set and run. Each run has its own thousand training rows, and all have the same thousand test rows."""

    def __init__(self, data: Path, name: str, run: int, effort: str) -> None:
        self.name, self.run, self.settings = name, run, {"effort": effort, "seed": run}
        self.all_train, self.all_test = read(data / name / "train.csv"), read(data / name / "test.csv")
        known, test = ([row for row in rows if row["label"] != "oos"] for rows in (self.all_train, self.all_test))
        self.rows, self.test = known[run * 1000 :], test[:1000]

    @contextmanager
    def trained(self, rows: object, **options: Any) -> Iterator[tuple[Path, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder), train(rows, folder, verbose=False, **self.settings, **options)

    def answers(self, folder: Path, test: Rows) -> tuple[list[Any], np.ndarray]:
        found = quick(Predictor.from_pretrained(folder))(texts(test))
        return found, np.array([answer["label"] == row["label"] for answer, row in zip(found, test, strict=True)])


def routing(trial: Trial, rows: int, target: float) -> Figures:
    with trial.trained(trial.rows[:rows], target_precision=target) as (folder, results):
        found, right = trial.answers(folder, trial.test)
    auto = np.array([answer["decision"] == "auto" for answer in found])
    by_confidence = right[np.argsort([-answer["score"] for answer in found], kind="stable")]
    sizes = np.arange(1, len(right) + 1)
    low, high = results["intervals"]["accuracy"]
    return {
        "coverage": auto.mean(),
        "hindsight": sizes[by_confidence.cumsum() >= target * sizes].max(initial=0) / len(right),
        "precision": right[auto].mean() if auto.any() else None,
        "promised coverage": results["routing"]["coverage"],
        "accuracy": right.mean(),
        "estimated accuracy": results["metrics"]["accuracy"],
        "interval covers": float(low <= right.mean() <= high),
        "fine-tuned": float(bool(results["settings"]["steps"])),
    }


def suspects(trial: Trial) -> Figures:
    from cleanlab.rank import get_label_quality_scores

    rows, generator = [dict(row) for row in trial.rows[:1000]], random.Random(trial.run)
    names, flipped = sorted({row["label"] for row in rows}), set(generator.sample(range(len(rows)), 60))
    for index in flipped:
        rows[index]["label"] = generator.choice([name for name in names if name != rows[index]["label"]])
    with trial.trained(rows) as (folder, results), (folder / "report/suspects.csv").open(encoding="utf-8-sig") as file:
        ours = {int(line["row"]) - 1 for line in list(csv.DictReader(file))[: len(flipped)]}
    # As cleanlab's text tutorial has it: a logistic regression on embeddings, here those of our encoder, frozen.
    frozen = quick(fit(rows, FitSettings(encoder=results["encoder"], epochs=0)).predictor())
    vectors, labels = frozen.embed(texts(rows)), np.unique([row["label"] for row in rows], return_inverse=True)[1]

    def found_by_cleanlab(strength: float) -> int:
        model, folds = LogisticRegression(C=strength, max_iter=400), KFold(10, shuffle=True, random_state=0)
        scores = get_label_quality_scores(
            labels, cross_val_predict(model, vectors, labels, cv=folds, method="predict_proba")
        )
        return len(flipped & set(scores.argsort()[: len(flipped)].tolist()))

    # It gets the best of three strengths, in hindsight.
    return {"ours": len(ours & flipped) / 60, "cleanlab": max(map(found_by_cleanlab, (1, 10, 100))) / 60}


def novelty(trial: Trial) -> Figures:
    names = sorted({row["label"] for row in trial.all_train})
    new = {"oos"} if "oos" in names else set(random.Random(trial.run).sample(names, 15))
    test = trial.all_test[:1000]
    with trial.trained([row for row in trial.rows if row["label"] not in new][:1000]) as (folder, _):
        found, _ = trial.answers(folder, test)
    is_new, is_novel = np.array([row["label"] in new for row in test]), np.array([answer["novel"] for answer in found])
    return {
        "AUROC": roc_auc_score(is_new, [answer["novelty"] for answer in found]),
        "AUROC of confidence": roc_auc_score(is_new, [-answer["score"] for answer in found]),
        "new rows called novel": is_novel[is_new].mean(),
        "others called novel": is_novel[~is_new].mean(),
        "new rows routed": np.array([answer["decision"] == "auto" for answer in found])[is_new].mean(),
    }


def reviewed(trial: Trial) -> Figures:
    first, pool = trial.rows[:300], trial.rows[300:2300]
    with trial.trained(first) as (folder, _), tempfile.TemporaryDirectory() as place:
        review(
            quick(Predictor.from_pretrained(folder)),
            {"text": texts(pool)},
            Path(place, "review.csv"),
            rows=300,
            keep_order=True,
            verbose=False,
        )
        lines = read(Path(place, "review.csv"))
    chosen = [row for row, line in zip(pool, lines, strict=True) if line["review_order"]]
    ours, chance = (fitted_and_scored(first + more, [], trial.test, **trial.settings) for more in (chosen, pool[:300]))
    return {"reviewed": ours["macro_f1"], "random": chance["macro_f1"]}


def from_names(trial: Trial) -> Figures:
    names = sorted({row["label"] for row in trial.all_train})
    with trial.trained({"text": texts(trial.rows[:3000])}, names=names) as (folder, _):
        return {"accuracy": trial.answers(folder, trial.all_test)[1].mean()}


def overhead(trial: Trial) -> Figures:
    """It is fair only with BERT_BLEND_CACHE=off."""
    began = time.perf_counter()
    fit(trial.rows[:1000], FitSettings(**trial.settings))
    seconds = time.perf_counter() - began
    with trial.trained(trial.rows[:1000]) as (_, results):
        return {"fit": seconds, "train": results["seconds"], "fine-tuned": float(bool(results["settings"]["steps"]))}


CHECKS: dict[str, tuple[Any, tuple[str, ...], list[Figures]]] = {
    "routing": (routing, SETS, [{"rows": 1000, "target": 0.95}, {"rows": 400, "target": 0.9}]),
    "suspects": (suspects, SETS, [{}]),
    "novelty": (novelty, INTENTS, [{}]),
    "review": (reviewed, SETS, [{}]),
    "names": (from_names, ("banking77",), [{}]),
    "overhead": (overhead, SETS, [{}]),
}


def summary(records: list[Figures]) -> str:
    names = [name for name, value in records[0].items() if isinstance(value, float | None) and name != "target"]
    columns = {name: [record[name] for record in records if record[name] is not None] for name in names}
    line = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in columns.items() if values)
    if "target" in records[0]:
        misses = [records[0]["target"] - value for value in columns["precision"] if value < records[0]["target"]]
        line += f"; {len(misses)} missed the target, by at most {max(misses, default=0):.3f}"
    return f"{len(records)} run(s): {line}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    parser.add_argument("--results", type=Path, default=Path("runs/few_labels.jsonl"))
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--effort", default="normal")
    options = parser.parse_args()
    results = Results(options.results)
    for check in options.checks:
        job, sets, variants = CHECKS[check]
        keys = [{"check": check, "effort": options.effort, **variant} for variant in variants]
        for run in range(options.runs):
            for name in (name for name in sets if name in options.sets.split(",")):
                trial = Trial(options.data, name, run, options.effort)
                for key, variant in zip(keys, variants, strict=True):
                    results.get(key | {"set": name, "run": run}, job, trial, *variant.values())
        for key in keys:
            print(*key.values())
            for name, only in [*((name, {"set": name}) for name in sets), ("all", {})]:
                if records := results.find(**key, **only):
                    print(f"  {name}, {summary(records)}")


if __name__ == "__main__":
    main()
