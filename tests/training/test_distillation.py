import pytest
import torch

from hf_bert_blend import BertBlendForSequenceClassification, BertBlendTrainingArguments
from hf_bert_blend.auto.distillation import DistillationTrainer, _with_swapped_tokens
from hf_bert_blend.training.objectives import OBJECTIVES

from ..tiny import new_model, tickets, tokenised


def test_a_student_follows_its_teacher_against_labels_that_say_nothing(router, tokenizer, unseen, tmp_path):
    teacher = BertBlendForSequenceClassification.from_pretrained(router)
    rows = [{**row, "labels": index // 3 % 3} for index, row in enumerate(tokenised(tokenizer, tickets(96)))]
    arguments = BertBlendTrainingArguments(
        str(tmp_path), num_train_epochs=12, learning_rate=3e-3, bf16=False, save_strategy="no"
    )
    options = {"args": arguments, "train_dataset": rows, "processing_class": tokenizer}
    trainer = DistillationTrainer(teacher, model=teacher.with_lowest_layers(1), **options)
    trainer.train()
    assert trainer.evaluate(unseen)["eval_accuracy"] > 0.75


def test_swapping_spares_the_marks_and_the_padding(tokenizer):
    torch.manual_seed(0)
    batch = dict(tokenizer([row["text"] for row in tickets(200)], padding=True, return_tensors="pt"))
    changed, is_word = _with_swapped_tokens(batch)["input_ids"] != batch["input_ids"], batch["input_ids"] > 4
    assert not changed[~is_word].any() and 0.1 < changed[is_word].float().mean() < 0.2


@pytest.mark.parametrize("problem_type", OBJECTIVES)
def test_the_loss_is_at_its_best_at_the_teachers_logits(encoder, problem_type):
    taught, config = torch.tensor([[2.0, -1, 0.5]]), new_model(encoder).config
    for logits, is_best in ((taught.clone(), True), (taught.flip(1), False)):
        OBJECTIVES[problem_type].distillation_loss(config, logits.requires_grad_(), taught).backward()
        assert (logits.grad.abs().max() < 1e-6) == is_best
