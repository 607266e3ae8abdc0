"""Serving a page's files, with headers that let it load nothing from elsewhere."""

from collections.abc import Iterable
from pathlib import Path

from fastapi import FastAPI, Request, Response

FILES = Path(__file__).parent
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def add_page(app: FastAPI, files: Iterable[Path]) -> None:
    page = {"/" + file.name.removeprefix("index.html"): (file.read_bytes(), _KINDS[file.suffix]) for file in files}

    async def page_file(request: Request) -> Response:
        content, kind = page[request.scope["path"]]
        return Response(content, media_type=kind, headers=HEADERS)

    for path in page:
        app.get(path)(page_file)
