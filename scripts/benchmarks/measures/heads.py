"""Heads under the stock `Trainer`, in a process that cannot import our package."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from .ours import Predict
from .peers import STOCK_GRIDS, Setting, recipe, tuned
from .quality import Figures, score
from .rows import Draw, Trial, labels, published_draw, texts

Train = Callable[[Trial, Draw], tuple[Any, Predict]]

# For English, and for Chinese.
ENCODERS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    "bert": ("google-bert/bert-base-uncased", "google-bert/bert-base-chinese"),
}
SETTINGS: dict[str, Setting] = {"defaults": {}, "2e-5": {"learning_rate": 2e-5, "per_device_train_batch_size": 16}}
# The point of its grid that the stock head chose on MiniLM. Our heads get it in a `tuned` cell.
STOCK_CHOICES = {
    "trec": (2e-4, 5),
    "banking77": (2e-4, 20),
    "tweeteval_emotion": (1e-4, 8),
    "sst2": (1e-4, 3),
    "thucnews": (5e-5, 4),
    "goemotions": (2e-4, 40),
    "stsb": (5e-5, 6),
}
STEPS = {"minilm": 60, "bert": 20}  # that are timed


def _encoder(trial: Trial) -> str:
    return ENCODERS[trial.conditions[0]][trial.data_set.language == "Chinese"]


def _grid(trial: Trial) -> list[Setting]:
    points = STOCK_GRIDS[trial.data_set.name]
    if trial.conditions[0] == "bert":  # a wider encoder wants a lower rate
        points = [(rate, points[0][1]) for rate in (4e-5, 1e-4)]
    return [recipe(*point) for point in points]


def stock_head(trial: Trial, draw: Draw) -> tuple[Any, Predict]:
    setting = trial.conditions[1]
    return tuned(trial, draw, _encoder(trial), _grid(trial) if setting == "tuned" else [SETTINGS[setting]])


def checkpoint(trial: Trial) -> str:
    folder, head = str(trial.scratch / "checkpoint"), trial.parameters.get("head", "blend")
    subprocess.run(
        [sys.executable, "-m", "hf_bert_blend", "init", _encoder(trial), "-o", folder, "--head", head], check=True
    )
    sys.modules["hf_bert_blend"] = None  # which makes importing it an error
    return folder


def our_head(trial: Trial, draw: Draw) -> tuple[Any, Predict]:
    name = trial.conditions[1]
    setting = recipe(*STOCK_CHOICES[trial.data_set.name]) if name == "tuned" else SETTINGS[name]
    return tuned(trial, draw, checkpoint(trial), [setting])


def heads(trial: Trial, train: Train) -> Figures:
    draw = published_draw(trial)
    trainer, predict = train(trial, draw)
    found = score(trial.data_set.task, labels(draw.scored), predict(texts(draw.scored)))
    return {"score": found, "setting": f"{trainer.args.learning_rate:g} for {trainer.args.num_train_epochs:g} epochs"}


def step_cost(trial: Trial, start_from: Callable[[Trial], str]) -> Figures:
    """The time of a training step beside the stock head's. The two take turns on the same batches of 16."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    rows = published_draw(trial).labelled
    names = sorted(set(labels(rows)))
    tokenizer = AutoTokenizer.from_pretrained(_encoder(trial))
    has_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    load = AutoModelForSequenceClassification.from_pretrained
    sources = (_encoder(trial), start_from(trial))
    models = [load(source, num_labels=len(names), trust_remote_code=True).train() for source in sources]
    optimizers = [torch.optim.AdamW(model.parameters(), 2e-5, fused=True) for model in models]
    seconds = torch.zeros(STEPS[trial.conditions[0]], 2)
    for step in range(len(seconds)):
        some = rows[16 * step : 16 * step + 16]
        # With few shapes, neither model pays for compiling a kernel that the other then uses.
        batch = tokenizer(texts(some), padding=True, pad_to_multiple_of=8, return_tensors="pt")
        batch["labels"] = torch.tensor([names.index(label) for label in labels(some)])
        for turn in (step % 2, 1 - step % 2):
            start = time.perf_counter()
            with torch.autocast("cpu", enabled=has_bf16):
                loss = models[turn](**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(models[turn].parameters(), 1)
            optimizers[turn].step()
            optimizers[turn].zero_grad()
            seconds[step, turn] = time.perf_counter() - start
    return {"stock_ms": 1000 * seconds[:, 0].median(), "extra": 100 * ((seconds[:, 1] / seconds[:, 0]).median() - 1)}
