"""A user's file into a project, and out again with its final column."""

import hashlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import BertBlendError, NoLabels
from ..base.progress import announce
from ..base.records import Columns
from ..base.tasks import task_of
from ..base.texts import text_key
from ..io.arrays import are_texts
from ..io.columns import TextColumns, as_given, reference
from ..io.formats.files import check_format, free_names, keeps_lists, write_table
from ..io.formats.labelling_tools import with_tool_labels
from ..io.formats.names import LABEL_NAMES, rank
from ..io.formats.table import Cell, Record, cell_text
from ..io.options import ReadOptions
from ..io.project_store import File, Row, is_project
from ..io.provenance import BY_PERSON, FINAL_LABEL, LABELLED_BY, is_by_person, origin_column
from ..io.reading import open_texts, read_dataset
from ..io.reviewed import NO_LABELS
from ..io.rows import LabelledRows
from ..io.sources import open_source
from ..io.spelling import respellings, split_labels
from ..io.storage.output_file import output_file

_LAYOUT = ("sheet", "delimiter", "encoding", "header")


class NewFile(NamedTuple):
    name: str
    digest: str
    reading: dict[str, Any]
    content: bytes
    rows: list[Row]
    labelled: LabelledRows | None
    final_cells: list[tuple[int, Cell, bool]]  # of an exported file: each row's key, label and `is_by_person`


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
        announce(f"The column {column!r} is not used. If it holds your labels, add `--label {column!r}`.")
        return None
    if not task_of(rows.task).has_classes:
        raise BertBlendError(f"{table.name}: {column!r} holds amounts. If they are labels, add `--task single_label`.")
    if not origin_column(table):  # of an export, `edited_labels` decides what counts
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
    cells = []
    if origin := origin_column(table):
        cells = [(text_key(texts.of(row)), row.cells[origin - 1], is_by_person(row, origin)) for row in table.records()]
    return NewFile(name, digest, reading, content, rows, _labelled(source, options, texts), cells)


def edited_labels(new: NewFile, downloads: list[Any]) -> dict[int, list[str] | None] | None:
    """The cells that were changed or emptied in an exported file, by key. None if no download is like it."""

    def edits(download: dict[str, Any]) -> dict[int, list[str] | None]:
        written = {key: (set(labels), is_persons) for labels, is_persons, keys in download["answers"] for key in keys}
        known = sorted({name for labels, *_ in download["answers"] for name in labels})

        @cache
        def labels_in(cell: str | tuple[str, ...]) -> list[str]:
            parts = cell if isinstance(cell, tuple) else split_labels(cell, download["separator"], known)
            return [respellings([part], known)[part] for part in parts if part != NO_LABELS or part in known]

        found: dict[int, list[str] | None] = {}
        for key, cell, is_persons in new.final_cells:
            labels = labels_in(cell := tuple(cell) if isinstance(cell, list) else cell_text(cell))
            then, was_persons = written.get(key, (None, False))
            if cell != "" and (set(labels) != then or is_persons > was_persons) and (then is not None or is_persons):
                found[key] = labels
            elif cell == "" and was_persons:
                found.setdefault(key, None)
        return found

    keys = {row.key for row in new.rows}
    alike = (one for one in downloads if any(keys.intersection(own) for *_, own in one["answers"]))
    return min(map(edits, alike), key=len, default=None) if new.final_cells else None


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
) -> dict[str, Any]:
    """Write the project's copy of a file, with the final column and whose answer each is.

    Args:
        final: From a row's number to those two.
        labels: All of them, where a text may have several.

    Returns:
        What was written, as `edited_labels` takes it.
    """
    check_format(path)
    is_list = labels is not None and keeps_lists(path)
    separator = next((mark for mark in "|;," if not any(mark in label for label in labels or ())), "|")
    written = defaultdict(list)

    def rows(texts: TextColumns) -> Iterator[tuple[Record, list[Cell]]]:
        for record in texts.table.records():
            found, origin = final(record.number)
            if origin:
                written[tuple(found), origin.startswith(BY_PERSON)].append(text_key(texts.of(record)))
            yield record, [origin and (found if is_list else separator.join(found) or NO_LABELS), origin]

    with _opened(file, content) as texts, output_file(path, announce) as partial:
        table = texts.table
        # An exported file that was added again has these columns already.
        at = origin_column(table)
        names = table.columns[at - 1 : at + 1] if at else free_names(table, (FINAL_LABEL, LABELLED_BY))
        write_table(partial, table, dict(zip(names, (list if is_list else str, str), strict=True)), rows(texts))
    return {"separator": labels and separator, "answers": [[*answer, keys] for answer, keys in written.items()]}
