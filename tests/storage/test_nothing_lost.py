import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig

from hf_bert_blend import (
    BertBlendError,
    BertBlendForSequenceClassification,
    Predictor,
    evaluate,
    train,
)
from hf_bert_blend.io.storage import migration
from hf_bert_blend.io.storage.replacing import replacing
from hf_bert_blend.modeling.remote import configuration_bert_blend

from ..files import posix_only
from ..tiny import FEW, press_ctrl_c_at, tickets, write_csv

ROWS = tickets(260, noise=0.1)
AT_ONCE = {"data": ROWS[:FEW], "validation": None, "epochs": 0}


@pytest.fixture(scope="module")
def settings(encoder):
    return {"data": ROWS[:160], "validation": ROWS[160:], "encoder": encoder, "epochs": 6}


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(output_dir=folder, **settings)
    return folder


def assert_same_model(first, second):
    torch.testing.assert_close(*(load_file(f / "model.safetensors") for f in (first, second)), atol=0, rtol=0)
    assert Predictor.from_pretrained(first)(["late"]) == Predictor.from_pretrained(second)(["late"])


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_model(settings, unbroken, tmp_path):
    files = write_csv(tmp_path / "a.csv", settings["data"]), write_csv(tmp_path / "b.csv", settings["validation"])
    options = ["--validation", files[1], "--encoder", settings["encoder"], "--epochs", "6", "-o", tmp_path / "m"]
    process = subprocess.Popen([sys.executable, "-m", "hf_bert_blend", "train", files[0], *options])
    while process.poll() is None and not any(tmp_path.glob("m/checkpoints/checkpoint-[23]?")):
        time.sleep(0.002)
    process.kill()
    assert process.wait() == (-signal.SIGKILL if os.name == "posix" else 1)
    with pytest.raises(BertBlendError, match="unfinished run.*resume=True"):
        train(output_dir=tmp_path / "m", **settings)
    for change, named in (({"seed": 1}, "seed"), ({"data": ROWS[1:160]}, "train data")):
        with pytest.raises(BertBlendError, match=named):
            train(output_dir=tmp_path / "m", resume=True, **settings | change)
    results = train(output_dir=tmp_path / "m", resume=True, **settings)
    assert_same_model(tmp_path / "m", unbroken)
    assert train(output_dir=tmp_path / "m", resume=True, **settings) == results


