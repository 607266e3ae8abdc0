"""A project with its texts' vectors, as far as they have been read."""

import re
from collections import Counter
from itertools import chain, zip_longest
from typing import Any, Self

from ..auto.label_names import as_words
from ..io.project_store import SKIPPED, Store
from .project import Project
from .reader import Reader
from .snapshot import Snapshot


def _names_in_words(labels: dict[str, str | None]) -> dict[str, str]:
    """Without codes, and names that differ only by a number."""
    stems = Counter(re.sub(r"\d", "", name) for name in labels)
    words = {name: text or as_words(name) * (stems[re.sub(r"\d", "", name)] == 1) for name, text in labels.items()}
    return {name: text for name, text in words.items() if text}


class EncodedProject(Project):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._reader: Reader | None = None
        self._reader_files = 0
        self._latest: tuple[object, Snapshot] | None = None

    def close(self) -> None:
        """Stop encoding, and let go of the file. Nothing is lost without this."""
        with self._lock:
            if self._reader:
                self._reader.close()
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _current_reader(self) -> Reader:
        """It starts again when a file is added, and then finds the earlier texts in the feature cache."""
        if self._reader is None or self._reader_files != self._files:
            if self._reader:
                self._reader.close()
            answers = self._store.answers
            parts: tuple[list[int], list[int]] = [], []
            for index, row in enumerate(self._distinct):
                parts[row.key in answers and answers[row.key].is_settled].append(index)
            # By turns, so that the pool has both the answers and rows to ask, however many there are of either.
            order = (index for index in chain(*zip_longest(*parts)) if index is not None)
            self._reader = Reader([row.text for row in self._distinct], order, self.encoder)
            self._reader_files = self._files
        return self._reader

    @property
    def encoder(self) -> str | None:
        """The one that was named, if any."""
        return self._store.facts.get("encoder")

    def _wait(self, for_all: bool = False) -> Reader:
        with self._reading():
            reader = self._current_reader()
        reader.wait(lambda found: found.has_all if for_all else found.has_pool)
        return reader

    def progress(self) -> dict[str, Any]:
        """How many of the distinct `texts` the `encoder` has `read`, the size of the `pool`, and any `failure`."""
        with self._reading():
            reader = self._current_reader()
        failure = reader.failure and (str(reader.failure) or type(reader.failure).__name__)
        counts = {"texts": len(reader.texts), "read": reader.count, "pool": reader.pool_size}
        return counts | {"encoder": reader.source, "failure": failure}

    def _snapshot(self, is_exact: bool = False) -> Snapshot | None:
        """None before the first rows are read. Unless it `is_exact`, a new label's name is not waited for."""
        with self._reading() as store:
            reader = self._current_reader()
            if (progress := reader.progress) is None:
                return None
            words = _names_in_words(store.labels)
            blocks = reader.names(words.values(), waits=is_exact or reader.has_all)
            answers = {self._index_of[key]: answer for key, answer in store.answers.items() if answer.kind != SKIPPED}
            unread = [index for index in answers if not progress.is_read[index]]
            state = (store.revision, id(progress), len(unread), len(blocks))
            if self._latest is None or self._latest[0] != state:
                reader.hurry(index for index in unread if answers[index].is_persons)
                sample = [self._index_of[key] for key in self._sample()]
                names = {name: blocks[text] for name, text in words.items() if text in blocks}
                self._latest = state, Snapshot(progress, store.labels, names, answers, sample, store.takes_several)
            return self._latest[1]

    def _ready(self, for_all: bool = False) -> Snapshot:
        self._wait(for_all)
        snapshot = self._snapshot(is_exact=True)
        return snapshot or self._ready(for_all)

    def _sample(self) -> list[int]:
        return self._store.random_sample(row.key for row in self._distinct)
