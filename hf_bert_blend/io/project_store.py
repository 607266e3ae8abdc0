"""A labelling project: one SQLite file. docs/labelling.md describes its tables, which every later release must open."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import BertBlendError

FORMAT_VERSION = 1
_APPLICATION_ID = b"BBLP"
_APPLICATION_ID_AT = 68  # in a SQLite file's header
_TABLES = (
    "files (id INTEGER PRIMARY KEY, name TEXT NOT NULL, digest TEXT NOT NULL, reading TEXT NOT NULL, content BLOB)",
    "rows (id INTEGER PRIMARY KEY, file INTEGER NOT NULL, key INTEGER NOT NULL, text TEXT NOT NULL)",
    "answers (key INTEGER PRIMARY KEY, labels TEXT NOT NULL, kind TEXT NOT NULL, change INTEGER NOT NULL)",
    "facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "changes (id INTEGER PRIMARY KEY AUTOINCREMENT, description TEXT NOT NULL, earlier TEXT NOT NULL)",
)
_DOWNLOADS = "CREATE TABLE IF NOT EXISTS downloads (content TEXT UNIQUE)"  # made when it is first needed

# The kinds of answer.
READ = "read"
CONFIRMED = "confirmed"  # a person answered it a second time
UNREAD = "unread"  # accepted in bulk
SPLIT = "split"  # a person's label was split, and the model guessed the part, which is the last of its labels
SKIPPED = "skipped"


class Answer(NamedTuple):
    labels: tuple[str, ...]
    kind: str
    change: int = 0  # the one that first gave it

    @property
    def is_persons(self) -> bool:
        return self.kind in (READ, CONFIRMED)

    @property
    def is_machines(self) -> bool:
        return self.kind in (UNREAD, SPLIT)

    @property
    def persons_labels(self) -> tuple[str, ...]:
        return self.labels if self.is_persons else self.labels[:-1] if self.kind == SPLIT else ()

    @property
    def is_settled(self) -> bool:
        """Whether the row is never asked again."""
        return not self.is_machines


class Row(NamedTuple):
    id: int  # as its file counts it, after the last id of the files before
    file: int
    key: int  # its `text_key`. Rows with one key share an answer
    text: str


class File(NamedTuple):
    id: int
    name: str
    digest: str
    reading: dict[str, Any]  # the options that it is read with


def is_project(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # a pipe cannot be read twice
            with path.open("rb") as file:
                header = file.read(_APPLICATION_ID_AT + 4)
            return header.startswith(b"SQLite format 3") and header[_APPLICATION_ID_AT:] == _APPLICATION_ID
    return False


def _answer(labels: list[str], kind: str, change: int) -> Answer:
    return Answer(tuple(labels), kind, change)


class Store:
    """The project in memory, which changes only once the disk has. It is not safe between threads.

    Attributes:
        facts: `labels`, with a description for each that was listed beforehand, and the others of the manual.
        revision: It grows with every change, whoever made it.
    """

    def __init__(self, path: Path, creates: bool = False) -> None:
        self.path = path
        self.files: list[File] = []
        self.rows: list[Row] = []
        self.answers: dict[int, Answer] = {}
        self.facts: dict[str, Any] = {}
        self.revision = 0
        self._data_version = None
        with self._explained("open"):
            self._database = sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)
            # A rollback journal leaves one file to copy. EXTRA also syncs its removal, which is the commit.
            self._database.execute("PRAGMA synchronous = EXTRA")
            if creates:
                self._create()
            version = self._database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            self.close()
            raise BertBlendError(
                f"{path} is a project of format {version}, from a later release. Upgrade this package."
            )
        self.refresh()

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            is_full = name.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            advice = " Make room on the disk, and try again." if is_full else ""
            raise BertBlendError(f"Cannot {verb} {self.path}: {error}.{advice} Nothing was changed.") from None

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[None]:
        self._database.execute(f"BEGIN {mode}")
        try:
            yield
            self._database.commit()
        finally:
            self._database.rollback()

    def _create(self) -> None:
        with self._transaction("IMMEDIATE"):
            self._database.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
            self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in _TABLES:
                self._database.execute(f"CREATE TABLE IF NOT EXISTS {table}")

    def _load(self) -> None:
        query = self._database.execute
        version = query("SELECT data_version FROM pragma_data_version, (SELECT count(*) FROM facts)").fetchone()
        if version == self._data_version:
            return
        files = query("SELECT id, name, digest, reading FROM files ORDER BY id").fetchall()
        if len(files) != len(self.files):
            self.rows = [Row(*row) for row in query("SELECT id, file, key, text FROM rows ORDER BY id")]
        self.files = [File(id, name, digest, json.loads(reading)) for id, name, digest, reading in files]
        answers = query("SELECT key, labels, kind, change FROM answers")
        self.answers = {key: _answer(json.loads(labels), *rest) for key, labels, *rest in answers}
        self.facts = {name: json.loads(value) for name, value in query("SELECT name, value FROM facts")}
        self._data_version = version
        self.revision += 1

    def refresh(self) -> None:
        """Take in what another process has written."""
        with self._explained("read"), self._transaction("DEFERRED"):
            self._load()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All of the block's writes reach the disk, or none. No other process writes between its reads and those."""
        try:
            with self._explained("save to"), self._transaction("IMMEDIATE"):
                self._load()
                yield
        except BaseException:
            self._data_version = None  # memory may be ahead of the disk, so the next use loads it again
            raise
        finally:
            self.revision += 1

    def add_file(self, name: str, digest: str, reading: dict[str, Any], content: bytes, rows: Iterable[Row]) -> None:
        """`rows` are numbered within the file. Like `change` and `undo`, it is called within `writing`."""
        insert = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?)"
        file = self._database.execute(insert, (name, digest, json.dumps(reading), content)).lastrowid
        offset = self.rows[-1].id if self.rows else 0
        numbered = ((offset + row.id, file, row.key, row.text) for row in rows)
        self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", numbered)
        self._data_version = None
        self._load()

    def content_of(self, file: File) -> bytes:
        with self._explained("read"):
            return self._database.execute("SELECT content FROM files WHERE id = ?", (file.id,)).fetchone()[0]

    def write(self, answers: Mapping[int, Answer | None], facts: Mapping[str, Any]) -> None:
        """With no way to undo it. None removes an answer."""
        given = {key: answer for key, answer in answers.items() if answer}
        removed = [key for key in answers if key not in given]
        many = self._database.executemany
        many("DELETE FROM answers WHERE key = ?", ((key,) for key in removed))
        many("REPLACE INTO answers VALUES (?, ?, ?, ?)", ((k, json.dumps(a[0]), *a[1:]) for k, a in given.items()))
        many("REPLACE INTO facts VALUES (?, ?)", ((name, json.dumps(value)) for name, value in facts.items()))
        self.answers |= given
        for key in removed:
            self.answers.pop(key, None)
        self.facts |= facts

    def change(self, description: str, answers: Mapping[int, Answer | None], **facts: Any) -> None:
        """One step that `undo` takes back."""
        facts = {name: value for name, value in facts.items() if json.dumps(value) != json.dumps(self.facts.get(name))}
        earlier = {
            "answers": [(key, self.answers.get(key)) for key in answers],
            "facts": {name: self.facts.get(name) for name in facts},
        }
        insert = "INSERT INTO changes VALUES (NULL, ?, ?)"
        change = self._database.execute(insert, (description, json.dumps(earlier))).lastrowid or 0
        self.write({key: new and new._replace(change=new.change or change) for key, new in answers.items()}, facts)

    def last_change(self) -> tuple[int, str] | None:
        """Its id and its description."""
        with self._explained("read"):
            return self._database.execute("SELECT id, description FROM changes ORDER BY id DESC LIMIT 1").fetchone()

    def undo(self, change: int) -> tuple[dict[int, Answer | None], dict[str, Any]]:
        """Take back the last change. It returns the answers and the facts that would make it again."""
        query = self._database.execute
        earlier = json.loads(query("SELECT earlier FROM changes WHERE id = ?", (change,)).fetchone()[0])
        query("DELETE FROM changes WHERE id = ?", (change,))
        answers = {key: self.answers.get(key) for key, _ in earlier["answers"]}
        facts = {name: self.facts.get(name) for name in earlier["facts"]}
        self.write({key: answer and _answer(*answer) for key, answer in earlier["answers"]}, earlier["facts"])
        return answers, facts

    def replaced_answers(self) -> list[tuple[int, list[str]]]:
        """The key and the labels of every answer that a later step has changed."""
        steps = (json.loads(earlier) for (earlier,) in self._database.execute("SELECT earlier FROM changes"))
        return [(key, answer[0]) for step in steps for key, answer in step["answers"] if answer]

    def add_download(self, content: object) -> None:
        with self._explained("save to"):
            self._database.execute(_DOWNLOADS)
            self._database.execute("REPLACE INTO downloads VALUES (?)", (json.dumps(content),))

    def downloads(self) -> list[Any]:
        """What each exported file held, the latest first."""
        self._database.execute(_DOWNLOADS)
        return [json.loads(row) for (row,) in self._database.execute("SELECT * FROM downloads ORDER BY rowid DESC")]

    @property
    def labels(self) -> dict[str, str | None]:
        return self.facts.get("labels") or {}

    @property
    def takes_several(self) -> bool:
        return bool(self.facts.get("takes_several"))

    def first_rows(self) -> dict[int, Row]:
        """From each key to the first row that has it."""
        return {row.key: row for row in reversed(self.rows)}

    def random_sample(self, keys: Iterable[int]) -> list[int]:
        """The start of `keys`, as far as a person has answered or skipped every one.

        Keys are hashes, so in rising order they are a shuffle. A row that was picked earlier, and falls in that start,
        is random after all. Without those rows, what is left to draw from would be too easy.
        """
        sample = []
        for key in keys:
            if not ((answer := self.answers.get(key)) and answer.is_settled):
                break
            sample.append(key)
        return sample

    def drawn_keys(self) -> set[int]:
        """Each file's own random sample, so that a new file does not void the earlier ones'."""
        by_file: dict[int, set[int]] = {}
        for row in self.rows:
            by_file.setdefault(row.file, set()).add(row.key)
        return {key for keys in by_file.values() for key in self.random_sample(sorted(keys))}
