"""Anything that a user may give as data, opened as tables by split."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ..errors import BertBlendError
from ..formats.decoding import encoding_of, lines_of
from ..formats.files import DATA_SUFFIXES, read_table
from ..formats.objects import dataset_table, frame_table, objects_table
from ..formats.table import Layout, Record, Table

_SPLITS = {"train": "train|training", "validation": "validation|valid|val|dev|eval", "test": "test|testing"}
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(:[\w.-]+)?")


def several(source: object) -> list[object]:
    """A list of sources as it is. Anything else, a list of rows too, is one source."""

    def is_source(item: object) -> bool:
        return isinstance(item, str | os.PathLike) or hasattr(item, "itertuples") or hasattr(item, "with_format")

    return list(source) if isinstance(source, list | tuple) and source and all(map(is_source, source)) else [source]


def open_source(source: object, layout: Layout) -> dict[str, Table]:
    """A source with no splits of its own comes back under `train`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.exists():
            return _open_folder(path, layout) if path.is_dir() else {"train": read_table(path, layout)}
        if isinstance(source, str) and _HUB_ID.fullmatch(source) and path.suffix.lower() not in DATA_SUFFIXES:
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


def _split_of(name: str) -> str | None:
    words = re.split(r"[^a-z]+", name.lower())
    return next((split for split, names in _SPLITS.items() if set(words) & set(names.split("|"))), None)


def _by_split(tables: dict[str, Table]) -> dict[str, Table]:
    if len(tables) == 1:
        return {"train": next(iter(tables.values()))}
    splits = {split: table for name, table in reversed(tables.items()) if (split := _split_of(str(name)))}
    if "train" not in splits and "test" not in splits:
        raise BertBlendError(f"None of the splits ({', '.join(tables)}) is named train. Give the one to use.")
    return splits


def _visible(folder: Path) -> list[Path]:
    """A folder's entries, without what operating systems and Office leave there."""
    litter = ("thumbs.db", "desktop.ini", "__macosx")
    entries = sorted(folder.iterdir())
    return [path for path in entries if not path.name.startswith((".", "~$")) and path.name.lower() not in litter]


def _files_under(folder: Path) -> list[Path]:
    return [file for path in _visible(folder) for file in (_files_under(path) if path.is_dir() else [path])]


def _open_folder(folder: Path, layout: Layout) -> dict[str, Table]:
    if (folder / "dataset_dict.json").exists() or (folder / "dataset_info.json").exists():
        from datasets import load_from_disk

        return open_source(load_from_disk(str(folder)), layout)
    entries = _visible(folder)
    found = {split: [path for path in entries if _split_of(path.name) == split] for split in _SPLITS}
    folders = [path for path in entries if path.is_dir()]
    # A class may well be called "training" or "test".
    if not (found["train"] or found["test"]) or sum(_split_of(path.name) is None for path in folders) > 1:
        files = [path for path in entries if path.suffix.lower() in DATA_SUFFIXES]
        is_one_file = len(files) == 1 and not folders
        return {"train": read_table(files[0], layout) if is_one_file else _open_classes(folder, folders, layout)}
    return {split: _open_shards(paths, layout) for split, paths in found.items() if paths}


def _open_classes(folder: Path, classes: list[Path], layout: Layout) -> Table:
    files = [(path.name, file) for path in classes for file in _files_under(path)]
    if not files:
        raise BertBlendError(
            f"{folder} has neither a subfolder of text files for each class, nor files named train and test. "
            "Give the file itself."
        )

    def records() -> Iterator[Record]:
        for number, (label, file) in enumerate(files, 1):
            text = "".join(lines_of(file, encoding_of(file, layout.encoding)))
            yield Record(number, [file.relative_to(folder).as_posix(), text, label])

    note = "A folder for each class. Rows are its files, in order of name."
    return Table(str(folder), ["file", "text", "label"], records, notes=[note])


def _open_shards(paths: list[Path], layout: Layout) -> Table:
    if len({re.sub(r"\d+", "", path.name) for path in paths}) > 1:
        raise BertBlendError(f"{' and '.join(map(str, paths))} could each be the same split. Give the file to use.")
    first, *others = tables = [open_source(path, layout)["train"] for path in paths]
    if not others:
        return first
    if any(table.columns != first.columns for table in others):
        raise BertBlendError(f"{paths[0]} and the other parts of its split have different columns.")

    def records() -> Iterator[Record]:
        joined = chain.from_iterable(table.records() for table in tables)
        return (record._replace(number=number) for number, record in enumerate(joined, 1))

    name = f"{paths[0]} and {len(others)} more"
    return replace(first, name=name, records=records, path=None, sheet_part=None, rebuilt=None)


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
