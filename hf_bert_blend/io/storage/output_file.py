"""Writing one file where the user asks, without destroying what we did not write."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...base.errors import BertBlendError
from .folder import CARD, REPORT, holds_model, holds_stock, is_model_file, rename_all
from .locking import locked, try_removing
from .ownership import file_digest, free_name
from .replacing import explained_write_errors


def check_output_file(path: Path, source: object) -> None:
    """Refuse a file that is, or is part of, the input or a model."""
    refusal = "and is never overwritten. Choose another --output."
    given = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if given and path.exists() and any(file.exists() and path.samefile(file) for file in [given, *given.rglob("*")]):
        raise BertBlendError(f"{path} is the input, or part of it, {refusal}")
    for place in (path.absolute(), path.resolve()):
        is_in_report = any(parent.name == REPORT and holds_model(parent.parent) for parent in place.parents)
        is_beside_model = holds_model(place.parent) or holds_stock(place.parent)
        has_its_name = is_model_file(place.name.lower()) or place.name.lower() == CARD.lower()  # disks may ignore case
        if (is_beside_model and has_its_name) or (is_in_report and is_users(place)):
            raise BertBlendError(f"{path} is a model's own file, {refusal}")
    if path.exists() and not path.is_file():
        raise BertBlendError(f"{path} is not a file. Give --output the name of one.")


def _receipt(path: Path) -> Path:
    """Return the file that keeps the digest of what we last wrote to `path`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "bert-blend" / "written" / hashlib.sha256(os.fsencode(path)).hexdigest()


def is_users(path: Path) -> bool:
    """Return whether there is a file that we did not write, or that has been edited since."""
    try:
        return _receipt(path.resolve()).read_bytes().hex() != file_digest(path)
    except (OSError, RuntimeError):  # RuntimeError: there is no home folder
        return path.exists()


@contextmanager
def output_file(given: Path, say: Callable[[str], None]) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `given` if the block ends well. One run at a time has it."""
    path = given.resolve()
    partial = path.with_name(f".{path.name}.partial{given.suffix}")
    busy = f"Another run is writing {given}. Wait for it, or choose another --output."
    with explained_write_errors(given), locked(path.with_name(f".{path.name}.lock"), busy):
        try:
            partial.touch()
            if path.exists():
                partial.chmod(path.stat().st_mode | 0o600)  # private rows stay private meanwhile
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            digest = file_digest(partial)
            if path.exists():
                shutil.copymode(path, partial)
            kept = free_name(path, first=1) if is_users(path) else None
            rename_all([(path, kept), (partial, path)] if kept else [(partial, path)])
        finally:
            try_removing(partial.unlink)
        if kept:
            say(f"{path} held something else, or had been edited. That is now {kept}.")
        with suppress(OSError, RuntimeError):  # without a receipt, the next run keeps a copy
            _receipt(path).parent.mkdir(parents=True, exist_ok=True)
            _receipt(path).write_bytes(bytes.fromhex(digest))
