"""Runs cells, each in a process of its own that imports the package from a copy of the cell's code."""

import logging
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from . import PACKAGE, UsageError
from .cells import Cell
from .data import folder_for
from .digests import digest, features_digest, harness_digest, package_files, written_once
from .measures.ours import saved
from .measures.rows import Trial
from .results import Results, harness_of, package_of, this_machine
from .suites import SUITES, data_set_of

# Imported once by the process that cells are forked from, since that takes longer than a small cell does.
_PRELOADED = ["benchmarks.runner", "torch", "transformers.trainer", "datasets", "evaluate", "sklearn.svm"]
_FAILURES_IN_A_ROW = 4  # from the start, which a mistyped parameter causes
_BYTES_A_CELL = 6e9  # with less free, the default may skip an encoder or stay frozen, and be recorded so


@cache
def _copy_of_package(commit: str | None, work: Path) -> Path:
    return written_once(package_files(commit), work / "code")


def _in_child(trial: Trial, functions: tuple[Callable[..., Any], ...], code: Path, features: Path, log: Path) -> Any:
    sys.path.insert(0, str(code))
    os.environ |= {"PYTHONPATH": str(code), "BERT_BLEND_CACHE": str(features)}
    os.chdir(trial.scratch)  # `python -m` looks here first, and must not find the working tree
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    logging.basicConfig()
    logging.getLogger(PACKAGE).setLevel(logging.INFO)  # so that the log says which encoders were tried
    measure, system = functions
    try:
        figures = measure(trial, system)
    except Exception as error:  # the parent could not unpickle an exception of the package's own
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return {name: value if isinstance(value, str | bool) else round(float(value), 3) for name, value in figures.items()}


def _measured(cell: Cell, data: Path, work: Path, context: Any) -> tuple[dict[str, Any], float]:
    """The cell's figures, and the seconds that it took."""
    start, data_set, code = time.monotonic(), data_set_of(cell), _copy_of_package(cell.system.commit, work)
    # Every system of a draw reads the same rows, so the first computes their frozen features for the others.
    features = work / "features" / features_digest(cell.system.commit) / digest([cell.suite, cell.draw])
    log = work / "logs" / f"{digest([cell])}.txt"
    log.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context) as process:
        conditions, parameters = tuple(cell.set.split(":")[1:]), cell.system.parameters()
        models = work / "models" / code.name / harness_digest((saved,), data_set)
        folders = folder_for(cell, data, work), Path(scratch), models
        trial = Trial(cell.suite, data_set, conditions, cell.size, cell.seed, parameters, *folders)
        found = process.submit(
            _in_child, trial, SUITES[cell.suite].functions(cell.system), code, features, log
        ).result()
    if isinstance(found, str):
        raise RuntimeError(f"{found} (see {log})")
    return found, time.monotonic() - start


def run(cells: list[Cell], is_timed: bool, results: Results, data: Path, work: Path, jobs: int) -> int:
    """Measure and record the cells that have no current record, and return how many failed.

    Timed cells run one at a time on all the cores, and count only if this machine measured them. Others get a thread.
    """
    for cell in cells:
        results.check_rows(folder_for(cell, data, work))
    cells = [cell for cell in dict.fromkeys(cells) if not results.find(cell, this_machine() if is_timed else None)]
    for cell in cells:  # now, before any later edit
        harness_of(cell), package_of(cell), _copy_of_package(cell.system.commit, work)
    os.environ["OMP_NUM_THREADS"] = str(os.cpu_count() if is_timed else 1)
    context = multiprocessing.get_context("spawn" if is_timed else "forkserver")
    multiprocessing.set_forkserver_preload(_PRELOADED)
    jobs = min(jobs, max(int(psutil.virtual_memory().available // _BYTES_A_CELL), 1))
    failures, pool = 0, ThreadPoolExecutor(1 if is_timed else jobs)
    try:
        futures = {pool.submit(_measured, cell, data, work, context): cell for cell in cells}
        for number, future in enumerate(as_completed(futures), 1):
            cell = futures[future]
            try:
                figures, seconds = future.result()
            except RuntimeError as error:  # which a process that was killed raises too
                failures += 1
                outcome = f"FAILED. {error}"
            else:
                results.add(cell, figures, folder_for(cell, data, work))
                shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items() if type(value) is float)
                outcome = f"{shown} ({seconds:.0f} s)"
            print(f"[{number}/{len(cells)}] {cell}: {outcome}", file=sys.stderr, flush=True)
            if failures == number == _FAILURES_IN_A_ROW:
                raise UsageError(f"The first {number} cells failed, so the others were not run.")
    finally:
        pool.shutdown(cancel_futures=True)
    return failures
