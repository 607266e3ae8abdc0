"""Times, rates and peak memory."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

Job = Callable[[], float]  # returns its seconds
# A child inherits its parent's memory peak, so the command is started from a small process.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_measured(*command: Any) -> tuple[float, float]:
    """Seconds and megabytes."""
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> Job:
    def job() -> float:
        start = time.perf_counter()
        work(*arguments, **options)
        return time.perf_counter() - start

    return job


def race(title: str, jobs: dict[str, Job], amount: int, rounds: int) -> dict[str, float]:
    """Each job's median rate, printed beside the first's."""
    seconds = [{name: job() for name, job in jobs.items()} for _ in range(rounds)]
    rates = {name: amount / statistics.median(found[name] for found in seconds) for name in jobs}
    print(f"\n| {title} | Per second | Ratio |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.4g} | {rate / next(iter(rates.values())):.2f} |", flush=True)
    return rates
