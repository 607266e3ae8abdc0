"""Whatever a caller gives `Predictor`, as checked texts, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from ..data.options import MAX_CHARACTERS
from ..data.rows import Text
from ..errors import BertBlendError
from ..formats.table import cell_text

Item = TypeVar("Item")
# Texts are sorted within a chunk, which bounds the memory.
CHUNK_ROWS, CHUNK_CHARACTERS = 4096, 2_000_000


def in_chunks(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def characters(text: Text | None) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text or ()))


def _as_given(cell: object) -> str:
    """Spaces and line ends stay, as they do in `pipeline`: some tokenizers read them."""
    if not isinstance(cell, str):
        # pandas' NA is the one missing value that is neither None nor a float.
        return "" if type(cell).__name__ == "NAType" else cell_text(cell)
    return cell if cell.isascii() else cell.encode(errors="replace").decode()


def _items(texts: Any, takes_pairs: bool) -> Iterable[object]:
    if hasattr(texts, "itertuples"):
        return texts.to_dict("records")
    if isinstance(texts, Mapping) and isinstance(texts.get("text"), list):  # a batch of `datasets`
        return zip(*(texts[name] for name in ("text", "text_pair") if name in texts), strict=True)
    one_pair = isinstance(texts, tuple) and len(texts) == 2 and takes_pairs and isinstance(texts[0], str)
    return [texts] if isinstance(texts, str | Mapping) or one_pair else texts


def checked_texts(texts: object, sizes: tuple[int, ...]) -> Iterator[Text | None]:
    """None for a blank. `sizes` is how many texts an input may have."""
    for number, item in enumerate(_items(texts, sizes == (2,)), 1):
        if isinstance(item, Mapping):
            if "text" not in item:
                raise BertBlendError(f"Input {number} has no 'text', only {list(item)}. Give the column of texts.")
            item = [item[name] for name in ("text", "text_pair") if name in item]
        parts = [_as_given(cell) for cell in (item if isinstance(item, tuple | list) else [item])]
        if not all(map(str.strip, parts)):
            yield None
        elif len(parts) not in sizes:
            wanted = "a pair of texts (--text-pair for a file)" if sizes == (2,) else "one text"
            raise BertBlendError(f"Input {number} has {len(parts)} text(s), and this model takes {wanted}.")
        elif max(map(len, parts)) > MAX_CHARACTERS:
            raise BertBlendError(f"Text {number} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
        else:
            yield parts[0] if len(parts) == 1 else (parts[0], parts[1])
