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
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...base.errors import BertBlendError
from .folder import CARD, CHECKPOINTS, CONFIG, REPORT, holds_model, holds_stock, model_files, rename
from .locking import locked
from .migration import checked_config
from .ownership import MANIFEST, files_under, free_name, own_files, was_edited, write_manifest

_WRITING, _WHOLE, _ARRIVING, _OLD = (f".bert-blend-{stage}" for stage in ("writing", "whole", "arriving", "old"))
_IGNORED = ".gitignore"
RUN_FILE = f"{CHECKPOINTS}/run.json"
_CAUSES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Is the disk full? Make room"),
    errno.EROFS: "The disk is read-only. Choose another folder",
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EBUSY), "It is open in another program, or may not be changed. Free it"
    ),
}


def _move(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        rename(source / name, target / name)


def _clear_the_way(folder: Path) -> list[Path]:
    """Move the old model out or, if one of its files is locked, leave it as it was."""
    ours = own_files(folder)
    new = files_under(folder / _WHOLE)
    # The user's part of these has been carried into the new ones.
    carried = [name for name in (CARD, _IGNORED) if name in new and (folder / name).exists()]
    ours = list({*ours, *(name for name in carried if not was_edited(folder, name))})
    # A link may lead to another disk, which a rename cannot reach.
    parents = {parent.as_posix() for name in new for parent in Path(name).parents[:-1]}
    blocked = [name for name in parents if (folder / name).is_symlink() or (folder / name).is_file()]
    ours, new = ([n for n in names if not n.startswith(tuple(f"{b}/" for b in blocked))] for names in (ours, new))
    in_the_way = [
        *sorted(blocked, reverse=True),
        *(name for name in new if name not in ours and (folder / name).exists()),
    ]
    kept = [free_name(folder / name) for name in in_the_way]
    try:
        for name, place in zip(in_the_way, kept, strict=True):
            rename(folder / name, place)
        # The report is likeliest to be open, and the manifest is needed to the end.
        _move(sorted(ours, key=lambda name: ("/" not in name, name != CONFIG, name[0] == ".")), folder, folder / _OLD)
    except OSError:
        _move(sorted(files_under(folder / _OLD), key=CONFIG.__eq__), folder / _OLD, folder)
        for name, place in zip(in_the_way, kept, strict=True):
            if os.path.lexists(place):
                rename(place, folder / name)
        for stage in (_WHOLE, _OLD):
            shutil.rmtree(folder / stage, ignore_errors=True)
        raise
    rename(folder / _WHOLE, folder / _ARRIVING)
    return kept


def finish_replacing(folder: Path) -> list[Path]:
    """Returns the new names of the user's files that stood where the model's go."""
    if not any((folder / stage).exists() for stage in (_WHOLE, _ARRIVING, _OLD)):
        return []
    with locked(folder / ".bert-blend-moving"):  # a reader may arrive while the writer is still at it
        kept = _clear_the_way(folder) if (folder / _WHOLE).exists() else []
        _move(sorted(files_under(folder / _ARRIVING), key=CONFIG.__eq__), folder / _ARRIVING, folder)
        for stage in (_ARRIVING, _OLD):
            shutil.rmtree(folder / stage, ignore_errors=True)
    return kept


def _remove_leftovers(folder: Path) -> None:
    """Windows keeps an old model's weights while a program maps them. Undoing a move must not bring those back."""
    finish_replacing(folder)
    for stage in (_ARRIVING, _OLD, _WRITING):
        if (folder / stage).exists():
            shutil.rmtree(folder / stage)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def replacing(folder: Path, say: Callable[[str], None]) -> Iterator[Path]:
    """An empty folder to write into. Its contents become `folder`'s model if the block ends well."""
    from .card_text import with_users_text

    staging = folder / _WRITING
    with ExitStack() as cleanup:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            cleanup.callback(_remove_if_empty, folder)
        busy = f"Another run is writing to {folder}. Wait, or choose another -o."
        cleanup.enter_context(locked(folder / ".bert-blend-writer", busy))
        _remove_leftovers(folder)
        cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
        staging.mkdir()
        yield staging
        if (folder / CARD).exists() and (staging / CARD).exists():
            new, earlier = ((place / CARD).read_text("utf-8", errors="surrogateescape") for place in (staging, folder))
            (staging / CARD).write_text(with_users_text(new, earlier), "utf-8", errors="surrogateescape")
        # The stock Trainer, `hf upload` and git send a whole folder, apart from what this file lists.
        ignored = (folder / _IGNORED).read_bytes().splitlines() if (folder / _IGNORED).is_file() else []
        ignored += [line for name in (REPORT, CHECKPOINTS) if (line := f"/{name}/".encode()) not in ignored]
        (staging / _IGNORED).write_bytes(b"\n".join([*ignored, b""]))
        write_manifest(staging)
        for name in files_under(staging):
            with (staging / name).open("r+b") as file:
                os.fsync(file.fileno())
        rename(staging, folder / _WHOLE)
        for path in finish_replacing(folder):
            say(f"A file of yours stood where one of the model's goes. It is now {path}.")


@contextmanager
def amending(folder: Path, say: Callable[[str], None], without: Collection[str] = ()) -> Iterator[Path]:
    """A copy of the folder's model to change. It takes the model's place if the block ends well."""
    finish_replacing(folder)
    checked_config(folder)
    with explained_write_errors(folder), replacing(folder, say) as staging:
        for name in {*own_files(folder), *([CARD] if (folder / CARD).exists() else [])} - {*without, MANIFEST}:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, staging / name)
        yield staging


@contextmanager
def explained_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # safetensors, tokenizers and torch.save each report a failed write with a type of their own.
        number = getattr(error, "errno", None)
        reported = re.search(r"os error (\d+)", str(error))
        if not number and any(sign in str(error) for sign in ("PytorchStreamWriter", "unexpected pos", "No space")):
            number = errno.ENOSPC
        if not number and reported:
            # On Windows it is a Win32 code, which OSError translates from its fourth argument.
            number = OSError(int(reported[1]), "", None, int(reported[1])).errno
        if not number:
            raise
        raise BertBlendError(
            f"Could not write to {getattr(error, 'filename', None) or folder}: {os.strerror(number)}. "
            f"{_CAUSES.get(number, 'Mend that')}, and run the command again (with --resume, to carry on training). "
            f"Any earlier model in {folder} is intact."
        ) from error


def check_writable(folder: Path) -> None:
    # On Windows, even the drive may be missing.
    existing = next((path for path in (folder, *folder.absolute().parents) if os.path.lexists(path)), folder)
    # Not with tempfile, which on Windows takes a refusal for a name that is taken, and goes on trying others.
    probe = existing / f".bert-blend-{uuid.uuid4().hex}"
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise BertBlendError(f"Cannot write to {folder}: {existing}: {error.strerror}. Choose another -o.") from None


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
        found, fix = ("an unfinished run", "--resume to carry on, or ") if unfinished else ("a model", "")
        raise BertBlendError(f"{folder} already holds {found}. Add {fix}--overwrite to replace it.")


def copy_model(source: Path, target: Path) -> None:
    """The model's own files and its report, into an empty folder."""
    report = [path for path in (source / REPORT).rglob("*") if path.is_file()]
    for path in [*model_files(source), *report]:
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
