"""Stock fine-tuning, the baseline of every benchmark. It uses nothing of ours."""

import tempfile
import time
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)


def tokenized(tokenizer: Any, columns: dict[str, list[Any]], max_length: int) -> Dataset:
    encoded = tokenizer(columns["text"], columns.get("text_pair"), truncation=True, max_length=max_length)
    return Dataset.from_dict({**encoded, **({"labels": columns["labels"]} if "labels" in columns else {})})


def stock_trainer(
    encoder: str, columns: dict[str, list[Any]], num_labels: int, max_length: int = 128, **arguments: Any
) -> Trainer:
    set_seed(arguments.get("seed", 0))
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    settings = {
        "output_dir": tempfile.gettempdir(),
        "per_device_train_batch_size": 16,
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": not torch.cuda.is_available(),
        **arguments,
    }
    trainer = Trainer(
        model=AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=num_labels),
        args=TrainingArguments(**settings),
        train_dataset=tokenized(tokenizer, columns, max_length),
        processing_class=tokenizer,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def stock_logits(trainer: Any, columns: dict[str, list[Any]], max_length: int = 128) -> np.ndarray:
    rows = tokenized(trainer.processing_class, {k: v for k, v in columns.items() if k != "labels"}, max_length)
    order = np.argsort([len(ids) for ids in rows["input_ids"]], kind="stable")
    # Grouping by length would also shuffle the predictions.
    trainer.args.train_sampling_strategy = "sequential"
    trainer.args.per_device_eval_batch_size = 32
    return trainer.predict(rows.select(order)).predictions[np.argsort(order)]


def fine_tune(
    encoder: str,
    train: dict[str, list[Any]],
    test: dict[str, list[Any]],
    num_labels: int,
    max_length: int = 128,
    **arguments: Any,
) -> tuple[np.ndarray, float]:
    """The test logits and the seconds spent training, with the stock options that make a CPU run fastest."""
    has_bf16 = torch.cuda.is_available() or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    trainer = stock_trainer(
        encoder, train, num_labels, max_length, bf16=has_bf16, train_sampling_strategy="group_by_length", **arguments
    )
    start = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - start
    return stock_logits(trainer, test, max_length), seconds
