"""How well a system labels rows that it has not seen. Scores are in points, and none of our code computes them."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .ours import Fit
from .rows import Draw, Trial, development_draw, few_shot_draw, labels, published_draw, texts

Figures = dict[str, Any]


def score(task: str, truth: Sequence[Any], predicted: Sequence[Any]) -> float:
    """Macro-F1 over the labels that the rows have or, for a regression, Spearman's correlation."""
    from scipy.stats import spearmanr
    from sklearn.metrics import f1_score
    from sklearn.preprocessing import MultiLabelBinarizer

    if task == "regression":
        return 100 * float(spearmanr(truth, predicted).statistic) if len(set(predicted)) > 1 else 0.0
    if task == "multi_label":
        matrix = MultiLabelBinarizer().fit_transform([*truth, *predicted])
        truth, predicted = matrix[: len(truth)], matrix[len(truth) :]
        present = truth.any(0).nonzero()[0]
    else:
        present = sorted(set(truth))
    return 100 * float(f1_score(truth, predicted, labels=present, average="macro", zero_division=0))


def _predicted(trial: Trial, fit: Fit, draw: Draw) -> tuple[list[Any], Figures]:
    """The labels that the system gives the scored rows, and what its fit cost."""
    had_features = Path(os.environ["BERT_BLEND_CACHE"]).exists()
    start = time.process_time()
    predict = fit(trial, draw)
    cost = {"cpu_seconds": time.process_time() - start, "had_features": had_features}
    return list(predict(texts(draw.scored))), cost


def check(trial: Trial, fit: Fit) -> Figures:
    # Scoring with a base-size encoder would otherwise cost as much as the fit.
    draw = development_draw(trial, 500 if "small" in trial.conditions else 250)
    predicted, cost = _predicted(trial, fit, draw._replace(spare=draw.spare[:500]))
    return {"score": score(trial.data_set.task, labels(draw.scored), predicted)} | cost


def unlabelled(trial: Trial, fit: Fit) -> Figures:
    """Like `check`, but with thousands of unlabelled rows where that has 500."""
    draw = development_draw(trial, 500)
    predicted, cost = _predicted(trial, fit, draw)
    return {"score": score(trial.data_set.task, labels(draw.scored), predicted)} | cost


def accuracy(trial: Trial, fit: Fit) -> Figures:
    """The rows are those of the `heads` suite, whose tuned stock models are slow to train and can then be the peers."""
    draw = published_draw(trial._replace(suite="heads"))
    predicted, cost = _predicted(trial, fit, draw)
    return {"score": score(trial.data_set.task, labels(draw.scored), predicted)} | cost


def few_rows(trial: Trial, fit: Fit) -> Figures:
    """By the papers' measures: Matthews' correlation for amazon_cf, and otherwise accuracy."""
    from sklearn.metrics import accuracy_score, matthews_corrcoef

    draw = few_shot_draw(trial)
    predicted, cost = _predicted(trial, fit, draw)
    metric = matthews_corrcoef if trial.data_set.name == "amazon_cf" else accuracy_score
    return {"score": 100 * float(metric(labels(draw.scored), predicted))} | cost
