"""A spreadsheet from the page. One response carries the progress and then the file, so the server keeps nothing."""

import asyncio
import threading
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import CancelledError
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from ..bulk.tables import added_columns, open_input, predicted_rows, write_predictions
from ..data.options import ReadOptions
from ..data.rows import Text
from ..errors import BertBlendError
from ..records import Prediction
from .batching import Batcher, Question
from .bodies import body_parts
from .gate import FAILURE, log_failure
from .limits import LIMITS

Event = dict[str, object]
# What is taken, and what it comes back as.
FORMATS = {suffix: suffix for suffix in (".csv", ".tsv", ".xlsx", ".xlsm", ".json", ".jsonl", ".parquet")}
FORMATS |= {".txt": ".csv", ".xls": ".xlsx", ".xlsb": ".xlsx", ".ods": ".xlsx"}
_STEP_ROWS = 64  # other requests get their turn between steps


class Uploads:
    def __init__(self, batcher: Batcher) -> None:
        self.batcher, self._places = batcher, threading.Semaphore(LIMITS.files_at_once)

    async def respond(self, request: Request) -> StreamingResponse:
        name = PurePath(request.query_params.get("name", ""))
        if name.suffix.lower() not in FORMATS:
            raise HTTPException(422, f"name: expected a file's name that ends with one of {', '.join(FORMATS)}.")
        if not self._places.acquire(blocking=False):
            raise HTTPException(429, "Other files are being labelled. Try again shortly.", {"Retry-After": "5"})
        try:
            content = b"".join([part async for part in body_parts(request, LIMITS.file_bytes)])
        except BaseException:
            self._places.release()
            raise
        loop, is_left = asyncio.get_running_loop(), threading.Event()
        events: asyncio.Queue[Event] = asyncio.Queue()

        def tell(event: Event) -> None:
            if is_left.is_set():
                raise CancelledError
            loop.call_soon_threadsafe(events.put_nowait, event)

        def work() -> None:
            try:
                tell(self._labelled(name, content, request.query_params, tell))
            except CancelledError:
                pass
            except Exception as error:
                log_failure(error)
                tell({"error": FAILURE})
            finally:
                self._places.release()

        async def lines() -> AsyncIterator[bytes]:
            try:
                while "done" in (event := await events.get()):
                    yield to_json(event) + b"\n"
                yield to_json(event) + b"\n"
            finally:
                is_left.set()

        threading.Thread(target=work, daemon=True).start()
        return StreamingResponse(lines(), media_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"})

    def _labelled(
        self, name: PurePath, content: bytes, given: Mapping[str, str], tell: Callable[[Event], None]
    ) -> Event:
        predictor, suffix, done = self.batcher.predictor, name.suffix.lower(), 0
        text, pair, sheet, encoding = (given.get(key) or None for key in ("text", "text_pair", "sheet", "encoding"))

        def answer(texts: list[Text]) -> list[Prediction]:
            nonlocal done
            found: list[Prediction] = []
            while step := texts[len(found) : len(found) + _STEP_ROWS]:
                found += self.batcher.submit(Question(), step, may_refuse=False).result()
                tell({"done": (done := done + len(step)), "total": total})
            return found

        with TemporaryDirectory() as folder:
            source, output = Path(folder, f"given{suffix}"), Path(folder, f"labelled{FORMATS[suffix]}")
            source.write_bytes(content)
            try:
                options = ReadOptions(text=text, text_pair=pair, sheet=sheet, encoding=encoding)
                texts = open_input(predictor, source, options)
                total, columns = sum(1 for _ in texts.table.records()), added_columns(predictor, output, None, False)
                counts = write_predictions(output, texts.table, predicted_rows(texts, answer), columns)
            except BertBlendError as error:
                return {"error": str(error).replace(str(source), name.name).replace(folder, "")}
            return {
                "name": f"{name.stem}.{output.name}",
                "counts": counts,
                "notes": texts.table.notes,
                "base64": b64encode(output.read_bytes()).decode(),
            }
