"""Our speed beside every peer's, interleaved in one run, as ratios. Use a quiet machine.

    python scripts/benchmarks/speed.py SET_FOLDER --model DIR [--short DIR] [--parts accuracy,predict,train,reach]

SET_FOLDER has train.csv and test.csv. --model is a folder trained on it, and --short one trained with --max-layers.
The peers use the same encoder with the stock head. Its weights do not affect their speed, so it is left untrained.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import accuracy as bench
import numpy as np
import onnxruntime
import torch
from measuring import run_measured
from onnxruntime.quantization import QuantType, quantize_dynamic
from stock import fine_tune, stock_logits, stock_trainer, tokenized
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PrinterCallback, logging, pipeline

import hf_bert_blend as blend
from hf_bert_blend.fast.products import linear
from hf_bert_blend.training.recipe import precision

Job = Callable[[], float]  # returns its seconds


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> Job:
    def job() -> float:
        start = time.perf_counter()
        work(*arguments, **options)
        return time.perf_counter() - start

    return job


def latency(system: Callable[[list[str]], Any], text: str) -> float:
    """Many calls in a row, since the threads of the system before this one keep spinning for a while."""
    return statistics.median(timed(system, [text])() for _ in range(50))


def race(title: str, jobs: dict[str, Job], amount: int, rounds: int) -> dict[str, float]:
    """Each job's median rate, printed beside the first's."""
    seconds = [{name: job() for name, job in jobs.items()} for _ in range(rounds)]
    rates = {name: amount / statistics.median(found[name] for found in seconds) for name in jobs}
    print(f"\n| {title} | Per second | Ratio |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.4g} | {rate / next(iter(rates.values())):.2f} |", flush=True)
    return rates


def matrix_limit(config: Any, texts: list[str], tokenizer: Any, passes: int) -> float:
    """The texts a second if the encoder's fp32 weight products, on real tokens and by the faster library, were all."""
    hidden, inner = config.hidden_size, config.intermediate_size
    values, layer = torch.randn(2048, hidden), torch.nn.Linear(hidden, inner, bias=False).requires_grad_(False)
    products = [timed(torch.mm, values, layer.weight.T.contiguous()), timed(linear, layer, values)]
    flops = 2 * 2048 * hidden * inner / min(product() for product in products for _ in range(20))
    tokens = statistics.mean(map(len, tokenizer(texts)["input_ids"]))
    return flops / (passes * 2 * config.num_hidden_layers * (4 * hidden**2 + 2 * hidden * inner) * tokens)


def stock_onnx_int8(model: Any, tokenizer: Any, folder: Path) -> Callable[[list[str]], Any]:
    """The fastest peer: dynamic int8, texts sorted by length, a stream on each core."""
    names = ["input_ids", "attention_mask"]
    example = tokenizer(["a b c", "a"], padding=True, return_tensors="pt")

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return self.model(ids, mask).logits

    axes = {name: {0: "rows", 1: "tokens"} for name in names}
    inputs = tuple(example[name] for name in names)
    torch.onnx.export(Logits().eval(), inputs, folder / "a.onnx", input_names=names, dynamic_axes=axes, dynamo=False)
    quantize_dynamic(folder / "a.onnx", folder / "b.onnx", weight_type=QuantType.QInt8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "b.onnx", options)

    def predict(texts: list[str]) -> Any:
        ids = sorted(tokenizer(texts)["input_ids"], key=len)
        batches = [tokenizer.pad({"input_ids": ids[i : i + 32]}, return_tensors="np") for i in range(0, len(ids), 32)]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.concatenate(list(pool.map(lambda batch: session.run(None, dict(batch))[0], batches)))

    return predict


def int8_export(source: Path) -> Path:
    folder = source.with_name(f"{source.name}-int8")
    if not folder.exists():
        blend.export(source, folder, int8=True)
    return folder


def prediction(options: Any, encoder: str, test: Any, scratch: Path) -> None:
    texts, tokenizer = test.texts()[: options.texts], AutoTokenizer.from_pretrained(encoder)
    model = AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=len(test.label_names))
    for part in (model, tokenizer):
        part.save_pretrained(scratch / "stock")
    folders = {"fp32": options.model, "int8": int8_export(options.model)}
    folders |= {"fewer layers, int8": int8_export(options.short)} if options.short else {}
    ours = {name: blend.Predictor.from_pretrained(folder) for name, folder in folders.items()}
    systems = {
        "pipeline, batch 32": partial(pipeline("text-classification", str(scratch / "stock")), batch_size=32),
        "stock, ONNX Runtime int8, sorted": stock_onnx_int8(model, tokenizer, scratch),
        **ours,
    }
    for system in systems.values():
        system(texts[:200])
    rates = race("Texts", {name: timed(system, texts) for name, system in systems.items()}, len(texts), options.rounds)
    print(
        f"\nfp32 is at {rates['fp32'] / matrix_limit(model.config, texts, tokenizer, 1):.0%} of the CPU's matrix limit."
    )
    race("One text", {name: partial(latency, system, texts[0]) for name, system in systems.items()}, 1, options.rounds)

    script = f"from transformers import pipeline; pipeline('text-classification', {str(scratch / 'stock')!r})('hello')"
    commands = {"pipeline script": ["-c", script]}
    commands |= {name: ["-m", "hf_bert_blend", "predict", folder, "hello"] for name, folder in folders.items()}
    print("\n| Whole process, one text | Seconds | Peak MB |\n|---|---|---|")
    for name, command in commands.items():
        print("| {} | {:.2f} | {:.0f} |".format(name, *min(run_measured(sys.executable, *command) for _ in range(2))))