@pytest.mark.parametrize("checkpoints_survive", [True, False])
@pytest.mark.slow
def test_ctrl_c_keeps_a_model_and_the_run(settings, unbroken, tmp_path, monkeypatch, checkpoints_survive):
    press_ctrl_c_at(21, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(output_dir=tmp_path, **settings)
    assert Predictor.from_pretrained(tmp_path)("refund the invoice")[0]["label"] == "billing"
    kept = sorted((tmp_path / "checkpoints").glob("checkpoint-*"), key=lambda path: path.stat().st_mtime)
    best = json.loads((kept[-1] / "trainer_state.json").read_text())["best_model_checkpoint"]
    torch.testing.assert_close(*(load_file(Path(f) / "model.safetensors") for f in (best, tmp_path)), atol=0, rtol=0)
    for checkpoint in [] if checkpoints_survive else kept:
        (checkpoint / "optimizer.pt").write_bytes(b"PK")
    train(output_dir=tmp_path, resume=True, **settings)
    assert_same_model(tmp_path, unbroken)


def test_ctrl_c_never_replaces_a_finished_model(settings, router, tmp_path, monkeypatch):
    folder = shutil.copytree(router, tmp_path / "m")
    press_ctrl_c_at(3, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(output_dir=folder, overwrite=True, **settings)
    assert_same_model(folder, router)
    assert Predictor.from_pretrained(folder / "checkpoints" / "best").labels == ["billing", "delivery", "login"]


def test_a_full_disk_leaves_the_earlier_model(settings, router, tmp_path, monkeypatch):
    def fail(_, folder, **options):
        (Path(folder) / "model.safetensors").write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = shutil.copytree(router, tmp_path / "m")
    monkeypatch.setattr(BertBlendForSequenceClassification, "save_pretrained", fail)
    for epochs in (0, 1):
        with pytest.raises(BertBlendError, match="disk full"):
            train(output_dir=folder, overwrite=True, **settings | AT_ONCE | {"epochs": epochs})
        assert_same_model(folder, router)


def test_a_crash_at_any_rename_leaves_the_old_model_or_the_new(router, tagger, tmp_path, monkeypatch):
    rename, outcomes = Path.replace, []
    for crash_at in range(0, 40, 3):
        folder, calls = shutil.copytree(router, tmp_path / str(crash_at)), iter(range(crash_at, -1, -1))
        (folder / "my notes.txt").write_text("mine")
        monkeypatch.setattr(Path, "replace", lambda a, b, left=calls: rename(a, b) if next(left) else sys.exit())
        with contextlib.suppress(SystemExit), replacing(folder, print) as staging:
            shutil.copytree(tagger, staging, dirs_exist_ok=True)
        monkeypatch.undo()
        outcomes.append(router if Predictor.from_pretrained(folder).task.name == "single_label" else tagger)
        assert_same_model(folder, outcomes[-1])
        assert (folder / "my notes.txt").exists()
    assert set(outcomes) == {router, tagger}


def test_only_our_own_folder_is_replaced_and_only_when_asked(settings, router, tmp_path):
    (tmp_path / "thesis.docx").write_text("mine")
    with pytest.raises(BertBlendError, match="did not write"):
        train(output_dir=tmp_path, overwrite=True, **settings)
    with pytest.raises(BertBlendError, match="Cannot write"):
        train(output_dir=tmp_path / "thesis.docx" / "m", **settings)
    for options in ({}, {"resume": True}):
        with pytest.raises(BertBlendError, match="overwrite=True"):
            train(output_dir=router, **settings, **options)


def test_a_newer_format_is_refused(router, tmp_path):
    assert migration.FORMAT_VERSION == configuration_bert_blend.FORMAT_VERSION
    config = shutil.copytree(router, tmp_path / "m") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    for load in (Predictor.from_pretrained, AutoConfig.from_pretrained):
        with pytest.raises(ValueError, match="format version 99"):
            load(tmp_path / "m")


@pytest.mark.parametrize("origin", ["today", "the first release"])
def test_overwriting_replaces_only_what_we_wrote(settings, router, released, tmp_path, origin):
    folder = shutil.copytree(router if origin == "today" else released / "blend", tmp_path / "m")
    mine = ["report/notes.txt", "report/rows/mine.txt", "checkpoints/keep/a.txt", "checkpoints/b.txt"]
    mine += ["vocab.txt", "encoders.py"] * (origin == "today")
    for name in mine:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    data = write_csv(folder / "report" / "my rows.csv", ROWS[:36])
    with (folder / "README.md").open("a") as card:
        card.write("\nOnly for the Lisbon desk.\n")
    for _ in range(2):
        train(data, folder, encoder=settings["encoder"], epochs=0, overwrite=True)
    assert all((folder / name).read_text() == "mine" for name in mine)
    card = (folder / "README.md").read_text("utf-8")
    assert card.count("Lisbon") == card.count("## Scores") == card.count("| Accuracy") == 1
    assert not (folder / "unpadded.py").exists()
    # The first release left no mark in its card, so an edited one is also kept whole.
    assert [path.name for path in folder.rglob("*.kept*")] == ["README.kept.md"] * (origin != "today")


def test_an_edited_report_file_is_kept_under_a_name_that_is_printed(settings, router, tmp_path, capsys):
    folder = shutil.copytree(router, tmp_path / "m")
    (folder / "report" / "left_out.csv").write_text("my corrections")
    train(output_dir=folder, overwrite=True, **settings | AT_ONCE)
    assert (folder / "report" / "left_out.kept.csv").read_text() == "my corrections"
    assert "left_out.kept.csv" in capsys.readouterr().err


@pytest.mark.parametrize("locked", ["index.html", "model.safetensors"])
def test_a_locked_file_leaves_the_old_model_loading_and_no_litter(settings, router, tmp_path, monkeypatch, locked):
    folder, rename = shutil.copytree(router, tmp_path / "m"), Path.replace

    def as_windows_does(source, target):
        if source.name == locked and ".bert-blend" not in str(source):
            raise PermissionError(errno.EACCES, "in use", str(source))
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", as_windows_does)
    with pytest.raises(BertBlendError, match=f"{locked}.*open in another program"):
        train(output_dir=folder, overwrite=True, **settings | AT_ONCE)
    assert {path.relative_to(folder) for path in folder.rglob("*")} == {
        p.relative_to(router) for p in router.rglob("*")
    }
    assert_same_model(folder, router)


def test_a_run_that_was_overtaken_does_not_replace_the_other(settings, router, tmp_path):
    class SlowRows(list):
        def __iter__(self):
            shutil.copytree(router, tmp_path / "m", dirs_exist_ok=True)
            return super().__iter__()

    with pytest.raises(BertBlendError, match="overwrite=True"):
        train(SlowRows(ROWS), tmp_path / "m", encoder=settings["encoder"])
    assert_same_model(tmp_path / "m", router)


def test_sigterm_while_saving_leaves_the_old_model_and_no_litter(encoder, router, command, tmp_path, monkeypatch):
    folder, data = shutil.copytree(router, tmp_path / "m"), write_csv(tmp_path / "a.csv", ROWS[:FEW])
    save = BertBlendForSequenceClassification.save_pretrained

    def save_and_be_stopped(*arguments, **options):
        save(*arguments, **options)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(BertBlendForSequenceClassification, "save_pretrained", save_and_be_stopped)
    outcome = command("train", data, "-o", folder, "--encoder", encoder, "--epochs", 0, "--overwrite")
    assert outcome.status == 143 and "SIGTERM" in outcome.err
    assert {path.name for path in folder.iterdir()} == {path.name for path in router.iterdir()}
    assert_same_model(folder, router)


@posix_only
def test_every_saved_file_follows_the_umask(settings, tmp_path):
    earlier = os.umask(0o027)
    try:
        train(output_dir=tmp_path, **settings | {"epochs": 0})
    finally:
        os.umask(earlier)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*") if path.is_file()} == {0o640}


@pytest.mark.parametrize("obstacle", [pytest.param("link", marks=posix_only), "file"])
def test_something_else_in_the_reports_place_is_moved_aside(settings, router, tmp_path, obstacle):
    folder = shutil.copytree(router, tmp_path / "m")
    elsewhere = (folder / "report").rename(tmp_path / "elsewhere")
    (folder / "report").symlink_to(elsewhere) if obstacle == "link" else (folder / "report").write_text("mine")
    train(output_dir=folder, overwrite=True, **settings | AT_ONCE)
    assert (folder / "report.kept").exists() and (elsewhere / "index.html").exists()
    assert Predictor.from_pretrained(folder).results()["settings"]["steps"] == 0


def test_an_evaluation_never_replaces_a_model_that_arrived_meanwhile(router, tmp_path):
    class SlowRows(list):
        def __iter__(self):
            shutil.copytree(router, tmp_path / "m", dirs_exist_ok=True)
            return super().__iter__()

    with pytest.raises(BertBlendError, match="holds a model"):
        evaluate(router, SlowRows(ROWS), tmp_path / "m")
    assert_same_model(tmp_path / "m", router)


def test_checkpoints_that_are_the_users_or_the_encoder_are_not_cleared_away(settings, router, tmp_path):
    folder = shutil.copytree(router, tmp_path / "m")
    best = shutil.copytree(router, folder / "checkpoints" / "best")
    for encoder, message in ((best, "cleared away"), (settings["encoder"], "Move it")):
        with pytest.raises(BertBlendError, match=message):
            train(output_dir=folder, overwrite=True, **settings | {"encoder": encoder})
    assert_same_model(best, router)
