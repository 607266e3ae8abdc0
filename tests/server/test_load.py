"""Many requests at once, and the server as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from hf_bert_blend import Predictor

from ..files import posix_only
from ..tiny import tickets
from .running import Client, serving, until

TEXTS = [row["text"] for row in tickets(12)]


@pytest.fixture
def held(router):
    """A model that waits to be let go, notes its batches, and fails on one text."""

    class Held(Predictor):
        go, batches = threading.Event(), []

        def __call__(self, texts, **options):
            self.batches.append(texts)
            assert self.go.wait(60)
            if poisoned := [text for text in texts if "poison" in text]:
                raise RuntimeError(poisoned)
            return super().__call__(texts, **options)

    return Held.from_pretrained(router)


def queued(server, pool, model, texts):
    pool.submit(server.post, "/classify", texts=["first"])
    until(lambda: model.batches)
    answers = [pool.submit(server.post, "/classify", texts=[text]) for text in texts]
    until(lambda: server.metric("waiting_texts") == len(texts))
    return answers


def test_waiting_requests_share_a_batch_and_one_more_is_refused_at_once(held, router):
    with serving(held, most_waiting=len(TEXTS)) as server, ThreadPoolExecutor(20) as pool:
        answers = queued(server, pool, held, TEXTS)
        status, refusal = server.post("/predict", inputs="one more")
        assert (status, refusal["error_type"], server.raw("/health")[0]) == (429, "Overloaded", 200)
        held.go.set()
        scores = [answer.result()[1][0]["score"] for answer in answers]
        assert server.post("/predict", inputs="one more")[0] == 200
    assert [len(batch) for batch in held.batches] == [1, len(TEXTS), 1]
    assert scores == pytest.approx([row["score"] for row in Predictor.from_pretrained(router)(TEXTS)], abs=1e-5)


def test_a_text_that_fails_the_model_fails_no_neighbour_and_is_not_logged(held, caplog):
    with serving(held) as server, ThreadPoolExecutor(20) as pool:
        answers = queued(server, pool, held, ["refund", "a private poison", "late parcel"])
        held.go.set()
        assert [answer.result()[0] for answer in answers] == [200, 500, 200]
    assert len(held.batches[1]) == 3 and "RuntimeError" in caplog.text and "private" not in caplog.text


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@posix_only
def test_an_export_is_served_on_two_cores_without_torch_and_sigterm_lets_a_request_finish(released):
    code = "import sys; sys.modules.update(torch=None, transformers=None); import hf_bert_blend.__main__"
    arguments = [sys.executable, "-c", code, "serve", released / "int8", "--port", "0"]
    expected = [pytest.approx(row["score"], abs=1e-3) for row in Predictor.from_pretrained(released / "int8")(TEXTS)]
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            address, _, port = process.stdout.readline().rpartition(b":")
            assert address == b"Serving int8 at http://127.0.0.1"
            server, body = Client(int(port)), json.dumps({"inputs": TEXTS[0]}).encode()
            with ThreadPoolExecutor(16) as pool:
                scores = pool.map(lambda text: server.post("/predict", inputs=text)[1][0]["score"], TEXTS * 10)
                assert list(scores) == expected * 10

            slow = HTTPConnection("127.0.0.1", server.port, timeout=60)
            slow.request("POST", "/predict", body[:5], {"Content-Length": len(body)})
            assert server.raw("/health")[0] == 200
            process.terminate()
            until(lambda: is_refused(server.port))
            slow.send(body[5:])
            assert json.loads(slow.getresponse().read())[0]["score"] == expected[0]
            assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 0)
        finally:
            process.kill()


def test_a_server_that_cannot_start_says_why(router, command, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --host or --port" in command("serve", router, "--port", taken.getsockname()[1]).err
        monkeypatch.setenv("BERT_BLEND_API_KEY", "")
        assert "BERT_BLEND_API_KEY is empty" in command("serve", router, "--port", taken.getsockname()[1]).err


@posix_only
def test_it_serves_from_a_running_event_loop_until_it_is_interrupted(released):
    code = """
import asyncio, signal, sys
from hf_bert_blend import serve
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
async def cell():
    serve(sys.argv[1], port=0)
    print("stopped")
asyncio.new_event_loop().run_until_complete(cell())
"""
    arguments = [sys.executable, "-c", code, released / "int8"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            server = Client(int(process.stdout.readline().rpartition(b":")[2]))
            assert server.post("/predict", inputs=TEXTS[0])[0] == 200
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == b"stopped\n" and is_refused(server.port)
        finally:
            process.kill()
