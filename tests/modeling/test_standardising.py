"""A new `blend` or `blend_cnn` head needs nothing from the script that trains it."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification

from hf_bert_blend import Predictor, export

from ..tiny import TOPICS, slow, tickets, zeroed_model

STANDARDISED = ["blend", "blend_cnn"]


def encoded(tokenizer, rows):
    labels = torch.tensor([list(TOPICS).index(row["label"]) for row in rows])
    return dict(tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")), labels


@pytest.fixture(scope="module")
def seen(tokenizer):
    return encoded(tokenizer, tickets(240))


@pytest.fixture(scope="module")
def unseen(tokenizer):
    return encoded(tokenizer, tickets(90, seed=9))


def taught(model, inputs, labels, optimizer=torch.optim.AdamW, rate=5e-5, size=8, parts=1, half=None, epochs=2, clip=1):
    """A plain loop, with the linear decay and the clipping that most scripts have."""
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(labels)).split(size)]
    optimizer = optimizer([weight for weight in model.parameters() if weight.requires_grad], lr=rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches) // parts)
    scaler = torch.amp.GradScaler("cpu", enabled=half is torch.float16)
    model.train()
    for step, batch in enumerate(batches, 1):
        with torch.autocast("cpu", half, enabled=half is not None):
            loss = model(**{name: values[batch] for name, values in inputs.items()}, labels=labels[batch]).loss
        scaler.scale(loss / parts).backward()
        if step % parts == 0:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step()
    return model.eval()


def accuracy(model, inputs, labels):
    return (model(**inputs).logits.argmax(1) == labels).float().mean()


@pytest.mark.parametrize(
    "loop",
    [
        {},
        {"rate": 2e-3},
        {"size": 1, "epochs": 1},
        {"size": 2, "parts": 4, "epochs": 1},
        {"optimizer": torch.optim.SGD, "rate": 1e-3},
        {"optimizer": torch.optim.SGD, "rate": 1e-3, "clip": torch.inf},
        {"optimizer": torch.optim.Adagrad, "rate": 1e-3},
        {"half": torch.bfloat16},
        {"half": torch.float16},
    ],
    ids=str,
)
def test_blend_learns_in_any_loop(encoder, seen, unseen, loop):
    assert accuracy(taught(zeroed_model(encoder), *seen, **loop), *unseen) > 0.8


def test_a_head_that_is_not_standardised_learns_little_in_that_loop(encoder, seen, unseen):
    assert accuracy(taught(zeroed_model(encoder, "pooler"), *seen), *unseen) < 0.6


@pytest.mark.parametrize("loop", [{}, {"half": torch.float16}], ids=str)
def test_blend_cnn_learns_too(steady_encoder, seen, unseen, loop):
    assert accuracy(taught(zeroed_model(steady_encoder, "blend_cnn"), *seen, epochs=4, **loop), *unseen) > 0.7


def test_weights_in_bf16_learn(encoder, seen, unseen):
    assert accuracy(taught(zeroed_model(encoder, dtype=torch.bfloat16), *seen), *unseen) > 0.8


def test_the_logits_hardly_depend_on_the_rate(encoder, seen, unseen):
    sizes = []
    for rate in (1e-4, 1e-2):
        model = zeroed_model(encoder)
        model.model.requires_grad_(False)
        sizes.append(taught(model, *seen, rate=rate)(**unseen[0]).logits.std())
    assert 0.7 < sizes[0] / sizes[1] < 1.3


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e4, 1e6), (1e-3, 0)])
def test_a_regression_of_any_size(encoder, seen, unseen, unit, offset):
    model = taught(zeroed_model(encoder, num_labels=1), seen[0], (seen[1] * unit + offset).float(), epochs=4)
    errors = (model(**unseen[0]).logits[:, 0] - offset) / unit - unseen[1]
    assert errors.square().mean() < 0.5 * unseen[1].float().var()


def test_a_regression_keeps_its_digits_in_half_precision(encoder, seen, unseen, tmp_path):
    model = taught(zeroed_model(encoder, num_labels=1), seen[0], seen[1] * 10.0 + 2e5, epochs=1)
    model.save_pretrained(tmp_path)
    expected = model(**unseen[0]).logits
    for rounded in (AutoModelForSequenceClassification.from_pretrained(tmp_path, dtype=torch.float16), model.half()):
        torch.testing.assert_close(rounded(**unseen[0]).logits, expected, atol=1, rtol=0)


def test_several_labels_learn_how_rare_they_are(encoder, seen, unseen):
    model = taught(zeroed_model(encoder, num_labels=20), seen[0], torch.eye(20)[seen[1]])
    assert model.config.problem_type == "multi_label_classification"
    assert accuracy(model, *unseen) > 0.8 and model(**unseen[0]).logits[:, 3:].sigmoid().mean() < 0.1


@pytest.mark.parametrize("head", STANDARDISED)
def test_only_training_changes_it_and_a_text_is_scored_alone(encoder, seen, unseen, head, tmp_path):
    model = taught(zeroed_model(encoder, head), *seen, epochs=1)
    before = copy.deepcopy(model.state_dict())
    output = model(**unseen[0], labels=unseen[1])
    output.loss.backward()
    alone = model(**{name: values[:1] for name, values in unseen[0].items()}).logits
    torch.testing.assert_close(alone, output.logits[:1], atol=1e-3, rtol=0)
    with torch.no_grad():
        model.train()(**unseen[0])
    model.save_pretrained(tmp_path)
    for found in (model, AutoModelForSequenceClassification.from_pretrained(tmp_path)):
        torch.testing.assert_close(found.state_dict(), before, atol=0, rtol=0)


def test_two_passes_can_share_a_backward_pass_and_an_overflow_leaves_no_trace(encoder, seen):
    model = zeroed_model(encoder, num_labels=1).train()
    sum(model(**seen[0], labels=seen[1].float()).loss for _ in range(2)).backward()
    before = copy.deepcopy(model.state_dict())
    model(inputs_embeds=torch.full((2, 4, 32), torch.inf))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_new_head_that_is_frozen_is_refused(encoder, seen):
    model = get_peft_model(zeroed_model(encoder), LoraConfig()).train()
    with pytest.raises(ValueError, match="SEQ_CLS"):
        model(**seen[0], labels=seen[1])


@pytest.mark.parametrize(
    ("head", "outputs", "form"),
    [("blend", 3, {}), slow("blend", 1, {}), slow("blend_cnn", 3, {}), slow("blend", 3, {"int8": True})],
)
def test_it_is_exported_with_its_scores(encoder, tokenizer, seen, tmp_path, head, outputs, form):
    fields, labels = ({}, seen[1]) if outputs == 3 else ({"num_labels": 1}, seen[1] * 50.0 + 200)
    taught(zeroed_model(encoder, head, **fields), seen[0], labels).save_pretrained(tmp_path / "m")
    tokenizer.save_pretrained(tmp_path / "m")
    rows = tickets(150, seed=4)
    export(tmp_path / "m", tmp_path / "e", verbose=False, data=rows if form else None, **form)
    texts = [row["text"] for row in rows]
    original, exported = (Predictor.from_pretrained(tmp_path / name).logits(texts) for name in "me")
    if form:
        assert (original.argmax(1) == exported.argmax(1)).mean() > 0.95
    else:
        assert exported == pytest.approx(original, rel=1e-4, abs=2e-3)
