import ast
import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import expit
from transformers import AutoTokenizer, Trainer, pipeline

from hf_bert_blend import BertBlendError, Predictor, evaluate, export, train
from hf_bert_blend.base.tasks import SingleLabel
from hf_bert_blend.exporting import stock
from hf_bert_blend.exporting.settings import ExportSettings
from hf_bert_blend.exporting.source import ExportSource
from hf_bert_blend.exporting.stock import StockRows, stock_rows
from hf_bert_blend.exporting.stock_card import describe_stock
from hf_bert_blend.exporting.stock_distillation import StockModel
from hf_bert_blend.stats.calibration import fit_temperature

from .. import seams
from ..tiny import ENCODERS, new_model, priced_pairs, save_encoder, slow, tagged_tickets, tickets
from .stand_in_tei import OnCpu, starts_on_a_gpu

NEW = tickets(60, seed=7)


@pytest.fixture(scope="module", autouse=True)
def short_distillation():
    """A random encoder's first token says little, so it learns only roughly."""
    with pytest.MonkeyPatch.context() as patch:
        seams.change(patch, "examples for each text of a stock export", 2)
        seams.change(patch, "fewest examples of a stock export", 2000)
        seams.change(patch, "loss of an export", 0.1)
        yield


@pytest.fixture(scope="module")
def bare(router, tmp_path_factory):
    """A folder that keeps its training rows and no others."""
    leave = shutil.ignore_patterns("tuning.jsonl", "certifying.jsonl")
    return shutil.copytree(router, tmp_path_factory.mktemp("bare") / "model", ignore=leave)


@pytest.fixture(scope="module")
def plain(bare, short_distillation):
    export(bare, bare.parent / "plain", stock=True, int8=True)
    return bare.parent / "plain"


def source_of(folder, **options):
    original = Predictor.from_pretrained(folder)
    return ExportSource(original, original.backend.model, ExportSettings(folder, "", stock=True, **options))


def by_the_card(folder, text, second_text, monkeypatch, capsys):
    """What the card's Python prints, and what TEI answers to the card's request."""
    card = (folder / "README.md").read_text("utf-8")
    card = card.replace("Your text here", text).replace("The second text", second_text)
    monkeypatch.chdir(folder.parent)
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    body = json.loads(re.search(r"curl .* -d '(.*)'", card)[1])
    return ast.literal_eval(capsys.readouterr().out), OnCpu(folder).predict(**body)


def test_it_loads_without_remote_code_and_answers_as_the_original(plain, bare, monkeypatch, capsys):
    assert not list(plain.rglob("*.py")) and not (plain / "report").exists()
    classify, texts = pipeline("text-classification", str(plain), trust_remote_code=False), [r["text"] for r in NEW]
    assert type(classify.model).__name__ == "BertForSequenceClassification"
    pairs = list(zip(classify(texts), Predictor.from_pretrained(bare)(texts), strict=True))
    assert np.mean([found["label"] == wanted["label"] for found, wanted in pairs]) > 0.9
    assert np.mean([abs(found["score"] - wanted["score"]) for found, wanted in pairs]) < 0.08

    assert "this check is a rough one" in (plain / "README.md").read_text("utf-8")
    (printed,), from_tei = by_the_card(plain, "refund invoice " * 99, "", monkeypatch, capsys)
    assert printed == {"label": "billing", "score": pytest.approx(from_tei["billing"], abs=1e-4)}
    assert all(json.loads((plain / "results.json").read_bytes())["export"]["hosts"].values()) and starts_on_a_gpu(plain)


@pytest.mark.parametrize(("name", "tolerance"), [("model", 1e-4), ("model_quantized", 0.5)])
def test_its_graphs_are_where_transformers_js_looks(plain, name, tolerance):
    classify = pipeline("text-classification", str(plain))
    inputs = classify.tokenizer([row["text"] for row in NEW[:5]], padding=True, return_tensors="pt")
    session = onnxruntime.InferenceSession(plain / "onnx" / f"{name}.onnx")
    found = session.run(["logits"], {name: values.numpy() for name, values in inputs.items()})[0]
    np.testing.assert_allclose(found, classify.model(**inputs).logits.detach(), atol=tolerance, rtol=1e-4)


def test_it_is_neither_replaced_unasked_nor_taken_for_the_original(plain, bare, encoder):
    with pytest.raises(BertBlendError, match="overwrite=True"):
        export(bare, plain, stock=True)
    with pytest.raises(BertBlendError, match="overwrite=True"):
        train(NEW, plain, encoder=encoder, resume=True, verbose=False)
    with pytest.raises(BertBlendError, match="Choose another output"):
        evaluate(bare, NEW, plain)
    with pytest.raises(BertBlendError, match="is a stock export"):
        Predictor.from_pretrained(plain)


@pytest.mark.parametrize(("data", "are_new"), [(None, False), (tickets(300, noise=0.02), False), (NEW, True)])
def test_no_checking_row_is_taught_and_trained_rows_are_not_called_new(bare, data, are_new):
    texts, _, held, found = stock_rows(source_of(bare, data=data, unlabelled=["a parcel of my own", NEW[0]["text"]]))
    assert found == are_new and len(held) >= 30 and len(texts) > 250
    assert "a parcel of my own" in texts and not set(texts) & set(held.texts())


def test_a_large_loss_is_refused(bare, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "training_step", lambda *_, **__: torch.zeros(()))
    with pytest.raises(BertBlendError, match="over a point"):
        export(bare, tmp_path / "x", stock=True)
    assert not (tmp_path / "x").exists()


