"""The article's experiment: its two heads on a few sentences, a test sentence's label, and the two loss curves.

python scripts/article.py [FILE] [--sentence TEXT] [--settings article|ours]
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from transformers import AutoTokenizer, PrinterCallback, Trainer, TrainingArguments, logging, set_seed

from hf_bert_blend import BertBlendForSequenceClassification, BertBlendTrainer, BertBlendTrainingArguments, read_dataset


def trainer_for(settings: str, epochs: int | None, folder: Path, **parts: Any) -> Trainer:
    shared = {"output_dir": str(folder), "save_strategy": "no", "logging_strategy": "epoch", "disable_tqdm": True}
    if settings == "ours":
        return BertBlendTrainer(args=BertBlendTrainingArguments(num_train_epochs=epochs, **shared), **parts)
    arguments = TrainingArguments(
        per_device_train_batch_size=2,
        num_train_epochs=epochs or 100,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        use_cpu=not torch.cuda.is_available(),
        **shared,
    )
    optimizer = torch.optim.Adam(parts["model"].parameters(), lr=1e-3, weight_decay=1e-2, fused=True)
    # This decay drives the weights into the subnormal range, where a CPU is many times slower.
    torch.set_flush_denormal(True)
    return Trainer(args=arguments, optimizers=(optimizer, None), **parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=Path(__file__).parent / "samples" / "sentences_zh.csv")
    parser.add_argument("--sentence", default="我不喜欢打篮球")
    parser.add_argument("--settings", choices=["article", "ours"], default="ours")
    parser.add_argument("--encoder", default="google-bert/bert-base-chinese")
    parser.add_argument("--heads", default="pooler,article_cnn")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--output", type=Path, default=Path("runs/article"))
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    rows, tokenizer = read_dataset(options.file), AutoTokenizer.from_pretrained(options.encoder)
    cut = {"truncation": True, "max_length": 8} if options.settings == "article" else {}
    encoded = [{**tokenizer(row["text"], **cut), "labels": rows.label_names.index(row["label"])} for row in rows]
    sentence = tokenizer(options.sentence, return_tensors="pt", **cut)
    figure = Figure(layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Epoch", "ylabel": "Loss"})
    for head in options.heads.split(","):
        set_seed(0)
        model = BertBlendForSequenceClassification.from_encoder_pretrained(
            options.encoder, head=head, id2label=dict(enumerate(rows.label_names))
        )
        parts = {"model": model, "train_dataset": encoded, "processing_class": tokenizer}
        trainer = trainer_for(options.settings, options.epochs, options.output, **parts)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        axes.plot(range(1, len(losses) + 1), losses, label=head)
        score, label = model.eval()(**sentence.to(model.device)).logits[0].detach().softmax(0).max(0)
        print(f"{head}: {options.sentence} -> {rows.label_names[label]} ({score:.2f}), last loss {losses[-1]:.3f}")
    axes.legend()
    figure.savefig(options.output / f"loss_{options.settings}.png")
    print(f"Loss curves: {options.output / f'loss_{options.settings}.png'}")


if __name__ == "__main__":
    main()
