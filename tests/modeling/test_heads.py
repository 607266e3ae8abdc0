import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModel, BertConfig

from hf_bert_blend import BertBlendConfig, BertBlendForSequenceClassification

from ..tiny import ALL_HEADS, ENCODERS, new_model, save_encoder

TEXTS = ["refund", "why is my parcel still late today please help"]


@pytest.fixture(scope="module", params=ENCODERS)
def any_encoder(request, tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp(request.param), request.param)


@pytest.mark.parametrize("head", ALL_HEADS)
def test_every_head_on_every_encoder(any_encoder, head, tokenizer, tmp_path):
    model, batch = new_model(any_encoder, head), tokenizer(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**batch).logits
        alone = model(**tokenizer(TEXTS[0], return_tensors="pt")).logits
    assert logits.shape == (2, 3)
    torch.testing.assert_close(alone[0], logits[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(model(**batch, output_hidden_states=True).logits, logits, atol=1e-5, rtol=0)
    assert model(**tokenizer("late " * 1200, return_tensors="pt")).logits.isfinite().all()

    model.save_pretrained(tmp_path)
    reloaded = BertBlendForSequenceClassification.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded(**batch).logits, logits, atol=1e-5, rtol=0)

    model.train()(**batch, labels=torch.tensor([0, 2])).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_the_encoder_keeps_its_pretrained_weights(any_encoder, tokenizer):
    ids = tokenizer(TEXTS[1], return_tensors="pt").input_ids
    expected = AutoModel.from_pretrained(any_encoder)(ids).last_hidden_state
    torch.testing.assert_close(new_model(any_encoder).model(ids).last_hidden_state, expected)


def test_fewer_layers_are_the_lowest_ones(any_encoder, tokenizer):
    ids, full = tokenizer(TEXTS[1], return_tensors="pt").input_ids, new_model(any_encoder)
    for short in (new_model(any_encoder, max_layers=2), full.with_lowest_layers(2)):
        states = short(ids, output_hidden_states=True).hidden_states
        assert len(states) == 3
        torch.testing.assert_close(states[1], full(ids, output_hidden_states=True).hidden_states[1])


@pytest.mark.parametrize("head", ALL_HEADS)
def test_a_new_head_is_initialised(encoder, head):
    for name, value in new_model(encoder, head).state_dict().items():
        assert value.isfinite().all() and value.abs().max() < 10, name
        assert value.any() or name.endswith(("bias", "centre", "mean", "rows")), name


def test_article_cnn_is_the_articles_formula(encoder, tokenizer):
    model, batch = (
        new_model(encoder, "article_cnn", filter_sizes=[2, 3, 1, 2]),
        tokenizer(TEXTS[1], return_tensors="pt"),
    )
    cls = [
        states[0, 0]
        for states in AutoModel.from_pretrained(encoder)(**batch, output_hidden_states=True).hidden_states[1:]
    ]
    features = []
    for conv, size in zip(model.model.head.filters, [2, 3, 1, 2], strict=True):
        for weight, bias in zip(conv.weight, conv.bias, strict=True):
            windows = [sum(weight[:, k] @ cls[start + k] for k in range(size)) + bias for start in range(4 - size)]
            features.append(max(torch.relu(window) for window in windows))
    expected = model.classifier.weight @ torch.stack(features) + 1
    torch.testing.assert_close(model(**batch).logits[0], expected)


@pytest.mark.parametrize("fields", [{"head": "article_cnn"}, {"head": "blend_cnn", "standardise": False}])
def test_article_cnn_has_the_articles_size(fields):
    with torch.device("meta"):
        model = BertBlendForSequenceClassification(BertBlendConfig(text_config=BertConfig(), **fields))
    assert sum(weight.numel() for name, weight in model.named_parameters() if "encoder" not in name) == 13_853


def test_pooler_is_the_encoders_own(encoder, tokenizer):
    model, batch = new_model(encoder, "pooler"), tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model.classifier(AutoModel.from_pretrained(encoder)(**batch).pooler_output)
    torch.testing.assert_close(model(**batch).logits, expected)
    assert model.classifier.dropout.p == 0.5


@pytest.mark.parametrize("head", ALL_HEADS)
def test_one_layer_and_an_empty_text(head, tokenizer, tmp_path):
    model = new_model(save_encoder(tmp_path, layers=1), head)
    assert model(**tokenizer("", return_tensors="pt")).logits.isfinite().all()


@pytest.mark.parametrize("standardise", [True, False])
def test_layer_shares_add_up_to_the_logits(encoder, tokenizer, standardise):
    model = new_model(encoder, standardise=standardise)
    features = model.model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).pooler_output
    torch.testing.assert_close(model.layer_shares(features).sum(1) + model.classifier.bias, model.classify(features))


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
@pytest.mark.parametrize("head", ["blend", "pooler"])
def test_the_unpadded_pass_has_the_encoders_gradients(kind, head, tokenizer, tmp_path):
    steady_encoder = save_encoder(tmp_path, kind, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    batch = {**tokenizer(TEXTS, padding=True, return_tensors="pt"), "labels": torch.tensor([0, 1])}
    gradients = []
    for stock_pass in (False, True):
        model = new_model(steady_encoder, head, classifier_dropout=0.0, standardise=False).train()
        model(**batch, output_hidden_states=stock_pass).loss.backward()
        gradients.append({name: weight.grad for name, weight in model.named_parameters()})
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("head", ALL_HEADS)
def test_padding_on_the_left_changes_nothing(any_encoder, head, tokenizer):
    model = new_model(any_encoder, head)
    left, right = (tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt") for side in ("left", "right"))
    torch.testing.assert_close(model(**left).logits, model(**right).logits)
    real = [model.model(**batch).last_hidden_state[batch.attention_mask == 1] for batch in (left, right)]
    torch.testing.assert_close(*real)


def test_threads_share_a_model(any_encoder, tokenizer):
    model, batches = new_model(any_encoder), [tokenizer(TEXTS[:n], padding=True, return_tensors="pt") for n in (1, 2)]
    run, interval = torch.no_grad()(lambda batch: model(**batch).logits), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(run, batches * 30))
    finally:
        sys.setswitchinterval(interval)
    torch.testing.assert_close(together, [run(batch) for batch in batches] * 30)


def test_a_prefix_is_added_inside_the_model(encoder, tokenizer):
    prefix = tokenizer.encode("hello please", add_special_tokens=False)
    plain, prefixed = new_model(encoder), new_model(encoder, prefix_ids=prefix)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = plain(**tokenizer([f"hello please {text}" for text in TEXTS], padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(prefixed(**batch).logits, expected)
    assert prefixed.model(**batch).last_hidden_state.shape[:2] == batch.input_ids.shape
    assert prefixed(**tokenizer("late " * 200, return_tensors="pt")).logits.isfinite().all()
    assert prefixed.config.format_version >= 2


def test_a_decoder_is_read_at_its_last_token(tokenizer, tmp_path):
    model, batch = new_model(save_encoder(tmp_path, "gpt2")), tokenizer(TEXTS, padding=True, return_tensors="pt")
    reading = model.model.read(**batch)
    torch.testing.assert_close(reading.layers[:, -1, 0], reading.tokens[[0, 1], batch.attention_mask.sum(1) - 1])
