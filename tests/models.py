"""The fitted models that tests share. Each is made once in a run, by the first process that needs it.

A test that changes a folder works on a copy. Most others need no model of their own: they can use one of these, or,
to test how arguments are read, fit `tiny.FEW` rows, which are too few to cross-validate.
"""

import os
import shutil

import pytest
from filelock import FileLock

from hf_bert_blend import export, train

from . import tiny

FLIPPED = (5, 77, 200)  # the rows of `frozen` whose labels are wrong


def _state(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Gives the folder of that name, which `make` fills if no process has."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "shared"
    root.mkdir(exist_ok=True)
    states = {}

    def folder_of(name, make):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                make(folder)
                done.touch()
        states[folder] = _state(folder)
        return folder

    yield folder_of
    assert [folder.name for folder, state in states.items() if _state(folder) != state] == [], "a test changed these"


@pytest.fixture(scope="session")
def encoder(shared):
    return str(shared("encoder", tiny.save_encoder))


@pytest.fixture(scope="session")
def steady_encoder(shared):
    """Without dropout, so that two runs can be compared."""
    fields = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    return str(shared("steady", lambda folder: tiny.save_encoder(folder, **fields)))


@pytest.fixture(scope="session")
def trained(shared, encoder):
    def model(name, rows, **options):
        return shared(name, lambda folder: train(rows, folder, encoder=encoder, verbose=False, **options))

    return model


@pytest.fixture(scope="session")
def exported(shared):
    def form(model, name, **options):
        return shared(f"{model.name}-{name}", lambda folder: export(model, folder, verbose=False, **options))

    return form


@pytest.fixture(scope="session")
def router(trained):
    """Fine-tuned, with rows that certify its threshold and rows that score it."""
    rows = tiny.tickets(900, noise=0.02)
    return trained("router", rows[:300], validation=rows[300:750], test=rows[750:], epochs=1)


@pytest.fixture(scope="session")
def tagger(trained):
    return trained("tagger", tiny.tagged_tickets(400), epochs=1)


@pytest.fixture(scope="session")
def pricer(trained):
    # One epoch is too few steps for a random encoder's regression to settle.
    return trained("pricer", tiny.priced_pairs(200), epochs=8, **tiny.RANDOM_EMBEDDINGS)


@pytest.fixture(scope="session")
def frozen(trained, tmp_path_factory):
    """Scored out of fold, from a file of 400 rows."""
    rows = tiny.tickets(400)
    for index in FLIPPED:
        rows[index]["label"] = next(name for name in tiny.TOPICS if name != rows[index]["label"])
    return trained("frozen", tiny.write_csv(tmp_path_factory.mktemp("rows") / "week one.csv", rows), epochs=0)


@pytest.fixture(scope="session")
def cued(trained):
    return trained("cued", tiny.pleas(120), epochs=0)


@pytest.fixture(scope="session")
def named(trained):
    """From the labels' names alone."""
    names = {name: " ".join(words) for name, words in tiny.TOPICS.items()}
    return trained("named", {"text": [row["text"] for row in tiny.tickets(200, seed=5)]}, names=names)


@pytest.fixture(scope="session")
def router_onnx(exported, router):
    return exported(router, "onnx")


@pytest.fixture(scope="session")
def router_int8(exported, router):
    return exported(router, "int8", int8=True)


@pytest.fixture(scope="session")
def frozen_int8(exported, frozen):
    return exported(frozen, "int8", int8=True)


@pytest.fixture(scope="session")
def static(exported, frozen):
    return exported(frozen, "static", static=True, unlabelled={"text": [r["text"] for r in tiny.tickets(200, seed=3)]})


@pytest.fixture(scope="session")
def fastest(exported, frozen):
    return exported(frozen, "fastest", fastest=True, within=2)
