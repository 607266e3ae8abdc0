"""Texts that wait on disk once they outgrow a few megabytes."""

import mmap
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.errors import BertBlendError
from ..base.texts import Text

_IN_MEMORY = 4_000_000
_PAIR_SEPARATOR = b"\xff"  # which UTF-8 never has


class TextStore:
    """Texts or pairs by index. A mapping has no file position, so threads and forked workers can read it at once."""

    def __init__(self, texts: Iterable[Text]) -> None:
        self._ends = array("q", [0])
        self._data: bytes | mmap.mmap
        try:
            with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
                for text in texts:
                    data = text.encode() if isinstance(text, str) else _PAIR_SEPARATOR.join(map(str.encode, text))
                    self._ends.append(self._ends[-1] + file.write(data))
                file.flush()
                file.seek(0)
                is_on_disk = self._ends[-1] > _IN_MEMORY
                self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_on_disk else file.read()
        except OSError as error:
            if error.filename and not str(error.filename).startswith(tempfile.tempdir or "\0"):
                raise  # it came from reading the source
            raise BertBlendError(
                f"Cannot keep the texts in {tempfile.tempdir or 'a temporary folder'}: {error.strerror}. Make room "
                "there, or set TMPDIR to another folder."
            ) from None

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Text:
        first, is_pair, second = self._data[self._ends[index] : self._ends[index + 1]].partition(_PAIR_SEPARATOR)
        return (first.decode(), second.decode()) if is_pair else first.decode()

    def __reduce__(self) -> tuple[type["TextStore"], tuple[list[Text]]]:
        return TextStore, ([self[index] for index in range(len(self))],)


@dataclass(eq=False)
class StoredTexts(Sequence[Text]):
    """Some of a store's texts."""

    store: TextStore
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int | slice) -> Any:
        places = self.places[index]
        return StoredTexts(self.store, places) if isinstance(index, slice) else self.store[int(places)]
