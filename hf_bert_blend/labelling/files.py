"""A user's file into a project, and out again with its final column."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..data.arrays import are_texts
from ..data.columns import TextColumns, as_given, reference
from ..data.formats.files import check_format, free_names, keeps_lists, with_tool_labels, write_table
from ..data.formats.names import LABEL_NAMES, rank
from ..data.formats.table import Cell, Record
from ..data.options import ReadOptions
from ..data.provenance import FINAL_LABEL, LABELLED_BY
from ..data.reading import open_texts, read_dataset
from ..data.rows import LabelledRows, text_key
from ..data.sources import open_source
from ..errors import BertBlendError, NoLabels
from ..progress import announce
from ..records import Columns
from ..storage.output_file import output_file
from ..tasks import task_of
from .store import File, Row, is_project

_LAYOUT = ("sheet", "delimiter", "encoding", "header")


class NewFile(NamedTuple):
    name: str
    digest: str
    reading: dict[str, Any]
    content: bytes
    rows: list[Row]
    labelled: LabelledRows | None


def _labelled(source: object, options: ReadOptions, texts: TextColumns) -> LabelledRows | None:
    """The labels that the file has. They become a person's answers, so a column that merely might be them is not."""
    table = texts.table
    try:
        rows = read_dataset(source, **replace(options, text=[reference(table, i) for i in texts.text]).reading())
    except BertBlendError as error:
        if options.labels and not (isinstance(error, NoLabels) and not getattr(error, "flags", None)):
            raise
        if not isinstance(error, NoLabels):
            announce(f"No labels were taken from the file, as {error}")
        return None
    column, *others = rows.columns["label"] or ["label"]
    is_tools = column in with_tool_labels(table).label_columns
    if not (
        options.labels
        or is_tools
        or others
        or column not in table.columns
        or rank(str(column), LABEL_NAMES[:2]) is not None
    ):
        announce(f"The column {column!r} is not used. If it holds your labels, add --label {column!r}.")
        return None
    if not task_of(rows.task).has_classes:
        raise BertBlendError(f"{table.name}: {column!r} holds amounts. If they are labels, add --task single_label.")
    announce(*(note for note in rows.notes if note.startswith("Label:")), *rows.doubts)
    return rows.without_repeats()


def read_file(source: object, options: ReadOptions, earlier: list[File]) -> NewFile:
    """A source that is not one file, such as a DataFrame, is kept as JSON Lines."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and is_project(path):
        raise BertBlendError(f"{path} is a project. To open it, give it as -o and not as the file.")
    source = [{"text": as_given(text)} for text in source] if are_texts(source) else source  # type: ignore[attr-defined]
    if not (path and path.is_file()):
        splits = open_source(source, options.layout({}, labelled=False))
        source = splits.get("train") or next(iter(splits.values()))
    remembered = Columns(text=earlier[-1].reading["text"]) if earlier else None
    texts = open_texts(source, options, remembered)
    if texts.pair is not None:
        raise BertBlendError("A labelling project takes single texts, and these are pairs. Join them: repeat --text.")
    table = texts.table
    announce(*table.notes)
    rows = [
        Row(record.number, 0, text_key(text), str(text))
        for record in table.records()
        if (text := texts.of(record)) and not (table.header and record.cells == table.header.cells)
    ]
    if not rows:
        raise BertBlendError(f"{table.name} has no text to label. Check --text.")
    reading: dict[str, Any] = {"text": [reference(table, index) for index in texts.text]}
    if path and path.is_file():
        name = path.name
        content = path.read_bytes()
        reading |= {option: getattr(options, option) for option in _LAYOUT}
    else:
        name = "rows.jsonl"
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder, name), table, {}, ((record, []) for record in table.records()))
            content = Path(folder, name).read_bytes()
    digest = hashlib.sha256(content + repr(table.sheet).encode()).hexdigest()
    return NewFile(name, digest, reading, content, rows, _labelled(source, options, texts))


@contextmanager
def _opened(file: File, content: bytes) -> Iterator[TextColumns]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, Path(file.name).name)
        copy.write_bytes(content)
        yield open_texts(copy, ReadOptions(**file.reading), None)


def write_labelled(
    path: Path,
    file: File,
    content: bytes,
    final: Callable[[int], tuple[list[str], str | None]],
    labels: list[str] | None,
) -> None:
    """Write the project's copy of a file, with the final column and whose answer each is.

    Args:
        final: From a text's key to those two.
        labels: All of them, where a text may have several.
    """
    check_format(path)
    is_list = labels is not None and keeps_lists(path)
    separator = next((mark for mark in "|;," if not any(mark in label for label in labels or ())), "|")

    def rows(texts: TextColumns) -> Iterator[tuple[Record, list[Cell]]]:
        for record in texts.table.records():
            found, origin = final(text_key(texts.of(record)))
            yield record, [None if origin is None else found if is_list else separator.join(found), origin]

    with _opened(file, content) as texts, output_file(path, announce) as partial:
        names = free_names(texts.table, (FINAL_LABEL, LABELLED_BY))
        write_table(partial, texts.table, dict(zip(names, (list if is_list else str, str), strict=True)), rows(texts))
