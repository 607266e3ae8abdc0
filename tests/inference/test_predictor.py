import json
import shutil

import pandas as pd
import pytest
import torch
from datasets import Dataset
from transformers import pipeline

from hf_bert_blend import BertBlendError, Predictor

from ..tiny import tickets

TEXTS = ["refund", "why is my parcel late", "please help " * 3000 + "password locked"]
TEXTS += ["hello" + " " * 3000 + "refund invoice" + " " * 3000 + "thanks"]


@pytest.mark.parametrize("model", ["router", "tagger", "pricer"])
def test_the_command_the_predictor_and_the_pipeline_agree(model, request, command):
    folder = request.getfixturevalue(model)
    inputs = [{"text": "hello " * 99, "text_pair": text} for text in TEXTS] if model == "pricer" else TEXTS
    words = [text for item in inputs for text in (item.values() if model == "pricer" else [item])]
    expected = pipeline("text-classification", str(folder))(inputs)
    printed = [json.loads(line) for line in command("predict", folder, *words, "--json").out.splitlines()]
    for found in (Predictor.from_pretrained(folder)(inputs), printed):
        assert [row["label"] for row in found] == [row["label"] for row in expected]
        assert [row["score"] for row in found] == pytest.approx([row["score"] for row in expected], rel=1e-4)


def test_many_texts_come_back_in_order_from_several_streams(router):
    predictor, texts = Predictor.from_pretrained(router), [row["text"] for row in tickets(600, seed=3)]
    torch.set_num_threads(2)
    together = predictor(texts)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert [row["score"] for row in together[::50]] == pytest.approx(
        [predictor(t)[0]["score"] for t in texts[::50]], abs=1e-4
    )


def test_a_blank_keeps_its_row_and_null_is_a_word(router):
    found = Predictor.from_pretrained(router)([" ", None, float("nan"), "null"])
    blank = {"label": None, "score": None, "decision": "review", "novelty": None, "novel": False, "truncated": False}
    assert found[:3] == [blank] * 3 and found[3]["label"]
    assert Predictor.from_pretrained(router)([]) == []


def test_the_target_changes_without_training(router):
    texts = [row["text"] for row in tickets(60, seed=5)]
    for target, routes in ((None, True), (0.9, True), (0.999, False)):
        decisions = [row["decision"] for row in Predictor.from_pretrained(router, target_precision=target)(texts)]
        assert ("auto" in decisions) == routes


def test_reasons(router, command):
    (found,) = Predictor.from_pretrained(router)("please refund the invoice 好", explain=True, top_k=2)
    words = [word["word"] for word in found["words"]]
    assert set(words[:2]) == {"refund", "invoice"} and "好" in words
    assert len(found["layers"]) == 3 and sum(map(abs, found["layers"])) == pytest.approx(1)
    assert found["top"][0]["label"] == "billing" and len(found["top"]) == 2
    assert f"For: {words[0]}" in command("predict", router, "please refund the invoice 好", "--explain").out


@pytest.mark.parametrize("damage", ["missing", "cut"])
@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_damaged_folder_is_refused_naming_the_file(router, tmp_path, name, damage):
    path = shutil.copytree(router, tmp_path / "m") / name
    path.unlink() if damage == "missing" else path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(BertBlendError, match=name):
        Predictor.from_pretrained(tmp_path / "m")


def test_inputs_that_the_model_cannot_take(router, pricer):
    with pytest.raises(BertBlendError, match="pair"):
        Predictor.from_pretrained(pricer)(["only one"])
    with pytest.raises(BertBlendError, match="1,000,000"):
        Predictor.from_pretrained(router)("x" * 1_000_001)
    with pytest.raises(BertBlendError, match="one text"):
        Predictor.from_pretrained(router)([("one", "two")])
    with pytest.raises(BertBlendError, match="no 'text'"):
        Predictor.from_pretrained(router)([{"message": "refund"}])


def test_a_frame_and_a_batch_are_read_by_row(router):
    predictor, batch = Predictor.from_pretrained(router), {"text": TEXTS[:2]}
    assert predictor(batch) == predictor(pd.DataFrame(batch)) == predictor(TEXTS[:2])


def test_arrays_and_a_lone_text_are_read_as_texts(router):
    predictor = Predictor.from_pretrained(router)
    expected = predictor(TEXTS[:2])
    frame = pd.DataFrame({"text": TEXTS[:2]})
    for given in (frame[["text"]].values, frame.text.to_numpy(dtype=str), frame.text, list(frame[["text"]].values)):
        assert predictor(given) == expected
    assert predictor(TEXTS[0]) == predictor(TEXTS[:1])


def test_a_table_is_read_in_the_columns_that_trained_the_model(router):
    predictor = Predictor.from_pretrained(router)
    expected = predictor(["hello\nrefund invoice", "hello\nlate parcel"])
    predictor.config["columns"]["text"] = ["subject", "body"]
    table = {"text": ["a", "b"], "subject": ["hello"] * 2, "body": ["refund invoice", "late parcel"]}
    assert predictor(pd.DataFrame(table)) == predictor(table) == predictor(Dataset.from_dict(table)) == expected
