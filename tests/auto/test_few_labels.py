"""Arrays in, numbers out: estimated thresholds, novelty, suspects, the outlook and the order of review."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hf_bert_blend.base.tasks import task_of
from hf_bert_blend.inference.label_issues import suspects, twin_labels
from hf_bert_blend.labelling.review_order import review_order
from hf_bert_blend.stats.intervals import paired_interval
from hf_bert_blend.stats.learning_curve import error_decay, labels_to_reach
from hf_bert_blend.stats.out_of_distribution import OTHER_TOPIC, Centres, held_out_distances, standardised, unit
from hf_bert_blend.stats.selective_prediction import certify, estimate


def calibrated_answers(generator, count):
    confidence = generator.beta(4, 0.7, count)
    return confidence, generator.random(count) < confidence


def clusters(generator, centres, count):
    groups = np.arange(count) % len(centres)
    return centres[groups] + generator.normal(size=(count, centres.shape[1])), groups


@pytest.mark.parametrize(("rows", "target"), [(1000, 0.95), (400, 0.9)])
def test_an_estimated_threshold_seldom_misses_and_routes_more_than_one_certified_on_a_split(rows, target):
    generator = np.random.default_rng(0)
    population, misses, shares = generator.beta(4, 0.7, 50_000), [], []
    for _ in range(300):
        answers = calibrated_answers(generator, rows)
        thresholds = estimate(*answers, target), certify(*(part[: round(0.15 * rows)] for part in answers), target)
        routed, certain = (population[population >= (threshold or 2)] for threshold in thresholds)
        misses.append(target - routed.mean() if len(routed) else 0)
        shares.append([len(routed), len(certain)])
    assert (np.array(misses) > 0.01).mean() < 0.04
    assert np.quantile(misses, 0.99) < 0.025
    assert np.greater(*np.mean(shares, 0) * [1, 1.3])


def test_an_estimate_routes_nothing_on_few_rows_or_on_equal_scores_that_miss():
    assert estimate(np.linspace(0.9, 1, 40), np.ones(40), 0.95) is None
    assert estimate(np.ones(500), np.arange(500) < 450, 0.95) is None


def test_novelty_finds_a_new_topic_and_flags_few_usual_rows():
    generator = np.random.default_rng(0)
    centres = 1.5 * generator.normal(size=(9, 48))
    rows = clusters(generator, centres[:8], 600)
    held_out = held_out_distances(*rows, None)
    measure = Centres.fit(*rows).marked(held_out)
    usual, new = (measure(clusters(generator, part, 1000)[0]) for part in (centres[:8], centres[8:]))
    assert roc_auc_score(np.arange(2000) >= 1000, np.concatenate([usual, new])) > 0.95
    assert (usual > 1).mean() < 0.05
    assert 0 < (measure.scaled(held_out) > 1).mean() < 0.03


def test_every_centre_is_of_three_rows_or_more_and_no_row_is_in_two():
    embeddings = np.eye(64)[:45]  # so that a centre's largest entries show its rows
    measure = Centres.fit(embeddings, np.array([0] * 20 + [1] * 16 + [2, 3] + [OTHER_TOPIC] * 7))
    centres = np.concatenate([measure.centres, unit(measure.other_centres[1:])])
    is_member = unit(standardised(embeddings) - measure.origin) @ centres.T > 0.2
    assert len(centres) == 6 + 5 + 2 and is_member.sum(0).min() == 3
    assert is_member.sum(1).tolist() == [1] * 36 + [0, 0] + [1] * 7


def test_the_most_disputed_label_comes_first_and_near_misses_never():
    task, logits = task_of("single_label"), np.array([[5.0, 0], [0, 2.0], [0, 6.0], [0, 3.0], [0, 0.5]])
    rows, doubts = suspects(task, task.answers(logits), np.array([0, 0, 0, 1, 0]))
    assert rows.tolist() == [2, 1]
    assert 1 > doubts[0] > doubts[1] > 0


def test_only_labels_that_are_taken_for_each_other_are_twins():
    generator, targets = np.random.default_rng(0), np.arange(400) % 4
    logits = 4 * np.eye(4)[targets] + generator.normal(size=(400, 4))
    assert twin_labels(logits, targets) == []
    logits[targets == 2, 3] += 4
    logits[targets == 3, 2] += 4
    assert [pair[:2] for pair in twin_labels(logits, targets)] == [(2, 3)]


def test_a_common_label_that_takes_from_all_is_nobodys_twin():
    generator, targets = np.random.default_rng(0), np.arange(600) % 6
    logits = np.eye(6)[targets] + [2.5, 0, 0, 0, 0, 0] + generator.normal(size=(600, 6))
    assert twin_labels(logits, targets) == []


def test_the_outlook_follows_the_curve():
    assert error_decay([[100, 0.6], [1600, 0.8]]) == pytest.approx(0.25)
    assert error_decay([[100, 0.8], [400, 0.79]]) == 0
    evidence = {"confidence": np.linspace(1, 0.5, 300).tolist(), "correct": (np.arange(300) % 18 != 0).tolist()}
    assert labels_to_reach(evidence, 0.95, 300, 0.4) > labels_to_reach(evidence, 0.93, 300, 0.4)
    assert labels_to_reach(evidence, 0.95, 300, 0) is None


def test_review_visits_every_uncertain_kind_before_a_sure_one_and_puts_repeats_last():
    generator = np.random.default_rng(0)
    embeddings, kinds = clusters(generator, 1.5 * generator.normal(size=(6, 48)), 120)
    embeddings[6] = embeddings[0]
    keys = np.random.default_rng(1).permutation(120) + 120 * np.isin(np.arange(120), [0, 6])  # neither is drawn
    order, drawn, _, twins = review_order(keys, np.zeros(120, bool), embeddings, np.where(kinds < 4, 0.9, 0.0))
    assert sorted(order) == list(range(120))
    picks = [row for row in order if row not in drawn]
    assert sorted(kinds[picks[:4]]) == [0, 1, 2, 3]
    assert list(twins.items()) in ([(6, 0)], [(0, 6)]) and picks[-1] in twins


def test_a_paired_interval_shows_a_small_steady_gain_but_not_an_even_trade():
    truth, before = np.ones(500), (np.arange(500) >= 150).astype(float)
    better, traded = np.where(np.arange(500) < 15, 1, before), np.roll(before, 15)

    def score(predicted, targets):
        return (predicted == targets).mean()

    assert paired_interval(score, better, before, truth).is_shown
    assert not paired_interval(score, traded, before, truth).is_shown
