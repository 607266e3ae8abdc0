"""What people do to a stock model's config, modules and labels works on ours."""

import json
import pickle
import shutil

import pytest
import torch
from peft import AutoPeftModelForSequenceClassification, LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from hf_bert_blend import BertBlendError, BertBlendTrainer, BertBlendTrainingArguments, Predictor, init

from ..tiny import ALL_HEADS, TOPICS, VOCABULARY, new_model, python, slow, tickets, tokenised, two_processes

load = AutoModelForSequenceClassification.from_pretrained


@pytest.fixture
def batch(tokenizer):
    return tokenizer(["refund", "why is my parcel late"], padding=True, return_tensors="pt")


@pytest.fixture(scope="module")
def start(encoder, tmp_path_factory):
    init(encoder, folder := tmp_path_factory.mktemp("init") / "start")
    return folder


@pytest.mark.parametrize("part", ["encoder.layer.1", "encoder.layer.1.attention.self.query", "encoder", "embeddings"])
def test_a_hook_sees_what_it_would_in_the_bare_encoder(encoder, batch, part):
    seen, model = [], new_model(encoder)
    expected = model(**batch).logits
    for bare, whole in ((model.model.encoder, model), (AutoModel.from_pretrained(encoder),) * 2):
        with bare.get_submodule(part).register_forward_hook(lambda _, __, output: seen.append(output[0])):
            found = whole(**batch)
        assert whole is not model or torch.allclose(found.logits, expected, atol=1e-5)
    torch.testing.assert_close(*seen)


def test_the_encoders_fields_are_read_and_set_on_the_config(encoder, start, tmp_path):
    config = AutoConfig.from_pretrained(start)
    assert (config.vocab_size, config.pad_token_id, config.num_attention_heads) == (len(VOCABULARY), 0, 2)
    assert not hasattr(config, "hiden_dropout_prob") and pickle.loads(pickle.dumps(config)).vocab_size
    config.hidden_dropout_prob = 0.25
    keyword = {"hidden_dropout_prob": 0.25}
    models = [load(start, config=config), load(start, **keyword), new_model(encoder, **keyword)]
    models[0].save_pretrained(tmp_path)
    assert {model.model.encoder.embeddings.dropout.p for model in [*models, load(tmp_path)]} == {0.25}


def test_attention_dropout_is_applied(steady_encoder, batch):
    for share, is_steady in ((0.0, True), (0.5, False)):
        model = new_model(steady_encoder, attention_probs_dropout_prob=share).train().model
        assert model.read(**batch).layers.equal(model.read(**batch).layers) == is_steady


def test_a_field_that_an_earlier_release_ignored_is_still_ignored(released):
    path = released / "blend" / "config.json"
    before = Predictor.from_pretrained(path.parent)(["refund"])
    path.write_text(json.dumps(json.loads(path.read_text()) | {"layer_norm_eps": 5.0}))
    assert Predictor.from_pretrained(path.parent)(["refund"]) == before


@pytest.mark.parametrize("names", [["red", "green", "blue"], ["login", "billing", "delivery"]])
def test_other_labels_get_a_new_head(cued, router, tokenizer, tmp_path, names):
    model = load(router, id2label=dict(enumerate(names)))
    assert model.config.standardise and not model.classifier.weight.any() and model.config.routing is None
    assert load(cued, id2label=dict(enumerate(names[:2]))).config.num_cues == 0
    rows = [{**row, "labels": (row["labels"] + 1) % 3} for row in tokenised(tokenizer, tickets(48))]
    arguments = BertBlendTrainingArguments(str(tmp_path), num_train_epochs=0, bf16=False)
    trainer = BertBlendTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    assert Predictor.from_pretrained(tmp_path)(["refund invoice"])[0]["label"] == names[1]


@pytest.mark.parametrize("head", [None, "pooler"])
def test_a_head_that_has_learnt_new_labels_is_never_started_again(encoder, router, batch, tmp_path, head):
    folder = tmp_path / "m"
    init(encoder, folder, head=head) if head else shutil.copytree(router, folder)
    config = AutoConfig.from_pretrained(folder, id2label=dict(enumerate("abc")))
    model = load(folder, config=config)
    torch.nn.init.normal_(model.classifier.weight)
    model.save_pretrained(folder)
    again = [load(folder, config=config), load(folder, id2label=config.id2label)]
    config.save_pretrained(folder)
    assert all(found(**batch).logits.equal(model(**batch).logits) for found in [*again, load(folder)])


