"""A project with its texts' vectors, as far as they have been read, and the live model on them."""

import re
from collections import Counter
from itertools import chain, zip_longest
from typing import Any, Self

from ..auto.label_names import as_words
from ..io.project_store import UNANSWERED
from .live_model import LiveModel
from .project import Project
from .reader import Reader


def _names_in_words(labels: dict[str, str | None]) -> dict[str, str]:
    """Return what each label's name says. Codes, and names that differ only by a number, say nothing."""
    stems = Counter(re.sub(r"\d", "", name) for name in labels)
    words = {name: text or as_words(name) * (stems[re.sub(r"\d", "", name)] == 1) for name, text in labels.items()}
    return {name: text for name, text in words.items() if text}


class EncodedProject(Project):
    _started: Reader | None = None
    _latest: tuple[object, LiveModel] | None = None

    def close(self) -> None:
        """Stop encoding, and let go of the file. Nothing is lost without this."""
        self.store.close()
        if self._started:
            self._started.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reader(self) -> Reader:
        """Return the reader. It starts again when texts are added, and finds the earlier ones in the feature cache."""
        with self.store.reading() as store:
            if self._started is None or len(self._started.texts) != len(store.texts):
                if self._started:
                    self._started.close()
                parts: tuple[list[int], list[int]] = [], []
                for index, row in enumerate(store.texts):
                    parts[store.answers.get(row.key, UNANSWERED).is_settled].append(index)
                # By turns, so that the pool has both the answers and rows to ask, however many there are of either.
                order = (index for index in chain(*zip_longest(*parts)) if index is not None)
                self._started = Reader([row.text for row in store.texts], order, store.facts.get("encoder"))
            return self._started

    def progress(self) -> dict[str, Any]:
        """Say how many of the distinct `texts` the `encoder` has `read`, the size of the `pool`, and any `failure`."""
        reader = self._reader()
        failure = reader.failure and (str(reader.failure) or type(reader.failure).__name__)
        counts = {"texts": len(reader.texts), "read": reader.count, "pool": reader.pool_size}
        return counts | {"encoder": reader.source, "failure": failure}

    def _model(self, waits_for_names: bool = False) -> LiveModel | None:
        """Return the model of the answers so far, or None before the first texts are read."""
        with self.store.reading() as store:
            reader = self._reader()
            if (space := reader.space) is None:
                return None
            words = _names_in_words(store.labels)
            blocks = reader.names(words.values(), waits=waits_for_names or reader.count == len(reader.texts))
            answers = {store.index_of[key]: answer for key, answer in store.answers.items()}
            unread = [index for index in answers if not space.is_read[index]]
            state = (store.revision, space, len(unread), len(blocks))
            if self._latest is None or self._latest[0] != state:
                reader.hurry([index for index in unread if answers[index].is_persons])
                names = {name: blocks[text] for name, text in words.items() if text in blocks}
                self._latest = state, LiveModel(space, store.labels, names, answers, store.takes_several)
            return self._latest[1]

    def _awaited_model(self, for_all: bool = False) -> LiveModel:
        """Wait until the pool, or every text, is read, and return the model then."""
        reader = self._reader()
        reader.wait(len(reader.texts) if for_all else reader.pool_size)
        return self._model(waits_for_names=True) or self._awaited_model(for_all)  # a file was added meanwhile
