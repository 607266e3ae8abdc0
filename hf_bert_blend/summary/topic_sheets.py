"""The new topics of a file, each with a workbook of its rows that is ready to label."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from ..base.records import Json
from ..inference.predictor import Predictor
from ..inference.review_sheet import ReviewSheet
from ..io.options import ReadOptions
from ..io.storage.output_file import is_users
from ..stats.new_topics import MOST_TOPICS
from .groups import Groups
from .predicted_file import FileRows, PredictedFile
from .topic_shares import topic_shares

MOST_SHEET_ROWS = 1000


def sheets_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the sheets that a person has worked on, which keep their names, and the places for new ones."""
    paths = (folder / f"new_topic_{number}.xlsx" for number in count(1))
    free = list(islice((path for path in paths if not is_users(path)), MOST_TOPICS))
    return sorted(filter(is_users, folder.glob("new_topic_*.xlsx"))), free


def describe_topics(
    predictor: Predictor, file: PredictedFile, sheets: list[Path], groupings: list[Groups]
) -> Iterator[Json]:
    """Describe each new topic with the keys that `summarise` lists. `sheets` are where their rows will be written."""
    task = predictor.task
    for (topic, members), sheet in zip(file.topics, sheets, strict=False):
        answers = (task.label_of(answer, predictor.labels) for answer in file.predicted[members])
        counts = Counter(name for answer in answers for name in task.names_in(answer))
        yield {
            "rows": sorted(file.rows.numbers[members].tolist()),
            "size": len(members),
            **topic_shares(members, len(file.scores), groupings),
            "keywords": topic.keywords,
            "examples": topic.examples,
            "mistaken_for": max(counts, key=counts.__getitem__, default=None),
            "mistaken_share": max(counts.values(), default=0) / len(members),
            "sheet": sheet.name,
        }


def write_topic_sheet(
    path: Path, predictor: Predictor, file: FileRows, options: ReadOptions, members: np.ndarray
) -> None:
    """Write a `review` sheet that has only a topic's most typical rows."""
    source = file.source
    rows = file.numbers[members[:MOST_SHEET_ROWS]].tolist()
    wanted = set(rows)
    records = [record for record in source.table.records() if record.number in wanted]
    table = replace(source.table, records=lambda: iter(records), titles=[], subheaders=[], path=None, sheet_part=None)
    predictions = predictor([source.of(record) for record in records], as_a_whole=False)
    # No threshold was measured on a new topic.
    predictions = [prediction | {"decision": "review"} for prediction in predictions]
    by_number = {record.number: answer for record, answer in zip(records, predictions, strict=True)}
    sheet = ReviewSheet(predictor, replace(source, table=table), options, path)
    sheet.write(path, by_number, rows, dict.fromkeys(rows, "Part of a new topic"))