def accuracy(options: Any, test: Any) -> None:
    test = test.select(range(min(len(test), options.scored)))
    for source in filter(None, (options.model, options.short)):
        for folder in (source, int8_export(source)):
            predictor = blend.Predictor.from_pretrained(folder)
            predicted = predictor.answers(predictor.logits(test.texts())).predicted
            print(folder.name, predictor.task.metrics(predicted, test.targets(predictor.labels)), flush=True)


def our_trainer(encoder: str, columns: dict[str, list[Any]], labels: int, **settings: Any) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    trainer = blend.BertBlendTrainer(
        blend.BertBlendForSequenceClassification.from_encoder_pretrained(encoder, num_labels=labels),
        blend.BertBlendTrainingArguments(tempfile.gettempdir(), save_strategy="no", disable_tqdm=True, **settings),
        train_dataset=tokenized(tokenizer, columns, 128),
        processing_class=tokenizer,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def reach(folder: Path) -> None:
    """The first run of the accuracy benchmark: tuned stock, then ever longer runs of ours until one scores as well."""
    encoder, block, _ = bench.SETS[folder.name]
    everything, test = bench.read(folder / "train.csv"), bench.read(folder / "test.csv")[:1000]
    rate, stock_epochs = bench.tuned(folder.name, everything, bench.Results(bench.RESULTS))
    names, labels, truth = bench.as_ids(everything[:block], test)
    columns, test_columns = (
        {"text": bench.texts(everything[:block]), "labels": labels.tolist()},
        {"text": bench.texts(test)},
    )
    settings = {"learning_rate": rate, "num_train_epochs": stock_epochs, "seed": 0}
    logits, stock_seconds = fine_tune(encoder, columns, test_columns, len(names), **settings)
    goal = bench.TASK.metrics(logits.argmax(1), truth)["macro_f1"]
    print(f"Stock: macro-F1 {goal:.3f} in {stock_seconds:.0f} s.", flush=True)
    for epochs in (0, 1, 2, 4):
        trainer = our_trainer(encoder, columns, len(names), num_train_epochs=epochs, seed=0)
        seconds = timed(trainer.train)()
        score = bench.TASK.metrics(stock_logits(trainer, test_columns).argmax(1), truth)["macro_f1"]
        print(f"Ours, {epochs} epochs: {score:.3f} in {seconds:.0f} s, {seconds / stock_seconds:.2f} of stock's time.")
        if score >= goal:
            break


def training(options: Any, encoder: str, rows: Any) -> None:
    rows, tokenizer = rows.select(range(16 * options.steps)), AutoTokenizer.from_pretrained(encoder)
    columns = {"text": rows.texts(), "labels": rows.targets(rows.label_names).tolist()}
    labels, mixed = len(rows.label_names), precision(use_cpu=False) == "bf16"

    def stock(**settings: Any) -> float:
        return stock_trainer(encoder, columns, labels, num_train_epochs=1, **settings).train().metrics["train_runtime"]

    def ours(**settings: Any) -> float:
        trainer = our_trainer(encoder, columns, labels, num_train_epochs=1, warm_start=False, **settings)
        return trainer.train().metrics["train_runtime"]

    grouped = {"train_sampling_strategy": "group_by_length"}
    jobs = {"stock": stock, "stock, grouped": partial(stock, **grouped), "ours, fp32": partial(ours, bf16=False)}
    if mixed:
        jobs |= {"stock, grouped, bf16": partial(stock, bf16=True, **grouped), "ours, bf16 (default)": ours}
    rates = race("Training rows", jobs, len(rows), min(options.rounds, 2))
    limit = matrix_limit(blend.BertBlendConfig.from_pretrained(options.model).text_config, rows.texts(), tokenizer, 3)
    print(
        "\n" + "; ".join(f"{n}: {r / limit:.0%}" for n, r in rates.items() if "ours" in n), "of the fp32 matrix limit."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--short", type=Path)
    parser.add_argument("--parts", default="accuracy,predict,train,reach")
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--scored", type=int, default=3080)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    encoder = blend.BertBlendConfig.from_pretrained(options.model).encoder_name
    rows, test = (blend.read_dataset(options.data / f"{split}.csv") for split in ("train", "test"))
    if "accuracy" in options.parts:
        accuracy(options, test)
    if "predict" in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            prediction(options, encoder, test, Path(scratch))
    if "train" in options.parts:
        training(options, encoder, rows)
    if "reach" in options.parts:
        reach(options.data)


if __name__ == "__main__":
    main()
