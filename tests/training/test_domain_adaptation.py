import gc
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertForMaskedLM

from hf_bert_blend import FitSettings, Predictor, Recipe, fit, train
from hf_bert_blend.recipe import using_recipe
from hf_bert_blend.training import candidates, encoder_selection
from hf_bert_blend.training.candidates import Candidate

from ..tiny import priced_pairs, save_encoder, tickets

TEXTS = [row["text"] for row in tickets(300, seed=5)]
LAYER = "encoder.layer.0.output.dense.weight"


@pytest.fixture(autouse=True)
def bert(tmp_path, monkeypatch):
    name = save_encoder(tmp_path / "bert", layers=2)
    BertForMaskedLM(AutoConfig.from_pretrained(name)).save_pretrained(name)
    monkeypatch.setitem(candidates.CANDIDATES, "en", [Candidate(name, 1, adapts=True)])
    with using_recipe(Recipe(adaptation_from_texts=200)):
        yield name


def let_win(monkeypatch, name):
    monkeypatch.setattr(encoder_selection, "selection_loss", lambda encoder: encoder.result["name"] != name)


def is_original(weights, bert):
    return torch.equal(weights[f"model.encoder.{LAYER}"], AutoModel.from_pretrained(bert).state_dict()[LAYER])


def test_an_adapted_encoder_guesses_hidden_words_better(bert, monkeypatch):
    let_win(monkeypatch, "a local folder, adapted")
    recipe = Recipe(adaptation_from_texts=200, adaptation_learning_rate=3e-3)
    fitted = fit(tickets(60), FitSettings(epochs=0, recipe=recipe), unlabelled=TEXTS)
    inputs = AutoTokenizer.from_pretrained(bert)(
        [row["text"] for row in tickets(100, seed=9)], padding=True, return_tensors="pt"
    )
    labels = torch.full_like(inputs["input_ids"], -100)
    labels[:, 2], inputs["input_ids"][:, 2] = inputs["input_ids"][:, 2], 4
    mlm = BertForMaskedLM.from_pretrained(bert)
    before = mlm(**inputs, labels=labels).loss
    mlm.bert.load_state_dict(fitted.model.model.encoder.state_dict())
    assert mlm(**inputs, labels=labels).loss < before - 0.05


@pytest.mark.parametrize("epochs", [0, 1])
def test_it_is_shipped_in_a_folder_that_stands_alone(bert, monkeypatch, tmp_path, epochs):
    let_win(monkeypatch, "a local folder, adapted")
    results = train(tickets(90), tmp_path / "m", unlabelled={"text": TEXTS}, epochs=epochs, verbose=False)
    assert [found["outcome"] for found in results["candidates"]] == ["finalist", "shipped"]
    assert not is_original(load_file(tmp_path / "m" / "model.safetensors"), bert)
    assert not (tmp_path / "m" / "checkpoints").exists() and str(tmp_path) not in json.dumps(results["teachers"])
    count = results["candidates"][1]["adapted_on"]
    assert 200 <= count <= 300 and f"up to {count} unlabelled texts" in (tmp_path / "m" / "README.md").read_text()
    shutil.rmtree(bert)
    assert Predictor.from_pretrained(tmp_path / "m")(["refund the invoice charge"])[0]["label"] == "billing"


def test_one_that_does_harm_is_not_shipped(bert, monkeypatch):
    recipe = Recipe(adaptation_from_texts=200, adaptation_learning_rate=3.0)
    fitted = fit(tickets(90), FitSettings(epochs=0, recipe=recipe), unlabelled=TEXTS)
    assert [found["outcome"] for found in fitted.results()["candidates"]] == ["shipped", "finalist"]
    assert is_original(fitted.model.state_dict(), bert)


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError


def diverge(start, *_):
    torch.nn.init.constant_(start.model.model.encoder.get_parameter(LAYER), torch.nan)


@pytest.mark.parametrize("failure", [run_out_of_memory, diverge])
def test_a_failed_adaptation_leaves_the_original(bert, monkeypatch, tmp_path, failure):
    monkeypatch.setattr(encoder_selection, "adapt", failure)
    results = train(tickets(90), tmp_path / "m", unlabelled={"text": TEXTS}, epochs=0, verbose=False)
    assert [found["outcome"] for found in results["candidates"]] == ["shipped"]
    assert is_original(load_file(tmp_path / "m" / "model.safetensors"), bert)
    assert "masked-language" not in (tmp_path / "m" / "README.md").read_text()


@pytest.mark.parametrize("cause", ["few texts", "named", "no memory"])
def test_nothing_is_adapted_without_cause(bert, monkeypatch, cause):
    if cause == "no memory":
        monkeypatch.setattr(encoder_selection, "MEMORY_TO_TRAIN", 1e12)
    settings = FitSettings(epochs=0, teacher="auto", encoder=bert if cause == "named" else None)
    fitted = fit(tickets(60), settings, unlabelled=TEXTS[: 100 if cause == "few texts" else None])
    assert len(fitted.results()["candidates"]) == 1 and fitted.results()["unlabelled"]["used"]


def test_pairs_adapt_it_and_its_temporary_weights_go_with_the_fit(monkeypatch):
    let_win(monkeypatch, "a local folder, adapted")
    pairs = [(row["text"], row["text_pair"]) for row in priced_pairs(400)]
    fitted = fit(priced_pairs(60), FitSettings(epochs=0), unlabelled=pairs)
    folder = Path(fitted.source)
    assert any(folder.iterdir())
    del fitted
    gc.collect()
    assert not folder.exists()


def test_a_resumed_run_does_not_adapt_again_even_if_it_was_moved(monkeypatch, tmp_path):
    let_win(monkeypatch, "a local folder, adapted")
    options = {"data": tickets(150, noise=0.5), "unlabelled": {"text": TEXTS}, "verbose": False}
    train(output_dir=tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("hf_bert_blend.training.processes.Processes.any", lambda *_: True)
        train(output_dir=tmp_path / "begun", **options)
    monkeypatch.setattr(encoder_selection, "adapt", lambda *_: pytest.fail("It was adapted again."))
    train(output_dir=(tmp_path / "begun").rename(tmp_path / "m"), resume=True, **options)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "m")))
