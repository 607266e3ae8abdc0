"""Our speed beside the fastest peer's, interleaved in one run, as ratios. Use a quiet machine.

    python scripts/benchmarks/speed.py SET_FOLDER MODEL [--parts accuracy,predict,start,train]

SET_FOLDER has train.csv and test.csv, and MODEL is a folder trained on it. Its exports are kept beside it.
The peers use the same encoder with the stock head. Its weights do not affect their speed, so it is left untrained.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import race, run_measured, timed
from stock import stock_trainer, tokenized
from stock_int8 import at_its_best, write_stock_int8
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PrinterCallback, logging, pipeline

import hf_bert_blend as blend
from hf_bert_blend.devices import mixed_precision
from hf_bert_blend.evaluation.calibration import calibration_error
from hf_bert_blend.modeling.matmuls import linear


def latency(system: Callable[[list[str]], Any], text: str) -> float:
    """Many calls in a row, since the threads of the system before this one keep spinning for a while."""
    return statistics.median(timed(system, [text])() for _ in range(15))


def matrix_limit(config: Any, tokens: float) -> float:
    """The texts a second if the encoder's fp32 weight products, by torch's faster library, were all the work."""
    hidden, inner = config.hidden_size, config.intermediate_size
    values, layer = torch.randn(2048, hidden), torch.nn.Linear(hidden, inner, bias=False).requires_grad_(False)
    products = [timed(torch.mm, values, layer.weight.T.contiguous()), timed(linear, layer, values)]
    flops = 2 * 2048 * hidden * inner / min(product() for product in products for _ in range(20))
    return flops / (2 * config.num_hidden_layers * (4 * hidden**2 + 2 * hidden * inner) * tokens)


def our_forms(model: Path) -> dict[str, Path]:
    folders = {form: model.with_name(f"{model.name}-{form}") for form in ("int8", "fastest")}
    for form, folder in folders.items():
        if not folder.exists():
            blend.export(model, folder, **{form: True})
    return {"fp32": model, **folders}


def stock_forms(model: Path, config: Any) -> Path:
    if not (folder := model.with_name(f"{model.name}-peer")).exists():
        tokenizer = AutoTokenizer.from_pretrained(config.encoder_name)
        stock = AutoModelForSequenceClassification.from_pretrained(config.encoder_name, num_labels=config.num_labels)
        for part in (stock, tokenizer):
            part.save_pretrained(folder)
        write_stock_int8(stock, tokenizer, config.max_seq_length, folder)
    return folder


def prediction(folders: dict[str, Path], stock: Path, config: Any, texts: list[str], rounds: int) -> None:
    peer = at_its_best(stock, texts[: len(texts) // 2])
    print(f"The peer is fastest with {peer.streams} stream(s) and batches of {peer.rows}.")
    ours = {name: blend.Predictor.from_pretrained(folder) for name, folder in folders.items()}
    classify = partial(pipeline("text-classification", str(stock)), truncation=True, max_length=config.max_seq_length)
    systems = {
        "stock, ONNX Runtime int8": peer,
        "stock pipeline, sorted": lambda texts: classify(sorted(texts, key=len), batch_size=peer.rows),
        **ours,
    }
    for system in systems.values():
        system(texts[: len(texts) // 8])
    rates = race("Texts", {name: timed(system, texts) for name, system in systems.items()}, len(texts), rounds)
    tokens = statistics.mean(min(len(row), config.max_seq_length) for row in ours["fp32"].encoder.encode(texts))
    share = rates["fp32"] / matrix_limit(config.text_config, tokens)
    print(f"\nfp32, and so the frozen pass, is at {share:.0%} of the matrix limit.")
    race("One text", {name: partial(latency, system, texts[0]) for name, system in systems.items()}, 1, 1)

    programs = {"peer": f"from stock_int8 import StockInt8 as S; S({str(stock)!r}, {peer.streams}, {peer.rows})"}
    programs |= {
        n: f"import hf_bert_blend as b; b.Predictor.from_pretrained({str(folders[n])!r})" for n in ("int8", "fastest")
    }
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "texts.json")).write_text(json.dumps(texts))
        opening = (
            f"import json, sys; sys.path.append({str(Path(__file__).parent)!r}); texts = json.load(open({str(path)!r}))"
        )
        for name, program in programs.items():
            print(f"Peak MB, {name}: {run_measured(sys.executable, '-c', f'{opening}; {program}(texts)')[1]:.0f}")


def start(folders: dict[str, Path], stock: Path) -> None:
    script = f"from transformers import pipeline; pipeline('text-classification', {str(stock)!r})('hello')"
    commands = {"pipeline script": ["-c", script]}
    commands |= {name: ["-m", "hf_bert_blend", "predict", folder, "hello"] for name, folder in folders.items()}
    print("\n| Whole process, one text | Seconds | Peak MB |\n|---|---|---|")
    for name, command in commands.items():
        print("| {} | {:.2f} | {:.0f} |".format(name, *min(run_measured(sys.executable, *command) for _ in range(2))))


def accuracy(folders: dict[str, Path], test: Any) -> None:
    print("| Form | Macro-F1 | Calibration error | Routed | Right among them | Novel |\n|---|---|---|---|---|---|")
    for name, folder in folders.items():
        predictor = blend.Predictor.from_pretrained(folder)
        rows, targets = predictor(test.texts()), test.targets(predictor.labels)
        predicted = np.array([predictor.labels.index(row["label"]) for row in rows])
        scores, decisions, novel = (np.array([row[key] for row in rows]) for key in ("score", "decision", "novel"))
        right, routed = predicted == targets, decisions == "auto"
        figures = [predictor.task.metrics(predicted, targets)["macro_f1"], calibration_error(scores, right)]
        figures += [routed.mean(), right[routed].mean(), novel.mean()]
        print(f"| {name} | " + " | ".join(f"{figure:.3f}" for figure in figures) + " |", flush=True)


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


def training(encoder: str, rows: Any) -> None:
    columns = {"text": rows.texts(), "labels": rows.targets(rows.label_names).tolist()}
    labels, mixed = len(rows.label_names), mixed_precision(use_cpu=False) == "bf16"

    def stock(**settings: Any) -> float:
        return stock_trainer(encoder, columns, labels, num_train_epochs=1, **settings).train().metrics["train_runtime"]

    def ours(**settings: Any) -> float:
        trainer = our_trainer(encoder, columns, labels, num_train_epochs=1, warm_start=False, **settings)
        return trainer.train().metrics["train_runtime"]

    grouped = {"train_sampling_strategy": "group_by_length"}
    jobs = {"stock": stock, "stock, grouped": partial(stock, **grouped), "ours, fp32": partial(ours, bf16=False)}
    if mixed:
        jobs |= {"stock, grouped, bf16": partial(stock, bf16=True, **grouped), "ours, bf16 (default)": ours}
    race("Training rows", jobs, len(rows), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--parts", default="accuracy,predict,start,train")
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--scored", type=int, default=3080)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    config = blend.BertBlendConfig.from_pretrained(options.model)
    rows, test = (blend.read_dataset(options.data / f"{split}.csv") for split in ("train", "test"))
    folders, stock = our_forms(options.model), stock_forms(options.model, config)
    if "accuracy" in options.parts:
        accuracy(folders, test.select(range(min(len(test), options.scored))))
    if "predict" in options.parts:
        prediction(folders, stock, config, test.texts()[: options.texts], options.rounds)
    if "start" in options.parts:
        start(folders, stock)
    if "train" in options.parts:
        training(config.encoder_name, rows.select(range(16 * options.steps)))


if __name__ == "__main__":
    main()
