"""Frozen features on disk, so that a resumed run, or next week's, reads only the rows that are new."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from huggingface_hub.constants import HF_ASSETS_CACHE

_MAX_BYTES = 5_000_000_000


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    folder = Path(os.environ.get("BERT_BLEND_CACHE") or Path(HF_ASSETS_CACHE, "hf-bert-blend")).expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # features say much about their texts
    with closing(sqlite3.connect(folder / "features.sqlite", timeout=30)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
        yield database


def _is_on() -> bool:
    return os.environ.get("BERT_BLEND_CACHE") != "off"


def recall(keys: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
    """The place and the value of each key that is known. A cache that cannot be read knows none."""
    if _is_on():
        with suppress(OSError, sqlite3.Error), _database() as database:
            for place, key in enumerate(keys):
                if found := database.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone():
                    yield place, found[0]


def remember(values: dict[bytes, bytes]) -> None:
    """The oldest make room. A full or read-only disk costs only time."""
    if _is_on():
        with suppress(OSError, sqlite3.Error), _database() as database:
            database.executemany("REPLACE INTO features VALUES (?, ?)", values.items())
            pages, free, size = (
                database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * size > _MAX_BYTES:
                oldest = "SELECT rowid FROM features ORDER BY rowid LIMIT ?"
                database.execute(f"DELETE FROM features WHERE rowid IN ({oldest})", (2 * len(values),))
