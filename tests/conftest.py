import gc
import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from hypothesis import settings

# Tiny models run fastest on one thread, and nothing but downloads may land in the user's cache.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_MODULES_CACHE"] = tempfile.mkdtemp()
os.environ["BERT_BLEND_CACHE"] = tempfile.mkdtemp()
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")))
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

from transformers import AutoTokenizer, Trainer  # noqa: E402

from hf_bert_blend.commands.main import main  # noqa: E402

from .released import RELEASES  # noqa: E402

pytest_plugins = ["tests.models"]


def pytest_runtest_setup():
    # Each `Trainer.train` runs the garbage collector, whose pass over the libraries' objects takes longer than a tiny
    # model takes to train. Frozen objects are passed over.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tokenizer(encoder):
    return AutoTokenizer.from_pretrained(encoder)


@pytest.fixture
def trainings(monkeypatch):
    """Gets each `Trainer` that has taken a step, in order. Its weights went from `found` to `left`."""
    finished, train = [], Trainer.train

    def noting(trainer, *arguments, **options):
        trainer.found = {name: values.clone() for name, values in trainer.model.state_dict().items()}
        output = train(trainer, *arguments, **options)
        trainer.left = {name: values.clone() for name, values in trainer.model.state_dict().items()}
        finished.extend([trainer] * bool(trainer.state.global_step))
        return output

    monkeypatch.setattr(Trainer, "train", noting)
    return finished


@pytest.fixture
def free_memory(monkeypatch):
    """Sets the megabytes that the machine has free."""
    real = psutil.virtual_memory()
    return lambda size: monkeypatch.setattr(psutil, "virtual_memory", lambda: real._replace(available=size * 10**6))


@pytest.fixture
def released(tmp_path):
    """The folders that the first release saved, code and exports included."""
    shutil.unpack_archive(RELEASES["a5c387c"] / "models.tar.xz", tmp_path / "released", filter="data")
    return tmp_path / "released"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `bert-blend` in this process."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["bert-blend", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def follow(command):
    """Run the one command that an earlier one suggested, as it was printed."""

    def run(said):
        (line,) = re.findall(r"^Next: +bert-blend (.*)$", said, re.MULTILINE)
        done = command(*shlex.split(line.replace("\\", "/") if sys.platform == "win32" else line))
        assert done.status == 0, done.err
        return done

    return run
