"""What a child process does with an upload. It has no model, and asks the server for its predictions."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from ..base.errors import BertBlendError, spelling_flags
from ..base.records import Prediction, SavedConfig
from ..base.texts import Text
from ..inference.tables import predicted_rows, write_predictions
from ..io.columns import find_text, with_remembered
from ..io.formats.files import read_table
from ..io.formats.table import Table, cell_text, filled
from ..io.memory_cap import OutOfMemory, Pipe
from ..io.options import ReadOptions
from ..io.reading import open_texts
from .limits import Limits
from .wording import choice_needed, without_flags

Event = dict[str, object]
# What is taken, and what it comes back as.
FORMATS = {suffix: suffix for suffix in (".csv", ".tsv", ".xlsx", ".xlsm", ".json", ".jsonl", ".parquet")}
FORMATS |= {".txt": ".csv", ".xls": ".xlsx", ".xlsb": ".xlsx", ".ods": ".xlsx"}
_SHOWN_ROWS = 5
_SHOWN_CHARACTERS = 120


class Upload(NamedTuple):
    name: PurePath  # as its user knows it
    folder: Path
    options: ReadOptions
    config: SavedConfig  # the model's
    limits: Limits

    @property
    def source(self) -> Path:
        return self.folder / f"given{self.name.suffix.lower()}"

    @property
    def output(self) -> Path:
        return self.folder / f"labelled{FORMATS[self.source.suffix]}"

    def renamed(self, message: str) -> str:
        """Take the server's paths out of a message."""
        return message.replace(str(self.source), self.name.name).replace(str(self.folder), "")

    def refusal(self, error: BertBlendError) -> Event:
        with spelling_flags():
            message = self.renamed(str(error))
            needs = choice_needed(error)
        problem = without_flags(message) or f"{self.name.name} could not be read."
        return {"error": message, "problem": problem, "needs": needs}


class Unanswered(NamedTuple):
    """The child's message when it wants predictions."""

    texts: list[Text]
    total: int  # rows in the file


FileTask = Callable[[Pipe, Upload], Event]


def _count_rows(table: Table, limits: Limits) -> tuple[int, int]:
    """Count all the rows, and those that hold something. A few packed bytes can stand for hours of work."""
    rows = filled_rows = characters = 0
    for record in table.records():
        rows += 1
        filled_rows += bool(filled(record.cells))
        characters += sum(len(str(cell)) for cell in record.cells if cell is not None)
        if rows > limits.file_rows or characters > limits.file_characters:
            over = f"{limits.file_rows:,} rows" if rows > limits.file_rows else f"{limits.file_characters:,} characters"
            raise BertBlendError(f"{table.name} holds more than the limit of {over}. Split it into smaller files.")
    return rows, filled_rows


def _how_it_was_read(upload: Upload, table: Table) -> Event:
    def plain(notes: list[str]) -> list[str]:
        return list(filter(None, (without_flags(upload.renamed(note)) for note in notes)))

    # The page lists the sheets, and names the one that was used.
    cautions = plain([doubt for doubt in table.doubts if not doubt.startswith("Sheets not read")])
    if table.sheet is not None and not table.sheet_part:
        cautions.append(
            f"This file comes back as a new .xlsx with one sheet, the values of {table.sheet!r}. It will have no other "
            "sheets, formulas or formatting. To keep those, save the file as .xlsx first, and choose that."
        )
    remarks = plain([note for note in table.notes if note not in table.doubts])
    return {"sheet": table.sheet, "sheets": table.sheets, "cautions": cautions, "remarks": remarks}


def _columns(table: Table) -> list[Event]:
    rows = table.sample[:_SHOWN_ROWS]

    def shown(index: int) -> list[str]:
        return [cell_text(row.cells[index])[:_SHOWN_CHARACTERS].encode(errors="replace").decode() for row in rows]

    return [
        {"position": index + 1, "name": name, "cells": shown(index)}
        for index, name in enumerate(table.unique_columns())
        if table.values[index] or name != f"column {index + 1}"
    ]


def preview(_: Pipe, upload: Upload) -> Event:
    """List the columns with their first cells, and those that would be labelled."""
    trained_on = upload.config.get("columns") or {}
    table = read_table(upload.source, upload.options.layout(trained_on, labelled=False))
    chosen: Event
    try:
        texts = find_text(table, with_remembered(table, upload.options, trained_on), trained_on)
    except BertBlendError:  # the page's lists settle any doubt about columns, and a broken file fails again below
        chosen = {"text_position": [], "pair_position": None, "needs": "text"}
    else:
        pair = None if texts.pair is None else texts.pair + 1
        chosen = {"text_position": [index + 1 for index in texts.text], "pair_position": pair, "needs": None}
    rows = _count_rows(table, upload.limits)[1]
    return {"rows": rows, "columns": _columns(table), **chosen, **_how_it_was_read(upload, table)}


def label(pipe: Pipe, upload: Upload) -> Event:
    """Write `upload.output`, with the predictions that the server sends."""
    texts = open_texts(upload.source, upload.options, upload.config.get("columns"))
    table = texts.table
    total = _count_rows(table, upload.limits)[0]

    def answer(some: list[Text]) -> list[Prediction]:
        pipe.send(Unanswered(some, total))
        return pipe.receive()

    written = write_predictions(upload.output, upload.config, texts, upload.options, predicted_rows(texts, answer))
    names = table.unique_columns()
    return {
        "name": f"{upload.name.stem}.{upload.output.name}",
        "counts": written.counts,
        "added": written.names,
        "marked_blanks": written.marked_blanks,
        "has_header": table.has_names,
        "notes": list(map(upload.renamed, table.notes)),
        "text": [names[index] for index in texts.text],
        "text_pair": None if texts.pair is None else names[texts.pair],
        **_how_it_was_read(upload, table),
    }


def _sheets(upload: Upload) -> list[str]:
    if upload.output.suffix in (".xlsx", ".xlsm"):
        from ..io.formats.workbook import sheet_names

        with suppress(BertBlendError):
            return sheet_names(upload.source)
    return []


def last_event(pipe: Pipe, task: FileTask, upload: Upload) -> Event:
    tempfile.tempdir = str(upload.folder)  # which the server removes, even if this process is killed
    try:
        with spelling_flags():  # the page's questions are made from them
            return task(pipe, upload)
    except OutOfMemory:
        raise
    except BertBlendError as error:
        refusal = upload.refusal(error)
    return refusal | {"sheets": _sheets(upload)}
