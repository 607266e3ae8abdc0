"""A file from the page. One response carries the progress and then the file, so the server keeps nothing.

A child process reads and writes it, so a file that exhausts memory, or whose client has left, costs only that child.
"""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, PositiveInt, model_validator
from pydantic_core import to_json

from ..base.errors import BertBlendError
from ..io.memory_cap import Capped
from ..io.options import ReadOptions
from .batching import Batcher, Question
from .file_tasks import FORMATS, Event, FileTask, Unanswered, Upload, label, last_event, preview
from .gate import FAILURE, log_failure
from .limits import LIMITS

TASKS: dict[str, FileTask] = {"/file": label, "/preview": preview}
_STEP_ROWS = 64  # other requests get their turn between steps
_PATIENCE_SECONDS = 2  # for a place, which a client that has just left may be about to free
_BLOCK_BYTES = 3 * 2**16  # a multiple of 3, so that the blocks' base64 can be joined


class FileQuery(BaseModel):
    """How to read a file. A column's position has a key of its own, since a column may be named "2"."""

    name: str
    sheet: str = ""
    encoding: str = ""
    delimiter: str = ""
    header: bool | None = None
    text: list[str] = []
    text_pair: str = ""
    text_position: list[PositiveInt] = []
    pair_position: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, query: dict[str, object]) -> dict[str, object]:
        """Take an empty value for one that was not given, as a form sends it."""
        given = {key: list(filter(None, value)) if isinstance(value, list) else value for key, value in query.items()}
        return {key: value for key, value in given.items() if value != ""}

    def read_options(self) -> ReadOptions:
        try:
            return ReadOptions(
                text=self.text_position or self.text or None,
                text_pair=self.pair_position or self.text_pair or None,
                sheet=self.sheet or None,
                encoding=self.encoding or None,
                delimiter=self.delimiter or None,
                header=self.header,
            )
        except BertBlendError as error:
            raise HTTPException(422, error.args[0].removeprefix("--")) from None


async def _cleanup() -> AsyncIterator[AsyncExitStack]:
    """FastAPI closes this once the response has been sent, or its client has left."""
    async with AsyncExitStack() as stack:
        yield stack


class Uploads:
    def __init__(self, batcher: Batcher, file_memory: int) -> None:
        predictor = batcher.predictor
        self._batcher = batcher
        self._config = predictor.config
        self._file_memory = file_memory
        self._places = asyncio.Semaphore(LIMITS.files_at_once)

    async def _events(self, child: Capped, upload: Upload) -> AsyncIterator[Event]:
        """Give the child the predictions that it asks for. Yield the progress, and then how it ended."""
        seconds = LIMITS.reading_seconds
        traffic = self._batcher.predictor.traffic()
        done = 0
        try:
            while isinstance(message := await asyncio.wait_for(asyncio.to_thread(child.receive), seconds), Unanswered):
                predictions = []
                for start in range(0, len(message.texts), _STEP_ROWS):
                    step = message.texts[start : start + _STEP_ROWS]
                    predictions += await self._batcher.answer(Question(is_file=True), step, may_refuse=False)
                    done += len(step)
                    yield {"done": done, "total": message.total}
                traffic.settle(message.texts, predictions)
                self._batcher.metrics.count(predictions)
                await asyncio.to_thread(child.send, predictions)
            if traffic.threshold is not None and "counts" in message:
                message["cautions"].append(traffic.sentence())
            yield message
        except TimeoutError:
            slow = f"{upload.name.name} takes over {seconds} seconds to read or write. Split it, or save it as CSV."
            yield upload.refusal(BertBlendError(slow))
        except BertBlendError as error:
            yield upload.refusal(error)
        except Exception as error:
            log_failure(error)
            yield {"error": FAILURE}

    async def _lines(self, child: Capped, upload: Upload, work: AsyncExitStack) -> AsyncIterator[bytes]:
        """Yield the events as JSON lines. The file is the last one's `base64`, and is never in memory whole."""
        async for event in self._events(child, upload):
            yield to_json(event).removesuffix(b"}") + (b',"base64":"' if "name" in event else b"}\n")
        await work.aclose()  # so that a slow receiver holds no place
        if "name" in event:
            with upload.output.open("rb") as file:
                while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                    yield b64encode(block)
            yield b'"}\n'

    async def answer(
        self,
        request: Request,
        query: Annotated[FileQuery, Query()],
        cleanup: Annotated[AsyncExitStack, Depends(_cleanup)],
    ) -> StreamingResponse:
        name = PurePath(query.name)
        if name.suffix.lower() not in FORMATS:
            raise HTTPException(422, f"name: expected a file's name that ends with one of {', '.join(FORMATS)}.")
        folder = Path(cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        upload = Upload(name, folder, query.read_options(), self._config, LIMITS)
        with upload.source.open("wb") as file:
            async for part in request.stream():
                await asyncio.to_thread(file.write, part)
        # It takes a place only once it has arrived, so that a slow sender holds none.
        work = await cleanup.enter_async_context(AsyncExitStack())
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await work.enter_async_context(self._places)
        except TimeoutError:
            busy = "Other files are being labelled. Try again shortly."
            raise HTTPException(429, busy, {"Retry-After": "5"}) from None
        task = TASKS[request.scope["path"]]
        child = work.enter_context(await asyncio.to_thread(Capped, last_event, task, upload, memory=self._file_memory))
        lines = self._lines(child, upload, work)
        return StreamingResponse(lines, headers={"X-Accel-Buffering": "no"}, media_type="application/x-ndjson")
