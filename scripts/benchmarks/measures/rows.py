"""The data sets, and the rows that each cell draws from them."""

import csv
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

TEST_ROWS = 1000
UNLABELLED_ROWS = 3000
SMALL_ENCODERS = {
    "English": "sentence-transformers/all-MiniLM-L6-v2",
    "Chinese": "google-bert/bert-base-chinese",
    "German": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}


class DataSet(NamedTuple):
    name: str
    language: str = "English"
    task: str = "single_label"


class Trial(NamedTuple):
    """All that a measure is told of its cell."""

    suite: str
    data_set: DataSet
    conditions: tuple[str, ...]  # what follows the colons in the cell's set, as in "trec:unlabelled"
    size: int
    seed: int
    parameters: dict[str, Any]  # of our estimator
    folder: Path  # of the set's files
    scratch: Path  # removed after the cell
    models: Path  # shared by the cells that run the same code


class Row(NamedTuple):
    text: Any  # a string, or a pair of them
    label: Any  # a string, a list of them, or a number


class Draw(NamedTuple):
    labelled: list[Row]
    scored: list[Row]
    spare: list[Row]  # other training rows, whose labels a system of ours never sees


def texts(rows: Sequence[Row]) -> list[Any]:
    return [row.text for row in rows]


def labels(rows: Sequence[Row]) -> list[Any]:
    return [row.label for row in rows]


def _parsed(line: dict[str, str], task: str) -> Row:
    text = (line["text"], line["text_pair"]) if "text_pair" in line else line["text"]
    if task == "multi_label":
        return Row(text, line["labels"].split("|"))
    return Row(text, float(line["label"]) if task == "regression" else line["label"])


def _key(row: Row) -> str:
    return " ".join(str(row.text).casefold().split())


def read(trial: Trial, name: str) -> list[Row]:
    """A file's rows, without those that clinc150 marks as out of scope."""
    with (trial.folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return [_parsed(line, trial.data_set.task) for line in csv.DictReader(file) if line.get("label") != "oos"]


def write(path: Path, rows: Sequence[Row], has_labels: bool = True) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row[: 1 + has_labels] for row in [Row._fields, *rows])
    return path


def shuffled(trial: Trial, *salt: str) -> list[Row]:
    """The distinct training rows, in an order that does not depend on the system, so that systems are paired."""
    rows = list({_key(row): row for row in read(trial, "train")}.values())
    random.Random(repr((trial.suite, trial.data_set.name, trial.size, trial.seed, salt))).shuffle(rows)
    return rows


def without(rows: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    taken = set(map(_key, others))
    return [row for row in rows if _key(row) not in taken]


def first_of_each_label(rows: Sequence[Row], count: int) -> list[Row]:
    seen: Counter[str] = Counter()
    kept = []
    for row in rows:
        seen[row.label] += 1
        if seen[row.label] <= count:
            kept.append(row)
    return kept


def development_draw(trial: Trial, scored_rows: int) -> Draw:
    """Every part is from the training file. With one label a text, each label has two rows or more."""
    rows = shuffled(trial, *trial.conditions)
    scored, rest = rows[:scored_rows], rows[scored_rows:]
    if trial.data_set.task == "single_label":
        fewest = first_of_each_label(rest, 2)
        rest = fewest + without(rest, fewest)
    labelled = rest[: trial.size]
    random.Random(trial.seed).shuffle(labelled)
    return Draw(labelled, scored, rest[trial.size :])


def published_draw(trial: Trial) -> Draw:
    """Random training rows, and the first test rows. A set's conditions share the draw."""
    scored = read(trial, "test")[:TEST_ROWS]
    rows = without(shuffled(trial), scored)
    return Draw(rows[: trial.size], scored, rows[trial.size :])


def few_shot_draw(trial: Trial) -> Draw:
    """The size is the rows of each label. Where a paper fixed the split, the set's folder has it."""
    draw = published_draw(trial)
    rows = draw.labelled + draw.spare
    names = (f"train_{trial.size}_{trial.seed}", f"train_{trial.size}")
    fixed = [name for name in names if (trial.folder / f"{name}.csv").exists()]
    labelled = read(trial, fixed[0]) if fixed else first_of_each_label(rows, trial.size)
    return Draw(labelled, draw.scored, without(rows, labelled))
