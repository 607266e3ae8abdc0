"""Bytes to text."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from ...base.errors import BertBlendError

# A whole file for all but the largest; the bound keeps memory flat.
_DETECTION_BYTES = 32_000_000
# One broken byte rules the true encoding out, and a script that is far from the text's then scores below this.
_SURE = 0.13
_LONGEST_LINE = 20_000_000
# ASCII may be followed by more than was examined, and Windows writes a superset of each of the others.
_WIDER = {"ascii": "utf-8", "gb2312": "gb18030", "gbk": "gb18030", "iso8859-1": "cp1252", "euc_kr": "cp949"}


def suffix_of(path: Path) -> str:
    """Return the suffix of what the file holds, which may be packed with gzip."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _opened(path: Path, mode: str, **options: Any) -> Iterator[Any]:
    try:
        with gzip.open(path, mode, **options) if path.suffix.lower() == ".gz" else path.open(mode, **options) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BertBlendError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def encoding_of(path: Path, given: str | None = None) -> str:
    if given is None:
        with _opened(path, "rb") as file:
            start = file.read(_DETECTION_BYTES).replace(b"\x1b[", b"  ")  # a pasted log's colours pass for binary
        guess = chardet.detect(start, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=_DETECTION_BYTES)
        given = guess["encoding"]
        if given is None:
            raise BertBlendError(
                f"{path} is not a text file, or is full of control characters. Save it as CSV, xlsx, JSON Lines or "
                "Parquet. If it is text, name its encoding with --encoding."
            )
        is_english = (given, guess["language"]) == ("Windows-1252", "en")  # a few accents give little confidence
        if start and guess["confidence"] < _SURE and not is_english:
            raise BertBlendError(
                f"Cannot tell the encoding of {path}: a character in it is broken, or there is too little to go by. "
                "Name it with --encoding: utf-8, gb18030 (Chinese), cp1252 (Western Windows) or mac_roman (old Excel "
                "for Mac)."
            )
    try:
        "".encode(given)
    except (LookupError, ValueError):
        raise BertBlendError(f"`--encoding {given!r}` is unknown. Try utf-8, utf-16, gb18030 or cp1252.") from None
    name = codecs.lookup(given).name
    return _WIDER.get(name, name)


def lines_of(path: Path, encoding: str, longest: int = _LONGEST_LINE) -> Iterator[str]:
    """Yield the file's lines, each with its own ending. A `longest` of -1 allows any length."""
    try:
        with _opened(path, "rt", encoding=encoding, newline="") as file:
            line = file.readline(longest).removeprefix("\ufeff")
            while line:
                if len(line) >= longest - 1 > 0:
                    raise BertBlendError(f"{path} has a line over the limit of {longest:,} characters. Shorten it.")
                yield line
                line = file.readline(longest)
    except UnicodeError:
        with _opened(path, "rt", encoding=encoding, errors="replace") as file:
            number, line = next((pair for pair in enumerate(file, 1) if "\ufffd" in pair[1]), (1, ""))
        before = line.partition("\ufffd")[0]
        raise BertBlendError(
            f"{path}, line {number}: what follows {before[-30:]!r} is not {encoding}. Either the file has another "
            "encoding (--encoding names it), or that line is broken and must be mended."
        ) from None
