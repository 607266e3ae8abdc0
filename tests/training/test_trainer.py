from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import torch
from datasets import Dataset, load_from_disk
from transformers import AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from hf_bert_blend import BertBlendError, BertBlendTrainer
from hf_bert_blend.training.checkpoints import remove_partial_checkpoints

from .. import seams
from ..tiny import HEADS, VOCABULARY, new_model, tickets, tokenised


def test_the_warm_start_alone_is_a_good_model_and_leaves_the_encoder(encoder, trainer_for, unseen):
    trainer = trainer_for(new_model(encoder), num_train_epochs=0)
    trainer.train()
    assert trainer.evaluate(unseen)["eval_accuracy"] > 0.8
    torch.testing.assert_close(trainer.model.model.encoder.state_dict(), new_model(encoder).model.encoder.state_dict())
    assert sum(trainer.warm_start_summary["layer_weights"]) == pytest.approx(1)


@pytest.mark.parametrize(("count", "labels", "scale"), [(96, 3, 0.3), (96, 24, 0.6), (4000, 24, 0.3)])
def test_fine_tuning_starts_from_smaller_logits_less_so_with_many_labels(
    encoder, tokenizer, trainer_for, monkeypatch, count, labels, scale
):
    # As with a large encoder, whose warm start reads only a few of many rows.
    seams.change(monkeypatch, "rows of a warm start", 200)
    rows = [{**row, "labels": i % labels} for i, row in enumerate(tokenised(tokenizer, tickets(count)))]
    weights = []
    for settings in ({"num_train_epochs": 0}, {"max_steps": 1, "learning_rate": 0.0}):
        model = new_model(encoder, num_labels=labels)
        trainer_for(model, rows, **settings).train()
        weights.append(model.classifier.weight)
    assert weights[0].any()
    torch.testing.assert_close(weights[1], scale * weights[0])


def test_last_layer_only(encoder, trainer_for):
    trainer = trainer_for(new_model(encoder), num_train_epochs=0, last_layer_only=True)
    trainer.train()
    assert trainer.model.model.head.gain.flatten(0, 1).any(1).tolist() == [False] * 5 + [True]


def test_a_trained_head_is_not_started_again(router, trainer_for):
    trainer = trainer_for(AutoModelForSequenceClassification.from_pretrained(router), max_steps=1)
    trainer.train()
    trainer.train()
    assert trainer.warm_start_summary is None and trainer.state.global_step == 1


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", [Trainer, BertBlendTrainer])
def test_both_trainers_teach_every_head(encoder, trainer_for, unseen, head, kind):
    model = new_model(encoder, head)
    model.has_new_tokens = True  # a tiny encoder's embeddings are all random
    trainer = trainer_for(model, None, kind, TrainingArguments, learning_rate=4e-3, num_train_epochs=12)
    trainer.train()
    output = trainer.predict(unseen)
    assert output.predictions.shape == (60, 3)
    assert (output.predictions.argmax(1) == [row["labels"] for row in unseen]).mean() > 0.6


@pytest.mark.parametrize("kind", [Trainer, BertBlendTrainer])
@pytest.mark.parametrize("weights", [None, [1.0, 5.0, 0.2]])
def test_accumulated_batches_equal_one_large_batch(steady_encoder, tokenizer, trainer_for, kind, weights):
    settings = {"max_steps": 1, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0}
    rows, states = tokenised(tokenizer, tickets(32)), []
    for size in (8, 32):
        # Running statistics see the parts of a batch one after another, so only fixed ones give the very same step.
        model = new_model(steady_encoder, class_weights=weights, standardise=False)
        batches = {"per_device_train_batch_size": size}
        trainer_for(
            model, rows, kind, TrainingArguments, **settings, **batches, gradient_accumulation_steps=32 // size
        ).train()
        states.append(model.state_dict())
    torch.testing.assert_close(*states)
    key = "model.encoder.encoder.layer.0.output.dense.weight"
    assert not torch.equal(states[0][key], new_model(steady_encoder).state_dict()[key])


def test_the_vocabulary_stays_as_published_and_the_model_stays_whole(encoder, trainer_for, tmp_path):
    model = new_model(encoder)
    before = model.get_input_embeddings().weight.detach().clone()
    trainer = trainer_for(model, max_steps=3, save_strategy="steps")
    trainer.train()
    table = model.get_input_embeddings()
    assert torch.equal(table.weight, before) and table.weight.requires_grad
    assert all(len(weight) != len(VOCABULARY) for weight in trainer.optimizer.state)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path / "checkpoint-3").state_dict(), model.state_dict())


