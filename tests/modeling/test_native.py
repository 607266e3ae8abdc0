"""Nothing special is needed: the model behaves as any in transformers does."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    Trainer,
    TrainingArguments,
    pipeline,
)

from hf_bert_blend import BertBlendConfig, BertBlendForSequenceClassification, BertBlendModel
from hf_bert_blend.base import options
from hf_bert_blend.modeling.remote import configuration_bert_blend
from hf_bert_blend.modeling.remote.heads import HEAD_CLASSES

from ..tiny import HEADS, TOPICS, new_model, tickets, tokenised, without_package


@pytest.fixture
def batch(tokenizer):
    return tokenizer(["refund", "why is my parcel late"], padding=True, return_tensors="pt")


@pytest.mark.slow
def test_remote_code_loads_trains_saves_and_loads_again(encoder, tokenizer, batch, tmp_path):
    expected = {}
    for head in HEADS:
        model = new_model(encoder, head)
        model.save_pretrained(tmp_path / head)
        tokenizer.save_pretrained(tmp_path / head)
        expected[head] = model(**batch).logits
    printed = without_package(
        f"""
import json, torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers import Trainer, TrainingArguments, pipeline
found = {{}}
for head in {HEADS}:
    remote = dict(trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(head, **remote)
    batch = tokenizer(["refund", "why is my parcel late"], padding=True, return_tensors="pt")
    model = AutoModelForSequenceClassification.from_pretrained(head, **remote)
    found[head] = model(**batch).logits.tolist()
    assert AutoConfig.from_pretrained(head, **remote).head == head
    assert AutoModel.from_pretrained(head, **remote)(**batch).pooler_output.shape[1] == model.model.head.width
    arguments = TrainingArguments("tuned", max_steps=2, learning_rate=0.01, save_strategy="no", use_cpu=True)
    rows = [dict(tokenizer("late"), label=1)] * 8
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    tuned = pipeline("text-classification", "tuned", **remote)
    assert torch.allclose(tuned.model(**batch).logits, model.eval()(**batch).logits)
    assert tuned.model(**batch).logits.tolist() != found[head]
    assert tuned("late " * 999)[0]["label"] in {list(TOPICS)}
print(json.dumps(found))
""",
        cwd=tmp_path,
    )
    for head, logits in json.loads(printed.splitlines()[-1]).items():
        torch.testing.assert_close(torch.tensor(logits), expected[head])


def test_the_auto_classes_keep_the_labels(router, batch):
    assert isinstance(AutoConfig.from_pretrained(router), BertBlendConfig)
    assert isinstance(AutoModel.from_pretrained(router), BertBlendModel)
    assert AutoModelForSequenceClassification.from_pretrained(router).config.label2id["login"] == 2
    assert pipeline("text-classification", str(router))("reset my password")[0]["label"] == "login"


def test_a_plain_encoder_is_refused(encoder):
    with pytest.raises(ValueError, match="from_encoder_pretrained"):
        BertBlendForSequenceClassification.from_pretrained(encoder)


def test_a_mistyped_setting_is_refused(encoder):
    with pytest.raises(TypeError, match="num_lables"):
        new_model(encoder, num_lables=3)
    with pytest.raises(ValueError, match="head must be one of"):
        new_model(encoder, "cnn")


def test_a_new_label_count_starts_a_new_head(router):
    before = BertBlendForSequenceClassification.from_pretrained(router)
    after = AutoModelForSequenceClassification.from_pretrained(router, num_labels=5, ignore_mismatched_sizes=True)
    torch.testing.assert_close(after.model.encoder.state_dict(), before.model.encoder.state_dict())
    assert after.classifier.weight.shape[0] == 5 and after.classifier.is_untrained
    assert after.config.standardise and not after.classifier.weight.any()
    assert (after.config.temperature, after.config.routing) == (1, None)


def test_a_base_checkpoint_takes_a_new_classifier(router, tmp_path):
    AutoModel.from_pretrained(router).save_pretrained(tmp_path)
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert model.classifier.is_untrained and (model.config.routing, model.config.novel_share) == (None, None)


def test_missing_head_weights_are_refused(router, tmp_path):
    weights = shutil.copytree(router, tmp_path / "m") / "model.safetensors"
    save_file({key: value for key, value in load_file(weights).items() if "classifier" not in key}, weights)
    with pytest.raises(OSError, match="model.safetensors.*classifier"):
        AutoModelForSequenceClassification.from_pretrained(tmp_path / "m")


def test_resized_embeddings_reload(encoder, tmp_path):
    model = new_model(encoder)
    model.resize_token_embeddings(200)
    model.save_pretrained(tmp_path)
    ids = torch.tensor([[2, 199, 3]])
    torch.testing.assert_close(type(model).from_pretrained(tmp_path)(ids).logits, model(ids).logits)


def test_inputs_embeds_and_tuples(encoder, batch):
    model = new_model(encoder)
    embeds = model.get_input_embeddings()(batch.input_ids)
    (logits,) = model(inputs_embeds=embeds, attention_mask=batch.attention_mask, return_dict=False)
    torch.testing.assert_close(logits, model(**batch).logits)


def test_attentions(encoder, batch):
    assert len(new_model(encoder, attn_implementation="eager")(**batch, output_attentions=True).attentions) == 3


def test_activation_checkpointing_gives_the_same_gradients(steady_encoder, batch):
    plain, checkpointed = (new_model(steady_encoder, standardise=False).train() for _ in range(2))
    getattr(checkpointed, "activation_checkpointing_enable", checkpointed.gradient_checkpointing_enable)()
    for model in (plain, checkpointed):
        model(**batch, labels=torch.tensor([0, 1])).loss.backward()
    torch.testing.assert_close(*([weight.grad for weight in model.parameters()] for model in (plain, checkpointed)))


@pytest.mark.parametrize("head", HEADS)
def test_bf16(encoder, head, batch):
    model = new_model(encoder, head)
    expected = model(**batch).logits
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(**batch).logits
    for logits in (mixed, model.bfloat16()(**batch).logits):
        torch.testing.assert_close(logits.float(), expected, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("count", "labels", "loss", "problem_type"),
    [
        (3, torch.tensor([0, 2]), F.cross_entropy, "single_label_classification"),
        (3, torch.tensor([[0.0, 1, 1], [0, 0, 0]]), F.binary_cross_entropy_with_logits, "multi_label_classification"),
        (1, torch.tensor([0.5, 2]), lambda logits, labels: F.mse_loss(logits[:, 0], labels), "regression"),
    ],
)
def test_the_three_problem_types(encoder, batch, count, labels, loss, problem_type):
    model = new_model(encoder, num_labels=count).train()
    output = model(**batch, labels=labels)
    torch.testing.assert_close(output.loss, loss(output.logits, labels))
    output.loss.backward()
    assert model.config.problem_type == problem_type


def test_the_temperature_is_inside_the_model_until_further_training(router, tokenizer, batch, tmp_path):
    model = BertBlendForSequenceClassification.from_pretrained(router)
    temperature = model.config.temperature
    raw = model.classifier(model.model(**batch).pooler_output)
    torch.testing.assert_close(model.train().eval()(**batch).logits * temperature, raw, atol=1e-4, rtol=0)
    assert temperature != 1 and model.config.routing
    arguments = TrainingArguments(str(tmp_path), max_steps=1, use_cpu=True, save_strategy="no")
    Trainer(model, arguments, train_dataset=tokenised(tokenizer, tickets(8)), processing_class=tokenizer).train()
    model.eval()
    assert (model.config.temperature, model.config.routing) == (1, None)


def test_the_choice_of_attention_reaches_the_encoder_and_spares_a_live_one(encoder, router):
    for load in (BertBlendForSequenceClassification, AutoModelForSequenceClassification):
        for choice in ("eager", "sdpa"):
            assert (
                load.from_pretrained(router, attn_implementation=choice).model.encoder.config._attn_implementation
                == choice
            )
    live = AutoModel.from_pretrained(encoder)
    BertBlendConfig(text_config=live.config)
    assert live.config._attn_implementation == "sdpa"


def test_the_command_and_the_config_know_the_same_heads():
    assert options.HEADS == configuration_bert_blend.HEADS == tuple(HEAD_CLASSES)
