"""Whether what a classifier claims of itself holds on fresh rows of the same file."""

import csv
import random
from collections import Counter
from typing import Any

import numpy as np

from .ours import fitted, keywords
from .quality import Figures
from .rows import Draw, Row, Trial, labels, shuffled, texts, write

FRESH_ROWS = 1000
POOL_ROWS = 1000  # that are unlabelled, or that `review` picks from
RARE_SHARE = 0.02
RECALL_FLOOR = 0.9
NAMES = ["Ada", "Bruno", "Chloe", "Dmitri", "Elif", "Farah", "Goran", "Hana", "Imani", "Jonas", "Keiko", "Luis"]
CHINESE_NAMES = [family + given for family in "王李张刘" for given in ("伟", "芳", "秀英")]


def _signed(rows: list[Row], language: str, generator: random.Random) -> list[Row]:
    """Each text with a number and a name after it, as a form or a template leaves them."""
    form, names = ("{} 单号{}，{}", CHINESE_NAMES) if language == "Chinese" else ("{} Ref {}, {}", NAMES)
    return [Row(form.format(text, generator.randrange(10**4, 10**5), generator.choice(names)), y) for text, y in rows]


def _after_review(trial: Trial, draw: Draw) -> Any:
    """The classifier after three rounds of 100 picks. The models that only pick rows stay frozen."""
    from hf_bert_blend import TextClassifier, review

    truth = dict(draw.spare)
    files = [write(trial.scratch / "first.csv", draw.labelled)]
    source = write(trial.scratch / "pool.csv", draw.spare, has_labels=False)
    for number in range(3):
        model, sheet = trial.scratch / f"model-{number}", trial.scratch / f"round-{number}.csv"
        TextClassifier(**keywords(trial) | {"epochs": 0}).fit(files).save_pretrained(model)
        review(model, source, sheet, rows=100, verbose=False)
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            lines = list(csv.DictReader(file))
        with sheet.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(lines[0]))
            writer.writeheader()
            for line, label in zip(lines, truth.values(), strict=True):
                writer.writerow(line | {"corrected_label": label if line["review_order"] else ""})
        files.append(sheet)
    return TextClassifier(**keywords(trial)).fit(files)


def trained(trial: Trial, draw: Draw, **parameters: Any) -> Any:
    return _after_review(trial, draw) if "reviewed" in trial.conditions else fitted(trial, draw, **parameters)


def trust(trial: Trial, train: Any) -> Figures:
    generator = random.Random(trial.seed)
    rows = shuffled(trial)
    if "coins" in trial.conditions:
        rows = [Row(text, generator.choice("ab")) for text in texts(rows)]
    fresh, rest = rows[:FRESH_ROWS], rows[FRESH_ROWS:]
    weights, rare = np.ones(len(fresh)), None
    if {"rare", "floor"} & set(trial.conditions):
        # The fresh rows keep all of the label's rows at a lower weight, which measures its recall more closely.
        rare, count = Counter(labels(rows)).most_common(2)[1]
        kept = min(RARE_SHARE / (1 - RARE_SHARE) * (len(rows) - count) / count, 1)
        rest = [row for row in rest if row.label != rare or generator.random() < kept]
        weights[np.array(labels(fresh)) == rare] = kept
    labelled, pool = rest[: trial.size], rest[trial.size :][:POOL_ROWS]
    if "templated" in trial.conditions:  # a ninth of the rows come four times, so that a third are repeats
        repeats = [labelled[at // 3] for at in range(trial.size // 3)]
        labelled = generator.sample(labelled[: trial.size - len(repeats)] + repeats, trial.size)
        labelled, fresh = (_signed(part, trial.data_set.language, generator) for part in (labelled, fresh))
    floor = {"min_recall": {rare: RECALL_FLOOR}} if "floor" in trial.conditions and rare in labels(labelled) else {}
    classifier = train(trial, Draw(labelled, fresh, pool), **floor)
    return _claims_and_truth(classifier, fresh, weights / weights.sum(), rare)


def _claims_and_truth(classifier: Any, fresh: list[Row], weights: np.ndarray, rare: str | None) -> Figures:
    """Empty where the classifier had too few rows to claim anything."""
    results, target = classifier.results_, classifier.target_precision
    if not results["metrics"]:
        return {}
    answers = classifier.predictor_(texts(fresh))
    truth = np.array(labels(fresh))
    is_right = np.array([answer["label"] for answer in answers]) == truth
    is_auto = np.array([answer["decision"] == "auto" for answer in answers])
    true, (low, high) = weights @ is_right, results["intervals"]["accuracy"]
    order = np.argsort([-answer["score"] for answer in answers])
    shares = weights[order].cumsum()
    figures = {
        "overclaim": 100 * (results["metrics"]["accuracy"] - true),
        "holds": 100 * (low <= true <= high),
        "routed": 100 * weights @ is_auto,
        "missed": 100 * (weights @ (is_auto & is_right) < (target - 0.01) * (weights @ is_auto)),
        "hindsight": 100 * shares[(weights * is_right)[order].cumsum() >= target * shares].max(initial=0),
    }
    if rare:
        figures["recall_kept"] = 100 * ((is_right | ~is_auto)[truth == rare].mean() >= RECALL_FLOOR)
    return figures
