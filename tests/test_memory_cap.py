import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hf_bert_blend import BertBlendError
from hf_bert_blend.io.memory_cap import Capped, Killed, OutOfMemory

from . import seams


def shout(pipe, ending):
    print("this is no message", flush=True)
    while text := pipe.receive():
        pipe.send(text.upper() + ending)
    return "torch" in sys.modules


def evaluate(pipe, expression):
    return eval(expression)


def hoard(pipe):
    held = b"x" * 400_000_000
    time.sleep(60)
    return len(held)


def round_trip(pipe, path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"text": [f"row {number}" for number in range(100_000)]}), path)
    return pq.read_table(path).num_rows


def wait_with_a_child(pipe):
    pipe.send(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)
    time.sleep(60)


def wait(pipe):
    pipe.send(os.getpid())
    time.sleep(60)


def start_another(pipe):
    pipe.send(Capped(wait).receive())
    os._exit(0)


def ends(pid):
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
    return True


def test_messages_go_both_ways_and_the_result_comes_last():
    with Capped(shout, "!") as child:
        for text in ("a", "b" * 1_000_000):
            child.send(text)
            assert child.receive() == text.upper() + "!"
        child.send(None)
        assert child.receive() is False


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("exec('raise BertBlendError(\"mend it\")')", BertBlendError, "^mend it$"),
        ("open('no such file')", FileNotFoundError, "no such file"),
        ("1 / 0", RuntimeError, "ZeroDivisionError"),
        ("os.abort()", OutOfMemory, "1,500 MB"),
    ],
)
def test_how_a_failure_arrives(expression, error, words):
    with Capped(evaluate, expression) as child, pytest.raises(error, match=words):
        child.receive()


def test_the_cap_holds():
    with Capped(hoard, memory=200_000_000) as child, pytest.raises(OutOfMemory, match="200 MB"):
        child.receive()


def test_the_cap_holds_without_an_rlimit(monkeypatch):
    seams.without_rlimit(monkeypatch)
    test_the_cap_holds()


def test_arrow_works_under_the_cap(tmp_path):
    with Capped(round_trip, tmp_path / "a.parquet") as child:
        assert child.receive() == 100_000


def test_another_thread_kills_the_child_and_its_children():
    with Capped(wait_with_a_child) as child:
        grandchild = child.receive()
        threading.Timer(0.1, child.kill).start()
        with pytest.raises(Killed):
            child.receive()
        assert ends(grandchild)
    child.kill()


def test_a_child_ends_with_its_parent():
    with Capped(start_another) as child:
        assert ends(child.receive())


def test_temporary_files_go_with_the_child():
    with Capped(evaluate, "__import__('tempfile').mkstemp()[1]") as child:
        path = Path(child.receive())
        assert path.exists()
    assert not path.exists()
