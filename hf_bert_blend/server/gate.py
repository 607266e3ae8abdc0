"""What every request passes through: the key or the site, the body's limits, and a log that holds no text."""

import asyncio
import logging
import os
import time
import traceback
from base64 import b64decode
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..base.errors import BertBlendError
from .limits import LIMITS
from .metrics import Metrics
from .sites import Sites

KEY_VARIABLE = "BERT_BLEND_API_KEY"
FAILURE = "The server failed on this request. Its log says where."
# Clients of Text Embeddings Inference read these.
_ERROR_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}
_SMALL_BODY = 65_536  # is taken however many large ones are in flight
_WRONG_KEY = (
    "This page needs its key, and the right one was not given. Reload the page, and type the key as the password, with "
    "any name. Whoever sent you the address has the key."
)


def key_to_ask() -> str | None:
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not (key := key.strip()):
        raise BertBlendError(f"{KEY_VARIABLE} is empty. Give it a key or, to serve without one, unset it.")
    return key


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message, "error_type": _ERROR_TYPES.get(status, "Validation")}, status, headers)


def log_failure(error: Exception) -> None:
    """Log an error without its message, which may quote a text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("uvicorn.error").error("%s, from:\n%s", type(error).__name__, frames)


def _key_in(scope: Scope) -> bytes:
    """Read a bearer token or, since that is what a browser can ask its user for, a password."""
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""


def _refusal(scope: Scope, status: int, message: str, for_people: str, headers: dict[str, str]) -> Response:
    """Refuse in JSON or, to a browser that is opening the page and would show that as it is, in plain words."""
    if scope["method"] == "GET" and "text/html" in Headers(scope=scope).get("accept", ""):
        return PlainTextResponse(for_people, status, headers)
    return error_response(status, message, headers)


@dataclass
class Gate:
    app: ASGIApp
    key: str | None
    sites: Sites
    metrics: Metrics | None
    upload_paths: Collection[str]
    _bytes_in_flight: int = 0

    def _answerer(self, scope: Scope) -> ASGIApp:
        if scope["path"] == "/health":
            return self.app
        if not self.key and (objection := self.sites.objection(scope)):
            return _refusal(scope, 403, objection, objection, {})
        if self.key and not compare_digest(_key_in(scope), self.key.encode()):
            asking = {"WWW-Authenticate": 'Basic realm="Any name, with the key as the password", charset="UTF-8"'}
            return _refusal(scope, 401, "Send the server's key, as `Authorization: Bearer KEY`.", _WRONG_KEY, asking)
        return self.app

    @contextmanager
    def _limited(self, scope: Scope, receive: Receive) -> Iterator[Receive]:
        """Pass the body on for as long as it keeps arriving, and is within the limits."""
        most = LIMITS.file_bytes if scope["path"] in self.upload_paths else LIMITS.body_bytes
        too_large = f"The body is over the limit of {most:,} bytes. Send it in parts."
        deadline = time.monotonic() + LIMITS.sending_seconds
        received = 0
        has_more = True

        async def limited() -> Message:
            nonlocal received, has_more
            if not has_more:
                return await receive()
            if int(Headers(scope=scope).get("content-length", 0)) > most:
                raise HTTPException(413, too_large)
            try:
                async with asyncio.timeout(min(LIMITS.silent_seconds, deadline - time.monotonic())):
                    message = await receive()
            except TimeoutError:
                late = f"paused for {LIMITS.silent_seconds} seconds, or took over {LIMITS.sending_seconds} to arrive"
                raise HTTPException(408, f"The body {late}.", {"Connection": "close"}) from None
            has_more = message.get("more_body", False)
            received += (size := len(message.get("body", b"")))
            self._bytes_in_flight += size
            if received > most:
                raise HTTPException(413, too_large)
            if size and received > _SMALL_BODY and self._bytes_in_flight > LIMITS.bytes_at_once:
                raise HTTPException(429, "Too many large requests are in flight. Try again.", {"Retry-After": "5"})
            return message

        try:
            yield limited
        finally:
            self._bytes_in_flight -= received

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start = time.perf_counter()
        status = None

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with self._limited(scope, receive) as limited:
                await self._answerer(scope)(scope, limited, noting)
        except ClientDisconnect:
            return None
        except Exception as error:
            log_failure(error)
            if status is None:
                await error_response(500, FAILURE)(scope, receive, noting)
        if self.metrics:
            is_known = any(route.path == scope["path"] for route in scope["app"].routes)
            route = scope["path"] if is_known else "other"  # a series for each path would pile up
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return None
