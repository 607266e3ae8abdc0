"""One step on the same rows for each head. Run alone and under torchrun by test_processes.py."""

import sys

import torch
from transformers import AutoTokenizer

from hf_bert_blend import BertBlendTrainer, BertBlendTrainingArguments

from ..tiny import HEADS, new_model, tickets, tokenised

encoder, folder, processes = sys.argv[1], sys.argv[2], int(sys.argv[3])
tokenizer, weights = AutoTokenizer.from_pretrained(encoder), {}
for head in HEADS:
    arguments = BertBlendTrainingArguments(
        folder,
        max_steps=1,
        per_device_train_batch_size=96 // processes,
        optim="sgd",
        learning_rate=0.1,
        warmup_steps=0,
        bf16=False,
        use_cpu=True,
        save_strategy="no",
    )
    assert arguments.world_size == processes and arguments.ddp_find_unused_parameters is False
    # Each process has running statistics of its own rows, so only fixed ones give the very same step.
    model = new_model(encoder, head, classifier_dropout=0.0, standardise=False)
    rows = tokenised(tokenizer, tickets(96))
    trainer = BertBlendTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    weights[head] = {name: value.clone() for name, value in model.state_dict().items()}
    # DDP complains of an unused parameter only at the step after.
    trainer.args.max_steps = 2
    trainer.train()
torch.save(weights, f"{folder}/{processes}-{arguments.process_index}.pt")
