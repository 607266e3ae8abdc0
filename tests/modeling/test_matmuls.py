import pytest
import torch
from torch import nn

from hf_bert_blend.modeling import matmuls

from .. import seams
from ..tiny import new_model

TEXTS = ["refund", "why is my parcel still late today please help"] * 8

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")


@pytest.fixture(autouse=True, params=[True, False])
def on_any_processor(monkeypatch, request):
    seams.change(monkeypatch, "fuses GELU", request.param)
    seams.change(monkeypatch, "uses oneDNN", True)


def operators(work):
    with torch.profiler.profile() as profile:
        result = work()
    return result, {event.key for event in profile.key_averages()}


@pytest.mark.parametrize("head", ["blend", "pooler"])
def test_onednn_gives_the_encoders_logits_and_gradients(steady_encoder, head, tokenizer):
    batch = {**tokenizer(TEXTS, padding=True, return_tensors="pt"), "labels": torch.tensor([0, 1] * 8)}

    def run(stock_pass):
        model = new_model(steady_encoder, head, classifier_dropout=0.0, standardise=False)
        with torch.no_grad():
            logits = model(**batch, output_hidden_states=stock_pass).logits
        model.train()(**batch, output_hidden_states=stock_pass).loss.backward()
        return {"logits": logits} | {name: weight.grad for name, weight in model.named_parameters()}

    ours, used = operators(lambda: run(False))
    assert "mkldnn::_linear_pointwise" in used
    torch.testing.assert_close(ours, run(True))


def test_an_adapter_is_still_called():
    class Doubled(nn.Linear):
        def forward(self, values):
            return 2 * super().forward(values)

    layer, values, gelu = Doubled(4, 4), torch.randn(100, 4), matmuls.GELUActivation()
    with torch.no_grad():
        torch.testing.assert_close(matmuls.linear(layer, values), layer(values))
        torch.testing.assert_close(matmuls.activated(layer, gelu, values), gelu(layer(values)))


@pytest.mark.parametrize("change", ["hook", "forward"])
def test_a_hook_or_a_replaced_forward_is_still_called(steady_encoder, tokenizer, change):
    model, batch = new_model(steady_encoder), tokenizer(TEXTS, padding=True, return_tensors="pt")
    layer, before = model.model.encoder.encoder.layer[0].output.dense, model(**batch).logits
    if change == "hook":
        layer.register_forward_hook(lambda module, inputs, output: output * 9)
    else:
        layer.forward = lambda values: nn.Linear.forward(layer, values) * 9
    with torch.no_grad():
        torch.testing.assert_close(model(**batch).logits, model(**batch, output_hidden_states=True).logits)
        assert not model(**batch).logits.allclose(before, atol=1e-4)
