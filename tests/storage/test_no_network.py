"""Each network is a stand-in on loopback. The Hub's client reads its address on import, so each run is a process."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from hf_bert_blend.io.hub.downloads import encoder_source
from hf_bert_blend.io.storage.folder import model_files

from ..tiny import ROOT, python
from .stand_in_hub import StandInHub

pytestmark = pytest.mark.slow

DOWNLOADS = """
from hf_bert_blend import FitSettings, Predictor, fit
from tests.tiny import tickets

fit(tickets(30), FitSettings(encoder="me/small", epochs=0))
Predictor.from_pretrained("me/router")
"""
CACHED = """
import sys
from hf_bert_blend import train
from tests.tiny import tickets

train(tickets(60), sys.argv[1], encoder="me/small", epochs=1, verbose=False)
"""
PARTLY_CACHED = """
import json, pytest, sys
from hf_bert_blend import BertBlendError, Predictor, train
from tests import seams
from tests.tiny import TOPICS, tickets

seams.offer(pytest.MonkeyPatch(), "me/small", "me/base", "me/large")
texts, errors = {"text": [row["text"] for row in tickets(30)]}, []
attempts = lambda: train(tickets(60), sys.argv[1], encoder="me/base"), lambda: Predictor.from_pretrained("me/new")
for attempt in attempts:
    try:
        attempt()
    except BertBlendError as error:
        errors.append(str(error))
found = {
    "errors": errors,
    "outcomes": [found["outcome"] for found in train(tickets(60), sys.argv[1], epochs=0)["candidates"]],
    "from_names": train(texts, sys.argv[1], names=list(TOPICS), overwrite=True)["encoder"],
    "label": Predictor.from_pretrained("me/router")(["refund invoice"])[0]["label"],
}
print(json.dumps(found))
"""
REPLIES = {
    "proxied": b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n",
    "sign-in page": b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
    "silent": b"",
}


def environment(home, endpoint, **more):
    kept = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    kept = {name: value for name, value in kept.items() if not name.startswith(("HF_HUB_", "HF_TOKEN"))}
    return kept | {"HF_HOME": str(home), "HF_ENDPOINT": endpoint, "HF_HUB_DISABLE_XET": "1"} | more


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def network(kind, home):
    """The environment of a run behind it, and the requests that reach it."""
    requests = []

    class Handler(BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(65536))
            self.request.sendall(REPLIES[kind])
            if kind == "silent":
                self.request.recv(1)  # until the client leaves

    with socket.socket() as closed, running(ThreadingTCPServer(("127.0.0.1", 0), Handler)) as server:
        closed.bind(("127.0.0.1", 0))
        refusing, answering = (f"127.0.0.1:{end.getsockname()[1]}" for end in (closed, server.socket))
        endpoint = {"refused": f"http://{refusing}", "proxied": f"https://{refusing}"}.get(kind, f"http://{answering}")
        proxy = {"HTTPS_PROXY": f"http://{answering}"} if kind == "proxied" else {}
        # Windows takes two seconds to report a refused connection.
        yield environment(home, endpoint, HF_HUB_ETAG_TIMEOUT="1" if kind == "silent" else "20", **proxy), requests


@pytest.fixture(scope="module")
def home(tmp_path_factory, encoder, router):
    """A cache that the product itself has filled with an encoder and a trained model."""
    folder = tmp_path_factory.mktemp("home")
    with running(StandInHub()) as hub:
        hub.repos["me/small"] = {path.name: path.read_bytes() for path in Path(encoder).iterdir()}
        hub.repos["me/router"] = {path.name: path.read_bytes() for path in model_files(router)}
        python("-c", DOWNLOADS, env=environment(folder, hub.url), cwd=ROOT)
    return folder


def test_training_on_a_cached_encoder_opens_no_connection(home, tmp_path):
    with network("silent", home) as (variables, requests):
        python("-c", CACHED, tmp_path / "m", env=variables, cwd=ROOT, timeout=300)
    assert requests == []
    assert json.loads((tmp_path / "m" / "config.json").read_bytes())["encoder_name"] == "me/small"
    assert not any(home.name.encode() in path.read_bytes() for path in model_files(tmp_path / "m"))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("refused", "Connect"), ("proxied", "ProxyError: 403"), ("silent", "Timeout"), ("sign-in page", "not a Hub")],
)
def test_what_is_cached_is_used_and_what_is_not_is_explained(home, tmp_path, kind, cause):
    with network(kind, home) as (variables, requests):
        arguments = [sys.executable, "-c", PARTLY_CACHED, tmp_path / "m"]
        done = subprocess.run(arguments, env=variables, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert [all(words in error for words in (cause, "HF_ENDPOINT", "HF_HUB_OFFLINE")) for error in found["errors"]] == [
        True,
        True,
    ], found["errors"]
    assert found["outcomes"] == ["shipped", "skipped", "skipped"]
    assert (found["from_names"], found["label"]) == ("me/small", "billing")
    assert all(words in done.stderr for words in ("Skipping me/base", "Skipping me/large", "the cached me/router"))
    assert "Downloading" not in done.stderr and "Retrying" not in done.stderr
    assert not any(b"me/large" in request or b"me/small" in request for request in requests)


def test_a_model_that_was_pushed_again_is_not_taken_from_the_cache(home, tagger, tmp_path):
    code = "from hf_bert_blend import Predictor; print(Predictor.from_pretrained('me/router').task.problem_type)"
    with running(StandInHub()) as hub:
        hub.repos["me/router"] = {path.name: path.read_bytes() for path in model_files(tagger)}
        printed = python("-c", code, env=environment(shutil.copytree(home, tmp_path / "home"), hub.url))
    assert printed.strip() == "multi_label_classification"


@pytest.mark.parametrize("missing", ["model.safetensors", "tokenizer.json"])
def test_a_download_that_was_cut_short_does_not_count_as_cached(home, tmp_path, missing):
    options = {"cache_dir": shutil.copytree(home / "hub", tmp_path / "hub"), "local_files_only": True}
    Path(encoder_source("me/small", **options), missing).unlink()
    assert encoder_source("me/small", **options) == "me/small"
