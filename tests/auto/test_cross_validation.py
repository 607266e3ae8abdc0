"""What is scored is the function that made the shipped model."""

import random

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification

from hf_bert_blend import FitSettings, Recipe, TextClassifier, fit

from .. import seams, tiny


@pytest.fixture(scope="module")
def deep_encoder(tmp_path_factory):
    """Large random weights make its twelve layers differ, so that there is much for their weights to overfit."""
    return tiny.save_encoder(tmp_path_factory.mktemp("deep"), layers=12, initializer_range=0.5)


@pytest.fixture
def two_candidates(monkeypatch, encoder, deep_encoder):
    seams.offer(monkeypatch, encoder, deep_encoder)


def texts_of(rows):
    return [row["text"] for row in rows]


@pytest.mark.slow
def test_coin_flips_score_as_chance_on_twelve_layers(deep_encoder):
    classifier, texts = TextClassifier(encoder=deep_encoder, epochs=0), texts_of(tiny.tickets(60))
    flips = [random.Random(seed).choices("ab", k=60) for seed in range(30)]
    scores = [classifier.fit(texts, labels).results_["metrics"]["accuracy"] for labels in flips]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.025)  # two standard errors of thirty runs


@pytest.mark.parametrize("options", [{}, {"class_weights": "balanced"}], ids=["plain", "balanced"])
def test_no_label_of_a_fold_can_reach_its_answers(two_candidates, options, tmp_path, monkeypatch):
    """Through the layer weights, the head, the prior, the choice of encoder or the pseudo-labels."""
    seams.change(monkeypatch, "leeway of teaching", 1e6)
    rows, folds, found = tiny.tickets(160, noise=0.3), np.arange(60) // 20, []
    for relabels in (False, True):
        labels = ["login" if relabels and fold == 0 else row["label"] for row, fold in zip(rows, folds, strict=False)]
        classifier = TextClassifier(epochs=0, **options)
        classifier.fit(texts_of(rows[:60]), labels, texts_of(rows[60:]), groups=folds)  # three groups make three folds
        assert len(classifier.results_["teachers"]) == 2
        assert [candidate["rows"] for candidate in classifier.results_["candidates"]] == [60, 60]
        classifier.save_pretrained(tmp_path / str(relabels))
        found.append(tiny.out_of_fold(tmp_path / str(relabels))["logits"])
    np.testing.assert_allclose(found[0][folds == 0], found[1][folds == 0], atol=1e-2)
    assert np.abs(found[0][folds == 1] - found[1][folds == 1]).max() > 0.5


def test_out_of_fold_logits_are_on_the_shipped_models_scale(encoder, tmp_path):
    rows = tiny.tickets(300)
    for index in range(0, 300, 5):
        rows[index]["label"] = f"rare {index}"
    # One linear model: two tie on these rows, and the discriminant spreads its logits twice as widely.
    classifier = TextClassifier(encoder=encoder, epochs=0, recipe=Recipe(discriminant=False)).fit(rows)
    classifier.save_pretrained(tmp_path)
    held = tiny.out_of_fold(tmp_path)["logits"] / classifier.results_["calibration"]["temperature"]
    new = np.log(classifier.predict_proba(texts_of(tiny.tickets(300, seed=4))))
    assert held.std(1).mean() == pytest.approx(new.std(1).mean(), rel=0.1)


def test_pseudo_labels_that_harm_are_dropped_and_the_model_without_them_is_scored(encoder, monkeypatch):
    rows = tiny.tickets(240)
    seams.change(monkeypatch, "rows with more folds", 0)
    alone = TextClassifier(encoder=encoder, epochs=0).fit(rows[:120])
    seams.mislead_self_training(monkeypatch)
    taught = TextClassifier(encoder=encoder, teacher=encoder, epochs=0)
    results = taught.fit(rows[:120], None, texts_of(rows[120:])).results_
    assert results["pseudo_labelling"]["with_it"] < 0.3 and not results["pseudo_labelling"]["shipped"]
    assert (results["unlabelled"]["used"], results["teachers"]) == (0, []) and "untaught" in results["caution_kinds"]
    assert results["metrics"] == alone.results_["metrics"]
    np.testing.assert_allclose(taught.predict_proba(texts_of(rows)), alone.predict_proba(texts_of(rows)), atol=1e-4)


def score_of_refits(refits, rows, tokenizer):
    """Macro-F1 over the rows that each refit was not given, which must be a fifth of them."""
    truth, answers = [], []
    for refit in refits:
        taught = {tuple(row["input_ids"]) for row in refit.train_dataset}
        held = [row for row in rows if tuple(tokenizer(row["text"])["input_ids"]) not in taught]
        refit.model.load_state_dict(refit.left, strict=False)
        with torch.no_grad():
            logits = refit.model.eval()(**tokenizer(texts_of(held), padding=True, return_tensors="pt")).logits
        truth += [row["label"] for row in held]
        answers += [refit.model.config.id2label[at] for at in logits.argmax(1).tolist()]
    assert len(truth) == len(rows) * len(refits) / 5
    return f1_score(truth, answers, average="macro")


RUINOUS = {"epochs": 1, "learning_rate": 0.3}


