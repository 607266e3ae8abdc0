"""Seeded simulations of what the routing bound and the paired interval promise."""

import numpy as np
import pytest

from hf_bert_blend.stats.intervals import paired_difference
from hf_bert_blend.stats.selective_prediction import certify, rows_needed


@pytest.mark.parametrize("rows", [150, 600])
def test_a_certified_threshold_rarely_misses(rows):
    generator, thresholds = np.random.default_rng(0), []
    for _ in range(400):
        confidence = generator.uniform(0.8, 1, rows)
        thresholds.append(certify(confidence, generator.random(rows) < confidence, 0.95))
    # Above a threshold t, the true precision is (1 + t) / 2.
    misses = sum(threshold is not None and threshold < 0.9 for threshold in thresholds)
    assert misses <= 20 < sum(threshold is not None for threshold in thresholds)


def test_too_few_rows_route_nothing():
    assert rows_needed(0.95) == 59
    assert certify(np.linspace(0.5, 1, 58), [True] * 58, 0.95) is None
    assert certify(np.linspace(0.5, 1, 59), [True] * 59, 0.95) == pytest.approx(0.5, abs=1e-5)


def test_one_confident_mistake_does_not_stop_routing():
    assert certify(np.linspace(0.5, 1, 500), [True] * 499 + [False], 0.95) == pytest.approx(0.5, abs=1e-5)


def test_equal_scores_are_routed_together_or_not_at_all():
    assert certify([1.0] * 200, [True] * 100 + [False] * 100, 0.95) is None


def share_called_different(gap, seeds, seed_noise, trials=200, rows=300):
    generator, shown = np.random.default_rng(0), 0
    for _ in range(trials):
        ease = generator.normal(1, 1, rows)
        systems = []
        for skill in (gap, 0):
            own = ease + skill + generator.normal(0, 0.5, rows)  # each system finds different rows hard
            systems.append(
                [own + generator.normal(generator.normal(0, seed_noise), 0.5, rows) > 0 for _ in range(seeds)]
            )
        shown += paired_difference(lambda right, _: right.mean(), *systems, np.zeros(rows), resamples=50).is_shown
    return shown / trials


@pytest.mark.parametrize(("seeds", "seed_noise"), [(2, 0.3), (3, 0.0), (3, 0.3), (5, 0.1)])
def test_equal_systems_are_rarely_called_different(seeds, seed_noise):
    assert share_called_different(0, seeds, seed_noise) <= 0.05


def test_a_real_difference_is_found():
    assert share_called_different(0.7, 3, 0.05, trials=50) > 0.8
