"""`summarise`'s shares over simulated weeks, beside counting, ppi-python and QuaPy.

    python scripts/benchmarks/shares.py DATA_FOLDER WORK_FOLDER [--sets trec] [--no-peers] [--development]

Each set has --models models, which share 200 weeks. A week's mix is drawn from a Dirichlet distribution around the
set's own. The peers need `pip install ppi-python quapy`, and get the same scores and the same held-out rows.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from weeks import WEEK, Outputs, for_shares

from hf_bert_blend.evaluation.prevalence import Estimate, Quantifier, Z, as_columns, prediction_powered
from hf_bert_blend.tasks import task_of

TASK = task_of("single_label")
SETS = "tweeteval_emotion,sst2,trec,thucnews"
WEEKS = 200
CHECKED = 150
CONCENTRATION = 2  # of the Dirichlet distribution, for a label of average size


def drawn_week(labels: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    usual = np.bincount(labels, minlength=count)[:count]
    mix = generator.dirichlet(CONCENTRATION * count * (usual + 1e-6) / usual.sum())
    chances = np.append(mix / np.maximum(usual, 1), 0)[labels.clip(max=count)]
    return generator.choice(len(labels), WEEK, p=chances / chances.sum())


def wilson(flags: np.ndarray, rows: int | None = None) -> Estimate:
    """For a sample of `rows` rows, where that is given."""
    share = flags.mean(0)
    weight = Z**2 / len(flags) * (1 - len(flags) / rows if rows else 1)
    margin = (weight * share * (1 - share) + weight**2 / 4) ** 0.5
    return Estimate(share, *((share + weight / 2 + side * margin) / (1 + weight) for side in (-1, 1)))


def peers(scores: np.ndarray, truth: np.ndarray, held_out: np.ndarray, labels: np.ndarray) -> Iterator[tuple]:
    from ppi_py import ppi_mean_ci
    from quapy.method.aggregative import EMQ, PACC, KDEyML
    from sklearn.linear_model import LogisticRegression

    ends = [ppi_mean_ci(y[:CHECKED], f[:CHECKED], f[CHECKED:], 0.05) for y, f in zip(truth.T, scores.T, strict=True)]
    low, high = np.array(ends).reshape(-1, 2).T
    yield "ppi-python", Estimate((low + high) / 2, low, high)
    stand_in = LogisticRegression()  # QuaPy wants one, and only reads its classes
    stand_in.classes_ = np.arange(scores.shape[1])
    for method in (PACC, EMQ, KDEyML):
        quantifier = method(stand_in, fit_classifier=False, val_split=None)
        quantifier.train_prevalence = held_out.mean(0)  # for EMQ, as `exact_train_prev=False` would set it
        quantifier.aggregation_fit(held_out, labels)
        yield f"QuaPy {method.__name__}", Estimate(quantifier.aggregate(scores), *np.full((2, scores.shape[1]), np.nan))


def estimates(model: Outputs, rows: np.ndarray, truth: np.ndarray, has_peers: bool) -> Iterator[tuple]:
    count = model.logits.shape[1]
    scores, held_out = (TASK.answers(logits).scores for logits in (model.logits[rows], model.held_out_logits))
    quantifier = Quantifier.fit(TASK, scores, held_out, as_columns(TASK, model.held_out_labels, count))
    yield "counting", wilson(as_columns(TASK, scores.argmax(1), count))
    yield "ours, none checked", quantifier.estimate(quantifier.values(scores)).as_shares(TASK)
    yield "checked rows alone", wilson(truth[:CHECKED], WEEK)
    checked = prediction_powered(TASK, quantifier.posterior(scores), np.arange(CHECKED), truth[:CHECKED])
    yield "ours, checked", checked.as_shares(TASK)
    if has_peers:
        yield from peers(scores, truth, held_out, model.held_out_labels)


def measure(models: list[Outputs], has_peers: bool) -> dict[str, np.ndarray]:
    """For each system, in points: the mean error, the mean margin, and how often the interval holds."""
    generator = np.random.default_rng(0)
    found = defaultdict(list)
    for week in range(WEEKS):
        model = models[week % len(models)]
        count = model.logits.shape[1]
        rows = drawn_week(model.labels, count, generator)
        truth = as_columns(TASK, model.labels[rows], count)
        true = truth.mean(0)
        for system, (value, low, high) in estimates(model, rows, truth, has_peers):
            holds = np.where(np.isnan(low), np.nan, (low <= true + 1e-9) & (true - 1e-9 <= high))
            found[system] += zip(abs(value - true), (high - low) / 2, holds, strict=True)
    return {system: 100 * np.mean(figures, axis=0) for system, figures in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", default=SETS)
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--epochs", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--development", action="store_true")
    given = parser.parse_args()
    for name in given.sets.split(","):
        models = [
            for_shares(given.data, given.work, name, draw, given.rows, given.epochs, not given.development)
            for draw in range(given.models)
        ]
        for system, (error, margin, holds) in measure(models, not given.no_peers).items():
            print(f"{name}, {system}: error {error:.2f}, margin {margin:.2f}, holds {holds:.1f}%", flush=True)


if __name__ == "__main__":
    main()
