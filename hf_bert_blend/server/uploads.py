"""A file from the page. One response carries the progress and then the file, so the server keeps nothing.

A child process reads and writes it, so a file that exhausts memory, or whose client has left, costs only that child.
"""

import asyncio
import threading
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError, Future
from contextlib import asynccontextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from fastapi import HTTPException, Request
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ..base.errors import BertBlendError
from ..base.records import Prediction
from ..io.memory_cap import Capped, Killed
from ..io.options import ReadOptions
from .batching import Batcher, Question
from .bodies import body_parts
from .file_tasks import FORMATS, Event, FileTask, ModelOutline, Unanswered, Upload, label, last_event, preview
from .gate import FAILURE, log_failure
from .limits import LIMITS

TASKS: dict[str, FileTask] = {"/file": label, "/preview": preview}
_STEP_ROWS = 64  # other requests get their turn between steps
_PATIENCE_SECONDS = 2  # for a place, which a client that has just left may be about to free
_BLOCK_BYTES = 3 * 2**16  # a multiple of 3, so that the blocks' base64 can be joined
_HEADERS = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]


def _positions(query: QueryParams, key: str) -> list[int]:
    """A position has a key of its own, since a column may be named "2"."""
    given = list(filter(None, query.getlist(key)))
    if not all(value.isdecimal() and len(value) < 10 for value in given):
        raise HTTPException(422, f"{key}: expected a column's position, counted from 1.")
    return list(map(int, given))


def _read_options(query: QueryParams) -> ReadOptions:
    header = query.get("header") or None
    if header not in (None, "true", "false"):
        raise HTTPException(422, "header: expected true or false.")
    try:
        return ReadOptions(
            text=_positions(query, "text_position") or list(filter(None, query.getlist("text"))) or None,
            text_pair=next(iter(_positions(query, "pair_position")), query.get("text_pair") or None),
            sheet=query.get("sheet") or None,
            encoding=query.get("encoding") or None,
            delimiter=query.get("delimiter") or None,
            header=None if header is None else header == "true",
        )
    except BertBlendError as error:
        raise HTTPException(422, error.args[0].removeprefix("--")) from None


class _Run:
    """One upload's child. A thread waits on it, and any other may stop it."""

    def __init__(self, batcher: Batcher, tell: Callable[[Event], None]) -> None:
        self._batcher = batcher
        self._tell = tell
        self._child: Capped | None = None
        self._answers: Future | None = None
        self._is_stopped = False
        self._done = 0

    def stop(self) -> None:
        self._is_stopped = True
        if self._child:
            self._child.kill()
        if self._answers:
            self._answers.cancel()

    def _predictions(self, asked: Unanswered) -> list[Prediction]:
        found: list[Prediction] = []
        while not self._is_stopped and (step := asked.texts[len(found) : len(found) + _STEP_ROWS]):
            self._answers = self._batcher.submit(Question(), step, may_refuse=False)
            found += self._answers.result()
            self._done += len(step)
            self._tell({"done": self._done, "total": asked.total})
        return found

    def _converse(self, child: Capped, seconds: float) -> Event:
        while not self._is_stopped:
            alarm = threading.Timer(seconds, child.kill)
            alarm.start()
            try:
                message = child.receive()
            finally:
                alarm.cancel()
            if not isinstance(message, Unanswered):
                return message
            child.send(self._predictions(message))
        raise Killed

    def result(self, task: FileTask, upload: Upload) -> Event:
        seconds = upload.limits.reading_seconds
        try:
            with Capped(last_event, task, upload, memory=upload.limits.file_memory) as self._child:
                return self._converse(self._child, seconds)
        except (Killed, CancelledError):
            if self._is_stopped:
                raise ClientDisconnect from None
            slow = f"{upload.name.name} takes over {seconds} seconds to read or write. Split it, or save it as CSV."
            return upload.refusal(BertBlendError(slow))
        except BertBlendError as error:
            return upload.refusal(error)
        except Exception as error:
            log_failure(error)
            return {"error": FAILURE}


class Uploads:
    """An ASGI app rather than a route's function, so that one block owns the folder, the place and the child."""

    def __init__(self, batcher: Batcher, file_memory: int) -> None:
        predictor = batcher.predictor
        self._batcher = batcher
        self._model = ModelOutline(predictor.config, predictor.task, predictor.has_novelty)
        self._file_memory = file_memory
        self._places = asyncio.Semaphore(LIMITS.files_at_once)

    @asynccontextmanager
    async def _place(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._places.acquire()
        except TimeoutError:
            busy = "Other files are being labelled. Try again shortly."
            raise HTTPException(429, busy, {"Retry-After": "5"}) from None
        try:
            yield
        finally:
            self._places.release()

    async def _run(self, task: FileTask, upload: Upload, receive: Receive, send: Send) -> Event:
        loop = asyncio.get_running_loop()

        def tell(event: Event) -> None:
            asyncio.run_coroutine_threadsafe(_write(send, to_json(event) + b"\n"), loop).result()

        async def stop_when_left() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            await asyncio.to_thread(run.stop)

        run = _Run(self._batcher, tell)
        watcher = asyncio.create_task(stop_when_left())
        try:
            return await asyncio.to_thread(run.result, task, upload)
        except asyncio.CancelledError:  # the server is stopping
            run.stop()
            raise
        finally:
            watcher.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        name = PurePath(request.query_params.get("name", ""))
        if name.suffix.lower() not in FORMATS:
            raise HTTPException(422, f"name: expected a file's name that ends with one of {', '.join(FORMATS)}.")
        options = _read_options(request.query_params)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            upload = Upload(name, Path(folder), options, self._model, LIMITS._replace(file_memory=self._file_memory))
            # It takes a place only once it has arrived, so that a slow sender holds none.
            with upload.source.open("wb") as file:
                async for part in body_parts(request, LIMITS.file_bytes):
                    await asyncio.to_thread(file.write, part)
            async with self._place():
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                event = await self._run(TASKS[scope["path"]], upload, receive, send)
            if "name" in event:
                await _write_with_file(send, event, upload.output)
            else:
                await _write(send, to_json(event) + b"\n")
        await send({"type": "http.response.body"})


async def _write(send: Send, part: bytes) -> None:
    await send({"type": "http.response.body", "body": part, "more_body": True})


async def _write_with_file(send: Send, event: Event, path: Path) -> None:
    """The file is the event's `base64`, and is never in memory whole."""
    await _write(send, to_json(event).removesuffix(b"}") + b',"base64":"')
    with path.open("rb") as file:
        while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
            await _write(send, b64encode(block))
    await _write(send, b'"}\n')
