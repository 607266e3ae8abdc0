"""What the page lists of a project: its latest answers, the texts behind each count, and a row's other cells."""

import heapq
from typing import Literal

import numpy as np

from ..io.formats.table import cell_text
from ..io.project_store import Answer, File, Store
from .downloads import opened_copy
from .live_model import LiveModel

Kind = Literal["answered", "unread", "predicted"]
_CHUNK_ROWS = 10_000


def latest_answers(store: Store, count: int) -> list[int]:
    """Return the keys of a person's last answers, the latest first. One that was changed keeps its place."""
    own = ((answer.change, key) for key, answer in store.answers.items() if answer.is_persons)
    return [key for _, key in heapq.nlargest(count, own)]


def _unread_labels(answer: Answer) -> tuple[str, ...]:
    return answer.labels[len(answer.persons_labels) :]


def predictions(store: Store, model: LiveModel | None) -> dict[str, np.ndarray]:
    """Return the indexes of the texts that the model would give each label, among those that have none yet."""
    if not (model and model.can_answer) or len(model.space.is_read) != len(store.texts):
        return {}
    is_open = model.space.is_read.copy()
    is_open[[store.index_of[key] for key, answer in store.answers.items() if answer.labels or answer.is_persons]] = (
        False
    )
    chunks = model.space.vectors.split(_CHUNK_ROWS)
    is_given = np.concatenate([model.decided(model.linear(chunk)).numpy() for chunk in chunks])
    return {label: np.flatnonzero(flags & is_open) for label, flags in zip(model.labels, is_given.T, strict=True)}


def with_label(store: Store, model: LiveModel | None, label: str, kind: Kind) -> list[int]:
    """Return the indexes of the texts that have a label in that way. In that order they are a shuffle."""
    if kind == "predicted":
        return predictions(store, model).get(label, np.zeros(0, int)).tolist()
    answers = store.answers.items()
    keys = (key for key, own in answers if label in (own.persons_labels if kind == "answered" else _unread_labels(own)))
    return sorted(store.index_of[key] for key in keys)


def other_cells(file: File, content: bytes) -> dict[int, list[tuple[str, str]]]:
    """Return the name and the value of each filled cell beside the text, by the row's number in its file."""
    with opened_copy(file, content) as texts:
        columns = [(at, name) for at, name in enumerate(texts.table.columns) if at not in texts.text]
        return {
            record.number: [
                (name, value)
                for at, name in columns
                if at < len(record.cells) and (value := cell_text(record.cells[at]))
            ]
            for record in texts.table.records()
        }
