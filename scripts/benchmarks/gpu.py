"""Training and prediction on a CUDA GPU, in bf16, beside stock transformers in the same run.

    python scripts/benchmarks/gpu.py SET_FOLDER [--encoder NAME]

SET_FOLDER has train.csv. Its first rows train a model, and the others score it on the GPU and on the CPU.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import race, timed
from speed import our_trainer
from stock import stock_trainer
from transformers import logging, pipeline

import hf_bert_blend as blend


def training(encoder: str, rows: Any) -> Any:
    """It gives back a stock trainer, for its model."""
    columns = {"text": rows.texts(), "labels": rows.targets(rows.label_names).tolist()}
    settings = {"num_train_epochs": 2, "bf16": True, "train_sampling_strategy": "group_by_length"}
    stock = partial(stock_trainer, encoder, columns, len(rows.label_names), **settings)
    ours = partial(our_trainer, encoder, columns, len(rows.label_names), warm_start=False, **settings)
    jobs = {"stock Trainer, grouped": lambda: timed(stock().train)(), "BertBlendTrainer": lambda: timed(ours().train)()}
    race("Training rows", jobs, 2 * len(rows), 3)
    return stock()


def prediction(predictor: blend.Predictor, stock: Any, texts: list[str]) -> None:
    classify = pipeline("text-classification", stock.model.to(torch.bfloat16), tokenizer=stock.processing_class)
    systems = {
        f"stock pipeline, sorted, batches of {size}": lambda texts, size=size: classify(
            sorted(texts, key=len), batch_size=size, truncation=True, max_length=128
        )
        for size in (256, 1024)
    }
    systems["Predictor"] = predictor
    for system in systems.values():
        system(texts)
    race("Texts", {name: timed(system, texts) for name, system in systems.items()}, len(texts), 3)


def agreement(folder: Path, rows: Any) -> None:
    on_gpu, on_cpu = (blend.Predictor.from_pretrained(folder, device=name)(rows.texts()) for name in ("cuda", "cpu"))
    for name, found in (("GPU", on_gpu), ("CPU", on_cpu)):
        print(
            f"Accuracy on the {name}: {np.mean([a['label'] == b for a, b in zip(found, rows.labels, strict=True)]):.4f}"
        )
    for key in ("label", "decision"):
        print(f"The same {key}: {np.mean([a[key] == b[key] for a, b in zip(on_gpu, on_cpu, strict=True)]):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, default=1000)
    given = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {given.encoder}")
    every = blend.read_dataset(given.data / "train.csv")
    rows = every.select(range(given.rows))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        began = time.perf_counter()
        results = blend.train(rows, folder, encoder=given.encoder, epochs=4, max_length=128, verbose=False)
        print(f"`train` took {time.perf_counter() - began:.1f} s, in {results['settings']['precision']}.")
        agreement(folder, every.select(range(given.rows, min(len(every), given.rows + 2000))))
        prediction(blend.Predictor.from_pretrained(folder), training(given.encoder, rows), every.texts())


if __name__ == "__main__":
    main()
