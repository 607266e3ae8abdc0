"""Anything that a user may give as data, opened as tables by split."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import BertBlendError
from . import lines
from .decoding import encoding_of, lines_of
from .delimited import delimited_table, detect_delimiter
from .names import is_known, plain
from .options import ReadOptions
from .structured import dataset_table, frame_table, json_table, objects_table, parquet_table
from .table import Table
from .workbook import workbook_table

_SPLITS = {"train": "train|training", "validation": "validation|valid|val|dev|eval", "test": "test|testing"}
_DATA_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm")
_UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".gz", ".pdf", ".docx")
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(:[\w.-]+)?")
_NO_DELIMITER = "\x1f"


def open_source(source: Any, options: ReadOptions, labelled: bool = True) -> dict[str, Table]:
    """A source with no splits of its own comes back under `train`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir():
            return _open_folder(path, options, labelled)
        if path.exists():
            return {"train": open_file(path, options, labelled)}
        if isinstance(source, str) and _HUB_ID.fullmatch(source) and path.suffix.lower() not in _DATA_SUFFIXES:
            return _open_hub(source)
        raise BertBlendError(f"{path} does not exist.")
    if isinstance(source, Mapping) and not all(isinstance(value, list) for value in source.values()):
        return _by_split({name: open_source(part, options, labelled)["train"] for name, part in source.items()})
    if isinstance(source, Mapping):
        source = [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    if isinstance(source, list | tuple):
        return {"train": objects_table("the rows", "memory", lambda: enumerate(source, 1))}
    if hasattr(source, "itertuples"):
        return {"train": frame_table(source)}
    if hasattr(source, "with_format"):
        return {"train": dataset_table(source)}
    raise BertBlendError(f"Data must be a path, a DataFrame, a dataset or a Hub id, not {type(source).__name__}.")


def open_file(path: Path, options: ReadOptions, labelled: bool) -> Table:
    suffix = path.suffix.lower()
    if suffix in _UNREAD_SUFFIXES:
        raise BertBlendError(f"{path}: {suffix} files are not read. Unpack it, or save it as .xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        return workbook_table(path, options)
    if suffix in (".parquet", ".pq"):
        return parquet_table(path)

    encoding = encoding_of(path, options.encoding)
    first = list(islice(lines_of(path, encoding), 1000))
    used = [line.strip() for line in first if line.strip()]
    if not used:
        raise BertBlendError(f"{path} is empty.")
    if options.delimiter:
        return delimited_table(path, encoding, options.delimiter, options)
    is_table = suffix in (".csv", ".tsv", ".tab")
    if suffix in (".json", ".jsonl", ".ndjson") or (not is_table and used[0].startswith(('{"', '[{"'))):
        return json_table(path, encoding)
    if sum(line.startswith(lines.FASTTEXT_MARK) for line in used) * 2 > len(used):
        return lines.fasttext_table(path, encoding)

    delimiter = detect_delimiter(first)
    named = next((mark for mark in ",\t;|" if sum(is_known(cell) for cell in used[0].split(mark)) >= 2), None)
    delimiter = named or delimiter
    if not labelled and not named:
        expected = options.expected_names
        # Sentences have commas of their own, so here a comma alone does not make a table.
        if plain(used[0]) in expected - {"text"} or (is_table and is_known(used[0])):
            return delimited_table(path, encoding, _NO_DELIMITER, options)
        names = used[0].split(delimiter) if delimiter else []
        has_header = names and (options.header or any(is_known(name) or plain(name) in expected for name in names))
        if not (is_table or has_header or delimiter == "\t"):
            return lines.plain_table(path, encoding)
    if delimiter:
        return delimited_table(path, encoding, delimiter, options)
    if labelled and not is_table and lines.starts_with_labels(first):
        return lines.label_first_table(path, encoding)
    return delimited_table(path, encoding, _NO_DELIMITER, options) if is_table else lines.plain_table(path, encoding)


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


def _open_folder(folder: Path, options: ReadOptions, labelled: bool) -> dict[str, Table]:
    if (folder / "dataset_dict.json").exists() or (folder / "dataset_info.json").exists():
        from datasets import load_from_disk

        return open_source(load_from_disk(str(folder)), options)
    entries = lines.visible(folder)
    found = {split: [path for path in entries if _split_of(path.name) == split] for split in _SPLITS}
    folders = [path for path in entries if path.is_dir()]
    # A class may well be called "training" or "test".
    if not (found["train"] or found["test"]) or sum(_split_of(path.name) is None for path in folders) > 1:
        files = [path for path in entries if path.suffix.lower() in _DATA_SUFFIXES]
        if len(files) == 1 and not folders:
            return {"train": open_file(files[0], options, labelled)}
        return {"train": lines.class_folders_table(folder, options)}
    return {split: _open_shards(paths, options, labelled) for split, paths in found.items() if paths}


def _open_shards(paths: list[Path], options: ReadOptions, labelled: bool) -> Table:
    if len({re.sub(r"\d+", "", path.name) for path in paths}) > 1:
        raise BertBlendError(f"{' and '.join(map(str, paths))} could each be the same split. Give the file to use.")
    tables = [open_source(path, options, labelled)["train"] for path in paths]
    if len(tables) == 1:
        return tables[0]
    if any(table.columns != tables[0].columns for table in tables):
        raise BertBlendError(f"{paths[0]} and the other parts of its split have different columns.")

    def records() -> Any:
        joined = chain.from_iterable(table.records() for table in tables)
        return (record._replace(number=number) for number, record in enumerate(joined, 1))

    return replace(tables[0], name=f"{paths[0]} and {len(paths) - 1} more", kind="memory", records=records)


def _open_hub(name: str) -> dict[str, Table]:
    from datasets import load_dataset

    try:
        splits = load_dataset(*name.split(":"))
    except Exception as error:  # the Hub client, the HTTP client and each builder have their own
        reason = str(error).strip().splitlines()[0]
        raise BertBlendError(f"{name} is not a file here, and did not load as a Hub dataset: {reason}") from None
    return _by_split({split: dataset_table(rows, f"{name} ({split})") for split, rows in splits.items()})
