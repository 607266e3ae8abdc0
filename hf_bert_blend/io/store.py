"""Texts wait on disk once they outgrow a few megabytes."""

import mmap
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import overload

import numpy as np

from ..base.errors import BertBlendError
from ..base.texts import Text

_IN_MEMORY = 4_000_000


def _spooled(chunks: Iterable[bytes]) -> bytes | mmap.mmap:
    """A mapping has no file position, so threads and forked workers can read it at once."""
    start = bytearray()
    chunks = iter(chunks)
    for chunk in chunks:
        start += chunk
        if len(start) > _IN_MEMORY:
            break
    else:
        return bytes(start)
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(chain([start], chunks))
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        if error.filename and not str(error.filename).startswith(tempfile.tempdir or "\0"):
            raise  # it came from reading the source
        raise BertBlendError(
            f"Cannot keep the texts in {tempfile.tempdir or 'a temporary folder'}: {error.strerror}. Make room there, "
            "or set TMPDIR to another folder."
        ) from None


class TextStore:
    def __init__(self, texts: Iterable[Text]) -> None:
        self._ends = array("q", [0])
        self._splits = array("q")
        self._data = _spooled(map(self._encoded, texts))

    def _encoded(self, text: Text) -> bytes:
        first, second = (text.encode(), b"") if isinstance(text, str) else (text[0].encode(), text[1].encode())
        self._splits.append(-1 if isinstance(text, str) else len(first))
        self._ends.append(self._ends[-1] + len(first) + len(second))
        return first + second

    def __getitem__(self, index: int) -> Text:
        data = self._data[self._ends[index] : self._ends[index + 1]]
        split = self._splits[index]
        return data.decode() if split < 0 else (data[:split].decode(), data[split:].decode())

    def __getstate__(self) -> tuple["array[int]", "array[int]", bytes]:
        return self._ends, self._splits, self._data[:]

    def __setstate__(self, state: tuple["array[int]", "array[int]", bytes]) -> None:
        self._ends = state[0]
        self._splits = state[1]
        self._data = _spooled([state[2]])


@dataclass(eq=False)
class StoredTexts(Sequence[Text]):
    store: TextStore
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    @overload
    def __getitem__(self, index: int) -> Text: ...
    @overload
    def __getitem__(self, index: slice) -> "StoredTexts": ...
    def __getitem__(self, index: int | slice) -> "Text | StoredTexts":
        places = self.places[index]
        return StoredTexts(self.store, places) if isinstance(index, slice) else self.store[int(places)]
