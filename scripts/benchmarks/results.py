"""The results file: a line of JSON for each cell that was measured, with its machine and the digests of its code."""

import json
import os
import platform
import re
import zlib
from collections import defaultdict
from datetime import date
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from . import UsageError
from .cells import Cell, System
from .digests import harness_digest, package_digest, remote_code_digest
from .suites import SUITES, data_set_of, planned

Record = dict[str, Any]


@cache
def this_machine() -> str:
    import torch

    listing = Path("/proc/cpuinfo")
    cpu_info = listing.read_text() if listing.exists() else ""
    named = re.search(r"model name\s*: (.*)", cpu_info)
    parts = [named[1] if named else platform.machine(), f"{os.cpu_count()} cores"]
    parts += ["bf16"] * ("avx512_bf16" in cpu_info)
    parts += [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return ", ".join(parts + [f"{name} {version(name)}" for name in ("torch", "transformers")])


@cache
def checksum(folder: Path) -> str:
    """Of a set's files, since cells can be paired only if they drew from the same rows."""
    paths = sorted([*folder.glob("train*.csv"), *folder.glob("test.csv")])
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in paths)):08x}"


def harness_of(cell: Cell) -> str:
    return harness_digest(SUITES[cell.suite].functions(cell.system), data_set_of(cell))


def package_of(cell: Cell) -> str | None:
    suite, commit = SUITES[cell.suite], cell.system.commit
    if cell.system.peer:
        return None
    return remote_code_digest(commit) if suite.runs_saved_code else package_digest(suite.functions(cell.system), commit)


def _without_commit(cell: Cell) -> Cell:
    return cell._replace(system=cell.system._replace(commit=None))


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: dict[Cell, list[Record]] = defaultdict(list)
        self._places = count()
        self._checksums: dict[str, str] = {}
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines() if path.exists() else [], 1):
            try:
                self._hold(json.loads(line))
            except (ValueError, KeyError, TypeError) as error:
                raise UsageError(f"Line {number} of {path} is not a cell ({error}). Mend it or delete it.") from None

    def _hold(self, record: Record) -> None:
        cell = Cell(*(record[name] for name in Cell._fields))._replace(system=System.parse(record["system"]))
        self._records[_without_commit(cell)].append(record | {"place": next(self._places)})
        self._checksums[data_set_of(cell).name] = record["data"]

    def check_rows(self, folder: Path) -> None:
        if checksum(folder) != self._checksums.get(folder.name, checksum(folder)):
            raise UsageError(
                f"{folder.name} in --data does not hold the files that the cells in {self.path} were measured on, so "
                "new cells could not be paired with them. Give --results another file."
            )

    def find(self, cell: Cell, machine: str | None = None) -> Record | None:
        """The latest record of the cell's code. The working tree's also serves a commit of the same code."""
        records = [
            record
            for record in reversed(self._records[_without_commit(cell)])
            if record["harness"] == harness_of(cell) and machine in (None, record["machine"])
        ]
        # A commit's code cannot change, so its own records need no digest, which a shallow clone could not compute.
        own = [record for record in records if record["system"] == str(cell.system)]
        if cell.system.commit and own:
            return own[0]
        return next((record for record in records if record["package"] == package_of(cell)), None)

    def was_measured(self, cell: Cell) -> bool:
        return any(record["system"] == str(cell.system) for record in self._records[_without_commit(cell)])

    def shown_machine(self, suite: str) -> str | None:
        """For a timed suite, the one that last measured a cell of its table. Other suites show any machine's cells."""
        if suite not in SUITES or not SUITES[suite].is_timed:
            return None
        records = filter(None, map(self.find, planned(suite)))
        return max(records, key=lambda record: record["place"], default={}).get("machine")

    def add(self, cell: Cell, figures: dict[str, Any], folder: Path) -> None:
        record = cell._asdict() | {"system": str(cell.system), "figures": figures}
        record |= {"harness": harness_of(cell), "package": package_of(cell), "data": checksum(folder)}
        record |= {"machine": this_machine(), "date": date.today().isoformat()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, ensure_ascii=False, allow_nan=False) + "\n")
        self._hold(record)