def test_on_rows_that_the_original_knows_by_heart_it_is_held_to_its_out_of_fold_score(frozen, tmp_path):
    source = source_of(frozen)
    rows = source.trained.sample(100)
    targets = rows.targets(source.original.labels)
    perfect = np.eye(3)[targets]
    usual, poor = (np.concatenate([np.roll(perfect[:wrong], 1, 1), perfect[wrong:]]) for wrong in (25, 50))
    path = shutil.copytree(frozen, tmp_path / "m") / "report/rows/out_of_fold.npz"
    np.savez(path, logits=usual, targets=targets, keys=rows.keys)
    source = source_of(tmp_path / "m")
    trained, new = (StockRows([], rows.texts(), rows, are_new) for are_new in (False, True))
    assert stock.check_student("It", source, trained, perfect, usual)["original"] == pytest.approx(0.75, abs=0.02)
    assert stock.check_student("It", source, trained, perfect, perfect)["original"] == 1
    for logits, held in ((usual, new), (poor, trained)):
        with pytest.raises(BertBlendError, match="lowers"):
            stock.check_student("It", source, held, perfect, logits)


def test_the_temperature_undoes_overconfidence():
    wanted = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    assert fit_temperature(SingleLabel(), wanted * 2.5, SingleLabel().answers(wanted).scores) == pytest.approx(
        2.5, rel=0.15
    )


@pytest.mark.parametrize("model", ["tagger", slow("pricer")])
def test_other_tasks_keep_their_function_and_their_units_in_every_host(model, request, tmp_path, monkeypatch, capsys):
    folder, rows = request.getfixturevalue(model), (tagged_tickets if model == "tagger" else priced_pairs)(20)
    seams.change(monkeypatch, "loss of an export", 1)
    assert "Use those calls" in describe_stock(export(folder, tmp_path / "plain", stock=True))[-1]
    original, classify = Predictor.from_pretrained(folder), pipeline("text-classification", str(tmp_path / "plain"))
    found = classify([{name: row[name] for name in row if name.startswith("text")} for row in rows], top_k=None)
    scores = [[entry["score"] for entry in sorted(row, key=lambda entry: entry["label"])] for row in found]
    texts = [(row["text"], row["text_pair"]) if model == "pricer" else row["text"] for row in rows]
    wanted = original.answers(original.logits(texts)).scores
    assert np.abs(scores - wanted).mean() < 0.35 * wanted.std()

    if model == "pricer":
        printed, from_tei = by_the_card(tmp_path / "plain", *texts[0], monkeypatch, capsys)
        assert printed == pytest.approx(scores[0]) and list(from_tei.values()) == pytest.approx(scores[0], rel=1e-4)
    else:
        row = next(index for index, row in enumerate(rows) if len(row["labels"]) == 2)
        printed, from_tei = by_the_card(tmp_path / "plain", texts[row], "", monkeypatch, capsys)
        reached = np.array(scores[row]) >= original.config["label_thresholds"]
        assert sorted(entry["label"] for entry in printed) == np.array(original.labels)[reached].tolist() != []
        assert expit(list(from_tei.values())) == pytest.approx(scores[row], abs=1e-4)


def test_a_model_from_names_asks_for_texts_and_is_then_checked_by_agreement(named, tmp_path, monkeypatch):
    texts = [row["text"] for row in tickets(300)]
    for options in ({}, {"data": NEW}, {"unlabelled": texts[:50]}):
        with pytest.raises(BertBlendError, match="label names.*200 or more with unlabelled="):
            export(named, tmp_path / "x", stock=True, **options)
    judged = stock_rows(source_of(named, data=NEW, unlabelled=texts))
    assert judged.are_new and len(judged.labelled) == len(NEW)

    seams.change(monkeypatch, "agreement of an export", 0.7)
    results = export(named, tmp_path / "x", stock=True, unlabelled=texts)
    facts = results["export"]
    assert (facts["texts"], facts["rows"]) == (255, 45) and "exported" not in facts
    assert "Those rows have no labels" in " ".join(describe_stock(results))


def test_too_little_agreement_is_refused(bare):
    source, wanted = source_of(bare), np.eye(3)[np.arange(100) % 3]
    near, far = (np.concatenate([np.roll(wanted[:wrong], 1, 1), wanted[wrong:]]) for wrong in (5, 15))
    assert stock.check_student("It", source, StockRows([], [], None, False), wanted, near) == {
        "rows": 100,
        "agreement": 0.95,
    }
    with pytest.raises(BertBlendError, match="85.0% on 100 texts"):
        stock.check_student("It", source, StockRows([], [], None, False), wanted, far)


@pytest.mark.parametrize("kind", [kind for kind in ENCODERS if kind != "gpt2"])
def test_every_encoder_starts_with_its_weights_and_a_fitted_head(kind, tmp_path):
    teacher = new_model(save_encoder(tmp_path, kind, layers=2, initializer_range=0.1))
    original = Predictor.from_model(teacher, AutoTokenizer.from_pretrained(tmp_path))
    texts, student = [row["text"] for row in NEW], StockModel(original, teacher)
    targets = torch.from_numpy(original.logits(texts))
    student.fit_head(texts, targets)
    own = student.model.base_model.state_dict()
    assert all(torch.equal(own[name], weight) for name, weight in teacher.base_model.encoder.state_dict().items())
    assert np.square(student.logits(texts) - targets.numpy()).mean() < 0.6 * targets.var(0).mean()
