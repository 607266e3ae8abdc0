"""A lock with one holder at a time, whose file is gone when nobody holds it.

On POSIX a lock belongs to an open file and not to its name, so whoever locks a file that has just been removed shuts
nobody out. Two rules close that gap: only the holder removes the file, and a new holder checks that the name still
leads to the file that it locked. Windows removes no file that is open, and there filelock tidies up by itself.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ..errors import BertBlendError

_TRIES = 100


def _is_still_named(lock: BaseFileLock, path: Path) -> bool:
    # filelock 3.20 neither makes this check nor shows its descriptor. Today's releases make it themselves.
    descriptor = getattr(getattr(lock, "_context", None), "lock_file_fd", None)
    try:
        return descriptor is None or os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _acquired(path: Path, timeout: float) -> BaseFileLock:
    for _ in range(_TRIES):
        lock = FileLock(path)
        try:
            lock.acquire(timeout=timeout)
        except FileNotFoundError:  # the last holder removed the file, or its folder, as it was being opened
            continue
        if sys.platform == "win32" or _is_still_named(lock, path):
            return lock
        lock.release()
    raise BertBlendError(f"Cannot lock {path}, which keeps vanishing. Choose a folder on another disk.")


@contextmanager
def locked(path: Path, if_busy: str | None = None) -> Iterator[None]:
    """Wait for the lock or, given `if_busy`, raise that message at once where another has it."""
    try:
        lock = _acquired(path, timeout=0 if if_busy else -1)
    except Timeout:
        raise BertBlendError(if_busy) from None
    try:
        yield
    finally:
        if sys.platform != "win32":
            with suppress(OSError):
                path.unlink()
        lock.release()
