import numpy as np
import pytest

from hf_bert_blend.stats.changes import difference_weights, is_made_of_unlike_rows
from hf_bert_blend.stats.dataset_shift import novelty_profile, stricter_target, unlike_share


def novelty(generator, rows, far=0.0):
    """As a model scales it, with a share of the rows far out."""
    return generator.normal(size=rows) / 2.05 + 2 * (np.arange(rows) < far * rows)


@pytest.mark.parametrize(("usual", "now"), [(100, 40), (300, 1000), (3000, 300)])
def test_texts_like_the_usual_rows_are_seldom_taken_for_different(usual, now):
    generator = np.random.default_rng(0)
    profiles = [[novelty_profile(novelty(generator, rows)) for rows in (now, usual)] for _ in range(400)]
    assert np.mean([unlike_share(*pair) > 0 for pair in profiles]) <= 0.05


def test_the_unlike_share_is_found_and_makes_the_target_stricter():
    generator = np.random.default_rng(0)
    usual = novelty_profile(novelty(generator, 500))
    assert unlike_share(novelty_profile(novelty(generator, 500, far=0.3)), usual) == pytest.approx(0.3, abs=0.08)
    assert unlike_share(novelty_profile(novelty(generator, 29, far=1)), usual) == 0
    assert 0.95 < stricter_target(0.95, 0.05, 0.9) < stricter_target(0.95, 0.3, 0.9) < 1


@pytest.mark.parametrize(("shift", "expected"), [(0, False), (2, True)])
def test_a_rise_is_doubted_only_where_its_rows_fit_the_label_worse(shift, expected):
    is_now = np.arange(2000) >= 1000
    is_added = np.arange(2000) >= 1920
    is_label = (np.arange(2000) % 1000 < 20) | is_added
    misfits = [np.random.default_rng(seed).normal(size=2000) + shift * is_added for seed in range(40)]
    doubted = [is_made_of_unlike_rows(is_label, difference_weights(is_now, ~is_now), misfit) for misfit in misfits]
    assert np.mean(np.array(doubted) == expected) >= 0.9
