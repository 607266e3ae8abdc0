import pytest

from hf_bert_blend import BertBlendTrainer, BertBlendTrainingArguments

from ..tiny import tickets, tokenised


@pytest.fixture
def trainer_for(tokenizer, tmp_path):
    def make(model, rows=None, kind=BertBlendTrainer, arguments=BertBlendTrainingArguments, **settings):
        defaults = {"output_dir": str(tmp_path), "save_strategy": "no", "bf16": False, "use_cpu": True}
        rows = tokenised(tokenizer, tickets(48)) if rows is None else rows
        return kind(model, arguments(**defaults | settings), train_dataset=rows, processing_class=tokenizer)

    return make


@pytest.fixture(scope="module")
def unseen(tokenizer):
    return tokenised(tokenizer, tickets(60, seed=9))
