"""Writing one file where the user asks, without destroying what we did not write."""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from itertools import count
from pathlib import Path

from ...base.errors import BertBlendError
from .folder import MODEL_FILES, REPORT, holds_model, holds_stock, rename
from .locking import locked

_ADVICE = {
    errno.ENOSPC: "Make room, or choose another --output.",
    errno.EROFS: "Choose an --output on a disk that can be written to.",
}


def check_output_file(path: Path, source: object) -> None:
    """Refuse a file that is, or is part of, the input or a model."""
    given = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if given and given.exists() and path.exists():
        inputs = given.rglob("*") if given.is_dir() else [given]
        if any(file.exists() and path.samefile(file) for file in inputs):
            raise BertBlendError(
                f"{path} is the input, or part of it, and is never overwritten. Choose another --output."
            )
    for place in (path.absolute(), path.resolve()):
        in_report = place.exists() and any(up.name == REPORT and holds_model(up.parent) for up in place.parents)
        is_models = (holds_model(place.parent) or holds_stock(place.parent)) and any(
            fnmatch(place.name.lower(), name.lower())  # a Mac's disk ignores case, and its fnmatch does not
            for name in MODEL_FILES
        )
        if is_models or (in_report and not _is_ours(place.resolve())):
            raise BertBlendError(f"{path} is a model's own file, and is never overwritten. Choose another --output.")
    if path.exists() and not path.is_file():
        raise BertBlendError(f"{path} is not a file. Give --output the name of one.")


def _receipt(path: Path) -> Path:
    """Where the digest of what we last wrote to `path` is kept. Column names cannot tell: people edit our output."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "bert-blend" / "written" / hashlib.sha256(os.fsencode(path)).hexdigest()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_ours(path: Path) -> bool:
    try:
        return _receipt(path).read_bytes() == _digest(path)
    except (OSError, RuntimeError):  # RuntimeError: there is no home folder
        return False


def _put_in_place(partial: Path, path: Path, say: Callable[[str], None]) -> None:
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    digest = _digest(partial)
    kept = None
    if path.exists():
        shutil.copymode(path, partial)
        if not _is_ours(path):
            names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
            kept = next(name for name in names if not os.path.lexists(name))
    try:
        if kept:
            path.rename(kept)
        rename(partial, path)
    finally:
        if kept and kept.exists() and not path.exists():
            kept.rename(path)
    if kept:
        say(f"{path} held something else, or had been edited. That is now {kept}.")
    with suppress(OSError, RuntimeError):  # without a receipt, the next run keeps a copy
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).write_bytes(digest)


def _remove(remover: Callable[[], None]) -> None:
    with suppress(OSError):
        remover()


@contextmanager
def output_file(given: Path, say: Callable[[str], None]) -> Iterator[Path]:
    """A file to write, which takes the place of `given` if the block ends well. One run at a time has it."""
    path = given.resolve()
    partial = path.with_name(f".{path.name}.partial{given.suffix}")
    lock = path.with_name(f".{path.name}.lock")
    is_whole = False
    try:
        with ExitStack() as cleanup:
            for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                folder.mkdir(exist_ok=True)
                cleanup.callback(_remove, folder.rmdir)  # only an empty one goes
            busy = f"Another run is writing {given}. Wait for it, or choose another --output."
            cleanup.enter_context(locked(lock, busy))
            cleanup.callback(_remove, partial.unlink)
            partial.touch()
            if path.exists():
                partial.chmod(path.stat().st_mode | 0o600)  # private rows stay private meanwhile
            yield partial
            is_whole = True
            _put_in_place(partial, path, say)
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "Choose another --output.")
        if is_whole and isinstance(error, PermissionError):
            advice = "If it is open in another program, close it and run the command again."
        raise BertBlendError(
            f"Cannot write {given}: {error.strerror or error}. {advice} Nothing was changed."
        ) from None


def is_users(path: Path) -> bool:
    """Whether there is a file that we did not write, or that has been edited since."""
    return path.exists() and not _is_ours(path.resolve())
