"""Whatever a caller gives `Predictor`, as checked texts, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from typing import Any, TypeVar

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


def characters(text: Any) -> int:
    """Count the characters of a text, a pair, or None."""
    return len(text) if isinstance(text, str) else sum(map(len, text or ()))


def are_strings(texts: Iterable[object]) -> bool:
    return set(map(type, texts)) <= {str}


def in_chunks(items: Iterable[Item], size_of: Callable[[Item], int] = characters) -> Iterator[list[Item]]:
    """Yield lists that are bounded in rows and, by `size_of`, in characters."""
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


def _items(texts: Any, trained_on: Columns) -> Iterable[object]:
    """Return an item for each row. A table is read as a file is, unless the model is to read its `text` column."""
    is_batch = isinstance(texts, Mapping) and (
        isinstance(texts.get("text"), list) or all(isinstance(values, list) for values in texts.values())
    )
    if is_batch or hasattr(texts, "itertuples") or hasattr(texts, "column_names"):
        names = list(getattr(texts, "column_names", texts))
        trained = [*trained_on.get("text", []), *filter(None, [trained_on.get("text_pair")])]
        if "text" not in names or (trained not in ([], ["text"], ["text", "text_pair"]) and {*trained} <= {*names}):
            return texts_in(texts, ReadOptions(), trained_on)[0] if len(texts) else []
        return zip(*(texts[name] for name in ("text", "text_pair") if name in names), strict=True)
    is_one_pair = isinstance(texts, tuple) and len(texts) == 2 and isinstance(texts[0], str)
    if isinstance(texts, str | Mapping) or (is_one_pair and trained_on.get("text_pair") is not None):
        return [texts]
    return texts.tolist() if hasattr(texts, "tolist") else texts


def _checked(item: Any, number: int, trained_on: Columns) -> Text | None:
    """Return one row's text or pair, or None for a blank. A model that does not know its columns takes either kind."""
    if isinstance(item, Mapping) and "text" in item:
        item = [item[name] for name in ("text", "text_pair") if name in item]
    elif isinstance(item, Mapping):
        if not all(name in item for name in trained_on.get("text") or ["text"]):
            raise BertBlendError(f"Input {number} has no 'text', only {list(item)}. Give the column of texts.")
        item = texts_in([item], ReadOptions(), trained_on)[0][0]
    elif hasattr(item, "tolist"):
        item = item.tolist()
    parts = [as_given(cell) for cell in (item if isinstance(item, tuple | list) else [item])]
    if not all(map(str.strip, parts)):
        return None
    takes_pairs = trained_on.get("text_pair") is not None
    if len(parts) not in ((2,) if takes_pairs else (1,) if trained_on else (1, 2)):
        wanted = "a pair of texts (--text-pair for a file)" if takes_pairs else "one text"
        raise BertBlendError(f"Input {number} has {len(parts)} text(s), and this model takes {wanted}.")
    if max(map(len, parts)) > MAX_CHARACTERS:
        raise BertBlendError(f"Text {number} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    return parts[0] if len(parts) == 1 else (parts[0], parts[1])


def _are_clean(texts: list[Any]) -> bool:
    """Say whether `_checked` would change nothing. Running it would take as long as a static export's answer."""
    if not (are_strings(texts) and all(map(str.strip, texts)) and max(map(len, texts), default=0) <= MAX_CHARACTERS):
        return False
    return all(as_given(text) == text for text in filterfalse(str.isascii, texts))


def checked_chunks(texts: object, trained_on: Columns) -> Iterator[list[Text | None]]:
    """Yield each text or pair, and None for a blank, a chunk at a time."""
    items = _items(texts, trained_on)
    if trained_on.get("text_pair") is None and isinstance(items, list) and _are_clean(items):
        return in_chunks(items, len)
    return in_chunks(_checked(item, number, trained_on) for number, item in enumerate(items, 1))
