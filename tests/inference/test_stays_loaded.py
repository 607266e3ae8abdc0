"""What has been loaded does not change with its folder."""

import os
import pickle
import shutil

import numpy as np
import psutil
import pytest
import torch

from hf_bert_blend import BertBlendForSequenceClassification, FitSettings, Predictor, calibrate, export, fit
from hf_bert_blend.inference.numpy_backend import NumpyBackend

from .. import seams
from ..tiny import slow, tickets

TEXTS = [row["text"] for row in tickets(12, seed=7)]
EXPORTS = {"fp32": "router_onnx", "int8": "router_int8", "exits in two files": "in_two_files"}


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def overwrite(folder):
    """In place, as `cp` does, so that a mapping of the file would see it."""
    for path in files_in(folder):
        with path.open("r+b") as file:
            file.write(b"\x3c" * path.stat().st_size)


def truncate(folder):
    for path in files_in(folder):
        os.truncate(path, 0)


def all_it_gives(predictor):
    return predictor(TEXTS, top_k=2, explain=True), predictor.results(), predictor.evidence()


@pytest.fixture(scope="module")
def in_two_files(frozen, tmp_path_factory):
    """As a graph of 2 GB is saved."""
    folder = tmp_path_factory.mktemp("export") / "model"
    with pytest.MonkeyPatch.context() as patch:
        seams.change(patch, "bytes of one ONNX file", 1000)
        export(frozen, folder, fastest=True, within=10)
    return folder


@pytest.fixture(params=["trained", "numpy", "fp32", "int8", slow("exits in two files")])
def saved(request):
    folder = request.getfixturevalue(EXPORTS.get(request.param, "router"))
    assert (folder / "model.onnx.data").exists() == (request.param == "exits in two files")
    return request.param, folder


@pytest.mark.slow
def test_weights_too_large_for_one_file_go_beside_it_and_move_with_it(in_two_files, tmp_path):
    moved = shutil.copytree(in_two_files, tmp_path / "moved")
    assert (moved / "model.onnx.data").stat().st_size > 10_000
    assert str(in_two_files.parent).encode() not in (moved / "model.onnx").read_bytes()
    assert Predictor.from_pretrained(moved)("refund the invoice")[0]["label"] == "billing"


def test_a_predictor_outlives_its_folder(saved, tmp_path, monkeypatch):
    kind, source = saved
    folder = shutil.copytree(source, tmp_path / "model")
    seams.before_torch(monkeypatch)
    load = Predictor.for_one_job if kind == "numpy" else Predictor.from_pretrained
    expected, predictor = all_it_gives(load(source)), load(folder)
    assert isinstance(predictor.backend, NumpyBackend) == (kind == "numpy")
    assert bool(predictor.exits) == (kind == "exits in two files")
    assert predictor.folder == folder and expected[1]["metrics"]
    for damage in (overwrite, truncate, shutil.rmtree):
        damage(folder)
        assert all_it_gives(predictor) == expected
        assert predictor.folder is None
    logits = predictor.logits(TEXTS)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(predictor)).logits(TEXTS), logits, atol=1e-4)
    if kind in EXPORTS:  # other numbers of threads open other sessions
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
        np.testing.assert_allclose(predictor.logits(TEXTS), logits, atol=1e-4)
        predictor.backend = predictor.backend.on_one_core()
        np.testing.assert_allclose(predictor.logits(TEXTS), logits, atol=1e-4)


@pytest.mark.parametrize("how", ["from_pretrained", "as the encoder"])
def test_a_model_outlives_its_folder(router, tmp_path, how):
    folder = shutil.copytree(router, tmp_path / "model")
    if how == "from_pretrained":
        model = BertBlendForSequenceClassification.from_pretrained(folder)
    else:
        model = fit(tickets(30), FitSettings(encoder=folder, epochs=0)).model
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    overwrite(folder)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="macOS does not list a process's mappings")
def test_no_file_is_mapped_while_calibrate_replaces_it(router, tmp_path, monkeypatch):
    """Windows refuses to replace a mapped file."""
    folder, mapped = shutil.copytree(router, tmp_path / "model"), []
    monkeypatch.setattr(os, "fsync", lambda _: mapped.extend(part.path for part in psutil.Process().memory_maps()))
    calibrate(folder, tickets(300, seed=11), verbose=False)
    assert mapped and not [path for path in mapped if str(tmp_path) in path]
