"""Putting a model into a folder so that a crash leaves the old one or the new, never a mix.

The new model is written whole inside the folder, and renames then move it through three stages. Each stage can be
run again, so whoever opens the folder next finishes a move that was cut short. `config.json` leaves first and
arrives last: in between, nothing loads. The folder itself stays put, as it may be a mount or hold the user's files.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import BertBlendError
from .folder import CHECKPOINTS, CONFIG, REPORT, holds_model, model_files

_WRITING, _WHOLE, _ARRIVING, _OLD = (
    ".bert-blend-writing",
    ".bert-blend-whole",
    ".bert-blend-arriving",
    ".bert-blend-old",
)
RUN_FILE = f"{CHECKPOINTS}/run.json"


def finish_replacing(folder: Path) -> None:
    if (folder / _WHOLE).exists():
        (folder / _OLD).mkdir(exist_ok=True)
        for path in sorted([*model_files(folder), folder / REPORT], key=lambda path: path.name != CONFIG):
            if path.exists():
                path.replace(folder / _OLD / path.name)
        (folder / _WHOLE).replace(folder / _ARRIVING)
    if (folder / _ARRIVING).exists():
        for path in sorted((folder / _ARRIVING).iterdir(), key=lambda path: path.name == CONFIG):
            path.replace(folder / path.name)
        (folder / _ARRIVING).rmdir()
    shutil.rmtree(folder / _OLD, ignore_errors=True)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder to write into. Its contents become `folder`'s model if the block ends well."""
    staging, is_new = folder / _WRITING, not folder.exists()
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        staging.replace(folder / _WHOLE)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if not any(folder.iterdir()) and is_new:
            folder.rmdir()
    finish_replacing(folder)


@contextmanager
def explained_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # safetensors, tokenizers and torch.save each report a failed write with a type of their own.
        signs = ("os error", "PytorchStreamWriter", "unexpected pos", "No space left")
        if not getattr(error, "errno", None) and not any(sign in str(error) for sign in signs):
            raise
        raise BertBlendError(
            f"Could not write to {folder}: {error}. Is the disk full? Any earlier model there is intact. Make room and "
            "run the command again (with --resume, to carry on training)."
        ) from error


def check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing):
            pass
    except OSError as error:
        raise BertBlendError(f"Cannot write to {folder}: {existing}: {error.strerror}. Choose another -o.") from None


def check_model_output(folder: Path, overwrite: bool, resume: bool = False) -> None:
    """Refuse a folder that cannot be written, is not ours, or would be replaced unasked."""
    check_writable(folder)
    if not folder.exists():
        return
    finish_replacing(folder)
    unfinished = (folder / RUN_FILE).exists()
    if not unfinished and not holds_model(folder):
        checkpoints = (folder / CHECKPOINTS).glob("[!.]*")
        if any(path.name != CHECKPOINTS for path in folder.glob("[!.]*")) or any(checkpoints):
            raise BertBlendError(f"{folder} holds files that bert-blend did not write. Choose a new or empty folder.")
    elif not overwrite and not resume:
        found, fix = ("an unfinished run", "--resume to carry on, or ") if unfinished else ("a model", "")
        raise BertBlendError(f"{folder} already holds {found}. Add {fix}--overwrite to replace it.")
