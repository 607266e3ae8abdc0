import json

import numpy as np
import pytest

from hf_bert_blend import Predictor
from hf_bert_blend.inference.backends import TorchBackend
from hf_bert_blend.inference.numpy_backend import NumpyBackend
from hf_bert_blend.modeling.tokenizer_files import save_tokenizer

from ..tiny import CUES, lively_model, python, tickets

NO_TORCH = "import sys; sys.modules.update(torch=None, transformers=None); import hf_bert_blend.__main__"


@pytest.mark.parametrize(("kind", "fields"), [("bert", {}), ("roberta", CUES), ("xlm-roberta", {}), ("mpnet", {})])
def test_the_numpy_pass_is_the_model(kind, fields, tokenizer, tmp_path):
    lively_model(tmp_path / "e", kind, **fields).save_pretrained(tmp_path / "m")
    save_tokenizer(tokenizer, tmp_path / "m")
    texts, names = ["refund", "a [PAD] in it", "please help " * 80], ["logits", "embeddings", "layer_shares"]
    quick, usual = Predictor.for_texts(tmp_path / "m", texts, None), Predictor.from_pretrained(tmp_path / "m")
    assert isinstance(quick.backend, NumpyBackend)
    for found, wanted in zip(*(side.outputs([*texts, ("a", "b c")], names) for side in (quick, usual)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("model", ["router", "tagger", "pricer"])
def test_the_command_answers_a_short_text_without_torch(model, request):
    folder, texts = request.getfixturevalue(model), ["hello", "refund my invoice"][model != "pricer" :]
    found = json.loads(python("-c", NO_TORCH, "predict", folder, *texts, "--json"))
    wanted = Predictor.from_pretrained(folder)([tuple(texts)])[0]
    assert found == {k: pytest.approx(v, rel=1e-3, abs=1e-4) if isinstance(v, float) else v for k, v in wanted.items()}


def test_what_numpy_cannot_do_goes_to_torch(router, pricer):
    many = [row["text"] for row in tickets(60)]
    for folder, texts in ((router, ["help " * 80]), (router, many), (pricer, ["help " * 40] * 2)):
        assert isinstance(Predictor.for_texts(folder, texts, None).backend, TorchBackend)