def test_an_adapter_for_other_labels_needs_them_again(router, batch, tmp_path):
    labels = {"id2label": dict(enumerate("abc"))}
    model = get_peft_model(load(router, **labels), LoraConfig(task_type="SEQ_CLS"))
    torch.nn.init.normal_(model.classifier.weight)
    model.train()(**batch)
    model.eval().save_pretrained(tmp_path)
    reloaded = AutoPeftModelForSequenceClassification.from_pretrained(tmp_path, **labels)
    torch.testing.assert_close(reloaded(**batch).logits, model(**batch).logits)
    with pytest.raises(ValueError, match="same id2label"):
        AutoPeftModelForSequenceClassification.from_pretrained(tmp_path)


@pytest.mark.parametrize("names", [list(TOPICS), ["money", "delivery", "login"], ["LABEL_0", "LABEL_1", "LABEL_2"]])
def test_the_same_labels_keep_their_head(router, batch, names):
    assert load(router, id2label=dict(enumerate(names)))(**batch).logits.equal(load(router)(**batch).logits)


@pytest.mark.parametrize("head", ["blend", slow("blend_cnn")])
def test_it_compiles_as_one_graph(encoder, batch, head):
    model = new_model(encoder, head)
    compiled = torch.compile(model, fullgraph=torch.__version__ >= "2.13", backend="eager")
    torch.testing.assert_close(compiled(**batch).logits, model(**batch).logits, atol=1e-4, rtol=0)
    compiled.train()(**batch, labels=torch.eye(3)[:2]).loss.backward()
    assert model.classifier.weight.grad.any() and model.config.problem_type == "multi_label_classification"


@pytest.mark.parametrize("head", ALL_HEADS)
def test_a_checkpoint_from_init_takes_any_labels(encoder, command, batch, tmp_path, head):
    (tmp_path / "names.txt").write_text("3\n1\n2\n")
    arguments = ["init", encoder, "-o", tmp_path / "m", "--head", head, "--names", tmp_path / "names.txt"]
    assert command(*arguments).status == 0
    model = load(tmp_path / "m")
    assert (model.config.head, model.config.id2label) == (head, {0: "3", 1: "1", 2: "2"})
    torch.testing.assert_close(model.model.encoder.state_dict(), new_model(encoder).model.encoder.state_dict())
    assert all(value.isfinite().all() and value.abs().max() < 10 for value in model.state_dict().values())
    for labels, count in (({"num_labels": 7}, 7), ({"num_labels": 1}, 1), ({"id2label": dict(enumerate("ab"))}, 2)):
        assert load(tmp_path / "m", **labels)(**batch).logits.shape == (2, count)
    assert "--overwrite" in command(*arguments).err and command(*arguments, "--overwrite").status == 0


def test_init_refuses_before_it_writes(encoder, start, command, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "did not write" in command("init", encoder, "-o", tmp_path, "--overwrite").err
    assert "head must be one of" in command("init", encoder, "-o", tmp_path / "m", "--head", "cnn").err
    assert "Cannot load the encoder" in command("init", tmp_path, "-o", tmp_path / "m").err
    assert "itself" in command("init", start, "-o", start, "--overwrite").err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(BertBlendError, match="no classifier"):
        Predictor.from_pretrained(start)


SCRIPT = """
import json, os, sys
sys.modules["hf_bert_blend"] = None
from peft import AutoPeftModelForSequenceClassification, LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

start, rows, folder, adapts = sys.argv[1], json.load(open(sys.argv[2])), sys.argv[3], sys.argv[4] == "lora"
remote = dict(num_labels=3, trust_remote_code=True)
model = AutoModelForSequenceClassification.from_pretrained(start, **remote)
model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS")) if adapts else model
arguments = TrainingArguments(folder, use_cpu=True, gradient_accumulation_steps=2, per_device_train_batch_size=4)
tokenizer = AutoTokenizer.from_pretrained(start, trust_remote_code=True)
trainer = Trainer(model, arguments, train_dataset=rows[60:], processing_class=tokenizer)
trainer.train()
trainer.save_model()
trainer.accelerator.wait_for_everyone()
again = (AutoPeftModelForSequenceClassification if adapts else AutoModelForSequenceClassification)
output = Trainer(again.from_pretrained(folder, **remote), arguments, processing_class=tokenizer).predict(rows[:60])
print("accuracy", arguments.world_size, (output.predictions.argmax(1) == output.label_ids).mean(), flush=True)
trainer.accelerator.wait_for_everyone()
os._exit(0)  # gloo's threads can abort an interpreter that ends in the usual way
"""


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "method"), [(1, "lora"), (2, "whole")])
def test_a_stock_script_learns_from_it_without_the_package(start, tokenizer, tmp_path, processes, method):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "rows.json").write_text(json.dumps(tokenised(tokenizer, tickets(300))))
    run = python if processes == 1 else two_processes
    printed = run(tmp_path / "script.py", start, tmp_path / "rows.json", tmp_path / "m", method)
    count, accuracy = printed.rpartition("accuracy")[2].split()[:2]
    assert int(count) == processes and float(accuracy) > 0.8
