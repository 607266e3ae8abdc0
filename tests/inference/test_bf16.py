"""bf16 may change a score's last digits, and nothing that a user acts on."""

import numpy as np
import pytest
import torch

from hf_bert_blend import Predictor
from hf_bert_blend.modeling.matmuls import HAS_BF16, linear

from .. import seams, tiny


@pytest.mark.parametrize("name", ["frozen", "tagger"])
def test_labels_and_decisions_are_those_of_fp32(name, request, monkeypatch):
    folder = request.getfixturevalue(name)
    seams.change(monkeypatch, "choosing bf16", lambda model: True)
    # Texts of two topics lie near every boundary.
    texts = [row["text"] for row in tiny.tagged_tickets(3000)]
    fast, exact = (Predictor.from_pretrained(folder, exact=flag)(texts, as_a_whole=False) for flag in (False, True))
    for key in ("label", "labels", "decision", "label_decisions", "novel"):
        assert [answer.get(key) for answer in fast] == [answer.get(key) for answer in exact]
    gaps = np.abs([own["score"] - other["score"] for own, other in zip(fast, exact, strict=True)])
    assert np.median(gaps) > 0 and gaps.max() < 0.02


@pytest.mark.skipif(not HAS_BF16, reason="This processor has no bf16.")
def test_the_rounded_weights_follow_the_layers_own():
    layer, values = torch.nn.Linear(32, 16), torch.randn(4, 32)
    for _ in range(2):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            rounded = linear(layer, values)
        torch.testing.assert_close(rounded.float(), layer(values), atol=0.03, rtol=0)
        layer.weight.data.neg_()
