"""Anything that a user may give as data, opened as tables by split."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..base.cautions import listed
from ..base.errors import BertBlendError
from .formats.decoding import encoding_of, lines_of, suffix_of
from .formats.files import DATA_SUFFIXES, TABLE_SUFFIXES, read_table
from .formats.objects import dataset_table, frame_table, objects_table
from .formats.shards import joined
from .formats.table import Layout, Record, Table
from .project_store import is_project
from .projects import project_table
from .rows import LabelledRows

_SPLITS = {"train": "train|training", "validation": "validation|valid|val|dev|eval", "test": "test|testing"}
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(:[\w.-]+)?")


def several(source: object) -> list[object]:
    """Return a list of sources as it is. Anything else, a list of rows too, is one source."""

    def is_source(item: object) -> bool:
        is_table = hasattr(item, "itertuples") or hasattr(item, "with_format")
        return is_table or isinstance(item, str | os.PathLike | Table)

    if not (isinstance(source, list | tuple) and source):
        return [source]
    return list(source) if isinstance(source[0], LabelledRows) or all(map(is_source, source)) else [source]


def projects_among(source: object) -> list[Path]:
    paths = (Path(one).expanduser() for one in several(source) if isinstance(one, str | os.PathLike))
    return list(filter(is_project, paths))


def open_source(source: object, layout: Layout) -> dict[str, Table]:
    """Open a source as a table for each split. One with no splits of its own comes back under `train`."""
    if isinstance(source, Table):
        return {"train": source}
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if is_project(path):
            return {"train": project_table(path)}
        if path.exists():
            return _open_folder(path, layout) if path.is_dir() else {"train": read_table(path, layout)}
        if isinstance(source, str) and _HUB_ID.fullmatch(source) and suffix_of(path) not in DATA_SUFFIXES:
            return _open_hub(source)
        raise BertBlendError(f"{path} does not exist.")
    if isinstance(source, Mapping) and not all(isinstance(value, list) for value in source.values()):
        return _by_split({name: open_source(part, layout)["train"] for name, part in source.items()})
    if isinstance(source, Mapping):
        source = [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    if isinstance(rows := source, list | tuple):
        return {"train": objects_table("the rows", lambda: enumerate(rows, 1))}
    if hasattr(source, "itertuples"):
        return {"train": frame_table(source)}
    if hasattr(source, "with_format"):
        return {"train": dataset_table(source)}
    raise BertBlendError(f"Data must be a path, a DataFrame, a dataset or a Hub id, not {type(source).__name__}.")


def training_table(source: object, layout: Layout) -> Table:
    """Open a source's training split or, where it has none, its first."""
    tables = open_source(source, layout)
    return tables.get("train") or next(iter(tables.values()))


def _split_of(name: str) -> str | None:
    words = re.split(r"[^a-z]+", name.lower())
    return next((split for split, names in _SPLITS.items() if set(words) & set(names.split("|"))), None)


def _by_split(tables: dict[str, Table]) -> dict[str, Table]:
    if len(tables) == 1:
        return {"train": next(iter(tables.values()))}
    splits = {split: table for name, table in reversed(tables.items()) if (split := _split_of(str(name)))}
    if "train" not in splits and "test" not in splits:
        raise BertBlendError(f"None of the splits ({', '.join(tables)}) is named train. Give the one to use.")
    used = [id(table) for table in splits.values()]
    return _with_skipped(splits, "splits", [str(name) for name, table in tables.items() if id(table) not in used])


def _with_skipped(tables: dict[str, Table], what: str, names: list[str], is_data: bool = False) -> dict[str, Table]:
    for table in tables.values() if names else ():
        (table.doubt if is_data else table.notes.append)(f"These {what} are not read: {listed(names)}.")
    return tables


def _visible(folder: Path) -> list[Path]:
    """List a folder's entries, without what operating systems, Office and Spark leave there."""
    litter = ("thumbs.db", "desktop.ini", "__macosx", "_success", "_metadata", "_common_metadata", "_temporary")
    entries = sorted(folder.iterdir())
    return [path for path in entries if not path.name.startswith((".", "~$")) and path.name.lower() not in litter]


def _files_under(folder: Path) -> list[Path]:
    return [file for path in _visible(folder) for file in (_files_under(path) if path.is_dir() else [path])]


