"""Where nothing may use the GPU, it is torch's `meta` device, on which any real work fails."""

import json
import shlex
import subprocess
from types import SimpleNamespace

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import Trainer

from hf_bert_blend import BertBlendError, BertBlendTrainingArguments, Predictor, train
from hf_bert_blend.base import shell
from hf_bert_blend.base.devices import current_device, on_device
from hf_bert_blend.inference.backends import TorchBackend
from hf_bert_blend.labelling.training_job import TrainingJob

from . import seams
from .tiny import ROOT, python, slow, tickets, write_csv


@pytest.fixture
def gpu(monkeypatch):
    seams.change(monkeypatch, "finding the accelerator", lambda: torch.device("meta"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)


@pytest.mark.parametrize("precision", ["bf16", slow("fp16")])
def test_training_prediction_and_a_split_model_on_a_gpu(encoder, tmp_path, precision):
    assert python("-m", "tests.gpu_jobs", encoder, tmp_path, precision, cwd=ROOT).count("Passed:") == 4


def test_the_launchers_config_leaves_precision_and_processes_to_the_machine():
    config = yaml.safe_load((ROOT / "scripts" / "multi_gpu.yaml").read_text())
    assert config["gpu_ids"] == "all" and not {"mixed_precision", "num_processes"} & set(config)


def test_every_command_keeps_to_the_cpu_when_told_to(gpu, command, encoder, tmp_path):
    rows, fresh = (write_csv(tmp_path / f"{seed}.csv", tickets(count, seed)) for count, seed in ((150, 0), (150, 5)))
    model = tmp_path / "m"
    for arguments in (
        ["train", rows, "-o", model, "--encoder", encoder, "--epochs", 1],
        ["evaluate", model, fresh],
        ["predict", model, "--input", fresh, "--output", tmp_path / "routed.csv"],
        ["review", model, "--input", fresh, "--output", tmp_path / "review.csv"],
        ["calibrate", model, fresh],
        ["compare", rows, "-o", tmp_path / "c", "--encoder", encoder, "--epochs", 0.1, "--seeds", 1],
    ):
        assert command(*arguments, "--device", "cpu").status == 0
    assert Predictor.from_pretrained(model, device="cpu")("refund invoice")[0]["label"] == "billing"
    assert TorchBackend.load(model).model.device.type == "meta"


def test_the_choice_ends_with_its_job(gpu):
    with on_device("cpu"), on_device(None):
        assert BertBlendTrainingArguments("unused").use_cpu
    assert current_device().type == "meta"


def test_a_device_that_cannot_be_used_is_refused_before_any_work(gpu, command, tmp_path):
    arguments = ["train", tmp_path / "missing.csv", "-o", tmp_path / "m", "--device"]
    assert "one of: cpu, meta, meta:0, meta:1" in command(*arguments, "gpu").err
    assert "CUDA_VISIBLE_DEVICES=1" in command(*arguments, "meta:1").err


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_training_that_does_not_fit_says_what_to_change(encoder, tmp_path, monkeypatch, error):
    def step(*_):
        raise error

    monkeypatch.setattr(Trainer, "training_step", step)
    with pytest.raises(BertBlendError, match="GPU ran out of memory. Give batch_size=8 .* device='cpu'"):
        train(tickets(60), tmp_path / "m", encoder=encoder, epochs=1, batch_size=16, verbose=False)


def test_prediction_halves_a_batch_that_does_not_fit(router):
    predictor, texts, refused = Predictor.from_pretrained(router), [row["text"] for row in tickets(40)], []
    expected = predictor.logits(texts)

    def cramped(module, inputs):
        if isinstance(module, torch.nn.Embedding) and inputs[0].numel() > 40:
            refused.append(inputs[0])
            raise torch.OutOfMemoryError("CUDA")

    with register_module_forward_pre_hook(cramped):
        assert predictor.logits(texts) == pytest.approx(expected, abs=1e-4) and refused
        with pytest.raises(BertBlendError, match="GPU ran out of memory"):
            predictor("refund " * 60)


@given(st.text(" '\"$`!\\,;*a好-", min_size=1))
def test_a_posix_shell_reads_a_quoted_word_back(word):
    assert shlex.split(shell.quoted(word, windows=False)) == [word]


def test_cmd_gets_double_quotes():
    words = ["C:\\data\\a.csv", "my file's.csv", "a,b", 'say "hi"', "my folder\\"]
    expected = ["C:\\data\\a.csv", '"my file\'s.csv"', '"a,b"', '"say ""hi"""', '"my folder\\\\"']
    assert [shell.quoted(word, windows=True) for word in words] == expected


def test_the_labelling_pages_training_gets_the_device_that_label_was_given(tmp_path, monkeypatch):
    started = []

    def refuse(words, **_):
        started.append(json.loads(words[-1]))
        raise OSError

    monkeypatch.setattr(subprocess, "Popen", refuse)
    with on_device("cpu"):
        job = TrainingJob(SimpleNamespace(path=tmp_path / "project"))
    with pytest.raises(OSError):
        job.start()
    assert started[0]["device"] == "cpu"
