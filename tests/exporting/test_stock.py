import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from transformers import AutoTokenizer, pipeline

from hf_bert_blend import BertBlendError, Predictor, evaluate, export, read_dataset, train
from hf_bert_blend.assessment.cross_fitted import Outcomes
from hf_bert_blend.exporting import stock, stock_checks, stock_teaching
from hf_bert_blend.fitting.watching import Watch
from hf_bert_blend.settings.shipping import ExportSettings
from hf_bert_blend.tasks import SingleLabel

from ..tiny import ENCODERS, new_model, priced_pairs, save_encoder, tagged_tickets, tickets

NEW = tickets(60, seed=7)


@pytest.fixture(scope="module", autouse=True)
def short_lesson():
    """A random encoder's first token says little, so it learns only roughly."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stock_teaching, "_PASSES", 2)
        patch.setattr(stock_teaching, "_FEWEST_EXAMPLES", 2000)
        patch.setattr(stock_checks, "MAX_LOSS", 0.1)
        yield


@pytest.fixture(scope="module")
def bare(router, tmp_path_factory):
    """A folder that keeps its training rows and no others."""
    leave = shutil.ignore_patterns("tuning.jsonl", "certifying.jsonl")
    return shutil.copytree(router, tmp_path_factory.mktemp("bare") / "model", ignore=leave)


@pytest.fixture(scope="module")
def plain(bare, short_lesson):
    export(bare, bare.parent / "plain", stock=True, int8=True)
    return bare.parent / "plain"


def test_it_loads_without_remote_code_and_answers_as_the_original(plain, bare, monkeypatch, capsys):
    assert not list(plain.rglob("*.py")) and not (plain / "report").exists()
    classify, texts = pipeline("text-classification", str(plain), trust_remote_code=False), [r["text"] for r in NEW]
    assert type(classify.model).__name__ == "BertForSequenceClassification"
    pairs = list(zip(classify(texts), Predictor.from_pretrained(bare)(texts), strict=True))
    assert np.mean([found["label"] == wanted["label"] for found, wanted in pairs]) > 0.9
    assert np.mean([abs(found["score"] - wanted["score"]) for found, wanted in pairs]) < 0.08

    card = (plain / "README.md").read_text("utf-8")
    assert "this check is a rough one" in card
    monkeypatch.chdir(plain.parent)
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("Your text here", "refund invoice " * 99))
    assert "billing" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "tolerance"), [("model", 1e-4), ("model_quantized", 0.5)])
def test_its_graphs_are_where_transformers_js_looks(plain, name, tolerance):
    classify = pipeline("text-classification", str(plain))
    inputs = classify.tokenizer([row["text"] for row in NEW[:5]], padding=True, return_tensors="pt")
    session = onnxruntime.InferenceSession(plain / "onnx" / f"{name}.onnx")
    found = session.run(["logits"], {name: values.numpy() for name, values in inputs.items()})[0]
    np.testing.assert_allclose(found, classify.model(**inputs).logits.detach(), atol=tolerance, rtol=1e-4)


def test_it_is_neither_replaced_unasked_nor_taken_for_the_original(plain, bare, encoder):
    with pytest.raises(BertBlendError, match="--overwrite"):
        export(bare, plain, stock=True)
    with pytest.raises(BertBlendError, match="--overwrite"):
        train(NEW, plain, encoder=encoder, resume=True, verbose=False)
    with pytest.raises(BertBlendError, match="Choose another -o"):
        evaluate(bare, NEW, plain)
    with pytest.raises(BertBlendError, match="is a stock export"):
        Predictor.from_pretrained(plain)


@pytest.mark.parametrize(("data", "are_new"), [(None, False), (tickets(300, noise=0.02), False), (NEW, True)])
def test_no_checking_row_is_taught_and_trained_rows_are_not_called_new(bare, data, are_new):
    settings = ExportSettings(bare, "", stock=True, data=data, unlabelled=["a parcel of my own", NEW[0]["text"]])
    texts, (checks,), found = stock._rows(Predictor.from_pretrained(bare), settings)
    assert found == are_new and len(checks) >= 30 and len(texts) > 250
    assert "a parcel of my own" in texts and not set(texts) & set(checks.texts())


def test_a_large_loss_is_refused(bare, tmp_path, monkeypatch):
    monkeypatch.setattr(stock_teaching, "with_variants", lambda texts, count: ["refund invoice"] * 32)
    with pytest.raises(BertBlendError, match="over a point"):
        export(bare, tmp_path / "x", stock=True)
    assert not (tmp_path / "x").exists()


def test_on_rows_that_the_original_knows_by_heart_it_is_held_to_its_out_of_fold_score(bare):
    original, rows = Predictor.from_pretrained(bare), read_dataset(tickets(100))
    targets = rows.targets(original.labels)
    perfect = np.eye(3)[targets]
    usual, poor = (np.concatenate([np.roll(perfect[:wrong], 1, 1), perfect[wrong:]]) for wrong in (25, 50))
    outcomes = Outcomes(usual, targets)
    facts = stock_checks.check_loss("It", original, perfect, usual, [rows], outcomes)
    assert facts["original"] == pytest.approx(0.75, abs=0.02)
    assert stock_checks.check_loss("It", original, perfect, perfect, [rows], outcomes)["original"] == 1
    for logits, reference in ((usual, None), (poor, outcomes)):
        with pytest.raises(BertBlendError, match="lowers"):
            stock_checks.check_loss("It", original, perfect, logits, [rows], reference)


def test_the_temperature_undoes_overconfidence():
    wanted = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    assert stock_checks.matching_temperature(SingleLabel(), wanted * 2.5, wanted) == pytest.approx(2.5, rel=0.01)


@pytest.mark.parametrize("model", ["tagger", "pricer"])
def test_other_tasks_keep_their_function_and_their_units(model, request):
    folder, rows = request.getfixturevalue(model), (tagged_tickets if model == "tagger" else priced_pairs)(200)
    original, tokenizer = (
        Predictor.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder, trust_remote_code=False),
    )
    texts = [(row["text"], row["text_pair"]) if model == "pricer" else row["text"] for row in rows]
    student, _ = stock_teaching.taught(original, original.backend.model, tokenizer, texts[20:], Watch())
    inputs = [{name: row[name] for name in row if name.startswith("text")} for row in rows[:20]]
    found = pipeline("text-classification", student, tokenizer=tokenizer)(inputs, top_k=None)
    scores = [[entry["score"] for entry in sorted(row, key=lambda entry: entry["label"])] for row in found]
    wanted = original.answers(original.logits(texts[:20])).scores
    assert np.abs(scores - wanted).mean() < 0.35 * wanted.std()


@pytest.mark.parametrize("kind", [kind for kind in ENCODERS if kind != "gpt2"])
def test_every_encoder_starts_with_its_weights_and_a_fitted_head(kind, tmp_path):
    teacher = new_model(save_encoder(tmp_path, kind, layers=2, initializer_range=0.1))
    original = Predictor.from_model(teacher, AutoTokenizer.from_pretrained(tmp_path))
    texts, encoder = [row["text"] for row in NEW], stock_teaching.StartKeeper(original.encoder)
    targets = torch.from_numpy(original.logits(texts))
    model, _ = stock_teaching._started(teacher, encoder, texts, targets)
    own = model.base_model.state_dict()
    assert all(torch.equal(own[name], weight) for name, weight in teacher.base_model.encoder.state_dict().items())
    assert (stock_teaching.logits_of(model, encoder, texts) - targets).square().mean() < 0.6 * targets.var(0).mean()
