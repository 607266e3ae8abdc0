"""The new topics of a file, each with a workbook of its rows that is ready to label."""

from collections import Counter
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from ..inference.predictor import Predictor
from ..inference.review_sheet import ReviewSheet
from ..inference.topic_search import Found
from ..io.columns import TextColumns
from ..io.options import ReadOptions
from ..io.storage.output_file import is_users
from ..stats.new_topics import MOST_TOPICS
from .findings import NewTopic
from .predicted_file import PredictedFile

MOST_SHEET_ROWS = 1000


def sheets_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The sheets that a person has worked on, which keep their names, and the places for new ones."""
    paths = (folder / f"new_topic_{number}.xlsx" for number in count(1))
    free = list(islice((path for path in paths if not is_users(path)), MOST_TOPICS))
    return sorted(filter(is_users, folder.glob("new_topic_*.xlsx"))), free


def described(predictor: Predictor, file: PredictedFile, found: Found, rows: np.ndarray, sheet: str) -> NewTopic:
    task = predictor.task
    answers = (task.names_in(task.label_of(answer, predictor.labels)) for answer in file.predicted[rows])
    [(label, taken)] = Counter(name for names in answers for name in names).most_common(1) or [(None, 0)]  # type: ignore[list-item]
    numbers = file.rows.numbers[rows].tolist()
    return NewTopic(numbers, found.keywords, found.examples, label, taken / len(rows), sheet)


def write_topic_sheet(
    path: Path, predictor: Predictor, source: TextColumns, options: ReadOptions, rows: list[int]
) -> None:
    """A `review` sheet of the first of these `rows` alone."""
    rows = rows[:MOST_SHEET_ROWS]
    whole = source.table
    wanted = set(rows)
    records = [record for record in whole.records() if record.number in wanted]
    table = replace(whole, records=lambda: iter(records), titles=[], subheaders=[], path=None, sheet_part=None)
    predictions = predictor([source.of(record) for record in records])
    by_number = {record.number: found for record, found in zip(records, predictions, strict=True)}
    sheet = ReviewSheet(predictor, replace(source, table=table), options, path)
    sheet.write(path, by_number, rows, dict.fromkeys(rows, "Part of a new topic"))
