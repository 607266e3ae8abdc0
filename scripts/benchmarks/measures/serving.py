"""`serve` under load, in turns with the stock `pipeline` in a plain FastAPI route. The clients share the machine."""

import asyncio
import json
import multiprocessing
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from .peers import untrained_pipeline
from .quality import Figures
from .rows import Draw, Trial, published_draw, texts
from .speed import TURN_SECONDS, in_turns

CLIENTS = 32


def serve_ours(model: Path, port: int) -> None:
    from hf_bert_blend import serve

    serve(model, port=port)


def _serve_plainly(trial: Trial, port: int) -> None:
    import fastapi
    import uvicorn

    predict, app = untrained_pipeline(trial), fastapi.FastAPI()

    @app.post("/")
    async def classify(body: dict[str, Any]) -> Any:  # on the event loop, which is faster than on threads
        return predict([body["inputs"]])

    uvicorn.run(app, port=port, access_log=False, log_level="error")


@contextmanager
def running(serve: Callable[[Any, int], None], argument: Any) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(argument, port))
    process.start()
    try:
        while process.is_alive():
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.join()


async def _load(port: int, bodies: Iterator[bytes], clients: int) -> list[float]:
    """Each request's seconds. An HTTP library would take more of the CPU than the fastest servers do."""
    waits, end = [], time.perf_counter() + TURN_SECONDS

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < end:
            body = next(bodies)
            head = f"POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n".encode() + body)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            content = await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
            if not headers.startswith(b"http/1.1 200"):
                raise RuntimeError(f"The server answered {content!r}.")
            waits.append(time.perf_counter() - start)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return waits


def serving(trial: Trial, save: Callable[[Trial, Draw], Path]) -> Figures:
    draw = published_draw(trial)
    bodies = cycle(json.dumps({"inputs": text, "parameters": {"top_k": 1}}).encode() for text in texts(draw.scored))

    def rate(port: int) -> float:
        start = time.perf_counter()
        return len(asyncio.run(_load(port, bodies, CLIENTS))) / (time.perf_counter() - start)

    with running(serve_ours, save(trial, draw)) as (port, process), running(_serve_plainly, trial) as (plain, _):
        figures = in_turns(lambda: rate(port), lambda: rate(plain))
        waits = [wait for _ in range(3) for wait in asyncio.run(_load(port, bodies, 1))]
        middle, tail = 1000 * np.percentile(waits, [50, 99])
        return figures | {"p50_ms": middle, "p99_ms": tail, "megabytes": process.memory_info().rss / 2**20}
