"""Running uvicorn, with the limits that it lacks: on a request's headers, and on a client that stays silent."""

import signal
import socket
import threading
from asyncio import TimerHandle, Transport
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..base.errors import BertBlendError
from ..report.terminal import note
from .limits import LIMITS

_STOPPING_SECONDS = 120


def _cancel(*timers: TimerHandle | None) -> None:
    for timer in filter(None, timers):
        timer.cancel()


class _Connection(HttpToolsProtocol):
    """uvicorn's own timer runs only after an answer, and the next byte stops it."""

    _headers_due: TimerHandle | None = None
    _reading_due: TimerHandle | None = None
    _header_bytes = 0

    def _expect_headers(self) -> None:
        _cancel(self._headers_due)
        self._headers_due = self.loop.call_later(LIMITS.silent_seconds, self.transport.close)

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._headers_due, self._reading_due)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > LIMITS.header_bytes and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {LIMITS.header_bytes:,} bytes.")

    def on_headers_complete(self) -> None:
        _cancel(self._headers_due)
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._expect_headers()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._reading_due = self.loop.call_later(LIMITS.sending_seconds, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        _cancel(self._reading_due)
        super().resume_writing()


def http_server(app: ASGIApp, **logging: object) -> uvicorn.Server:
    """Make a server. `logging` is for `uvicorn.Config`."""
    options: dict = {"ws": "none", "access_log": False, "timeout_graceful_shutdown": _STOPPING_SECONDS, **logging}
    return uvicorn.Server(uvicorn.Config(app, http=_Connection, **options))


def listen(host: str, port: int, flags: str = "--host or --port") -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise BertBlendError(f"Cannot listen on {host}, port {port}: {error}. Choose another {flags}.") from None
    # Its connections inherit this. Without it, each answer's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_until_stopped(app: ASGIApp, listener: socket.socket, greeting: str) -> None:
    """Serve until SIGINT or SIGTERM. The server has a thread of its own, since a notebook's runs a loop already."""
    server = http_server(app, log_level="warning")
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
        note(greeting)
        running = stack.enter_context(ThreadPoolExecutor(1)).submit(copy_context().run, server.run, [listener])
        while not wait([running], timeout=0.2).done:  # on Windows, no signal ends a wait
            pass
        running.result()
