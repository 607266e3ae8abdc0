"""Putting a model into a folder so that a crash leaves the old one or the new, never a mix.

The new model is written whole inside the folder, and renames then move it through three stages. Each stage can be
run again, so whoever opens the folder next finishes a move that was cut short. `config.json` leaves before any other
of the model's files, and arrives last: in between, nothing loads. The folder itself stays put, as it may be a mount
or hold the user's files.
"""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...base.errors import BertBlendError
from .folder import CARD, CHECKPOINTS, CONFIG, REPORT, holds_model, holds_stock, model_files, rename, rename_all
from .locking import locked
from .migration import checked_config
from .ownership import MANIFEST, files_under, free_name, own_files, was_edited, write_manifest

_WRITING, _WHOLE, _ARRIVING, _OLD = (f".bert-blend-{stage}" for stage in ("writing", "whole", "arriving", "old"))
_IGNORED = ".gitignore"
RUN_FILE = f"{CHECKPOINTS}/run.json"


def _clear_the_way(folder: Path) -> list[Path]:
    """Move the old model out, and the user's files aside, and return their new names. It is all or nothing."""
    new = files_under(folder / _WHOLE)
    # The user's part of these has been carried into the new ones.
    carried = [name for name in (CARD, _IGNORED) if name in new and (folder / name).exists()]
    ours = list({*own_files(folder), *(name for name in carried if not was_edited(folder, name))})
    # A link may lead to another disk, which a rename cannot reach.
    parents = {parent.as_posix() for name in new for parent in Path(name).parents[:-1]}
    blocked = [name for name in sorted(parents)[::-1] if (folder / name).is_symlink() or (folder / name).is_file()]
    ours, new = ([n for n in names if not n.startswith(tuple(f"{b}/" for b in blocked))] for names in (ours, new))
    in_the_way = blocked + [name for name in new if name not in ours and (folder / name).exists()]
    aside = {folder / name: free_name(folder / name) for name in in_the_way}
    # The report is likeliest to be open, and the manifest is needed to the end.
    ours.sort(key=lambda name: ("/" not in name, name != CONFIG, name == MANIFEST))
    try:
        rename_all([*aside.items(), *((folder / name, folder / _OLD / name) for name in ours)])
    except OSError:
        if not files_under(folder / _OLD):  # otherwise a crash began the move, which must still be finished
            _remove(folder, _WHOLE, _OLD)
        raise
    rename(folder / _WHOLE, folder / _ARRIVING)
    return list(aside.values())


def _remove(folder: Path, *stages: str, must: bool = False) -> None:
    for stage in stages:
        if (folder / stage).exists():
            shutil.rmtree(folder / stage, ignore_errors=not must)


def finish_replacing(folder: Path) -> list[Path]:
    """Move any new model that is whole into place. Return the new names of the user's files that were in its way."""
    if not any((folder / stage).exists() for stage in (_WHOLE, _ARRIVING, _OLD)):
        return []
    with locked(folder / ".bert-blend-moving"):  # a reader may arrive while the writer is still at it
        kept = _clear_the_way(folder) if (folder / _WHOLE).exists() else []
        for name in sorted(files_under(folder / _ARRIVING), key=CONFIG.__eq__):
            rename(folder / _ARRIVING / name, folder / name)
        _remove(folder, _ARRIVING, _OLD)
    return kept


def _carry_over(folder: Path, staging: Path) -> None:
    """Put the user's part of the card and of .gitignore into the new ones."""
    from .card_text import with_users_text

    if (folder / CARD).exists() and (staging / CARD).exists():
        new, earlier = ((place / CARD).read_text("utf-8", errors="surrogateescape") for place in (staging, folder))
        (staging / CARD).write_text(with_users_text(new, earlier), "utf-8", errors="surrogateescape")
    # The stock Trainer, `hf upload` and git send a whole folder, apart from what this file lists.
    ignored = (folder / _IGNORED).read_bytes().splitlines() if (folder / _IGNORED).is_file() else []
    ignored += [line for name in (REPORT, CHECKPOINTS) if (line := f"/{name}/".encode()) not in ignored]
    (staging / _IGNORED).write_bytes(b"\n".join([*ignored, b""]))


