"""Labelled rows. Their texts wait on disk once they outgrow a few megabytes."""

import hashlib
import tempfile
import threading
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .labels import Label
from .options import MULTI_LABEL, REGRESSION

Text = str | tuple[str, str]


def text_key(text: Text) -> int:
    """Equal for texts that differ only by case and spacing."""
    parts = [text] if isinstance(text, str) else text
    plain = "\0".join(" ".join(part.casefold().split()) for part in parts)
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest(), signed=True)


def shown(text: Text, limit: int = 300) -> str:
    joined = text if isinstance(text, str) else " ‖ ".join(text)
    return joined if len(joined) <= limit else f"{joined[:limit]}…"


class TextStore:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(4_000_000)  # noqa: SIM115
        self._ends = array("q", [0])
        self._splits = array("q")
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, text: Text) -> None:
        first, second = (text.encode(), b"") if isinstance(text, str) else (text[0].encode(), text[1].encode())
        self._splits.append(-1 if isinstance(text, str) else len(first))
        self._ends.append(self._ends[-1] + self._file.write(first + second))

    def __getitem__(self, index: int) -> Text:
        with self._lock:
            self._file.seek(self._ends[index])
            data = self._file.read(self._ends[index + 1] - self._ends[index])
        split = self._splits[index]
        return data.decode() if split < 0 else (data[:split].decode(), data[split:].decode())


class LeftOut(NamedTuple):
    row: int
    reason: str
    text: str


@dataclass
class LabelledRows:
    """What `read_dataset` returns. Index it for `{"text": ..., "label": ...}`, or call `to_dataset()`."""

    source: str
    task: str
    label_names: list[str]
    columns: dict[str, Any]
    store: TextStore
    places: np.ndarray  # each row's place in the store
    numbers: np.ndarray  # each row's number in the user's file
    keys: np.ndarray  # each row's `text_key`
    labels: list[Label]
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    splits: dict[str, "LabelledRows"] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict[str, Any]:
        text, label = self.text(index), self.labels[index]
        texts = {"text": text} if isinstance(text, str) else {"text": text[0], "text_pair": text[1]}
        return {**texts, "label": list(label) if isinstance(label, tuple) else label}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def text(self, index: int) -> Text:
        return self.store[self.places[index]]

    def texts(self) -> list[Text]:
        return [self.store[place] for place in self.places]

    def select(self, indexes: Iterable[int]) -> "LabelledRows":
        chosen = np.fromiter(indexes, dtype=np.int64)
        labels = [self.labels[index] for index in chosen]
        return replace(
            self, places=self.places[chosen], numbers=self.numbers[chosen], keys=self.keys[chosen], labels=labels
        )

    def sample(self, count: int) -> "LabelledRows":
        """At most `count` rows, the same ones each time."""
        return self.select(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def label_counts(self) -> dict[str, int]:
        if self.task == REGRESSION:
            return {}
        flat = (name for label in self.labels for name in (label if isinstance(label, tuple) else [label]))
        counts = Counter(flat)
        return {name: counts[name] for name in self.label_names if counts[name] or self.task == MULTI_LABEL}

    def targets(self, names: Sequence[str]) -> np.ndarray:
        """The labels as numbers, in the order of `names`, which must include them all."""
        if self.task == REGRESSION:
            return np.array(self.labels, dtype=np.float64)
        index: dict[Any, int] = {name: position for position, name in enumerate(names)}
        if self.task != MULTI_LABEL:
            return np.array([index[label] for label in self.labels], dtype=np.int64)
        flags = np.zeros((len(self), len(names)), dtype=bool)
        for row, label in enumerate(self.labels):
            flags[row, [index[name] for name in label]] = True  # type: ignore[union-attr]
        return flags

    def without_repeats(self) -> "LabelledRows":
        """Keep the first of identical rows, and none of the rows whose text has conflicting labels."""
        _, first, group = np.unique(self.keys, return_index=True, return_inverse=True)
        first = first[group]
        repeats = np.flatnonzero(first != np.arange(len(self)))
        rivals = {first[row]: row for row in repeats if self.labels[row] != self.labels[first[row]]}
        dropped = sorted({*repeats, *rivals})
        left_out = list(self.left_out)
        for row in dropped:
            twin = rivals.get(first[row], first[row])
            if first[row] in rivals and self.labels[twin] == self.labels[row]:
                twin = first[row]
            reason = "conflicting labels with" if first[row] in rivals else "duplicate of"
            left_out.append(
                LeftOut(int(self.numbers[row]), f"{reason} row {self.numbers[twin]}", shown(self.text(row)))
            )
        return replace(self.select(np.setdiff1d(np.arange(len(self)), dropped)), left_out=sorted(left_out))

    def left_out_rows(self) -> dict[str, list[int]]:
        """Row numbers by cause: blank, duplicate, conflicting."""
        causes: dict[str, list[int]] = {"blank": [], "duplicate": [], "conflicting": []}
        for item in self.left_out:
            causes[item.reason.split()[0]].append(item.row)
        return causes

    def digest(self) -> str:
        digest = hashlib.sha256()
        for index, label in enumerate(self.labels):
            digest.update(repr((self.text(index), label)).encode())
        return digest.hexdigest()

    def to_dataset(self) -> Any:
        from datasets import Dataset

        return Dataset.from_list(list(self))
