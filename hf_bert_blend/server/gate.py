"""What every request passes through: the key or the site, the counts, and a log that holds no text."""

import logging
import os
import time
import traceback
from base64 import b64decode
from contextlib import suppress
from html import escape
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse, JSONResponse, Response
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
_LOG = logging.getLogger("uvicorn.error")
_LOGGED_OBJECTIONS = 20
_WRONG_ADDRESS = "The server does not answer at this address. Whoever runs it can allow that, and its log says how."
_WRONG_KEY = (
    "This page needs its key, and the right one was not given. Reload the page, and type the key as the password, with "
    "any name. Whoever sent you the address has the key."
)
_REFUSAL_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Text classifier</title>
<body style="margin: 2rem auto; padding: 1rem; max-width: 40rem; font: 16px/1.5 system-ui, sans-serif"><p>{}</p>
"""


def key_to_ask() -> str | None:
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not (key := key.strip()):
        raise BertBlendError(f"{KEY_VARIABLE} is empty. Give it a key or, to serve without one, unset it.")
    return key


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message, "error_type": _ERROR_TYPES.get(status, "Validation")}, status, headers)


def log_failure(error: Exception) -> None:
    """Without its message, which may quote a text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    _LOG.error("%s, from:\n%s", type(error).__name__, frames)


def _key_in(scope: Scope) -> bytes:
    """A bearer token or, since that is what a browser can ask its user for, a password."""
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""


def _refusal(scope: Scope, status: int, message: str, for_people: str, headers: dict[str, str]) -> Response:
    """A browser that is opening the page shows the answer as it is."""
    if scope["method"] == "GET" and "text/html" in Headers(scope=scope).get("accept", ""):
        return HTMLResponse(_REFUSAL_PAGE.format(escape(for_people)), status, headers)
    return error_response(status, message, headers)


class Gate:
    def __init__(self, app: ASGIApp, key: str | None, sites: Sites, metrics: Metrics, routes: set[str]) -> None:
        self.app = app
        self.key = key
        self.sites = sites
        self.metrics = metrics
        self.routes = routes
        self._bytes_in_flight = 0
        self._logged: set[str] = set()

    def _answerer(self, scope: Scope) -> ASGIApp:
        if scope["path"] == "/health":
            return self.app
        if not self.key and (objection := self.sites.objection(scope)):
            if objection not in self._logged and len(self._logged) < _LOGGED_OBJECTIONS:
                self._logged.add(objection)
                _LOG.warning("Refused: %s", objection)
            return _refusal(scope, 403, objection, _WRONG_ADDRESS, {})
        if self.key and not compare_digest(_key_in(scope), self.key.encode()):
            asking = {"WWW-Authenticate": 'Basic realm="Any name, with the key as the password", charset="UTF-8"'}
            return _refusal(scope, 401, "Send the server's key, as `Authorization: Bearer KEY`.", _WRONG_KEY, asking)
        return self.app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start = time.perf_counter()
        status = None
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            size = len(message.get("body", b""))
            received += size
            self._bytes_in_flight += size
            if size and received > _SMALL_BODY and self._bytes_in_flight > LIMITS.bytes_at_once:
                raise HTTPException(429, "Too many large requests are in flight. Try again.", {"Retry-After": "5"})
            return message

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._answerer(scope)(scope, counting, noting)
        except ClientDisconnect:
            return None
        except Exception as error:
            log_failure(error)
            if status is None:
                await error_response(500, FAILURE)(scope, receive, noting)
        finally:
            self._bytes_in_flight -= received
        route = scope["path"] if scope["path"] in self.routes else "other"  # a series for each path would pile up
        self.metrics.requests.labels(route, status).inc()
        self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return None
