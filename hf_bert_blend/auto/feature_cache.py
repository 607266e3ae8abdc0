"""Frozen features on disk, so that a resumed run, or next week's, reads only the rows that are new."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from huggingface_hub.constants import HF_ASSETS_CACHE

_MAX_BYTES = 5_000_000_000
# Releases that wrote no checksum may share the file, so their entries and ours have different keys.
_KEY_PREFIX = b"crc32:"
_CHECKSUM_BYTES = 4


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    folder = Path(os.environ.get("BERT_BLEND_CACHE") or Path(HF_ASSETS_CACHE, "hf-bert-blend")).expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # features say much about their texts
    path = folder / "features.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            path.unlink(missing_ok=True)  # or no later run would have a cache either
        raise


def _checksum(key: bytes, value: bytes) -> bytes:
    """Hash an entry with its key, since a damaged index can lead to another text's entry."""
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)


def _is_on() -> bool:
    return os.environ.get("BERT_BLEND_CACHE") != "off"


def recall(keys: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the index and the value of each key whose entry is whole. An unreadable cache yields nothing."""
    if _is_on():
        with suppress(OSError, sqlite3.Error), _database() as database:
            for place, key in enumerate(keys):
                query = "SELECT CAST(value AS BLOB) FROM features WHERE key = ? AND value IS NOT NULL"
                for (entry,) in database.execute(query, (_KEY_PREFIX + key,)).fetchall():
                    value = entry[_CHECKSUM_BYTES:]
                    if entry[:_CHECKSUM_BYTES] == _checksum(key, value):
                        yield place, value


def remember(values: dict[bytes, bytes]) -> None:
    """Store the values, and drop the oldest to make room. A full or read-only disk costs only time."""
    if _is_on():
        with suppress(OSError, sqlite3.Error), _database() as database:
            entries = ((_KEY_PREFIX + key, _checksum(key, value) + value) for key, value in values.items())
            database.executemany("REPLACE INTO features VALUES (?, ?)", entries)
            pages, free, size = (
                database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * size > _MAX_BYTES:
                oldest = "SELECT rowid FROM features ORDER BY rowid LIMIT ?"
                database.execute(f"DELETE FROM features WHERE rowid IN ({oldest})", (2 * len(values),))
