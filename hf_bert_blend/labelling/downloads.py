"""A project's file with its final column, and what a person has changed in one that comes back."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.texts import text_key
from ..io.columns import TextColumns
from ..io.formats.files import check_format, free_names, keeps_lists, write_table
from ..io.formats.table import Cell, Record, cell_text
from ..io.options import ReadOptions
from ..io.project_store import UNANSWERED, File, Store
from ..io.projects import persons_mark
from ..io.provenance import BY_BULK, BY_MODEL, BY_PERSON, FINAL_LABEL, LABELLED_BY, origin_column
from ..io.reading import open_texts
from ..io.reviewed import NO_LABELS
from ..io.spelling import respellings, split_labels
from ..io.storage.output_file import output_file
from .live_model import LiveModel

FinalCell = tuple[int, Cell, bool]  # a row's key, its `final_label`, and whether that is marked as a person's


def _final_labels(store: Store, file: int, model: LiveModel | None) -> dict[int, tuple[list[str], str]]:
    """Return each row's labels and whose they are, by its number in the file."""
    guesses = model.predict(model.space.vectors) if model and model.can_answer else None
    drawn = store.drawn_keys()
    offset = store.rows_before(file)
    final = {}
    for row in (row for row in store.rows if row.file == file):
        answer = store.answers.get(row.key, UNANSWERED)
        if answer.is_persons:
            final[row.id - offset] = sorted(answer.labels), persons_mark(answer, row.key in drawn)
        elif answer.labels:
            final[row.id - offset] = sorted(answer.labels), BY_BULK
        elif guesses:
            final[row.id - offset] = sorted(guesses[store.index_of[row.key]]), BY_MODEL
    return final


@contextmanager
def opened_copy(file: File, content: bytes) -> Iterator[TextColumns]:
    """Read the project's copy of a file as it was read when it was added."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, Path(file.name).name)
        copy.write_bytes(content)
        yield open_texts(copy, ReadOptions(**file.reading), None)


def write_download(store: Store, file: int, model: LiveModel | None, path: Path) -> None:
    """Write the project's copy of a file with `final_label` and `labelled_by`, and record what they held."""
    check_format(path)
    with store.reading():
        if not -len(store.files) <= file < len(store.files):
            raise BertBlendError(f"The project has {len(store.files)} file(s), counted from 0, and no file {file}.")
        if path.is_file() and any(store.content_of(own) == path.read_bytes() for own in store.files):
            raise BertBlendError(
                f"{path} is one of the project's files, and is never overwritten. Choose another name."
            )
        source = store.files[file]
        content = store.content_of(source)
        final = _final_labels(store, source.id, model)
        joined_labels = list(store.labels) if store.takes_several else None
    is_list = joined_labels is not None and keeps_lists(path)
    separator = next((mark for mark in "|;," if not any(mark in label for label in joined_labels or ())), "|")
    written = defaultdict(list)

    def rows(texts: TextColumns) -> Iterator[tuple[Record, list[Cell]]]:
        for record in texts.table.records():
            labels, origin = final.get(record.number, ([], None))
            if origin:
                written[tuple(labels), origin.startswith(BY_PERSON)].append(text_key(texts.of(record)))
            yield record, [origin and (labels if is_list else separator.join(labels) or NO_LABELS), origin]

    with opened_copy(source, content) as texts, output_file(path, announce) as partial:
        table = texts.table
        # An exported file that was added again has these columns already.
        at = origin_column(table)
        names = table.columns[at - 1 : at + 1] if at else free_names(table, (FINAL_LABEL, LABELLED_BY))
        write_table(partial, table, dict(zip(names, (list if is_list else str, str), strict=True)), rows(texts))
    answers = [[*answer, keys] for answer, keys in written.items()]
    with suppress(BertBlendError), store.writing():  # a project on a read-only disk can still be exported
        store.add_download({"separator": joined_labels and separator, "answers": answers})


def _edits(cells: list[FinalCell], download: dict[str, Any]) -> dict[int, list[str] | None]:
    written = {key: (set(labels), is_persons) for labels, is_persons, keys in download["answers"] for key in keys}
    known = sorted({name for labels, *_ in download["answers"] for name in labels})

    @cache
    def labels_in(cell: str | tuple[str, ...]) -> list[str]:
        parts = cell if isinstance(cell, tuple) else split_labels(cell, download["separator"], known)
        return [respellings([part], known)[part] for part in parts if part != NO_LABELS or part in known]

    edits: dict[int, list[str] | None] = {}
    for key, cell, is_persons in cells:
        labels = labels_in(cell := tuple(cell) if isinstance(cell, list) else cell_text(cell))
        then, was_persons = written.get(key, (None, False))
        if cell != "" and (set(labels) != then or is_persons > was_persons) and (then is not None or is_persons):
            edits[key] = labels
        elif cell == "" and was_persons:
            edits.setdefault(key, None)
    return edits


def edited_labels(cells: list[FinalCell], downloads: list[Any]) -> dict[int, list[str] | None] | None:
    """Return the cells that were changed or emptied since the most similar download, by key. None if none is like."""
    keys = {key for key, *_ in cells}
    alike = (download for download in downloads if any(keys.intersection(own) for *_, own in download["answers"]))
    return min((_edits(cells, download) for download in alike), key=len, default=None)
