import json
import shutil
from itertools import product

import numpy as np
import pytest

from hf_bert_blend import BertBlendError, Predictor
from hf_bert_blend.inference.backends import TorchBackend
from hf_bert_blend.inference.numpy_backend import NumpyBackend
from hf_bert_blend.modeling.tokenizer_files import save_tokenizer

from .. import seams
from ..tiny import CUES, lively_model, python, tickets

# scipy.stats cannot be imported while torch is blocked.
SAYS_IF_TORCH = (
    "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); import hf_bert_blend.__main__"
)
NO_TORCH = "import sys; sys.modules.update(torch=None, transformers=None); import hf_bert_blend.__main__"


@pytest.mark.parametrize(("kind", "fields"), [("bert", {}), ("roberta", CUES), ("xlm-roberta", {}), ("mpnet", {})])
def test_the_numpy_pass_is_the_model(kind, fields, tokenizer, tmp_path, monkeypatch):
    seams.before_torch(monkeypatch)
    lively_model(tmp_path / "e", kind, **fields).save_pretrained(tmp_path / "m")
    save_tokenizer(tokenizer, tmp_path / "m")
    texts, names = (
        ["refund", "help", "a [PAD] in it", "a card in it", "please help " * 80],
        ["logits", "embeddings", "layer_shares"],
    )
    quick, usual = Predictor.for_one_job(tmp_path / "m"), Predictor.from_pretrained(tmp_path / "m")
    for found, wanted in zip(*(side.outputs([*texts, ("a", "b c")], names) for side in (quick, usual)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert isinstance(quick.backend, NumpyBackend)


@pytest.mark.parametrize("model", ["router", "tagger", "pricer"])
def test_the_command_answers_a_short_text_without_torch(model, request):
    folder, texts = request.getfixturevalue(model), ["hello", "refund my invoice"][model != "pricer" :]
    found = json.loads(python("-c", NO_TORCH, "predict", folder, *texts, "--json"))
    wanted = Predictor.from_pretrained(folder)([tuple(texts)])[0]
    assert found == {k: pytest.approx(v, rel=1e-3, abs=1e-4) if isinstance(v, float) else v for k, v in wanted.items()}


@pytest.mark.parametrize("command", ["predict", "summarise", "review", "evaluate"])
def test_a_small_file_needs_no_torch(router, tmp_path, command):
    rows = [row | {"label": row["label"] * (command == "evaluate")} for row in tickets(80, seed=4)]
    (source := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, rows)))
    output = tmp_path / ("folder" if command in ("summarise", "evaluate") else "rows.csv")
    said = python("-c", SAYS_IF_TORCH, command, router, *["--input"] * (command != "evaluate"), source, "-o", output)
    assert output.exists() and said.split()[-1] == "False"


def test_torch_takes_over_once_the_job_is_large(router, monkeypatch):
    seams.before_torch(monkeypatch)
    usual, texts = Predictor.from_pretrained(router), [row["text"] for row in tickets(20)]
    tokens = usual.encoder.lengths(texts).sum()
    size = usual.config["text_config"]
    seams.change(
        monkeypatch, "work that numpy does", 1.5 * tokens * size["num_hidden_layers"] * size["hidden_size"] ** 2
    )
    quick = Predictor.for_one_job(router)
    for given, kind in ((texts[:15], NumpyBackend), (texts, TorchBackend)):
        np.testing.assert_allclose(quick.logits(given), usual.logits(given), atol=1e-4)
        assert isinstance(quick.backend, kind)


@pytest.mark.parametrize("model", ["router", "pricer"])
def test_numpy_cuts_long_texts_and_pairs_as_the_model_does(model, request, monkeypatch):
    seams.before_torch(monkeypatch)
    folder, words = request.getfixturevalue(model), " ".join(row["text"] for row in tickets(40)).split()
    parts = [" ".join(words[count:][:count]) for count in (3, 31, 61, 62, 63, 64, 90, 130)]
    texts = list(product(parts, parts)) if model == "pricer" else [*parts, f"{parts[1]} [SEP] {parts[-1]}"]
    quick, usual = Predictor.for_one_job(folder), Predictor.from_pretrained(folder)
    assert 0 < usual.truncation(texts)[0].mean() < 1
    np.testing.assert_allclose(quick.embed(texts), usual.embed(texts), atol=1e-5)
    assert isinstance(quick.backend, NumpyBackend)


def test_torch_does_not_take_over_with_another_models_weights(router, tagger, tmp_path, monkeypatch):
    seams.before_torch(monkeypatch)
    seams.change(monkeypatch, "work that numpy does", 0)
    quick = Predictor.for_one_job(shutil.copytree(router, tmp_path / "m"))
    shutil.copytree(tagger, tmp_path / "m", dirs_exist_ok=True)
    with pytest.raises(BertBlendError, match="was replaced or removed"):
        quick(["help"])
