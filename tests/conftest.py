import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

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

from transformers import AutoTokenizer  # noqa: E402

from hf_bert_blend import train  # noqa: E402
from hf_bert_blend.commands.main import main  # noqa: E402

from . import tiny  # noqa: E402
from .released import RELEASES  # noqa: E402


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def steady_encoder(tmp_path_factory):
    """Without dropout, so that two runs can be compared."""
    return tiny.save_encoder(tmp_path_factory.mktemp("steady"), hidden_dropout_prob=0, attention_probs_dropout_prob=0)


@pytest.fixture(scope="session")
def tokenizer(encoder):
    return AutoTokenizer.from_pretrained(encoder)


def _trained(factory, encoder, rows, epochs=1, **options):
    folder = factory.mktemp("models") / "router"
    train(rows, folder, encoder=encoder, epochs=epochs, verbose=False, **options)
    return folder


@pytest.fixture(scope="session")
def router(tmp_path_factory, encoder):
    rows = tiny.tickets(900, noise=0.02)
    return _trained(tmp_path_factory, encoder, rows[:300], validation=rows[300:750], test=rows[750:])


@pytest.fixture(scope="session")
def tagger(tmp_path_factory, encoder):
    return _trained(tmp_path_factory, encoder, tiny.tagged_tickets(400))


@pytest.fixture(scope="session")
def pricer(tmp_path_factory, encoder):
    # One epoch is too few steps for a random encoder's regression to settle.
    return _trained(tmp_path_factory, encoder, tiny.priced_pairs(200), epochs=8, **tiny.RANDOM_EMBEDDINGS)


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
