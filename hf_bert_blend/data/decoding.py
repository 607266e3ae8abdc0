import codecs
from collections.abc import Iterator
from pathlib import Path

import chardet

from ..errors import BertBlendError

# A whole file for all but the largest; the bound keeps memory flat.
_DETECTION_BYTES = 32_000_000
_ENCODINGS = chardet.EncodingEra.MODERN_WEB
# ASCII may be followed by more than was examined, and Windows writes a superset of each of the others.
_WIDER = {"ascii": "utf-8", "gb2312": "gb18030", "gbk": "gb18030", "iso8859-1": "cp1252", "euc_kr": "cp949"}


def encoding_of(path: Path, given: str | None = None) -> str:
    if given is None:
        with path.open("rb") as file:
            start = file.read(_DETECTION_BYTES)
        found = chardet.detect(start, encoding_era=_ENCODINGS, max_bytes=_DETECTION_BYTES, prefer_superset=False)
        given = found["encoding"]
        if given is None:
            raise BertBlendError(f"{path} is not a text file. Save it as CSV, xlsx, JSON Lines or Parquet.")
    try:
        name = codecs.lookup(given).name
    except LookupError:
        raise BertBlendError(f"--encoding {given!r} is unknown. Try utf-8, utf-16, gb18030 or cp1252.") from None
    return _WIDER.get(name, name)


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    """The file's lines, each with its own ending."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            if first := file.readline().removeprefix("\ufeff"):
                yield first
            yield from file
    except UnicodeError as error:
        raise BertBlendError(
            f"{path} is not all {encoding} ({error}). Name its encoding with --encoding, or save it as UTF-8."
        ) from None
