"""Tiny random encoders, and rows that even they can learn."""

import csv
import os
import random
import signal
import socket
import string
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoConfig, AutoModel, BertTokenizer, PreTrainedModel, Trainer

from hf_bert_blend import BertBlendForSequenceClassification

ROOT = Path(__file__).parents[1]
CUES = {"num_cues": 5, "cue_layer": 2}
FEW = 27  # rows, which fit in a moment since they are too few to cross-validate
HEADS = ["blend", "pooler", "blend_cnn", "text_cnn"]  # every release has these
ALL_HEADS = [*HEADS, "article_cnn"]
RANDOM_EMBEDDINGS = {"training_arguments": {"train_embeddings": True}}  # which a tiny encoder has to learn
TOPICS = {
    "billing": ["invoice", "refund", "charge", "price"],
    "delivery": ["parcel", "courier", "late", "address"],
    "login": ["password", "locked", "account", "reset"],
}
FILLER = ["please", "help", "with", "my", "the", "today", "again", "still", "now", "thanks", "hello", "why", "is", "it"]
WORDS = [word for words in TOPICS.values() for word in words] + FILLER
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *WORDS,
    *CHARACTERS,
    *".,?!好坏",
    *("##" + c for c in CHARACTERS),
]
_SHAPE = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
ENCODERS = {
    "bert": _SHAPE,
    "roberta": _SHAPE,
    "xlm-roberta": _SHAPE,
    "mpnet": _SHAPE,
    "deberta-v2": {**_SHAPE, "relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 16},
    "electra": {**_SHAPE, "embedding_size": 16},
    "albert": {**_SHAPE, "embedding_size": 16},
    "modernbert": {**_SHAPE, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3},
    "distilbert": {"dim": 32, "n_heads": 2, "hidden_dim": 48},
    "gpt2": {"n_embd": 32, "n_head": 2, "bos_token_id": 2, "eos_token_id": 3},
}


def save_encoder(folder, kind="bert", layers=3, **fields):
    torch.manual_seed(0)
    depth = {"n_layers" if kind == "distilbert" else "num_hidden_layers": layers}
    sizes = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 66, "pad_token_id": 0}
    AutoModel.from_config(AutoConfig.for_model(kind, **sizes | ENCODERS[kind] | depth | fields)).save_pretrained(folder)
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)})
    tokenizer.save_pretrained(folder)
    return str(folder)


def zeroed_model(encoder, head="blend", **fields):
    """As a user gets it: a standardised head gives every text the same logits."""
    torch.manual_seed(0)
    labels = {} if "num_labels" in fields else {"id2label": dict(enumerate(TOPICS))}
    return BertBlendForSequenceClassification.from_encoder_pretrained(encoder, head=head, **labels | fields)


def new_model(encoder, head="blend", **fields):
    """Untrained, but with logits that depend on the text, so that comparing them shows something."""
    model = zeroed_model(encoder, head, **fields)
    if model.config.standardise:
        torch.nn.init.normal_(model.classifier.weight, std=5e-5)
    return model


def lively_model(folder, kind, **fields):
    """No weight is at its starting value, so a pass that leaves one out gives another answer."""
    encoder = save_encoder(folder, kind, max_position_embeddings=300, layer_norm_eps=1e-3)
    model = new_model(encoder, prefix_ids=[7, 8], temperature=1.5, standardise=False, **fields).eval()
    for tensor in model.state_dict().values():
        tensor.add_(0.2 * torch.randn_like(tensor))
    return model


def sentence(generator, *topics):
    words = generator.choices(FILLER, k=generator.randint(2, 6))
    words += [word for topic in topics for word in generator.choices(TOPICS[topic], k=2)]
    generator.shuffle(words)
    return " ".join(words)


def tickets(count, seed=0, noise=0.0):
    generator, rows = random.Random(seed), {}
    while len(rows) < count:
        topic = list(TOPICS)[len(rows) % 3]
        rows[sentence(generator, topic)] = generator.choice(list(TOPICS)) if generator.random() < noise else topic
    return [{"text": text, "label": label} for text, label in rows.items()]


def pleas(count, seed=0):
    """Long texts of any topic. One word, wherever it stands, is all that tells the labels apart."""
    generator = random.Random(seed)
    others = [word for word in WORDS if word != "please"]
    rows = []
    for at in range(count):
        words = generator.choices(others, k=generator.randint(15, 40))
        if at % 2:
            words[generator.randrange(len(words))] = "please"
        rows.append({"text": " ".join(words), "label": str(at % 2) + "x"})
    return rows


def tagged_tickets(count):
    generator = random.Random(0)
    chosen = [generator.sample(list(TOPICS), generator.randint(1, 2)) for _ in range(count)]
    return [{"text": sentence(generator, *topics), "labels": topics} for topics in chosen]


def priced_pairs(count):
    prices = {"billing": 10_000.5, "delivery": 20_000.5, "login": 30_000.5}
    return [{"text": "hello", "text_pair": row["text"], "label": prices[row["label"]]} for row in tickets(count)]


def tokenised(tokenizer, rows):
    return [{**tokenizer(row["text"]), "labels": list(TOPICS).index(row["label"])} for row in rows]


def write_csv(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def out_of_fold(folder):
    """The `logits`, `targets` and `keys` that a model's folder keeps of its training rows."""
    return dict(np.load(Path(folder, "report", "rows", "out_of_fold.npz")))


def moved_layers(model, encoder):
    """The layers whose weights differ from the encoder's, and any other such parts."""
    before, after = AutoModel.from_pretrained(encoder).state_dict(), model.model.encoder.state_dict()
    return {name.split(".")[2 if "layer" in name else 0] for name in after if not after[name].equal(before[name])}


def press_ctrl_c_at(step, monkeypatch):
    original, pressed = Trainer.training_step, []

    def training_step(self, *arguments, **options):
        if self.state.global_step == step and not pressed:
            pressed.append(step)
            signal.raise_signal(signal.SIGINT)
        return original(self, *arguments, **options)

    monkeypatch.setattr(Trainer, "training_step", training_step)


@contextmanager
def encoders_held():
    """No encoder is loaded, and none reads a text, until the event that this gives is set."""
    release = threading.Event()

    def wait(*_):
        assert release.wait(120)

    load = PreTrainedModel.from_pretrained.__func__
    held = classmethod(lambda *arguments, **options: wait() or load(*arguments, **options))
    with register_module_forward_pre_hook(wait), patch.object(PreTrainedModel, "from_pretrained", held):
        yield release


def ruin_rounding(monkeypatch):
    """Give the quantiser weights that are fifty times too large."""
    from onnx import numpy_helper

    read = numpy_helper.to_array
    monkeypatch.setattr(numpy_helper, "to_array", lambda tensor: read(tensor) * 50)


def slow(*values):
    """A case that only `scripts/test --all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def without_package(code, **options):
    """Run code where the package cannot be imported, as on a machine with only transformers."""
    return python("-c", f"import sys; sys.modules['hf_bert_blend'] = None\n{code}", **options)


def two_processes(*arguments, launcher="torchrun"):
    if sys.platform == "win32":
        pytest.skip("Windows has no name for the loopback interface that gloo takes")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = {
        "torchrun": f"torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}",
        "accelerate": f"accelerate.commands.launch --config_file {ROOT / 'scripts' / 'multi_gpu.yaml'} "
        f"--num_processes 2 --mixed_precision no --main_process_ip 127.0.0.1 --main_process_port {port}",
    }[launcher]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    return python("-m", *launch.split(), *arguments, env=environment, cwd=ROOT, timeout=600)
