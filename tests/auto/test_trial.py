"""Fine-tuning that was not asked for is tried on copies, which become the model."""

import pytest
import torch
from safetensors.torch import load_file

from hf_bert_blend import FitSettings, Predictor, Recipe, TextClassifier, fit, train

from .. import seams, tiny

NO_CUES = Recipe(cues=0)


@pytest.fixture
def narrow(tmp_path, monkeypatch):
    """Too narrow to do well frozen, so that fine-tuning pays."""
    for setting in ("learning rate", "highest learning rate"):
        seams.change(monkeypatch, setting, 1e-3)
    return tiny.save_encoder(tmp_path / "narrow", layers=2, hidden_size=8)


def test_the_mean_of_what_the_copies_learnt_is_added_to_the_frozen_model_of_all_the_rows(narrow, trainings):
    classifier = TextClassifier(encoder=narrow, recipe=NO_CUES).fit(tiny.tickets(150))
    shipped = classifier.predictor_.backend.model.state_dict()
    assert len(trainings) == classifier.results_["settings"]["copies"] == 5
    key = "model.encoder.encoder.layer.1.output.dense.weight"
    torch.testing.assert_close(shipped[key], torch.stack([run.left[key] for run in trainings]).mean(0))

    layers = torch.randn(20, 2, 2, 8)

    def logits(weights):
        features = ((layers - weights["model.head.centre"]) * weights["model.head.gain"]).flatten(1)
        return features @ weights["classifier.weight"].T + weights["classifier.bias"]

    learnt = torch.stack([logits(run.left) - logits(run.found) for run in trainings]).mean(0)
    frozen = TextClassifier(encoder=narrow, recipe=NO_CUES, epochs=0).fit(tiny.tickets(150))
    # Fine-tuning starts from 0.3 of the frozen model's logits. Taking off the mean leaves out the labels' priors.
    rest = logits(shipped) - learnt - 0.3 * logits(frozen.predictor_.backend.model.state_dict())
    torch.testing.assert_close(rest, rest.mean(0).expand_as(rest), atol=1e-3, rtol=1e-3)
    assert rest.abs().max() < 1


def test_with_many_rows_one_copy_judges_and_its_last_epoch_has_every_row(narrow, trainings, monkeypatch):
    seams.change(monkeypatch, "rows that refits judge", 40)
    classifier = TextClassifier(encoder=narrow, recipe=NO_CUES).fit(tiny.tickets(200))
    assert [(len(run.train_dataset), run.args.num_train_epochs) for run in trainings] == [(160, 3), (200, 1)]
    results = classifier.results_
    assert (results["rows"]["test"], results["settings"]["epochs"]) == (40, 4)
    # It is calibrated on the copy's answers, so it must be no surer than the copy was.
    model, texts = classifier.predictor_.backend.model, [row["text"] for row in tiny.tickets(200)]
    spreads = [classifier.predictor_.logits(texts).var(1).mean()]
    for run in trainings:
        model.load_state_dict(run.left, strict=False)
        spreads.append(classifier.predictor_.logits(texts).var(1).mean())
    shipped, copy, unscaled = spreads
    assert shipped == pytest.approx(copy, rel=1e-3) and unscaled > 1.1 * copy


@pytest.mark.slow
def test_ctrl_c_in_a_trial_keeps_a_model_and_resumes_to_the_same_one(only_candidate, tmp_path, monkeypatch):
    options = {"data": tiny.tickets(120, noise=0.2), "recipe": NO_CUES, "verbose": False}
    unbroken = train(output_dir=tmp_path / "unbroken", **options)
    tiny.press_ctrl_c_at(7, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(output_dir=tmp_path / "m", **options)
    assert Predictor.from_pretrained(tmp_path / "m")("refund the invoice")[0]["label"] == "billing"
    assert any((tmp_path / "m" / "checkpoints").glob("copy-0/checkpoint-8"))
    assert train(output_dir=tmp_path / "m", resume=True, **options)["fine_tuning"] == unbroken["fine_tuning"]
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("m", "unbroken")))
    assert not (tmp_path / "m" / "checkpoints").exists()


@pytest.mark.parametrize("kind", ["mpnet", "modernbert", "deberta-v2", "distilbert"])
def test_the_upper_layers_of_any_encoder_learn_and_are_saved_as_plain_ones(kind, tmp_path):
    encoder = tiny.save_encoder(tmp_path, kind, layers=2)
    model = fit(tiny.tickets(40, noise=0.2), FitSettings(encoder=encoder, recipe=NO_CUES)).model
    before = tiny.zeroed_model(encoder).model.encoder.state_dict()
    after = model.model.encoder.state_dict()
    moved = [name for name in before if not before[name].equal(after[name])]
    assert before.keys() == after.keys() and moved and all(".1." in name for name in moved)
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize(("groups", "held"), [(5, 40), (200, 10)])
def test_a_single_copy_lacks_whole_groups_and_at_least_one(narrow, trainings, monkeypatch, groups, held):
    seams.change(monkeypatch, "rows that refits judge", 40)
    seams.change(monkeypatch, "rows that a copy lacks", 10)
    seams.change(monkeypatch, "likeness of near-duplicates", 1.1)
    rows = tiny.tickets(200)
    texts, labels = ([row[key] for row in rows] for key in ("text", "label"))
    TextClassifier(encoder=narrow, recipe=NO_CUES).fit(texts, labels, groups=[at % groups for at in range(200)])
    assert len(trainings[0].train_dataset) == 200 - held


def test_a_copy_that_has_judged_holds_no_weights(narrow, trainings):
    TextClassifier(encoder=narrow, recipe=NO_CUES).fit(tiny.tickets(150))
    held = [
        sum(weight.numel() for group in run.optimizer.param_groups for weight in group["params"]) for run in trainings
    ]
    assert held[0] > 0 and held[1:] == [0] * 4  # the first becomes the model


def test_nothing_is_tried_where_the_frozen_model_makes_no_mistake(encoder, trainings):
    rows = [
        {"text": f"{label} {label} {number}", "label": label}
        for label in tiny.TOPICS
        for number in "abcdefghijklmnopqrst"
    ]
    results = TextClassifier(encoder=encoder, recipe=NO_CUES).fit(rows).results_
    assert results["metrics"]["accuracy"] == 1 and not trainings and "fine_tuning" not in results
