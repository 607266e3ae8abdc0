"""What a push leaves for Inference Endpoints and for transformers.js."""

import json
import runpy
import shutil

import pytest
from transformers import AutoModelForSequenceClassification

from hf_bert_blend import Predictor

from ..tiny import python
from .test_hub import environment as environment
from .test_hub import hub as hub

pytestmark = pytest.mark.slow

PUSHES = """
import sys
from hf_bert_blend import push
for folder, repo in zip(sys.argv[1::2], sys.argv[2::2]):
    push(folder, repo)
"""


def test_a_full_model_gets_a_handler_a_stock_one_its_graph_and_the_users_files_stay(
    hub, environment, router, encoder, tmp_path
):
    plain = shutil.copytree(encoder, tmp_path / "plain")
    AutoModelForSequenceClassification.from_pretrained(encoder).save_pretrained(plain)
    (plain / "results.json").write_text(json.dumps({"export": {"architecture": "BertForSequenceClassification"}}))
    (plain / "sentence_bert_config.json").write_text("{}")
    (plain / "onnx").mkdir()
    (plain / "onnx" / "model.onnx").write_text("a graph")
    mine = {"handler.py": b"mine", "requirements.txt": b"mine", "onnx/model.onnx": b"mine"}
    python("-c", PUSHES, router, "me/mine", env=environment)
    hub.repos["me/mine"] |= mine
    pushes = [router, "me/mine", router, "me/plain", plain, "me/plain", plain, "me/full", router, "me/full"]
    python("-c", PUSHES, *pushes, env=environment)
    assert mine.items() <= hub.repos["me/mine"].items()
    for name in ("onnx/model.onnx", "sentence_bert_config.json"):
        assert name in hub.repos["me/plain"] and name not in hub.repos["me/full"]
    assert not [name for name in hub.repos["me/plain"] if name.endswith((".py", ".txt"))]
    assert b"transformers" in hub.repos["me/full"]["requirements.txt"]

    (tmp_path / "repo").mkdir()
    for name, content in hub.repos["me/full"].items():
        (tmp_path / "repo" / name).write_bytes(content)
    handler = runpy.run_path(str(tmp_path / "repo" / "handler.py"))["EndpointHandler"](str(tmp_path / "repo"))
    texts = ["late parcel", "please help " * 300 + "password locked"]
    wanted = [
        [top | {"score": pytest.approx(top["score"], abs=1e-5)} for top in row["top"]]
        for row in Predictor.from_pretrained(router)(texts, top_k=3)
    ]
    assert handler({"inputs": texts}) == wanted
    assert handler({"inputs": texts[0], "parameters": {"top_k": 1}}) == [wanted[0][:1]]
