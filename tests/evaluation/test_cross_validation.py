"""What is scored is the function that made the shipped model."""

import random

import numpy as np
import pytest

from hf_bert_blend import FitSettings, Recipe, TextClassifier, devices, fit
from hf_bert_blend.evaluation import cross_validation, model_selection
from hf_bert_blend.evaluation.cross_validation import cross_validate_plan
from hf_bert_blend.training import candidates, planning, pseudo_labelling
from hf_bert_blend.training.candidates import Candidate

from .. import tiny


@pytest.fixture(scope="module")
def deep_encoder(tmp_path_factory):
    """Large random weights make its twelve layers differ, so that there is much for their weights to overfit."""
    return tiny.save_encoder(tmp_path_factory.mktemp("deep"), layers=12, initializer_range=0.5)


@pytest.fixture
def two_candidates(monkeypatch, encoder, deep_encoder):
    monkeypatch.setitem(candidates.CANDIDATES, "en", [Candidate(encoder, 1), Candidate(deep_encoder, 1)])


def texts_of(rows):
    return [row["text"] for row in rows]


def test_coin_flips_score_as_chance_on_twelve_layers(deep_encoder):
    classifier, texts = TextClassifier(encoder=deep_encoder, epochs=0), texts_of(tiny.tickets(60))
    flips = [random.Random(seed).choices("ab", k=60) for seed in range(30)]
    scores = [classifier.fit(texts, labels).results_["metrics"]["accuracy"] for labels in flips]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.025)  # two standard errors of thirty runs


@pytest.mark.parametrize("options", [{}, {"class_weights": "balanced"}], ids=["plain", "balanced"])
def test_no_label_of_a_fold_can_reach_its_answers(two_candidates, options):
    """Through the layer weights, the head, the prior, the choice of encoder or the pseudo-labels."""
    rows, settings = (
        tiny.tickets(160, noise=0.3),
        FitSettings(epochs=0, recipe=Recipe(off_topic_quantile=None), **options),
    )
    folds = np.arange(60) % 3
    found = []
    for relabel in (False, True):
        labelled = [row | {"label": "login"} if relabel and i % 3 == 0 else row for i, row in enumerate(rows[:60])]
        plan = fit(labelled, settings, unlabelled=texts_of(rows[60:])).plan
        assert len(plan.rivals) == len(plan.teachers) == 2
        # The probe's data is dealt by label, so both runs' are put back in the rows' own order.
        order = np.argsort(plan.data.places)
        plan.data.places, plan.data.targets = plan.data.places[order], plan.data.targets[order]
        plan.data.targets.groups = plan.data.targets.groups.sort().values
        for encoder in plan.rivals:
            encoder.layers = encoder.layers[order]
        found.append(np.array(cross_validate_plan(plan, folds, settings)))
    np.testing.assert_allclose(found[0][:, folds == 0], found[1][:, folds == 0], atol=1e-2)
    assert np.abs(found[0][:, folds == 1] - found[1][:, folds == 1]).max() > 0.5


def test_out_of_fold_logits_are_on_the_shipped_models_scale(encoder):
    rows = tiny.tickets(300)
    for index in range(0, 300, 5):
        rows[index]["label"] = f"rare {index}"
    # One linear model: two tie on these rows, and the discriminant spreads its logits twice as widely.
    classifier = TextClassifier(encoder=encoder, epochs=0, recipe=Recipe(discriminant_penalties=())).fit(rows)
    held = classifier._trained.assessment.out_of_fold.logits / classifier.predictor_.config["temperature"]
    new = classifier.predictor_.logits(texts_of(tiny.tickets(300, seed=4)))
    assert held.std(1).mean() == pytest.approx(new.std(1).mean(), rel=0.1)


