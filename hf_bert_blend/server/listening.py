"""Opening a port, and running a server on it until it is told to stop. It imports none of the `serve` extra."""

import asyncio
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..base.errors import BertBlendError
from ..report.terminal import note

if TYPE_CHECKING:
    from uvicorn import Server


def check_extra() -> None:
    if not all(map(find_spec, ("fastapi", "httptools", "prometheus_client", "uvicorn"))):
        raise BertBlendError("Serving needs FastAPI and uvicorn: install this package with its `serve` extra.")


def listen(host: str, port: int, flags: str = "--host or --port") -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BertBlendError(f"Cannot listen on {host}, port {port}: {error}. Choose another {flags}.") from None
    # Its connections inherit this. Without it, each answer's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_until_stopped(server: "Server", listener: socket.socket, greeting: str) -> None:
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