@pytest.mark.parametrize(
    ("rate", "options", "wins", "is_fine_tuned"),
    [
        (1e-3, {}, True, True),
        (0.3, {}, False, False),
        (None, RUINOUS, False, False),
        (None, RUINOUS | {"head": "pooler"}, False, True),
    ],
    ids=["wins", "loses", "asked for, and loses by far", "no other form would do"],
)
def test_the_better_of_fine_tuned_and_frozen_ships_and_is_the_one_scored(
    tmp_path, tokenizer, trainings, monkeypatch, rate, options, wins, is_fine_tuned
):
    """The encoder is too narrow to do well frozen, so the learning rate decides which model is the better."""
    seams.keep_copies(monkeypatch)
    encoder, rows = tiny.save_encoder(tmp_path, layers=2, hidden_size=8), tiny.tickets(150)
    for setting in ("learning rate", "highest learning rate") if rate else ():
        seams.change(monkeypatch, setting, rate)
    classifier = TextClassifier(encoder=encoder, recipe=Recipe(cues=0), **options).fit(rows)
    results, ablation = classifier.results_, classifier.results_["fine_tuning"]
    classifier.save_pretrained(tmp_path / "m")
    # Fine-tuning that was asked for trains the model and then its copies. Otherwise they are a trial, which may end.
    assert len(trainings) == (1 + 5 if options else 5 if wins else 4)
    copies = trainings[bool(options) :]
    assert ablation["with_it"] == pytest.approx(score_of_refits(copies, rows, tokenizer), abs=0.01)
    assert (ablation["with_it"] > ablation["without_it"]) == wins
    shipped = AutoModelForSequenceClassification.from_pretrained(tmp_path / "m")
    assert bool(tiny.moved_layers(shipped, encoder)) == bool(results["settings"]["steps"]) == is_fine_tuned
    assert ablation["shipped"] == is_fine_tuned == ("understated" in results["caution_kinds"])
    if len(copies) == 5:
        assert results["metrics"]["macro_f1"] == pytest.approx(ablation["with_it" if is_fine_tuned else "without_it"])
    assert results["rows"]["test"] == len(rows)
    assert ("fine_tuning_lost" in results["caution_kinds"]) != wins


@pytest.mark.parametrize("arguments", [{"warm_start": False}, {"last_layer_only": True, "max_steps": 4}], ids=str)
def test_the_frozen_model_that_replaces_a_ruined_one_is_the_ensemble_that_was_scored(encoder, arguments):
    rows = tiny.tickets(90)
    undone = TextClassifier(encoder=encoder, training_arguments=arguments, **RUINOUS).fit(rows)
    frozen = TextClassifier(encoder=encoder, epochs=0, recipe=Recipe(cues=0)).fit(rows)
    assert not undone.results_["fine_tuning"]["shipped"]
    weights = [classifier.predictor_.backend.model.classifier.weight for classifier in (undone, frozen)]
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("arguments", [{}, {"warm_start": True}], ids=str)
def test_logit_adjustment_is_one_setting_in_the_recipe_and_the_training_arguments(encoder, arguments):
    rows = tiny.tickets(12) + tiny.tickets(30)[12::3]
    options = [(None, {}), (Recipe(logit_adjustment=0), {}), (None, {"logit_adjustment": 0})]
    usual, by_recipe, by_argument = (
        fit(rows, FitSettings(encoder=encoder, epochs=0, recipe=recipe, training_arguments=arguments | more))
        for recipe, more in options
    )
    assert torch.equal(by_recipe.model.classifier.bias, by_argument.model.classifier.bias)
    assert not torch.allclose(usual.model.classifier.bias, by_recipe.model.classifier.bias)


def test_a_model_of_fewer_layers_ships_though_the_frozen_one_is_better(encoder):
    results = TextClassifier(encoder=encoder, max_layers=2, **RUINOUS).fit(tiny.tickets(60)).results_
    ablation = results["fine_tuning"]
    assert results["layers"] == 2 and ablation["shipped"] and ablation["with_it"] < ablation["without_it"]
    assert results["metrics"]["macro_f1"] == pytest.approx(ablation["with_it"])
    assert {"fine_tuning_lost", "understated"} <= set(results["caution_kinds"])


def test_refits_stop_once_enough_rows_are_judged_and_only_those_rows_score(encoder, monkeypatch):
    seams.change(monkeypatch, "rows that refits judge", 80)
    results = TextClassifier(encoder=encoder, epochs=1).fit(tiny.tickets(200)).results_
    assert (
        results["rows"]["test"] == results["fine_tuning"]["rows"] == len(results["routing_evidence"]["correct"]) == 80
    )


def test_too_little_memory_to_fine_tune_is_said(encoder, monkeypatch, free_memory):
    seams.offer(monkeypatch, encoder)
    free_memory(3)
    results = TextClassifier().fit(tiny.tickets(90, noise=0.5)).results_
    assert "little_memory" in results["caution_kinds"] and results["settings"]["steps"] == 0


def test_a_student_obeys_the_training_options(encoder, trainings):
    rows = tiny.tickets(160)
    options = {"effort": "best", "epochs": 1, "batch_size": 9, "learning_rate": 2e-4, "class_weights": "balanced"}
    fit(rows[:80], FitSettings(encoder=encoder, teacher=encoder, **options), unlabelled=texts_of(rows[80:]))
    [student] = trainings
    assert len(student.train_dataset) == 160
    assert (student.args.train_batch_size, student.args.learning_rate, student.args.class_weights) == (
        9,
        2e-4,
        "balanced",
    )
