"""The trainer beside peft, a hyperparameter search and the stock classes."""

import re
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForSequenceClassification, IA3Config, LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

import hf_bert_blend
from hf_bert_blend import BertBlendError, BertBlendTrainer, BertBlendTrainingArguments, Predictor

from ..tiny import ENCODERS, new_model, save_encoder, zeroed_model


@pytest.mark.parametrize("head", ["blend", "blend_cnn", "pooler"])
def test_lora_trains_saves_reloads_and_merges(encoder, tokenizer, trainer_for, unseen, tmp_path, head):
    model = get_peft_model(new_model(encoder, head), LoraConfig(task_type="SEQ_CLS"))
    trainer = trainer_for(model, learning_rate=1e-2, num_train_epochs=2, save_strategy="epoch")
    trainer.train()
    trainer.save_model(tmp_path / "adapter")
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)
    assert head != "blend" or trainer.evaluate(unseen)["eval_accuracy"] > 0.8

    batch = tokenizer(["refund", "why is my parcel late"], padding=True, return_tensors="pt")
    expected, reloaded = (
        model.eval()(**batch).logits,
        AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "adapter"),
    )
    torch.testing.assert_close(reloaded(**batch).logits, expected)
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    tokenizer.save_pretrained(tmp_path / "merged")
    merged = Predictor.from_pretrained(tmp_path / "merged").logits(["refund", "why is my parcel late"])
    torch.testing.assert_close(torch.tensor(merged), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize(("config", "part"), [(LoraConfig, "lora_B"), (IA3Config, "ia3_l")])
def test_an_adapters_default_config_finds_every_encoders_attention(kind, config, part, tmp_path):
    model = get_peft_model(new_model(save_encoder(tmp_path, kind, layers=2)), config(task_type="SEQ_CLS"))
    model(input_ids=torch.tensor([[2, 7, 8, 3]]), labels=torch.tensor([1])).loss.backward()
    assert any(part in name and weight.grad.any() for name, weight in model.named_parameters())


@pytest.mark.parametrize("searched", [{"learning_rate": [1e-3, 2e-5]}, {"num_train_epochs": [1, 2]}])
def test_each_trial_of_a_search_runs_with_its_own_values(encoder, tokenizer, unseen, tmp_path, searched):
    ((name, values),), used = searched.items(), []

    class Record(TrainerCallback):
        def on_train_begin(self, args, state, control, optimizer, **_):
            used.append(
                {"learning_rate": optimizer.param_groups[0]["initial_lr"], "num_train_epochs": state.max_steps / 4}
            )

    arguments = BertBlendTrainingArguments(str(tmp_path), save_strategy="no", bf16=False)
    options = {"processing_class": tokenizer, "model_init": lambda: new_model(encoder), "callbacks": [Record]}
    trainer = BertBlendTrainer(None, arguments, None, unseen, unseen, **options)
    trainer.hyperparameter_search(lambda trial: {name: values[trial.number]}, n_trials=2, backend="optuna")
    assert used == [{"learning_rate": 5e-4, "num_train_epochs": 4, name: value} for value in values]


def test_a_stock_classifier_is_refused_with_the_fix(encoder, trainer_for):
    with pytest.raises(BertBlendError, match="from_encoder_pretrained"):
        trainer_for(AutoModelForSequenceClassification.from_pretrained(encoder))


def test_a_run_with_an_adapter_resumes_exactly(encoder, trainer_for, tmp_path):
    states = []
    for checkpoint in (None, tmp_path / "checkpoint-2"):
        model = get_peft_model(zeroed_model(encoder), LoraConfig(task_type="SEQ_CLS"))
        trainer_for(model, max_steps=4, save_strategy="steps", save_steps=2).train(checkpoint)
        states.append(model.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


@pytest.mark.parametrize("settings", [{"warm_start": True, "max_steps": 2}, {"num_train_epochs": 0}])
def test_an_adapter_can_follow_a_warm_start(encoder, trainer_for, unseen, tmp_path, settings):
    trainer = trainer_for(get_peft_model(zeroed_model(encoder), LoraConfig(task_type="SEQ_CLS")), **settings)
    trainer.train()
    trainer.save_model(tmp_path / "adapter")
    reloaded = trainer_for(AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "adapter"))
    assert reloaded.predict(unseen).predictions == pytest.approx(trainer.predict(unseen).predictions, abs=1e-5)
    assert trainer.warm_start_summary and reloaded.evaluate(unseen)["eval_accuracy"] > 0.8


def test_several_gpus_and_no_launcher_means_one_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", 4)
    arguments = BertBlendTrainingArguments(str(tmp_path))
    assert (arguments.n_gpu, arguments.train_batch_size) == (1, 16)


def test_no_private_method_of_trainer_is_used():
    private = {name for name in vars(Trainer) if re.match("_[a-z]", name)}
    source = "".join(path.read_text() for path in Path(hf_bert_blend.__file__).parent.rglob("*.py"))
    assert "_inner_training_loop" in private and private.isdisjoint(re.findall(r"(?:def |\.)(_\w+)", source))
