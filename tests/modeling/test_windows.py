"""A text that the encoder cannot fit is read in windows, and one that is cut says so."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, pipeline

from hf_bert_blend import Predictor, TextClassifier, evaluate, export, predict_file, train
from hf_bert_blend.modeling.remote import modeling_bert_blend as remote
from hf_bert_blend.modeling.remote.truncation import split_into_windows

from .. import tiny
from ..files import lines_of


def buried(count, seed):
    """Up to three windows of the tiny encoder, with the topic only in the middle."""
    generator = random.Random(seed)
    rows = []
    for index in range(count):
        topic = list(tiny.TOPICS)[index % 3]
        before, after = (generator.choices(tiny.FILLER, k=generator.randint(40, 80)) for _ in range(2))
        middle = generator.choices(tiny.TOPICS[topic], k=16)
        rows.append({"text": " ".join(before + middle + after), "label": topic})
    return rows


NEW = buried(60, 1)
TEXTS = [row["text"] for row in NEW]
MIXED = ["refund", TEXTS[0], "late " * 70, TEXTS[1] * 9]


@pytest.fixture(scope="module")
def reader(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("models") / "reader"
    train(buried(120, 0), folder, encoder=encoder, epochs=0, verbose=False)
    return folder


@given(st.lists(st.integers(2, 40), min_size=1, max_size=4), st.integers(3, 12))
def test_windows_hold_each_token_once_and_in_order_whatever_the_padding(lengths, size):
    ids = torch.arange(1, max(lengths) + 1).expand(len(lengths), -1)
    mask = (ids <= torch.tensor(lengths)[:, None]).long()
    windows, shares = split_into_windows({"input_ids": ids * mask, "attention_mask": mask}, size)
    assert windows["input_ids"].shape[1] <= size
    torch.testing.assert_close(shares.sum(1), torch.ones(len(lengths)))
    read = [row[real != 0].tolist() for row, real in zip(windows["input_ids"], windows["attention_mask"], strict=True)]
    for index, length in enumerate(lengths):
        own = read[index * shares.shape[1] :][: int((shares[index] > 0).sum())]
        assert [(window[0], window[-1]) for window in own] == [(1, length)] * max(-(-(length - 2) // (size - 2)), 1)
        assert [token for window in own for token in window[1:-1]] == list(range(2, length))


def test_what_is_in_the_middle_of_a_long_text_is_learnt(reader, encoder):
    labels = [row["label"] for row in NEW]
    assert TextClassifier.from_pretrained(reader).score(TEXTS, labels) > 0.95
    assert TextClassifier(encoder=encoder, epochs=0, max_length=64).fit(buried(120, 0)).score(TEXTS, labels) < 0.6
    config = json.loads((reader / "config.json").read_text())
    assert config["max_windows"] == 3 and config["format_version"] >= 3


def test_the_saved_code_a_batch_and_an_export_give_one_answer(reader, tmp_path):
    predictor = Predictor.from_pretrained(reader)
    wanted = [predictor([text])[0]["score"] for text in MIXED]
    assert [found["truncated"] for found in predictor(MIXED)] == [False, False, False, True]
    assert [found["score"] for found in predictor(MIXED)] == pytest.approx(wanted, abs=1e-4)
    stock = pipeline("text-classification", reader, trust_remote_code=True, device="cpu")
    stock.model.model.__class__ = remote.BertBlendModel
    assert [found["score"] for found in stock(MIXED, batch_size=4)] == pytest.approx(wanted, abs=1e-4)
    export(reader, tmp_path / "onnx")
    assert [found["score"] for found in Predictor.from_pretrained(tmp_path / "onnx")(MIXED)] == pytest.approx(
        wanted, abs=1e-3
    )
    base = AutoModel.from_pretrained(reader)
    inputs = stock.tokenizer(MIXED, padding=True, return_tensors="pt")
    with torch.no_grad():
        np.testing.assert_allclose(
            stock.model.classify(base(**inputs).pooler_output), predictor.logits(MIXED), atol=1e-3
        )


@pytest.mark.slow
def test_the_fastest_export_reads_the_windows_too(reader, tmp_path):
    export(reader, tmp_path / "small", data=buried(150, 2), fastest=True)
    found = Predictor.from_pretrained(tmp_path / "small")(TEXTS)
    assert np.mean([answer["label"] == row["label"] for answer, row in zip(found, NEW, strict=True)]) > 0.9


def test_fine_tuning_reads_windows_in_smaller_batches_and_a_length_may_be_asked_for(encoder):
    classifier = TextClassifier(encoder=encoder, epochs=1, max_length=200).fit(buried(48, 0), test=NEW)
    config = classifier.predictor_.config
    assert config["max_windows"] == 4 and 200 <= classifier.results_["max_length"] < 204
    assert classifier.results_["metrics"]["accuracy"] > 0.8 and classifier.results_["cut_share"] == 0
    pooler = TextClassifier(encoder=encoder, epochs=1, max_length=200, head="pooler").fit(buried(12, 0))
    assert pooler.results_["max_length"] == 66 and "length_lowered" in pooler.results_["caution_kinds"]


def test_a_cut_text_far_longer_than_the_training_rows_is_marked_and_never_routed(router, tmp_path, command):
    folder = shutil.copytree(router, tmp_path / "router")
    config = json.loads((folder / "config.json").read_text()) | {"novel_share": None}  # or novelty might hold it back
    (folder / "config.json").write_text(json.dumps(config))
    rows = [row | {"text": f"{row['text']} " * 30} for row in tiny.tickets(60, seed=5)]
    predictor = Predictor.from_pretrained(folder)
    short, *long = predictor([tiny.tickets(1, seed=5)[0]["text"], *(row["text"] for row in rows)])
    assert not short["truncated"] and max(found["score"] for found in long) > predictor.routing["threshold"]
    assert {(found["truncated"], found["decision"]) for found in long} == {(True, "review")}
    assert evaluate(predictor, rows, verbose=False)["routing"]["routed"] == 0
    predict_file(predictor, rows, tmp_path / "out.csv", verbose=False)
    assert {line["truncated"].lower() for line in lines_of(tmp_path / "out.csv")} == {"true"}
    assert command("predict", folder, rows[0]["text"]).out.strip().endswith("\ttruncated")


@pytest.mark.parametrize("is_released", [False, True])
def test_a_model_that_learnt_from_cut_rows_routes_others_like_them(trained, tmp_path, is_released):
    rows = [row | {"text": f"{row['text']} " * 10} for row in tiny.tickets(330)]
    shutil.copytree(trained("cut", rows[:300], epochs=0, max_length=16), tmp_path / "model")
    if is_released:
        config = json.loads((tmp_path / "model/config.json").read_text())
        del config["usual_length"]
        (tmp_path / "model/config.json").write_text(json.dumps(config))
    found = Predictor.from_pretrained(tmp_path / "model")([row["text"] for row in rows[300:]])
    assert all(answer["truncated"] for answer in found)
    assert sum(answer["decision"] == "auto" for answer in found) > 15
