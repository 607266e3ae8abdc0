"""Labelled rows, as every source is read into them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..base.records import Columns
from ..base.tasks import TASKS, Label
from ..base.texts import Text, shown
from .provenance import Provenance
from .store import StoredTexts, TextStore

if TYPE_CHECKING:
    from datasets import Dataset

_ROW_ARRAYS = ("places", "numbers", "keys", "soft_labels", "weights", "groups", "is_corrected", "files")


class LeftOut(NamedTuple):
    row: int
    reason: str
    text: str
    file: str = ""  # where there are several


@dataclass
class LabelledRows:
    """What `read_dataset` returns. Index it for `{"text": ..., "label": ...}`, or call `to_dataset()`."""

    source: str
    task: str
    label_names: list[str]
    columns: Columns
    store: TextStore
    places: np.ndarray  # each row's place in the store
    numbers: np.ndarray  # each row's number in the user's file
    keys: np.ndarray  # each row's `text_key`
    labels: list[Label]
    is_corrected: np.ndarray  # whether each row's label is from `corrected_label`
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    splits: dict[str, "LabelledRows"] = field(default_factory=dict)
    unlabelled: Sequence[Text] = ()  # the texts whose label is empty, which are in `left_out` too
    pool: str = ""  # where there are several sources: the one with the most of those
    doubts: list[str] = field(default_factory=list)  # the notes that are worth a caution
    are_names: bool = False  # so a row for each label is no mistake
    soft_labels: np.ndarray | None = None  # [rows, label_names] of probabilities. `labels` then holds the likeliest
    weights: np.ndarray | None = None  # [rows], each above 0
    groups: np.ndarray | None = None  # [rows] of integers, equal for rows that must share a fold
    files: np.ndarray | None = None  # [rows] of names, where there are several sources
    provenance: Provenance = Provenance()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict[str, object]:
        text = self.text(index)
        label = self.labels[index]
        texts = {"text": text} if isinstance(text, str) else {"text": text[0], "text_pair": text[1]}
        return {**texts, "label": list(label) if isinstance(label, tuple) else label}

    def __iter__(self) -> Iterator[dict[str, object]]:
        return (self[index] for index in range(len(self)))

    def text(self, index: int) -> Text:
        return self.store[self.places[index]]

    def texts(self) -> list[Text]:
        return [self.store[place] for place in self.places]

    def file_of(self, index: int) -> str:
        return "" if self.files is None else self.files[index]

    def whereabouts(self, index: int) -> str:
        return f"row {self.numbers[index]}" + ("" if self.files is None else f" of {self.files[index]}")

    def select(self, indexes: Iterable[int]) -> "LabelledRows":
        chosen = np.fromiter(indexes, dtype=np.int64)
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _ROW_ARRAYS}
        selected = {name: values[chosen] for name, values in arrays.items() if values is not None}
        return replace(self, labels=[self.labels[index] for index in chosen.tolist()], **selected)

    def sample(self, count: int) -> "LabelledRows":
        """Return at most `count` rows, the same ones each time."""
        return self.select(np.sort(np.random.default_rng(0).permutation(len(self))[:count]))

    def label_counts(self) -> dict[str, int]:
        task = TASKS[self.task]
        counts = Counter(name for label in self.labels for name in task.names_in(label))
        return {name: counts[name] for name in self.label_names if counts[name] or task.takes_several}

    def targets(self, names: Sequence[str]) -> np.ndarray:
        """Return the labels as numbers, in the order of `names`, which must include them all."""
        return TASKS[self.task].targets(self.labels, names)

    def soft_targets(self, names: Sequence[str]) -> np.ndarray | None:
        """Return [rows, names] of probabilities, if the labels are soft."""
        if self.soft_labels is None:
            return None
        columns = dict(zip(self.label_names, self.soft_labels.T, strict=False))
        return np.stack([columns.get(name, np.zeros(len(self))) for name in names], 1)

    def training_targets(self, names: Sequence[str]) -> np.ndarray:
        """Return the soft targets where there are any, and otherwise the hard ones."""
        soft = self.soft_targets(names)
        return self.targets(names) if soft is None else soft

    def without_repeats(self) -> "LabelledRows":
        """Keep one row of each text: the first with the label that over half of its copies have, if any has that."""
        _, group, sizes = np.unique(self.keys, return_inverse=True, return_counts=True)
        copies = defaultdict(list)
        for row in np.flatnonzero(sizes[group] > 1).tolist():
            copies[group[row]].append(row)
        reasons = {}
        for rows in copies.values():
            [(label, votes)] = Counter(self.labels[row] for row in rows).most_common(1)
            first = next(row for row in rows if self.labels[row] == label)
            rival = next((row for row in rows if self.labels[row] != label), first)
            for row in rows:
                if self.labels[row] != label or 2 * votes <= len(rows):
                    other = rival if self.labels[row] == label else first
                    reasons[row] = f"conflicting labels with {self.whereabouts(other)}"
                elif row != first:
                    reasons[row] = f"duplicate of {self.whereabouts(first)}"
        kept = self.leaving_out(reasons)
        return replace(kept, left_out=sorted(kept.left_out))

    def leaving_out(self, reasons: Mapping[int, str]) -> "LabelledRows":
        """Drop the rows at these indexes, each of which joins `left_out` with its reason."""
        gone = [LeftOut(int(self.numbers[i]), why, shown(self.text(i)), self.file_of(i)) for i, why in reasons.items()]
        kept = self.select(row for row in range(len(self)) if row not in reasons)
        return replace(kept, left_out=self.left_out + gone)

    def without_unlabelled(self) -> "LabelledRows":
        """Move the rows that were read with None for a label to `unlabelled`."""
        blank = [row for row, label in enumerate(self.labels) if label is None]
        kept = self.leaving_out(dict.fromkeys(blank, "blank label"))
        return replace(kept, left_out=sorted(kept.left_out), unlabelled=StoredTexts(self.store, self.places[blank]))

    def fold_groups(self) -> np.ndarray:
        """Return [rows], equal for rows that must share a fold: `groups` or, without those, equal texts."""
        return self.keys if self.groups is None else self.groups

    def is_fair(self) -> np.ndarray:
        """Return [rows] of flags, False for those that were labelled because they were picked, as by `review`."""
        return ~np.isin(self.keys, np.fromiter(self.provenance.chosen, np.int64))

    def fair(self) -> "LabelledRows":
        return self.select(np.flatnonzero(self.is_fair()))

    def chosen_count(self) -> int:
        """Count the rows that are not fair."""
        return int((~self.is_fair()).sum())

    def left_out_rows(self) -> dict[str, list[int]]:
        """Return their row numbers by cause: blank, duplicate, conflicting."""
        causes: dict[str, list[int]] = {"blank": [], "duplicate": [], "conflicting": []}
        for item in self.left_out:
            causes[item.reason.split()[0]].append(item.row)
        return causes

    def digest(self) -> str:
        digest = hashlib.sha256()
        for index, label in enumerate(self.labels):
            digest.update(repr((self.text(index), label)).encode())
        for values in (self.soft_labels, self.weights, self.groups):
            digest.update(b"" if values is None else values.tobytes())
        digest.update(self.keys[~self.is_fair()].tobytes())
        return digest.hexdigest()

    def to_dataset(self) -> "Dataset":
        from datasets import Dataset

        return Dataset.from_list(list(self))
