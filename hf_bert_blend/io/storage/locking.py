"""A lock with one holder at a time, which leaves nothing behind."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...base.errors import BertBlendError


def try_removing(remove: Callable[[], None]) -> None:
    """Call a path's `unlink` or `rmdir`. A file that is in use stays, and so does a folder that holds something."""
    with suppress(OSError):
        remove()


@contextmanager
def locked(path: Path, if_busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`, in folders that are made for it and are removed again if they stay empty.

    Where another holds it, this waits or, given `if_busy`, raises that message at once.
    """
    with ExitStack() as cleanup:
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            cleanup.callback(try_removing, folder.rmdir)
        try:
            cleanup.enter_context(FileLock(path, timeout=0 if if_busy else -1))
        except Timeout:
            raise BertBlendError(if_busy) from None
        # It is safe to remove the file before letting go, since filelock tries again where the file that it locked has
        # been removed. On Windows, filelock removes it itself.
        if sys.platform != "win32":
            cleanup.callback(try_removing, path.unlink)
        yield
