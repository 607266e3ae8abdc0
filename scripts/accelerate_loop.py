"""A plain Accelerate loop. It needs nothing for our head.

accelerate launch scripts/accelerate_loop.py train.csv test.csv --output_dir router
"""

import argparse
import json

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorWithPadding, get_linear_schedule_with_warmup, set_seed

from hf_bert_blend import BertBlendForSequenceClassification, BertBlendMetric, read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_file")
    parser.add_argument("test_file")
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--model_name_or_path", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--num_train_epochs", type=int, default=4)
    parser.add_argument("--learning_rate", type=float, default=1e-4)
    parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
    options = parser.parse_args()

    accelerator = Accelerator(
        cpu=not torch.accelerator.is_available(), gradient_accumulation_steps=options.gradient_accumulation_steps
    )
    set_seed(0)
    train_rows, test_rows = read_dataset(options.train_file), read_dataset(options.test_file)
    names = sorted({*train_rows.label_names, *test_rows.label_names})
    tokenizer = AutoTokenizer.from_pretrained(options.model_name_or_path)
    model = BertBlendForSequenceClassification.from_encoder_pretrained(
        options.model_name_or_path, id2label=dict(enumerate(names))
    )
    train_batches, test_batches = (
        accelerator.prepare(
            DataLoader(
                [{**tokenizer(row["text"]), "labels": names.index(row["label"])} for row in rows],
                batch_size=16,
                shuffle=rows is train_rows,
                collate_fn=DataCollatorWithPadding(tokenizer),
            )
        )
        for rows in (train_rows, test_rows)
    )

    model.to(accelerator.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=True)
    # A prepared schedule moves once for each process at each step.
    steps = options.num_train_epochs * len(train_batches) * accelerator.num_processes
    steps = -(-steps // options.gradient_accumulation_steps)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)

    model.train()
    for _ in range(options.num_train_epochs):
        for batch in train_batches:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()

    model.eval()
    metric = BertBlendMetric()
    for batch in test_batches:
        with torch.no_grad():
            predicted = model(**batch).logits.argmax(-1)
        predicted, truth = accelerator.gather_for_metrics((predicted, batch["labels"]))
        metric.add_batch(predictions=predicted, references=truth)
    # Torch can deadlock on freeing a distributed wrapper that has outlived its process group.
    model = accelerator.unwrap_model(model)
    accelerator.free_memory()
    if accelerator.is_main_process:
        print(json.dumps({**metric.compute(), "processes": accelerator.num_processes}))
        model.save_pretrained(options.output_dir)
        tokenizer.save_pretrained(options.output_dir)
    accelerator.end_training()


if __name__ == "__main__":
    main()
