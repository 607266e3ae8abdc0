"""The command that trained a model, from which later commands are spelt out. It names files, so it stays in report/."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

from .folder import REPORT, write_json

_FILE = f"{REPORT}/rows/command.json"


def unused_path(path: Path) -> Path:
    """Return `router` or, if that is taken, `router-2`, and so on. `router-2` is followed by `router-3`."""
    suffix = "" if path.is_dir() else path.suffix
    stem = path.name.removesuffix(suffix) if suffix else path.name
    start, _, number = stem.rpartition("-")
    stem, first = (start, int(number) + 1) if start and number.isdecimal() else (stem, 2)
    later = (path.with_name(f"{stem}-{number}{suffix}") for number in count(first))
    return next(other for other in later if not other.exists()) if path.exists() else path


@dataclass
class Invocation:
    """Each field holds words as they were typed."""

    folder: str
    data: list[str] = field(default_factory=list)  # none where the rows came from Python
    flags: list[str] = field(default_factory=list)
    pool: list[str] = field(default_factory=list)  # a file with unlabelled rows, and any flags that read it
    scored: list[str] = field(default_factory=list)  # likewise for the file of test rows

    def training_again(self, files: list[str], flags: list[str], in_place: bool = False) -> list[str]:
        """Spell the command that trains again with more files, into a new folder unless `in_place`."""
        if in_place:
            output = [self.folder, "--overwrite"]
        else:
            folder = Path(self.folder) if Path(self.folder).name.strip(".") else Path(self.folder).resolve()
            output = [str(unused_path(folder if folder.exists() else folder.with_name(f"{folder.name}-2")))]
        return ["bert-blend", "train", *dict.fromkeys(self.data + files), "-o", *output, *self.flags, *flags]

    def save(self, folder: Path, name: str = _FILE) -> None:
        write_json(folder / name, asdict(self) | {"directory": str(Path.cwd())})

    @classmethod
    def load(cls, folder: str | Path, name: str = _FILE) -> "Invocation":
        """Read a folder's command, with its files named from here. If they are gone, it knows only the folder."""
        with suppress(OSError, ValueError, LookupError):
            saved = json.loads((Path(folder).expanduser() / name).read_text(encoding="utf-8"))
            then = Path(saved["directory"])

            def found(words: list[str]) -> list[str]:
                return [str(then / word) if then != Path.cwd() and (then / word).exists() else word for word in words]

            data, flags, pool = (found(saved[part]) for part in ("data", "flags", "pool"))
            if all(Path(word).expanduser().exists() for word in data + pool[:1]):
                return cls(str(folder), data, flags, pool)
        return cls(str(folder))