def test_pseudo_labels_that_harm_are_dropped_and_the_model_without_them_is_scored(encoder, monkeypatch):
    rows, teach = tiny.tickets(240), pseudo_labelling.teach

    def mislead(*arguments):
        probe, *rest = teach(*arguments)
        probe.linear = probe.linear._replace(weight=probe.linear.weight.roll(1, 1))
        return probe, *rest

    alone = TextClassifier(encoder=encoder, epochs=0, recipe=Recipe(more_folds_to_rows=0)).fit(rows[:120])
    for module in (pseudo_labelling, cross_validation):
        monkeypatch.setattr(module, "teach", mislead)
    taught = TextClassifier(encoder=encoder, teacher=encoder, epochs=0).fit(rows[:120], None, texts_of(rows[120:]))
    results = taught.results_
    assert results["pseudo_labelling"]["with_it"] < 0.3 and not results["pseudo_labelling"]["shipped"]
    assert (results["unlabelled"]["used"], results["teachers"]) == (0, []) and "untaught" in results["caution_kinds"]
    assert results["metrics"] == alone.results_["metrics"]
    np.testing.assert_allclose(taught.predict_proba(texts_of(rows)), alone.predict_proba(texts_of(rows)), atol=1e-4)


def spoil_refits(monkeypatch, share):
    """Give that share of the refits' answers to another label, and make the others right."""

    def refit_logits(fitted, rows, *_):
        targets = rows.targets(rows.label_names)
        return 5 * np.eye(3, dtype=np.float32)[(targets + (np.arange(len(rows)) < share * len(rows))) % 3]

    monkeypatch.setattr(model_selection, "_refit_logits", refit_logits)


@pytest.mark.parametrize(
    ("options", "wrong", "is_fine_tuned"),
    [({}, 0, True), ({}, 0.2, False), ({"epochs": 1}, 0.3, False), ({"epochs": 1, "max_layers": 2}, 0.3, True)],
    ids=["wins", "loses", "asked for, and loses by far", "no other form would do"],
)
def test_the_better_of_fine_tuned_and_frozen_ships_and_is_the_one_scored(
    encoder, monkeypatch, options, wrong, is_fine_tuned
):
    spoil_refits(monkeypatch, wrong)
    results = TextClassifier(encoder=encoder, **options).fit(tiny.tickets(150, noise=0.1)).results_
    ablation = results["fine_tuning"]
    assert bool(results["settings"]["steps"]) == ablation["shipped"] == is_fine_tuned
    assert results["metrics"]["macro_f1"] == pytest.approx(ablation["with_it" if is_fine_tuned else "without_it"])
    assert ("fine_tuning_lost" in results["caution_kinds"]) == bool(wrong)
    assert ("understated" in results["caution_kinds"]) == is_fine_tuned


def test_refits_stop_once_enough_rows_are_judged_and_only_those_rows_score(encoder):
    results = TextClassifier(encoder=encoder, epochs=1, recipe=Recipe(refit_rows=80)).fit(tiny.tickets(200)).results_
    assert (
        results["rows"]["test"] == results["fine_tuning"]["rows"] == len(results["routing_evidence"]["correct"]) == 80
    )


def test_too_little_memory_to_fine_tune_and_a_sampled_head_are_both_said(two_candidates, monkeypatch):
    monkeypatch.setattr(devices, "free_megabytes", lambda: 3)
    monkeypatch.setattr(planning.ProbeData.__init__, "__defaults__", (90,))
    results = TextClassifier().fit(tiny.tickets(150, noise=0.5)).results_
    assert {"little_memory", "sampled_rows"} <= set(results["caution_kinds"])
    assert (results["settings"]["steps"], results["rows"]["learnt"], results["rows"]["test"]) == (0, 90, 150)


def test_a_fine_tuned_teacher_obeys_the_training_options(encoder, monkeypatch):
    seen, fine_tune = [], pseudo_labelling.fine_tune
    monkeypatch.setattr(pseudo_labelling, "fine_tune", lambda *a, **k: seen.append(fine_tune(*a, **k)) or seen[-1])
    options = {"batch_size": 9, "learning_rate": 2e-4, "class_weights": "balanced"}
    rows = tiny.tickets(160)
    fit(
        rows[:80],
        FitSettings(encoder=encoder, teacher=encoder, effort="best", epochs=1, **options),
        unlabelled=texts_of(rows[80:]),
    )
    assert {name: seen[0].settings[name] for name in options} == options
