"""`bert-blend serve`: answer over HTTP."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..options import MODEL, Device, Flag, takes
from ..report.terminal import note
from ..server.limits import FILE_MEGABYTES

if TYPE_CHECKING:
    from uvicorn import Server

_LEAST_FILE_MEMORY = 200  # the readers' own libraries take much of this


@dataclass
class ServeSettings:
    model: Annotated[str | Path | Predictor, MODEL]
    _: KW_ONLY
    host: Annotated[str, Flag("0.0.0.0 lets other machines in.", names=("--host",), metavar="HOST")] = "127.0.0.1"
    port: Annotated[int, Flag("0 takes any that is free.", metavar="N")] = 8000
    max_queue: Annotated[int, Flag("Texts that may wait. A request past them gets a 429.", metavar="N")] = 1024
    file_memory: Annotated[int, Flag("Megabytes that reading one uploaded file may take.", metavar="MB")] = (
        FILE_MEGABYTES
    )
    device: Device = None
    allow_host: Annotated[
        str | Sequence[str] | None,
        Flag("A public name that it is reached by, as behind a proxy. Repeat it for more.", list[str], metavar="NAME"),
    ] = None
    allow_origin: Annotated[
        str | Sequence[str] | None,
        Flag("Another site whose pages may call it, such as https://app.example.com.", list[str], metavar="URL"),
    ] = None


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BertBlendError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # Its connections inherit this. Without it, each answer's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _run_until_stopped(server: "Server", listener: socket.socket, greeting: str) -> None:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # uvicorn raises the signal again once it has stopped, and a clean stop is no failure.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, server.handle_exit))
        note(greeting)
        if not _is_in_event_loop():
            server.run([listener])
            return
        # A notebook's thread runs a loop already, so the server gets a thread of its own.
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(server.run, [listener])
            task = asyncio.current_task()
            try:
                # `asyncio.run` turns Ctrl-C into a request to cancel its task.
                while not wait([running], timeout=0.2).done and not (task and task.cancelling()):
                    pass
            except KeyboardInterrupt:
                pass
            finally:
                server.should_exit = True
            running.result()


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@takes(ServeSettings)
def serve(settings: ServeSettings) -> None:
    """Answer over HTTP until SIGTERM, Ctrl-C or a notebook's interrupt, and then finish the requests in flight."""
    if not all(map(find_spec, ("fastapi", "httptools", "prometheus_client", "uvicorn"))):
        raise BertBlendError("Serving needs FastAPI and uvicorn: install this package with its `serve` extra.")
    from ..server.app import create_app
    from ..server.connections import http_server
    from ..server.gate import KEY_VARIABLE
    from ..server.sites import Sites

    key = os.environ.get(KEY_VARIABLE)
    model = settings.model
    if key is not None and not (key := key.strip()):
        raise BertBlendError(f"{KEY_VARIABLE} is empty. Give it a key or, to serve without one, unset it.")
    if settings.max_queue < 1:
        raise BertBlendError(f"--max-queue must be 1 or more, not {settings.max_queue}.")
    if settings.file_memory < _LEAST_FILE_MEMORY:
        raise BertBlendError(f"--file-memory must be {_LEAST_FILE_MEMORY} (MB) or more, not {settings.file_memory}.")
    sites = Sites(_as_list(settings.allow_host), _as_list(settings.allow_origin))
    predictor = model if isinstance(model, Predictor) else Predictor.from_pretrained(model)
    predictor.logits(["A damaged model must not look healthy."])
    is_hub_id = isinstance(model, str) and not Path(model).expanduser().exists()
    name = str(model) if is_hub_id else predictor.folder.resolve().name if predictor.folder else "model"
    app = create_app(predictor, name, settings.max_queue, key, sites, settings.file_memory * 10**6)
    with _listen(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        if not key and not ip_address(host).is_loopback:
            note(f"Caution: anyone who can reach this machine can use the model. Set {KEY_VARIABLE} to ask for a key.")
        server = http_server(app, log_level="warning")
        _run_until_stopped(server, listener, f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}")


def run(given: ServeSettings) -> None:
    """Answer over HTTP, with a page for people. BERT_BLEND_API_KEY, if set, is the key that callers must send."""

    serve(**vars(given))
