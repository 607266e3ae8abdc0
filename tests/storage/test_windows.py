"""Windows's refusals, played on any system."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from hf_bert_blend import BertBlendError
from hf_bert_blend.io.storage.output_file import check_output_file, output_file
from hf_bert_blend.io.storage.replacing import explained_write_errors, replacing
from hf_bert_blend.io.storage.runs import Run

from .. import seams

NAMES = ("config.json", "model.safetensors", "report/index.html")


def save(folder, version):
    with explained_write_errors(folder), replacing(folder, print) as staging:
        (staging / "report").mkdir()
        for name in NAMES:
            (staging / name).write_text(version)


def versions(folder):
    return {(folder / name).read_text() for name in NAMES}


def refuse(monkeypatch, owner, function, is_in_use):
    original = getattr(owner, function)

    def refusing(path, *arguments, **options):
        if is_in_use(Path(path)):
            raise PermissionError(errno.EACCES, "in use", str(path))
        return original(path, *arguments, **options)

    monkeypatch.setattr(owner, function, refusing)


def test_a_scanner_that_holds_each_new_file_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    save(tmp_path / "m", "first")
    scanned = set()
    seams.change(monkeypatch, "pauses between renames", (0,))
    refuse(monkeypatch, Path, "replace", lambda path: path not in scanned and not scanned.add(path))
    save(tmp_path / "m", "second")
    with output_file(tmp_path / "out.csv", print) as partial:
        partial.write_text("rows")
    assert versions(tmp_path / "m") == {"second"} and (tmp_path / "out.csv").read_text() == "rows"


def test_old_weights_that_could_not_be_removed_never_come_back(tmp_path, monkeypatch):
    save(tmp_path, "first")
    refuse(monkeypatch, os, "unlink", lambda path: path.name == "model.safetensors")
    save(tmp_path, "second")
    refuse(monkeypatch, Path, "replace", lambda path: path == tmp_path / "report" / "index.html")
    with pytest.raises(BertBlendError, match="open in another program"):
        save(tmp_path, "third")
    assert versions(tmp_path) == {"second"}
    monkeypatch.undo()
    save(tmp_path, "third")
    assert versions(tmp_path) == {"third"} and not list(tmp_path.glob(".bert-blend-old"))


def test_a_refused_move_gives_the_users_file_its_name_back(tmp_path, monkeypatch):
    save(tmp_path, "first")
    (tmp_path / "report" / "index.html").write_text("mine")
    refuse(monkeypatch, Path, "replace", lambda path: path == tmp_path / "model.safetensors")
    with pytest.raises(BertBlendError, match="open in another program"):
        save(tmp_path, "second")
    assert versions(tmp_path) == {"first", "mine"} and not list(tmp_path.rglob("*.kept*"))


def test_a_checkpoint_that_is_still_mapped_does_not_fail_a_finished_run(tmp_path, monkeypatch):
    run = Run(tmp_path, {})
    for name in ("checkpoint-1/model.safetensors", "checkpoint-2/optimizer.pt"):
        (run.checkpoints / name).parent.mkdir(parents=True)
        (run.checkpoints / name).touch()
    refuse(monkeypatch, os, "unlink", lambda path: path.name == "model.safetensors")
    run.finish()
    assert [path.name for path in run.checkpoints.iterdir()] == ["checkpoint-1"]


def test_a_full_disk_is_known_by_the_systems_own_code(tmp_path):
    code = 112 if os.name == "nt" else errno.ENOSPC
    with pytest.raises(BertBlendError, match="disk full"), explained_write_errors(tmp_path):
        raise RuntimeError(f"Error while serializing: I/O error (os error {code})")


def test_a_models_file_is_refused_as_output_in_any_case(router, tmp_path):
    folder = shutil.copytree(router, tmp_path / "m")
    with pytest.raises(BertBlendError, match="model's own file"):
        check_output_file(folder / "Results.JSON", None)
