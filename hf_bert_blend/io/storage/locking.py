"""A lock with one holder at a time, whose file is gone when nobody holds it.

On POSIX a lock belongs to an open file and not to its name, so whoever locks a file that has just been removed shuts
nobody out. Two rules close that gap: only the holder removes the file, and filelock tries again where the file that it
locked has been removed. Windows removes no file that is open, and there filelock tidies up by itself.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ...base.errors import BertBlendError

_TRIES = 100


def _acquired(path: Path, timeout: float) -> BaseFileLock:
    lock = FileLock(path)
    for _ in range(_TRIES):
        with suppress(FileNotFoundError):  # the last holder removed the folder as the file was being opened
            lock.acquire(timeout=timeout)
            return lock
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
