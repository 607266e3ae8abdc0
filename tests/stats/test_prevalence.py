"""Shares from simulated models, whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from hf_bert_blend.base.tasks import task_of
from hf_bert_blend.stats.changes import Contrasts, difference_weights, directions, slope_weights
from hf_bert_blend.stats.prevalence import Quantifier, as_columns, mean_answer, prediction_powered

SINGLE = task_of("single_label")
EVEN = [0.25] * 4
MOVED = [0.6, 0.25, 0.13, 0.02]


def rows(name, generator, count, mix):
    """The scores and the truth. The model is overconfident, and leans to its first label."""
    if name == "regression":
        truth = generator.normal(1000 * mix[0], 100, (count, 1))
        return 0.6 * truth + 150 + generator.normal(0, 40, truth.shape), truth
    if name == "multi_label":
        truth = (generator.random((count, 4)) < mix) * 1.0
        return expit(3 * (2.2 * truth + generator.normal(size=truth.shape)) - 3), truth
    truth = as_columns(SINGLE, generator.choice(4, count, p=mix), 4)
    return softmax(3 * (2 * truth + generator.normal(size=truth.shape)) + [1, 0, 0, 0], 1), truth


def holds(estimate, truth):
    return (estimate.low <= truth.mean(0)) & (truth.mean(0) <= estimate.high)


@pytest.mark.parametrize("name", ["single_label", "multi_label", "regression"])
def test_the_correction_holds_when_the_mix_moves_and_beats_counting(name):
    task, generator, held, errors, counted, margins = task_of(name), np.random.default_rng(0), [], [], [], []
    for _ in range(120):
        scores, truth = rows(name, generator, 1000, MOVED)
        quantifier = Quantifier.fit(task, scores, *rows(name, generator, 600, EVEN))
        estimate = quantifier.estimate(quantifier.values(scores)).as_shares(task)
        held.append(holds(estimate, truth))
        margins.append((estimate.high - estimate.low) / 2)
        errors.append(abs(estimate.value - truth.mean(0)))
        answers = scores.argmax(1) if task.exclusive else scores > 0.5 if task.has_classes else scores
        counted.append(abs(mean_answer(task, answers, 4) - truth.mean(0)))
    assert np.mean(held) >= 0.95 and np.mean(margins) < 4 * np.mean(errors)
    assert np.mean(errors) < 0.6 * np.mean(counted)


@pytest.mark.parametrize("name", ["single_label", "multi_label", "regression"])
@pytest.mark.parametrize("is_backwards", [False, True], ids=["a fair model", "a model that is worse than none"])
def test_checked_rows_hold_whatever_the_model(name, is_backwards):
    task, generator, held, widths = task_of(name), np.random.default_rng(0), [], []
    for _ in range(300):
        scores, truth = rows(name, generator, 1000, MOVED)
        estimate = prediction_powered(task, scores[::-1] if is_backwards else scores, np.arange(150), truth[:150])
        held.append(holds(estimate.as_shares(task), truth))
        widths.append((estimate.high - estimate.low)[0] / (2 * 1.96 * truth[:, 0].std() * (0.85 / 150) ** 0.5))
    assert np.mean(held) >= 0.92
    assert np.mean(widths) < (1.05 if is_backwards else 0.8)


def test_a_text_that_stands_many_times_counts_for_each():
    truth = np.array([[1.0, 0]] * 20 + [[0, 1]] * 20)
    estimate = prediction_powered(SINGLE, np.full((40, 2), 0.5), np.arange(40), truth, np.repeat([3, 1], 20))
    np.testing.assert_allclose(list(estimate), [[0.75, 0.25]] * 3)


def test_a_model_that_knows_nothing_gets_a_range_that_says_so():
    generator = np.random.default_rng(0)
    scores = np.full((500, 4), 0.25)
    quantifier = Quantifier.fit(SINGLE, scores, scores, rows("single_label", generator, 500, EVEN)[1])
    estimate = quantifier.estimate(quantifier.values(scores)).as_shares(SINGLE)
    assert (estimate.high - estimate.low).min() > 0.9 and estimate.value.sum() == pytest.approx(1)


def test_a_change_is_called_one_only_beyond_chance_over_all_labels():
    generator = np.random.default_rng(0)

    def called(now, weights):
        scores = np.concatenate([rows("single_label", generator, 500, mix)[0] for mix in (now, EVEN)])
        quantifier = Quantifier.fit(SINGLE, scores[:500], *rows("single_label", generator, 600, EVEN))
        return directions(Contrasts(quantifier.values(scores), quantifier, True).test(weights))

    is_now = np.arange(1000) < 500
    for weights in (difference_weights(is_now, ~is_now), slope_weights(-(np.arange(1000.0) // 100))):
        assert np.mean([called(EVEN, weights).any() for _ in range(150)]) <= 0.06
        moves = np.mean([called([0.45, 0.25, 0.25, 0.05], weights) for _ in range(40)], 0)
        assert moves[0] > 0.9 and moves[3] < -0.9 and abs(moves[1:3]).max() <= 0.1
