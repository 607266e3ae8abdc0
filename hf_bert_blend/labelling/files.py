"""Reading a user's file, and adding its texts and its labels to a project."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import BertBlendError, NoLabels
from ..base.progress import announce
from ..base.records import Columns
from ..base.tasks import task_of
from ..base.texts import text_key
from ..io.arrays import are_texts
from ..io.columns import TextColumns, as_given, reference
from ..io.formats.files import write_table
from ..io.formats.labelling_tools import with_tool_labels
from ..io.formats.names import LABEL_NAMES, rank
from ..io.options import MULTI_LABEL, ReadOptions
from ..io.project_store import READ, Answer, File, Row, Store, is_project
from ..io.provenance import is_by_person, origin_column
from ..io.reading import open_texts, read_dataset
from ..io.rows import LabelledRows
from ..io.sources import open_source
from .downloads import FinalCell, edited_labels
from .project import label_name, labels_with

_LAYOUT = ("sheet", "delimiter", "encoding", "header")


class NewFile(NamedTuple):
    name: str
    digest: str
    reading: dict[str, Any]
    content: bytes
    rows: list[Row]
    labelled: LabelledRows | None
    final_cells: list[FinalCell]  # of an exported file


def _labelled(source: object, options: ReadOptions, texts: TextColumns) -> LabelledRows | None:
    """Read the file's labels. They become a person's answers, so a column that merely might be them is left."""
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
    """Read a source of texts. One that is not a file, such as a DataFrame, is kept as JSON Lines."""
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


def _labels_to_take(store: Store, new: NewFile) -> Mapping[int, list[str] | None]:
    """Return a file's labels by key. Of the project's own export, only edits count: the rest may be out of date."""
    if (edited := edited_labels(new.final_cells, store.downloads())) is not None:
        return edited
    if not (rows := new.labelled):
        return {}
    labels = (list(task_of(rows.task).names_in(label)) for label in rows.labels)
    given = dict(zip(rows.keys.tolist(), labels, strict=True))
    # An export from before the project recorded them is recognised by the answers that have been replaced since.
    for key, earlier in store.replaced_answers() if new.final_cells else ():
        if sorted(earlier) == given.get(key):
            del given[key]
    return given


def _take_labels(store: Store, new: NewFile) -> None:
    """Make a file's labels answers. Where an earlier file had the same label, the answer is the newer, and stays."""
    renamed = {old: name for old, name in store.facts["renamed"].items() if old not in store.labels}
    given = {
        key: names and list(dict.fromkeys(label_name(renamed.get(name, name), store.labels) for name in names))
        for key, names in _labels_to_take(store, new).items()
        if key in store.index_of
    }
    earlier = {key: set(answer.labels) for key, answer in store.answers.items() if answer.is_persons}
    taken = store.facts["taken"]
    answers = {
        key: None if names is None else Answer(tuple(names), READ)
        for key, names in given.items()
        if names != taken.get(str(key), ()) and (None if names is None else set(names)) != earlier.get(key)
    }
    if answers:
        labels = labels_with(store, (name for answer in answers.values() if answer for name in answer.labels))
        several = store.takes_several or bool(new.labelled and new.labelled.task == MULTI_LABEL)
        taken = taken | {str(key): names for key, names in given.items()}
        description = f"Took {len(answers):,} label(s) from {new.name}"
        store.change(description, answers, labels=labels, takes_several=several, taken=taken)
        replaced = len(answers.keys() & earlier.keys())
        announce(f"{description}, as your answers." + f" {replaced:,} replace an earlier one." * bool(replaced))


def add_file(store: Store, new: NewFile, takes_labels_again: bool) -> None:
    """Add a file and its labels, unless the project has that very file already."""
    with store.writing():
        same = next((file for file in store.files if file.digest == new.digest), None)
        if same and same.reading["text"] != new.reading["text"]:
            raise BertBlendError(
                f"{new.name} is in {store.path} already, with its text in {same.reading['text']}. For another "
                "column, start a new project: choose another -o."
            )
        if not same:
            fresh = len({row.key for row in new.rows} - store.index_of.keys())
            store.add_file(new.name, new.digest, new.reading, new.content, new.rows)
            announce(f"Added {new.name}: {len(new.rows):,} rows, with {fresh:,} texts that are new to the project.")
        if not same or takes_labels_again:
            _take_labels(store, new)