def test_a_partial_checkpoint_is_passed_over(encoder, trainer_for, tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 4}
    unbroken = trainer_for(new_model(encoder), **settings)
    unbroken.train()
    (tmp_path / "checkpoint-12" / "trainer_state.json").unlink()
    weights = tmp_path / "checkpoint-8" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])

    steps, resumed = [], trainer_for(new_model(encoder), **settings)
    record = type(
        "Record", (TrainerCallback,), {"on_step_end": lambda _, a, state, *c, **k: steps.append(state.global_step)}
    )
    resumed.add_callback(record)
    resumed.train(resume_from_checkpoint=True)
    assert steps == list(range(5, 13))
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("shard", ["global_step4/zero_pp_rank_0_optim_states.pt", "pytorch_model_fsdp_0/__0_0.distcp"])
def test_a_sharded_checkpoint_is_neither_passed_over_nor_removed(encoder, trainer_for, tmp_path, shard):
    path = tmp_path / "checkpoint-4" / shard
    path.parent.mkdir(parents=True)
    path.write_bytes(b"shard")
    (tmp_path / "checkpoint-4" / "trainer_state.json").write_text("{}")
    remove_partial_checkpoints(tmp_path, 1)
    with pytest.raises(BertBlendError, match="FSDP or DeepSpeed"):
        trainer_for(new_model(encoder)).train(resume_from_checkpoint=True)
    assert path.exists()


def test_zero_3_is_refused_where_weights_would_be_copied_in_parts(encoder, trainer_for):
    model = new_model(encoder)
    with patch("transformers.integrations.deepspeed._hf_deepspeed_config_weak_ref", Mock()):
        for attempt in (lambda: new_model(encoder), lambda: BertBlendTrainer(model)):
            with pytest.raises(BertBlendError, match="ZeRO-3.*bert-blend init"):
                attempt()


def test_nan_stops_training(encoder, trainer_for):
    with pytest.raises(BertBlendError, match="NaN.*learning rate"):
        trainer_for(new_model(encoder), learning_rate=1e30).train()


def test_a_nan_between_two_checks_is_never_saved(encoder, trainer_for):
    trainer = trainer_for(new_model(encoder), learning_rate=1e30, warmup_steps=0, save_strategy="steps", save_steps=3)
    with pytest.raises(BertBlendError, match="NaN"):
        trainer.train()
    assert not list(Path(trainer.args.output_dir).glob("*/*.safetensors"))


def test_the_loss_is_not_looked_at_in_every_step(encoder, trainer_for, monkeypatch):
    trainer, looks = trainer_for(new_model(encoder), max_steps=40, logging_strategy="no"), []
    for name in ("isfinite", "isnan"):
        for owner in (torch, torch.Tensor):
            look = getattr(owner, name)
            monkeypatch.setattr(owner, name, lambda value, look=look: looks.append(value.dim()) or look(value))
    assert trainer.train().global_step == 40
    assert 0 < looks.count(0) <= 3


def test_balanced_class_weights(encoder, tokenizer, trainer_for):
    rows = [row for index, row in enumerate(tickets(48)) if row["label"] == "billing" or index < 12]
    trainer = trainer_for(new_model(encoder), tokenised(tokenizer, rows), class_weights="balanced", max_steps=1)
    trainer.train()
    assert trainer.model.config.class_weights == pytest.approx([0.5, 2, 2])


@pytest.mark.parametrize("streaming", [False, True])
def test_arrow_on_disk_and_streams_train_with_a_bounded_warm_start(
    encoder, tokenizer, trainer_for, unseen, tmp_path, monkeypatch, streaming
):
    seams.change(monkeypatch, "rows of a warm start", 100)
    Dataset.from_list([{**row, "note": "unused"} for row in tokenised(tokenizer, tickets(400))]).save_to_disk(
        tmp_path / "d"
    )
    rows = load_from_disk(str(tmp_path / "d"))
    trainer = trainer_for(new_model(encoder), rows.to_iterable_dataset() if streaming else rows, max_steps=5)
    trainer.train()
    assert 90 <= trainer.warm_start_summary["rows"] <= 100
    assert trainer.evaluate(unseen)["eval_accuracy"] > 0.8


def test_predictions_keep_their_order(encoder, trainer_for, unseen):
    model = new_model(encoder)
    logits = trainer_for(model).predict(unseen).predictions
    torch.testing.assert_close(torch.tensor(logits[7]), model(torch.tensor([unseen[7]["input_ids"]])).logits[0])
