"""uvicorn, with the limits that it lacks: on a request's headers, and on a client that neither sends nor reads."""

from asyncio import TimerHandle, Transport

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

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
    """`logging` is for `uvicorn.Config`."""
    options: dict = {"ws": "none", "access_log": False, "timeout_graceful_shutdown": _STOPPING_SECONDS, **logging}
    return uvicorn.Server(uvicorn.Config(app, http=_Connection, **options))
