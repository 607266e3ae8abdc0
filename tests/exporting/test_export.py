import pickle
import re
import shutil

import numpy as np
import onnx
import pytest

from hf_bert_blend import BertBlendError, Predictor, evaluate, export
from hf_bert_blend.exporting import onnx_graph
from hf_bert_blend.exporting import quantization as quantise
from hf_bert_blend.inference.backends import OnnxBackend

from .. import seams
from ..tiny import ENCODERS, HEADS, ROOT, new_model, python, ruin_rounding, save_encoder, slow, tickets

TEXTS = ["refund", "why is my parcel late", "please help " * 300 + "password locked"]


@pytest.mark.parametrize(
    ("kind", "head"),
    [("bert", "pooler"), *(slow("bert", head) for head in HEADS if head != "pooler")]
    + [slow(kind, "blend") for kind in list(ENCODERS)[1:]],
)
def test_every_head_and_encoder(kind, head, tokenizer, tmp_path):
    new_model(save_encoder(tmp_path / "e", kind, layers=2), head).save_pretrained(tmp_path / "m")
    tokenizer.save_pretrained(tmp_path / "m")
    export(tmp_path / "m", tmp_path / "x")
    original, exported = (Predictor.from_pretrained(tmp_path / name) for name in "mx")
    np.testing.assert_allclose(exported.logits(TEXTS), original.logits(TEXTS), atol=1e-4)
    np.testing.assert_allclose(exported.embed(TEXTS), original.embed(TEXTS), atol=1e-4)
    assert str(ROOT).encode() not in (tmp_path / "x" / "model.onnx").read_bytes()
    for predictor in (original, exported):
        assert pickle.loads(pickle.dumps(predictor))(TEXTS) == predictor(TEXTS)


@pytest.mark.parametrize("model", ["router", slow("tagger"), slow("pricer")])
def test_every_task_keeps_its_labels_calibration_and_thresholds(model, request, exported):
    folder = request.getfixturevalue(model)
    inputs = [("hello", text) for text in TEXTS] if model == "pricer" else TEXTS
    for original, answer in zip(
        *(Predictor.from_pretrained(f)(inputs) for f in (folder, exported(folder, "onnx"))), strict=True
    ):
        for name, value in original.items():
            assert answer[name] == (pytest.approx(value, rel=1e-4, abs=1e-6) if isinstance(value, float) else value)


def test_int8_is_calibrated_again_and_needs_no_torch(router, router_int8):
    original, exported = Predictor.from_pretrained(router), Predictor.from_pretrained(router_int8)
    assert 440 < exported.results()["export"]["rows"] <= 450  # less a few near-duplicates
    assert exported.routing["threshold"] != original.routing["threshold"]
    assert exported.config["temperature"] != original.config["temperature"]
    np.testing.assert_allclose(exported.logits(TEXTS)[:1], exported.logits(TEXTS[:1]), atol=1e-4)
    assert evaluate(router_int8, tickets(60, seed=7))["metrics"]["accuracy"] > 0.9

    block = "import sys; sys.modules.update(torch=None, transformers=None)\n"
    run, text = "from hf_bert_blend.commands.main import main; main()", "please refund my invoice"
    assert python("-c", block + run, "predict", router_int8, text, "--explain").startswith("billing")
    snippet = re.search(r"```python\n(.*?)```", (router_int8 / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert python("-c", block + snippet.replace("Your text here", text), cwd=router_int8.parent).startswith("billing")


def test_int8_that_loses_accuracy_is_refused(router, tmp_path, monkeypatch):
    ruin_rounding(monkeypatch)
    with pytest.raises(BertBlendError, match="over a point"):
        export(router, tmp_path / "x", int8=True, data=tickets(90, seed=7))
    assert not (tmp_path / "x").exists()


def test_a_few_checking_rows_do_not_switch_routing_off(router, tmp_path, capsys):
    assert export(router, tmp_path / "x", int8=True, data=tickets(40, seed=7))["routing"]["threshold"]
    assert "was not used to measure the loss" in capsys.readouterr().err


def test_rows_that_are_too_few_to_judge_int8_still_certify_it(frozen, tmp_path):
    results = export(frozen, tmp_path / "x", int8=True, data=tickets(200, seed=7))
    assert results["export"]["estimated"] and results["routing"]["certified"]


def test_it_says_that_it_copies_the_rows_and_predicts_without_them(frozen, tmp_path, command):
    done = command("export", frozen, "-o", tmp_path / "x", "--static", "--json")
    assert "has a copy of your labelled rows" in " ".join(done.err.split())
    expected = Predictor.from_pretrained(tmp_path / "x")(TEXTS)
    shutil.rmtree(tmp_path / "x" / "report")
    assert Predictor.from_pretrained(tmp_path / "x")(TEXTS) == expected


@pytest.mark.parametrize("kind", ["bert", *map(slow, ["modernbert", "albert", "gpt2"])])
def test_int8_stays_close_and_ignores_neighbours(kind, tokenizer, tmp_path, monkeypatch):
    # The error varies threefold between the random weights of one label and those of another, so there are many.
    model = new_model(save_encoder(tmp_path / "e", kind, layers=2, initializer_range=0.2), num_labels=60)
    original, texts = Predictor.from_model(model, tokenizer), [row["text"] for row in tickets(30)]
    onnx_graph.write_onnx(model, original.encoder, tmp_path / "fp32.onnx")
    for scales_each_token in (False, True):
        seams.change(monkeypatch, "levels that one scale must leave", 256 * scales_each_token)
        path = shutil.copy(tmp_path / "fp32.onnx", tmp_path / "int8.onnx")
        quantise.quantize(path, original.encoder, texts)
        operators = [node.op_type for node in onnx.load(path).graph.node]
        assert ("ReduceMax" in operators) == scales_each_token and operators.count("MatMulIntegerToFloat") >= 8
        exported = Predictor(OnnxBackend(path), original.encoder, original.config)
        exact, rounded = original.logits(texts), exported.logits(texts)
        assert 0 < np.abs(rounded - exact).mean() < 0.1 * exact.std(0).mean()
        np.testing.assert_allclose(exported.logits(texts[:1]), rounded[:1], atol=1e-4)