def _open_folder(folder: Path, layout: Layout) -> dict[str, Table]:
    if (folder / "dataset_dict.json").exists() or (folder / "dataset_info.json").exists():
        from datasets import load_from_disk

        return open_source(load_from_disk(str(folder)), layout)
    entries = _visible(folder)
    subfolders = [path for path in entries if path.is_dir()]
    data = [path for path in entries if path.is_dir() or suffix_of(path) in DATA_SUFFIXES]
    splits = {split: paths for split in _SPLITS if (paths := [path for path in data if _split_of(path.name) == split])}
    # A class may well be called "training" or "test".
    if splits.keys() & {"train", "test"} and sum(_split_of(path.name) is None for path in subfolders) <= 1:
        tables = {split: _open_split(paths, layout, len(splits) > 1) for split, paths in splits.items()}
        read = [path for paths in splits.values() for path in paths]
    else:
        # A class's folder holds documents, which may be JSON. A partition's holds tables.
        inner = [suffix_of(file) for path in subfolders for file in _files_under(path)]
        inner_tables = sum(suffix in TABLE_SUFFIXES and suffix != ".json" for suffix in inner)
        if len(subfolders) > 1 and 2 * inner_tables < len(inner):
            read = subfolders
            tables = {"train": _open_classes(folder, subfolders, layout)}
        else:
            entries = _files_under(folder)
            read = [path for path in entries if suffix_of(path) in TABLE_SUFFIXES]
            read = read or [path for path in entries if suffix_of(path) in DATA_SUFFIXES and path.parent == folder]
            tables = {"train": joined(str(folder), read, layout) if read else _open_classes(folder, subfolders, layout)}
            read = read or entries
    skipped = sorted(set(entries) - set(read))
    is_data = any(path.suffix.lower() not in ("", ".md", ".txt", ".py") or path.is_dir() for path in skipped)
    return _with_skipped(tables, "files", [path.relative_to(folder).as_posix() for path in skipped], is_data)


def _open_classes(folder: Path, classes: list[Path], layout: Layout) -> Table:
    files = [(path.name, file) for path in classes for file in _files_under(path)]
    if not files:
        raise BertBlendError(
            f"{folder} has no data file, nor a subfolder of text files for each class. Give the file itself."
        )

    def records() -> Iterator[Record]:
        for number, (label, file) in enumerate(files, 1):
            text = "".join(lines_of(file, encoding_of(file, layout.encoding)))
            yield Record(number, [file.relative_to(folder).as_posix(), text, label])

    note = "A folder for each class. Rows are its files, in order of name."
    return Table(str(folder), ["file", "text", "label"], records, notes=[note])


def _open_split(paths: list[Path], layout: Layout, has_others: bool) -> Table:
    stems = [path.name.partition(".")[0] for path in paths]
    patterns = {re.sub(r"-[\da-f]{8,}|\d+", "", stem) for stem in stems}
    numbers = {re.sub(r"\D", "", path.name) + stem for path, stem in zip(paths, stems, strict=True)}
    if len(paths) > 1 and (
        len(numbers) < len(paths) or (has_others and len(patterns) > 1) or any(map(Path.is_dir, paths))
    ):
        raise BertBlendError(f"{' and '.join(map(str, paths))} could each be the same split. Give the file to use.")
    if paths[0].is_dir():
        return training_table(paths[0], layout)
    return joined(f"{paths[0]} and {len(paths) - 1} more", paths, layout)


def _open_hub(name: str) -> dict[str, Table]:
    from datasets import load_dataset

    try:
        splits = load_dataset(*name.split(":"))
    except Exception as error:  # the Hub client, the HTTP client and each builder have their own
        if configs := re.search(r"(?:available configs|Available): \[('(.+?)'.*)\]", str(error)):
            example = f"{name.partition(':')[0]}:{configs[2]}"
            raise BertBlendError(f"{name} needs one of its configs, as in {example}. They are {configs[1]}.") from None
        reason = str(error).strip().partition("\n")[0]
        raise BertBlendError(f"{name} is not a file here, and did not load as a Hub dataset: {reason}") from None
    return _by_split({split: dataset_table(rows, f"{name} ({split})") for split, rows in splits.items()})
