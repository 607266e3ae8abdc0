"""What the `Labeller`'s picks are worth, with answers looked up from the true labels.

    python scripts/benchmarks/labelling.py DATA_FOLDER [--sets trec] [--systems ours random small-text] [--runs 3]

Each run labels another sample of the set's first training rows, and is scored on the first 1,000 test rows. `ours` and
`random` score the live model. `trained` and `random, trained` give those answers to `train`'s fit, and `train` to the
whole command. `small-text` needs `pip install small-text`. Results are appended to --results, so the script resumes.
"""

import argparse
import random
import statistics
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import Results, Rows, fitted_and_scored, read, texts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from hf_bert_blend import FitSettings, Labeller, Predictor, read_dataset, train
from hf_bert_blend.labelling.reader import default_encoder
from hf_bert_blend.training.frozen_features import FrozenEncoder
from hf_bert_blend.training.initial_model import initial_model

# The rows that a run's sample is drawn from, and its size.
SETS = {
    **dict.fromkeys(("banking77", "clinc150"), (4000, 3600)),
    **dict.fromkeys(("trec", "sst2", "tweeteval_emotion", "thucnews"), (2500, 2000)),
}
CHECKS = (50, 100, 150, 200, 240, 300)
STEPS = (("200", "240"), ("240", "300"))
SHOWN = (50, 100, 300)
SYSTEMS = ("ours", "ours, coded", "random", "small-text", "trained", "random, trained", "train")
STRATEGIES = ("BreakingTies", "PredictionEntropy", "GreedyCoreset", "EmbeddingKMeans")


def scores(test: Rows, predicted: list[str]) -> dict[str, float]:
    truth = [row["label"] for row in test]
    macro_f1 = f1_score(truth, predicted, average="macro", labels=sorted(set(truth)))
    return {"macro_f1": float(macro_f1), "accuracy": float(np.mean(np.array(truth) == np.array(predicted)))}


def labelled(system: str, pool: Rows, test: Rows, seed: int) -> dict[str, Any]:
    """`coded` gives the labels names that say nothing."""
    codes = {name: f"L{code}" for code, name in enumerate(sorted({row["label"] for row in pool + test}))}
    if "coded" in system:
        pool, test = ([row | {"label": codes[row["label"]]} for row in part] for part in (pool, test))
    asked: Rows = []
    checks = {}
    with tempfile.TemporaryDirectory() as folder, Labeller.open(Path(folder, "project"), texts(pool)) as labeller:
        for count in CHECKS:
            while len(asked) < count:
                is_random = system.startswith("random")
                for question in labeller.next(count - len(asked) if is_random else 1, random=is_random):
                    asked.append(pool[question["row"] - 1])
                    labeller.answer(question["row"], asked[-1]["label"])
            if system == "ours" or (count in SHOWN and "train" not in system):
                # The live interval speaks of the file's own rows, which are not always like the test rows.
                rest = [row for row in pool if row not in asked][:1000]
                own = scores(rest, labeller.predict(texts(rest)))["accuracy"]
                checks[count] = scores(test, labeller.predict(texts(test))) | {"own": own, "live": labeller.status()}
        if system == "train":
            results = train(labeller.path, Path(folder, "model"), seed=seed, verbose=False)
            predicted = [found["label"] for found in Predictor.from_pretrained(Path(folder, "model"))(texts(test))]
            checks[count] = scores(test, predicted) | {"claimed": results["metrics"], "encoder": results["encoder"]}
        elif "trained" in system:
            checks[count] = fitted_and_scored(asked, [row["text"] for row in pool if row not in asked], test, seed=seed)
    return {"checks": checks}


@lru_cache(maxsize=1)
def sentence_vectors(given: tuple[str, ...]) -> np.ndarray:
    rows = read_dataset([{"text": text, "label": label} for text in given[:500] for label in "ab"])
    frozen = FrozenEncoder(initial_model(default_encoder(given[:500]), rows, FitSettings(max_length=256)))
    vectors = frozen.layers(given, "Reading")[:, -1, 1].float().numpy()
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def small_text(strategy: str, pool: Rows, test: Rows, seed: int) -> dict[str, Any]:
    """Logistic regression on the same encoder's sentence vectors, from 10 random rows and in batches of 10."""
    import small_text as peer

    vectors = sentence_vectors(tuple(texts(pool + test)))
    labels = np.array([row["label"] for row in pool])
    data = peer.SklearnDataset(vectors[: len(pool)], np.zeros(len(pool), int), target_labels=np.array([0]))
    np.random.seed(seed)
    asked = np.arange(10)
    checks = {}
    while len(asked) <= CHECKS[-1]:
        model = LogisticRegression(C=100, class_weight="balanced").fit(vectors[asked], labels[asked])
        if len(asked) in SHOWN:
            checks[len(asked)] = scores(test, list(model.predict(vectors[len(pool) :])))
        classifier = peer.SklearnClassifier(model, len(model.classes_))
        given = {"embeddings": data.x} if strategy in STRATEGIES[2:] else {}
        rest = np.setdiff1d(np.arange(len(pool)), asked)
        picks = getattr(peer, strategy)().query(classifier, data, rest, asked, data.y[asked], n=10, **given)
        asked = np.concatenate([asked, picks])
    return {"checks": checks}


def show(results: Results, names: list[str]) -> None:
    for name in names:
        for system in (*SYSTEMS, *STRATEGIES):
            if found := [record["checks"] for record in results.find(set=name, system=system)]:
                at = [[100 * run[str(n)]["macro_f1"] for run in found] for n in SHOWN if str(n) in found[0]]
                each = " ".join(f"{score:.1f}" for score in at[-1])
                print(f"{name}, {system}: {'; '.join(f'{statistics.mean(one):.1f}' for one in at)} ({each})")
    runs = [record["checks"] for record in results.find(system="ours")]
    if checks := [check for run in runs for check in run.values() if check["live"]["interval"]]:
        holds = [check["live"]["interval"][0] <= check["own"] <= check["live"]["interval"][1] for check in checks]
        gap = statistics.mean(check["live"]["accuracy"] - check["own"] for check in checks)
        print(f"The interval holds in {sum(holds)} of {len(holds)} checks. Claimed less true: {100 * gap:+.1f}.")
        steps = [
            (run[a]["live"]["more_pays"], run[b]["accuracy"] - run[a]["accuracy"]) for run in runs for a, b in STEPS
        ]
        for verdict in (True, False):
            gains = [gain for pays, gain in steps if pays is verdict] or [float("nan")]
            print(
                f"more_pays {verdict}: the next step gained {100 * statistics.mean(gains):.1f}, in {len(gains)} checks."
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path("runs/labelling.jsonl"))
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=["ours", "random"])
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES, help="Of small-text.")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    results = Results(options.results)
    for name in options.sets.split(","):
        rows, test = (
            [r for r in read(options.data / name / f"{p}.csv") if r["label"] != "oos"] for p in ("train", "test")
        )
        for run in range(options.runs):
            pool = random.Random(run).sample(rows[: SETS[name][0]], SETS[name][1])
            for system in options.systems:
                for one in options.strategies if system == "small-text" else [system]:
                    job = small_text if one in STRATEGIES else labelled
                    results.get({"set": name, "system": one, "run": run}, job, one, pool, test[:1000], run)
    show(results, options.sets.split(","))


if __name__ == "__main__":
    main()
