"""What every request passes through: the key, the count, and a log that holds no text."""

import logging
import time
import traceback
from base64 import b64decode
from contextlib import suppress
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .metrics import Metrics

KEY_VARIABLE = "BERT_BLEND_API_KEY"
FAILURE = "The server failed on this request. Its log says where."
# Clients of Text Embeddings Inference read these.
_ERROR_TYPES = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message, "error_type": _ERROR_TYPES.get(status, "Validation")}, status, headers)


def log_failure(error: Exception) -> None:
    """Without its message, which may quote a text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("uvicorn.error").error("%s, from:\n%s", type(error).__name__, frames)


def _key_in(scope: Scope) -> bytes:
    """A bearer token or, since that is what a browser can ask its user for, a password."""
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""


class Gate:
    def __init__(self, app: ASGIApp, key: str | None, metrics: Metrics, routes: set[str]) -> None:
        self.app, self.key, self.metrics, self.routes = app, key, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        app, start, status = self.app, time.perf_counter(), None

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        if self.key and scope["path"] != "/health" and not compare_digest(_key_in(scope), self.key.encode()):
            asking = {"WWW-Authenticate": 'Basic realm="Any name, with the key as the password", charset="UTF-8"'}
            app = error_response(401, "Send the server's key, as `Authorization: Bearer KEY`.", asking)
        try:
            await app(scope, receive, noting)
        except ClientDisconnect:
            return None
        except Exception as error:
            log_failure(error)
            if status is None:
                await error_response(500, FAILURE)(scope, receive, noting)
        route = scope["path"] if scope["path"] in self.routes else "other"  # a series for each path would pile up
        self.metrics.requests.labels(route, status).inc()
        self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
        return None
