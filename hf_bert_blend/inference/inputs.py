"""Whatever a caller gives `Predictor`, as checked texts, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import Columns
from ..base.texts import Text
from ..io.arrays import texts_in
from ..io.columns import as_given
from ..io.options import MAX_CHARACTERS, ReadOptions

Item = TypeVar("Item")
# Texts are sorted within a chunk, which bounds the memory.
CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 2_000_000


def in_chunks(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Lists that are bounded in rows and, by `size_of`, in characters."""
    chunk = []
    size = 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def are_strings(texts: Iterable[object]) -> bool:
    return set(map(type, texts)) <= {str}


def text_chunks(texts: Iterable[Item]) -> Iterator[list[Item]]:
    """`in_chunks` for texts, with no Python for each where they are a list of short strings."""
    if isinstance(texts, list) and are_strings(texts):
        for start in range(0, len(texts), CHUNK_ROWS):
            chunk = texts[start : start + CHUNK_ROWS]
            yield from [chunk] if sum(map(len, chunk)) < CHUNK_CHARACTERS else in_chunks(chunk, characters)
    else:
        yield from in_chunks(texts, characters)


def characters(text: Any) -> int:
    """Of a text, a pair, or None."""
    return len(text) if isinstance(text, str) else sum(map(len, text or ()))


def _in_trained_columns(table: Any, trained_on: Columns) -> bool:
    """Whether a table is to be read as a file would be: it has the columns that trained the model, or no `text`."""
    names = table.column_names if hasattr(table, "column_names") else list(table)
    wanted = [*trained_on.get("text", []), *filter(None, [trained_on.get("text_pair")])]
    is_plain = wanted in ([], ["text"], ["text", "text_pair"])
    return "text" not in names or (not is_plain and all(name in names for name in wanted))


def _items(texts: Any, trained_on: Columns) -> Iterable[object]:
    is_batch = isinstance(texts, Mapping) and all(isinstance(values, list) for values in texts.values())
    is_frame = hasattr(texts, "itertuples")
    if (is_batch or is_frame or hasattr(texts, "column_names")) and _in_trained_columns(texts, trained_on):
        return texts_in(texts, ReadOptions(), trained_on)[0] if len(texts) else []
    if is_frame:
        return texts.to_dict("records")
    if isinstance(texts, Mapping) and isinstance(texts.get("text"), list):  # a batch of `datasets`
        return zip(*(texts[name] for name in ("text", "text_pair") if name in texts), strict=True)
    is_one_pair = isinstance(texts, tuple) and len(texts) == 2 and isinstance(texts[0], str)
    if isinstance(texts, str | Mapping) or (is_one_pair and trained_on.get("text_pair") is not None):
        return [texts]
    return texts.tolist() if hasattr(texts, "tolist") else texts


def _texts_of_record(record: Mapping[Any, object], trained_on: Columns, number: int) -> Text:
    if not all(name in record for name in trained_on.get("text") or ["text"]):
        raise BertBlendError(f"Input {number} has no 'text', only {list(record)}. Give the column of texts.")
    return texts_in([record], ReadOptions(), trained_on)[0][0]


def _are_clean(texts: list[Any]) -> bool:
    """Whether `_checked` would give them back as they are."""
    if not (are_strings(texts) and all(map(str.strip, texts)) and max(map(len, texts), default=0) <= MAX_CHARACTERS):
        return False
    return all(as_given(text) == text for text in filterfalse(str.isascii, texts))


def checked_texts(texts: object, trained_on: Columns) -> Iterable[Text | None]:
    """Each text or pair, and None for a blank. A model that does not know its columns takes either kind."""
    sizes = (2,) if trained_on.get("text_pair") is not None else (1,) if trained_on else (1, 2)
    if 1 in sizes and isinstance(texts, list) and _are_clean(texts):
        return texts
    return _checked(texts, trained_on, sizes)


def _checked(texts: object, trained_on: Columns, sizes: tuple[int, ...]) -> Iterator[Text | None]:
    for number, item in enumerate(_items(texts, trained_on), 1):
        if isinstance(item, np.ndarray):
            item = item.tolist()
        if isinstance(item, Mapping) and "text" not in item:
            item = _texts_of_record(item, trained_on, number)
        elif isinstance(item, Mapping):
            item = [item[name] for name in ("text", "text_pair") if name in item]
        parts = [as_given(cell) for cell in (item if isinstance(item, tuple | list) else [item])]
        if not all(map(str.strip, parts)):
            yield None
        elif len(parts) not in sizes:
            wanted = "a pair of texts (--text-pair for a file)" if sizes == (2,) else "one text"
            raise BertBlendError(f"Input {number} has {len(parts)} text(s), and this model takes {wanted}.")
        elif max(map(len, parts)) > MAX_CHARACTERS:
            raise BertBlendError(f"Text {number} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
        else:
            yield parts[0] if len(parts) == 1 else (parts[0], parts[1])
