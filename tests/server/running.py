"""A real server on loopback, and a small client for it."""

import json
import socket
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from hf_bert_blend import Predictor
from hf_bert_blend.server.app import create_app
from hf_bert_blend.server.connections import http_server


class Client(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def raw(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, content

    def opened(self, start=b""):
        """A connection that has sent only this."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(start)
        return connection

    def uploaded(self, path, content):
        return [json.loads(line) for line in self.raw(path, content)[1].splitlines()]

    def post(self, path, **body):
        status, content = self.raw(path, json.dumps(body))
        return status, json.loads(content)

    def metric(self, name):
        lines = self.raw("/metrics")[1].decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"bert_blend_{name} "))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(model, most_waiting=1024, key=None, **options):
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    with running(create_app(predictor, "router", most_waiting, key, **options)) as client:
        yield client


@contextmanager
def running(app):
    server = http_server(app, log_config=None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started)
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join(60)
