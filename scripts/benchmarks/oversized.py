"""Small requests that stand for gigabytes, sent to a server under a memory cap while another client checks answers.

    PYTHONPATH=. python scripts/benchmarks/oversized.py MODEL FILE [UPLOAD]...

FILE is a labelled CSV. Each UPLOAD is sent besides the files that are made here, and everything is sent twice at once.
The cap is a limit on each process's data, and the server is also killed, as a container would be, if all of them
together go over it. Linux only.
"""

import argparse
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import psutil
from serving import COMMAND, running

from hf_bert_blend import Predictor, read_dataset
from tests.files import LONG, after_rows, repeated, saved_ods, saved_parquet, saved_sheet, sheet_of
from tests.server.running import Client

CAP = 2_000_000_000


def made_files(folder: Path) -> list[Path]:
    return [
        saved_ods(folder / "stray.ods", 1_048_000, 90),
        saved_parquet(folder, repeated(LONG, 100_000), store_schema=False).rename(folder / "repeats.parquet"),
        saved_sheet(folder / "long_row.xlsx", sheet_of(), after_rows(f"<row>{'<c/>' * 20_000_000}</row>")),
    ]


def peak_memory(server: psutil.Process, done: threading.Event) -> int:
    peak = 0
    while not done.wait(0.01):
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_info().rss for process in [server, *server.children(recursive=True)]))
            if peak > CAP:
                server.kill()
    return peak


def bystander(client: Client, expected: dict[str, str], done: threading.Event) -> str:
    waits, right = [], 0
    for text, label in cycle(expected.items()):
        start = time.perf_counter()
        status, rows = client.post("/classify", texts=[text])
        waits.append(time.perf_counter() - start)
        right += status == 200 and rows[0]["label"] == label
        if done.wait(0.02):
            break
    return f"The other client got {right:,} right answers of {len(waits):,}. Its longest wait was {max(waits):.2f} s."


def outcome(client: Client, path: str, body: bytes) -> str:
    start = time.perf_counter()
    status, content = client.raw(path, body)
    last = json.loads(content.splitlines()[-1])
    return f"{status} in {time.perf_counter() - start:.2f} s: {last.get('error') or last['counts']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("uploads", type=Path, nargs="*")
    options = parser.parse_args()
    texts = read_dataset(options.file).texts()[::15]
    rows = Predictor.from_pretrained(options.model)(texts)
    expected = {text: row["label"] for text, row in zip(texts, rows, strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        files = [*made_files(Path(folder)), *options.uploads]
        bodies = {f"/file?name={path.name}": path.read_bytes() for path in files}
    bodies["/classify"] = json.dumps({"texts": [1] * 990_000}, separators=(",", ":")).encode()

    done = threading.Event()
    with running("prlimit", f"--data={CAP}", *COMMAND, "serve", options.model, "--port", 0) as server:
        client, pool = Client(server.port), ThreadPoolExecutor(4)
        peak = pool.submit(peak_memory, server.process, done)
        answers = pool.submit(bystander, client, expected, done)
        try:
            for path, body in bodies.items():
                print(f"{path}, {len(body):,} bytes")
                for sent in [pool.submit(outcome, client, path, body) for _ in range(2)]:
                    print(" ", sent.result(), flush=True)
        finally:
            done.set()
        print(answers.result(), f"All of the server's processes peaked at {peak.result() / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main()
