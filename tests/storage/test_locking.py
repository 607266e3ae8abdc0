"""One holder at a time, however two runs' steps interleave. Each holder opens the file anew, as a process would."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from filelock import FileLock

from hf_bert_blend import BertBlendError
from hf_bert_blend.io.storage.locking import locked
from hf_bert_blend.io.storage.output_file import output_file
from hf_bert_blend.io.storage.replacing import replacing
from hf_bert_blend.io.storage.runs import Run


@contextmanager
def training(folder):
    with closing(Run(folder, {})) as run:
        run.begin(resume=False, overwrite=True)
        yield


class Abandoned(Exception):
    pass


@contextmanager
def saving(folder):
    with suppress(Abandoned), replacing(folder, print):
        yield
        raise Abandoned


@pytest.fixture(params=["training", "saving", "predicting"])
def claim(request, tmp_path):
    return {
        "training": lambda: training(tmp_path / "m"),
        "saving": lambda: saving(tmp_path / "m"),
        "predicting": lambda: output_file(tmp_path / "out.csv", print),
    }[request.param]


def is_admitted(claim, runs):
    try:
        runs.enter_context(claim())
    except BertBlendError as error:
        assert "Another run" in str(error)
        return False
    return True


def test_a_second_run_is_refused_and_no_lock_is_left(claim, tmp_path):
    with ExitStack() as runs:
        assert [is_admitted(claim, runs) for _ in range(3)] == [True, False, False]
    assert {path.name for path in tmp_path.rglob("*")} <= {"out.csv"}


def test_a_run_that_starts_the_moment_another_lets_go_is_the_only_holder(claim, monkeypatch):
    release, admitted = FileLock.release, []

    def release_and_let_another_in(lock, force=False):
        release(lock, force)
        if not force:  # which is how a discarded lock calls it
            monkeypatch.undo()
            admitted.append(is_admitted(claim, runs))

    with ExitStack() as runs:
        with claim():
            monkeypatch.setattr(FileLock, "release", release_and_let_another_in)
        admitted.append(is_admitted(claim, runs))
    assert admitted == [True, False]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows removes no file that is open")
def test_a_run_that_opened_the_file_before_it_was_removed_does_not_join_the_next_holder(claim, monkeypatch):
    import fcntl

    flock, admitted = fcntl.flock, []

    def flock_after_the_lock_changed_hands(descriptor, operation):
        monkeypatch.undo()
        first.close()
        admitted.append(is_admitted(claim, runs))
        flock(descriptor, operation)

    with ExitStack() as first, ExitStack() as runs:
        first.enter_context(claim())
        monkeypatch.setattr(fcntl, "flock", flock_after_the_lock_changed_hands)
        admitted.append(is_admitted(claim, runs))
    assert admitted == [True, False]


def test_those_who_wait_take_turns(tmp_path):
    inside, start = [], threading.Barrier(4)

    def most_holders_seen(_):
        start.wait()
        seen = []
        for _ in range(25):
            with locked(tmp_path / "lock"):
                inside.append(1)
                time.sleep(0.001)  # lets another thread run
                seen.append(len(inside))
                inside.pop()
        return max(seen)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(most_holders_seen, range(4))) == [1] * 4
