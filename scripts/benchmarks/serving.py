"""`serve` beside a plain FastAPI route, and under a long mixed load.

    python scripts/benchmarks/serving.py speed FILE --model DIR --int8 DIR [DIR]...
    python scripts/benchmarks/serving.py soak FILE [--model DIR]

FILE is a labelled CSV of short English texts. Without --model, a tiny random encoder is used. The clients run on the
same machine, in this process.
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, cycle, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import uvloop

from hf_bert_blend import Predictor, export, read_dataset, train

COMMAND = [sys.executable, "-m", "hf_bert_blend"]
# The stock class on the same encoder. Its head is untrained, which costs the same.
PLAIN = """
import socket, sys, fastapi, pydantic, transformers, uvicorn
from hf_bert_blend import Predictor
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
int8 = Predictor.from_pretrained(sys.argv[1])
name = int8.config["encoder_name"]
model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(int8.labels))
classify, app = transformers.pipeline("text-classification", model, tokenizer=name), fastapi.FastAPI()
class Body(pydantic.BaseModel):
    inputs: str
@app.post("/threads")
def in_threads(body: Body):
    return classify(body.inputs)
@app.post("/loop")
async def in_the_loop(body: Body):
    return classify(body.inputs)
@app.post("/int8")
def unbatched(body: Body):
    return int8(body.inputs)
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"Serving at :{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="error")).run([listener])
"""


class Request(NamedTuple):
    path: str
    body: bytes
    is_right: Callable[[int, bytes], bool] = lambda status, _: status == 200


class Server(NamedTuple):
    port: int
    process: psutil.Process


@contextmanager
def running(*command: object) -> Iterator[Server]:
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield Server(int(line.rpartition(":")[2]), psutil.Process(process.pid))
        finally:
            process.terminate()


def send(port: int, requests: Iterator[Request], clients: int) -> tuple[list[float], Counter]:
    """Each request's seconds, and the count of each (status, whether it was right). A library would cost more CPU."""
    seconds, outcomes = [], Counter()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for path, body, is_right in requests:
            start = time.perf_counter()
            head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n".encode() + body)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            content = await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
            seconds.append(time.perf_counter() - start)
            outcomes[int(headers[9:12]), is_right(int(headers[9:12]), content)] += 1
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    uvloop.run(everyone())
    return seconds, outcomes


def encoded(**body: object) -> bytes:
    return json.dumps(body).encode()


def speed(texts: list[str], model: Path, int8: list[Path], seconds: float, rounds: int) -> None:
    bodies = [encoded(inputs=text, parameters={"top_k": 1}) for text in texts]

    def timed(server: Server, path: str, clients: int, seconds: float) -> tuple[float, list[float]]:
        start = time.perf_counter()
        requests = takewhile(lambda _: time.perf_counter() < start + seconds, (Request(path, b) for b in cycle(bodies)))
        waits, outcomes = send(server.port, requests, clients)
        if set(outcomes) != {(200, True)}:
            raise RuntimeError(f"{path} answered {outcomes}")
        return len(waits) / (time.perf_counter() - start), waits

    with ExitStack() as stack:
        plain = stack.enter_context(running(sys.executable, "-c", PLAIN, int8[0]))
        systems = {
            "`pipeline` in a plain `def` route": (plain, "/threads"),
            "`pipeline` in a plain `async def` route": (plain, "/loop"),
            "Our int8 export in a plain `def` route": (plain, "/int8"),
        }
        for folder in (model, *int8):
            systems[f"`serve {folder.name}`"] = (
                stack.enter_context(running(*COMMAND, "serve", folder, "--port", 0)),
                "/",
            )
        rates, alone = defaultdict(list), defaultdict(list)
        for system in systems.values():
            timed(*system, 32, 1)
        for _ in range(rounds):
            for name, system in systems.items():
                rates[name].append(timed(*system, 32, seconds)[0])
                alone[name] += timed(*system, 1, seconds / 2)[1]
    best = max(statistics.median(found) for name, found in rates.items() if "pipeline" in name)
    print("| | Requests a second, 32 clients (range) | Ratio | One client: p50 | p99 |")
    for name, found in rates.items():
        rate, (middle, tail) = statistics.median(found), np.percentile(alone[name], [50, 99]) * 1000
        spread = f"{min(found):.0f} to {max(found):.0f}"
        print(f"| {name} | {rate:.0f} ({spread}) | {rate / best:.1f} | {middle:.1f} ms | {tail:.1f} ms |")


def refused(status: int) -> Callable[[int, bytes], bool]:
    return lambda given, content: given == status and "error" in json.loads(content)


BAD = [
    Request("/", b'{"inputs": "cut sho', refused(400)),
    Request("/", b"\xff\xfe\x00", refused(400)),
    Request("/", b"[" * 5000, refused(400)),
    Request("/", b'{"inputs": "\\ud800"}', refused(400)),
    Request("/", encoded(inputs=7), refused(422)),
    Request("/", encoded(inputs="a", parameters={"top_k": 0}), refused(422)),
    Request("/predict", encoded(inputs=["a", "b", "c"]), refused(422)),
    Request("/predict", encoded(inputs=" "), refused(422)),
    Request("/classify", encoded(text="a"), refused(422)),
    Request("/classify", encoded(texts=["a"] * 257), refused(413)),
    Request("/classify", encoded(texts=["a" * 100_001]), refused(413)),
    Request("/classify", encoded(texts=["a" * 2_000_001]), refused(413)),
]


def soak(texts: list[str], model: Path, total: int) -> None:
    predictor, generator, paths = Predictor.from_pretrained(model), random.Random(0), (f"/{n}" for n in count())
    expected = predictor.answers(predictor.logits(texts)).scores

    def request() -> Request:
        if generator.random() < 0.1:
            return generator.choice([*BAD, Request(next(paths), b"", refused(404))])
        row = generator.randrange(len(texts))
        path, body, best = generator.choice(
            [
                ("/", encoded(inputs=texts[row]), lambda found: found[0][0]),
                ("/predict", encoded(inputs=texts[row]), lambda found: found[0]),
                ("/classify", encoded(texts=[texts[row]]), lambda found: found[0]),
            ]
        )

        def is_right(status: int, content: bytes) -> bool:
            if status != 200:
                return False
            found = best(json.loads(content))
            scores = expected[row, predictor.labels.index(found["label"])], expected[row].max()
            return all(abs(found["score"] - score) < 1e-4 for score in scores)

        return Request(path, body, is_right)

    outcomes, memory = Counter(), []
    with running(*COMMAND, "serve", model, "--port", 0) as server:
        for _ in range(10):
            outcomes += send(server.port, (request() for _ in range(total // 10)), 32)[1]
            memory.append(f"{server.process.memory_info().rss / 2**20:.0f}")
    for (status, is_right), number in sorted(outcomes.items()):
        print(f"{number:,} answered {status}, {'rightly' if is_right else 'WRONGLY'}")
    print("MB after each tenth:", ", ".join(memory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["speed", "soak"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--int8", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=100_000)
    options = parser.parse_args()
    texts, model = read_dataset(options.file).texts(), options.model
    if options.part == "speed":
        return speed(texts, model, options.int8, options.seconds, options.rounds)
    from scale import Bench

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.file, Path(folder))
        if not model:
            train(bench.file(500), Path(folder, "tiny"), encoder=bench.encoder, epochs=0, verbose=False)
            export(Path(folder, "tiny"), model := Path(folder, "export"))
        return soak(texts, model, options.requests)


if __name__ == "__main__":
    main()
