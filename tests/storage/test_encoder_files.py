"""An encoder's own files say how it embeds a text, and a revision says which encoder it is."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel

from hf_bert_blend import BertBlendError, Predictor, TextClassifier, export, train

from .. import seams
from ..tiny import FEW, ROOT, new_model, python, save_encoder, slow, tickets
from .stand_in_hub import StandInHub
from .test_no_network import environment

CLS_POOLING = {
    "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
    "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
}


def with_files(encoder, folder, files):
    shutil.copytree(encoder, folder)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def prompts(default):
    return {"config_sentence_transformers.json": {"prompts": {"a": "please "}, "default_prompt_name": default}}


@pytest.mark.parametrize(
    ("files", "prefix"),
    [
        ({"README.md": "---\nmodel-index:\n- name: e5-base-v2\n---\n"}, "query:"),
        ({"README.md": "---\n: [\n---\n"}, ""),
        (prompts("a"), "please"),
        (prompts(None), ""),
    ],
)
def test_the_prefix_is_from_the_encoders_files(encoder, tokenizer, tmp_path, files, prefix):
    config = new_model(with_files(encoder, tmp_path / "copy", files)).config
    assert (config.prefix_ids or []) == tokenizer.encode(prefix, add_special_tokens=False)


@pytest.mark.parametrize("form", [None, slow({}), slow({"int8": True})])
def test_an_encoder_that_pools_by_cls_is_embedded_by_it(encoder, tokenizer, tmp_path, form, monkeypatch):
    source = with_files(encoder, tmp_path / "copy", CLS_POOLING)
    train(tickets(90), tmp_path / "m", encoder=source, epochs=0, verbose=False)
    texts = [row["text"] for row in tickets(9, seed=3)]
    states = AutoModel.from_pretrained(encoder)(**tokenizer(texts, padding=True, return_tensors="pt"))[0]
    expected = torch.nn.functional.normalize(states[:, 0]).detach().numpy()
    original = Predictor.from_pretrained(tmp_path / "m")
    if form is None:
        seams.before_torch(monkeypatch)
        other = Predictor.for_one_job(tmp_path / "m")  # in numpy
        assert np.mean([answer["novel"] for answer in original([row["text"] for row in tickets(60, seed=5)])]) < 0.3
    else:
        export(tmp_path / "m", tmp_path / "e", verbose=False, **form)
        other = Predictor.from_pretrained(tmp_path / "e")
    assert original.embed(texts) == pytest.approx(expected, abs=1e-4)
    assert other.embed(texts) == pytest.approx(expected, abs=0.01 if form else 1e-4)
    assert [answer["score"] for answer in other(texts)] == pytest.approx(
        [answer["score"] for answer in original(texts)], abs=0.1 if form else 1e-3
    )


def test_a_revision_needs_a_hub_id(encoder, router, command):
    for given in (encoder, None):
        with pytest.raises(BertBlendError, match="needs the id of a model on the Hub"):
            TextClassifier(encoder=given, revision="v1").fit(tickets(FEW))
    assert "needs the id of a model on the Hub" in command("predict", router, "refund", "--revision", "v1").err


PINNED = """
import sys
from hf_bert_blend import evaluate, init, train
from tests.tiny import tickets

train(tickets(30), sys.argv[1] + "/m", encoder="me/small", revision="v1", epochs=0, verbose=False)
init("me/small", sys.argv[1] + "/start", revision="v1")
init("me/small", sys.argv[1] + "/latest")
print(*evaluate("me/router", tickets(30, seed=8), revision="v1", verbose=False)["labels"])
"""


@pytest.mark.slow
def test_a_revision_chooses_the_model_and_the_card_records_it(encoder, router, cued, tmp_path):
    def files(folder):
        found = (path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}

    card = {"README.md": "---\nlicense: mit\n---\n"}
    with StandInHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.repos["me/small"] = files(save_encoder(tmp_path / "other", layers=1))
        hub.repos["me/small@v1"] = files(with_files(encoder, tmp_path / "copy", CLS_POOLING | card))
        hub.repos |= {"me/router": files(cued), "me/router@v1": files(router)}
        printed = python("-c", PINNED, tmp_path, cwd=ROOT, env=environment(tmp_path / "home", hub.url))
        hub.shutdown()
    assert printed.split() == ["billing", "delivery", "login"]
    configs = [json.loads((tmp_path / name / "config.json").read_text()) for name in ("m", "start", "latest")]
    assert [config["text_config"]["num_hidden_layers"] for config in configs] == [3, 3, 1]
    assert [config["pools_by_cls"] for config in configs] == [True, True, False]
    written = (tmp_path / "m" / "README.md").read_text()
    assert f"commit {hub.sha('me/small@v1')}" in written and "licence is mit" in written