@contextmanager
def replacing(folder: Path, say: Callable[[str], None]) -> Iterator[Path]:
    """Yield an empty folder to write into. Its contents become `folder`'s model if the block ends well."""
    with locked(folder / ".bert-blend-writer", f"Another run is writing to {folder}. Wait, or choose another -o."):
        finish_replacing(folder)
        _remove(folder, _ARRIVING, _OLD, _WRITING, must=True)  # Windows keeps old weights while a program maps them
        (staging := folder / _WRITING).mkdir()
        try:
            yield staging
            _carry_over(folder, staging)
            write_manifest(staging)
            for name in files_under(staging):
                with (staging / name).open("r+b") as file:
                    os.fsync(file.fileno())
            rename(staging, folder / _WHOLE)
        finally:
            _remove(folder, _WRITING)
        for path in finish_replacing(folder):
            say(f"A file of yours stood where one of the model's goes. It is now {path}.")


def _copy(names: Iterable[str | Path], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def copy_model(source: Path, target: Path) -> None:
    """Copy the model's own files and its report into an empty folder."""
    _copy((path.relative_to(source) for path in model_files(source)), source, target)
    _copy(files_under(source / REPORT), source / REPORT, target / REPORT)


@contextmanager
def amending(folder: Path, say: Callable[[str], None], without: Collection[str] = ()) -> Iterator[Path]:
    """Yield a copy of the folder's model to change. It takes the model's place if the block ends well."""
    finish_replacing(folder)
    checked_config(folder)
    with explained_write_errors(folder), replacing(folder, say) as staging:
        names = {*own_files(folder), *([CARD] if (folder / CARD).exists() else [])}
        _copy(names - {*without, MANIFEST}, folder, staging)
        yield staging


def _error_number(error: Exception) -> int | None:
    """Return the cause of a failed write, which safetensors, tokenizers and torch.save each report in their own way."""
    if number := getattr(error, "errno", None):
        return number
    if reported := re.search(r"os error (\d+)", str(error)):
        # On Windows it is a Win32 code, which OSError translates from its fourth argument.
        return OSError(int(reported[1]), "", None, int(reported[1])).errno
    return errno.ENOSPC if re.search("PytorchStreamWriter|unexpected pos|No space", str(error)) else None


@contextmanager
def explained_write_errors(output: Path) -> Iterator[None]:
    """Turn a failure to write a file or a folder into an error that gives the cause and the way on."""
    try:
        yield
    except Exception as error:
        if isinstance(error, BertBlendError) or not (number := _error_number(error)):
            raise
        advice = "Choose another -o."
        if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Make room (is the disk full?), and run the command again."
        elif number in (errno.EACCES, errno.EPERM, errno.EBUSY):
            advice = "If it is open in another program, close it. Otherwise choose another -o."
        failed = Path(str(getattr(error, "filename", None)))
        is_named = failed.is_relative_to(output) and ".bert-blend" not in str(failed)
        raise BertBlendError(
            f"Cannot write {failed if is_named else output}: {os.strerror(number)}. {advice} What was there is intact."
        ) from error


def check_writable(folder: Path) -> None:
    # On Windows, even the drive may be missing.
    existing = next((path for path in (folder, *folder.absolute().parents) if os.path.lexists(path)), folder)
    # Not with tempfile, which on Windows takes a refusal for a name that is taken, and goes on trying others.
    probe = existing / f".bert-blend-{uuid.uuid4().hex}"
    with explained_write_errors(folder):
        probe.touch(exist_ok=False)
        probe.unlink()


def check_model_output(folder: Path, overwrite: bool, resume: bool = False) -> None:
    """Refuse a folder that cannot be written, is not ours, or would be replaced unasked."""
    check_writable(folder)
    if not folder.exists():
        return
    finish_replacing(folder)
    unfinished = (folder / RUN_FILE).exists()
    is_stock = holds_stock(folder)
    if not (unfinished or is_stock or holds_model(folder)):
        checkpoints = (folder / CHECKPOINTS).glob("[!.]*")
        if any(path.name != CHECKPOINTS for path in folder.glob("[!.]*")) or any(checkpoints):
            raise BertBlendError(f"{folder} holds files that bert-blend did not write. Choose a new or empty folder.")
    elif not overwrite and (not resume or (is_stock and not unfinished)):
        held, fix = ("an unfinished run", "--resume to carry on, or ") if unfinished else ("a model", "")
        raise BertBlendError(f"{folder} already holds {held}. Add {fix}--overwrite to replace it.")
