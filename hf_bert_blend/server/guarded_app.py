"""What the server and the labelling page start from: an app behind the gate, with a page and one form of error."""

from collections.abc import Collection, Iterable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from .gate import Gate, error_response
from .metrics import Metrics
from .sites import Sites

PAGE_FOLDER = Path(__file__).parent / "page"
_STYLE_SHEET = Path(__file__).parents[1] / "report" / "templates" / "style.css"
# These let a page load nothing from elsewhere.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def guarded_app(
    page_files: Iterable[Path],
    key: str | None,
    sites: Sites,
    metrics: Metrics | None = None,
    upload_paths: Collection[str] = (),
    lifespan: Lifespan[FastAPI] | None = None,
) -> FastAPI:
    app = FastAPI(lifespan=lifespan, openapi_url=None)  # the generated documentation would load from the network
    app.add_middleware(Gate, key, sites, metrics, upload_paths)
    files = [_STYLE_SHEET, *page_files]
    page = {"/" + file.name.removeprefix("index.html"): (file.read_bytes(), file.suffix) for file in files}

    async def page_file(request: Request) -> Response:
        content, suffix = page[request.scope["path"]]
        return Response(content, media_type=_MEDIA_TYPES[suffix], headers=PAGE_HEADERS)

    for path in page:
        app.get(path)(page_file)

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return error_response(error.status_code, error.detail, dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def wrong_query(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return error_response(422, f"{first['loc'][1]}: {first['msg']}.")

    return app
