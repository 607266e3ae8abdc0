"""Seeded simulations: a 95% interval should hold the true score about 95% of the time."""

import numpy as np
import pytest

from hf_bert_blend.base.tasks import task_of
from hf_bert_blend.stats import intervals

from .. import seams


def classes(generator, rows, shares, right=0.85):
    targets = generator.choice(len(shares), rows, p=shares / shares.sum())
    return np.where(generator.random(rows) < right, targets, generator.integers(len(shares), size=rows)), targets


def flags(generator, rows):
    targets = generator.random((rows, 5)) < [0.4, 0.3, 0.2, 0.2, 0.1]
    return targets ^ (generator.random((rows, 5)) < 0.08), targets


def amounts(generator, rows):
    targets = generator.normal(size=rows)
    return targets + generator.normal(0, 0.6, rows), targets


WORLDS = {
    "four labels": ("single_label", lambda generator, rows: classes(generator, rows, np.ones(4))),
    "77 labels": ("single_label", lambda generator, rows: classes(generator, rows, np.ones(77))),
    "20 skewed labels": ("single_label", lambda generator, rows: classes(generator, rows, 1 / np.arange(1, 21) ** 1.3)),
    "multi-label": ("multi_label", flags),
    "regression": ("regression", amounts),
}


@pytest.mark.parametrize("world", WORLDS)
def test_every_interval_holds_the_truth_and_is_no_wider_than_it_must_be(world, monkeypatch):
    seams.change(monkeypatch, "bootstrap resamples", 120)
    (name, draw), generator = WORLDS[world], np.random.default_rng(0)
    task = task_of(name)
    truth = task.metrics(*draw(generator, 200_000))
    samples = [draw(generator, 150) for _ in range(120)]
    found = [intervals.metric_intervals(task, *sample) for sample in samples]
    for metric, value in truth.items():
        low, high = np.array([interval[metric] for interval in found]).T
        errors = np.array([task.metrics(*sample)[metric] for sample in samples]) - value
        assert ((low <= value) & (value <= high)).mean() >= 0.89, metric
        assert (high - low).mean() < 6 * np.sqrt((errors**2).mean()), metric


def test_a_perfect_score_on_few_rows_is_not_called_certain():
    found = intervals.metric_intervals(task_of("single_label"), np.arange(20) % 2, np.arange(20) % 2)
    assert found["macro_f1"] == found["accuracy"] == pytest.approx([0.839, 1], abs=1e-3)
