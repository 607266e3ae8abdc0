"""A labelling project: one SQLite file.

These are its tables, which every later release must open:

    files: Each file's `name`, `digest`, `reading` options and `content`.
    rows: Each row that has a text, with its `file` and its `key`, a hash that ignores case and spacing.
    answers: Each answered `key`, with its `labels`, the `change` that gave it, and its `kind`.
    facts: Settings, as JSON. They are the `labels`, the `names` that were listed, the labels `taken` from files, what
        each `renamed` label is now called, `takes_several`, `groups` and `encoder`.
    changes: Each step that can be undone, with its `description` and the `earlier` values.
    downloads: For each exported file, the labels that its `content` gave each `key`.
"""

import json
import sqlite3
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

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
_UNSET_FACTS = {"labels": {}, "names": {}, "taken": {}, "renamed": {}, "groups": [], "takes_several": False}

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


UNANSWERED = Answer((), UNREAD)  # a text with no answer is treated as one with no unread label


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


class UndoneChange(NamedTuple):
    id: int
    description: str
    answers: dict[int, Answer | None]
    facts: dict[str, Any]
    follows: tuple[int, str] | None  # the last change, for as long as this one can be made again


def is_project(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # a pipe cannot be read twice
            with path.open("rb") as file:
                header = file.read(_APPLICATION_ID_AT + 4)
            return header.startswith(b"SQLite format 3") and header[_APPLICATION_ID_AT:] == _APPLICATION_ID
    return False


class Store:
    """The project in memory. Use it within `reading` or `writing`, which keep it in step with the disk.

    Attributes:
        texts: The first row of each key, in the order of the keys, which is a shuffle. A text's *index* is its place.
        index_of: Each key's index.
        key_of: Each row's key, by the row's id.
        facts: The settings that the manual lists.
        revision: It grows with every change, whoever made it.
    """

    def __init__(self, path: Path, creates: bool = False) -> None:
        self.path = path
        self.files: list[File] = []
        self.revision = 0
        self._data_version = None
        self._undone: list[UndoneChange] = []
        self._lock = threading.RLock()
        with self._explained("open"):
            self._database = sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)
            self._query = self._database.execute
            # A rollback journal leaves one file to copy. EXTRA also syncs its removal, which is the commit.
            self._query("PRAGMA synchronous = EXTRA")
            if creates:
                self._create()
            (version,) = self._query("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                self.close()
                raise BertBlendError(
                    f"{path} is a project of format {version}, from a later release. Upgrade this package."
                )
            with self._database:
                self._query("BEGIN")
                self._load()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            is_full = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            advice = " Make room on the disk, and try again." if is_full else ""
            raise BertBlendError(f"Cannot {verb} {self.path}: {error}.{advice} Nothing was changed.") from None

    def _create(self) -> None:
        with self._database:
            self._query("BEGIN IMMEDIATE")
            self._query(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
            self._query(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in _TABLES:
                self._query(f"CREATE TABLE IF NOT EXISTS {table}")

    def _load(self) -> None:
        """Read the tables again, if another process has written to them."""
        version = self._query("SELECT data_version FROM pragma_data_version, (SELECT count(*) FROM facts)").fetchone()
        if version == self._data_version:
            return
        files = self._query("SELECT id, name, digest, reading FROM files ORDER BY id").fetchall()
        if not files or len(files) != len(self.files):
            self.rows = [Row(*row) for row in self._query("SELECT id, file, key, text FROM rows ORDER BY id")]
            first_rows = {row.key: row for row in reversed(self.rows)}
            self.texts = [first_rows[key] for key in sorted(first_rows)]
            self.index_of = {row.key: index for index, row in enumerate(self.texts)}
            self.key_of = {row.id: row.key for row in self.rows}
        self.files = [File(id, name, digest, json.loads(reading)) for id, name, digest, reading in files]
        answers = self._query("SELECT key, labels, kind, change FROM answers")
        self.answers = {key: Answer(tuple(json.loads(labels)), *rest) for key, labels, *rest in answers}
        facts = self._query("SELECT name, value FROM facts WHERE value != 'null'")
        self.facts: dict[str, Any] = _UNSET_FACTS | {name: json.loads(value) for name, value in facts}
        self._data_version = version
        self.revision += 1

    @contextmanager
    def reading(self) -> Iterator[Self]:
        """Take in what another process has written, and keep other threads out of the block."""
        with self._lock, self._explained("read"):
            with self._database:
                self._query("BEGIN")
                self._load()
            yield self

    @contextmanager
    def writing(self) -> Iterator[Self]:
        """Put all of the block's writes on disk, or none. Nobody else writes between its reads and those."""
        with self._lock, self._explained("save to"):
            try:
                with self._database:
                    self._query("BEGIN IMMEDIATE")
                    self._load()
                    yield self
            except BaseException:
                self._data_version = None  # memory may be ahead of the disk, so the next use loads it again
                raise
            self.revision += 1

    @property
    def labels(self) -> dict[str, str | None]:
        """Each label, with its description if it was listed beforehand."""
        return self.facts["labels"]

    @property
    def takes_several(self) -> bool:
        return self.facts["takes_several"]

    def add_file(self, name: str, digest: str, reading: dict[str, Any], content: bytes, rows: Iterable[Row]) -> None:
        """Keep a copy of a file, with its `rows` as the file numbers them."""
        insert = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?)"
        file = self._query(insert, (name, digest, json.dumps(reading), content)).lastrowid or 0
        offset = self.rows_before(file)
        numbered = ((offset + row.id, file, row.key, row.text) for row in rows)
        self._database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", numbered)
        self._data_version = None
        self._load()

    def rows_before(self, file: int) -> int:
        """Return what was added to the numbers of a file's rows, to make their ids."""
        first = bisect_left(self.rows, file, key=lambda row: row.file)
        return self.rows[first - 1].id if first else 0

    def content_of(self, file: File) -> bytes:
        return self._query("SELECT content FROM files WHERE id = ?", (file.id,)).fetchone()[0]

    def write(self, answers: Mapping[int, Answer | None], facts: Mapping[str, Any]) -> None:
        """Set answers and facts, with no way to undo it. None removes either."""
        for key, answer in answers.items():
            if answer:
                self._query("REPLACE INTO answers VALUES (?, ?, ?, ?)", (key, json.dumps(answer.labels), *answer[1:]))
                self.answers[key] = answer
            elif self.answers.pop(key, None):
                self._query("DELETE FROM answers WHERE key = ?", (key,))
        for name, value in facts.items():
            self._query("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))
            self.facts[name] = _UNSET_FACTS.get(name) if value is None else value

    def change(
        self, description: str, answers: Mapping[int, Answer | None], id: int | None = None, **facts: Any
    ) -> None:
        """Set answers and facts, as one step that `undo` takes back."""
        facts = {name: value for name, value in facts.items() if json.dumps(value) != json.dumps(self.facts[name])}
        earlier = {
            "answers": [(key, self.answers.get(key)) for key in answers],
            "facts": {name: self.facts[name] for name in facts},
        }
        id = self._query("INSERT INTO changes VALUES (?, ?, ?)", (id, description, json.dumps(earlier))).lastrowid or 0
        self.write({key: new and new._replace(change=new.change or id) for key, new in answers.items()}, facts)

    def last_change(self) -> tuple[int, str] | None:
        """Return the id and the description of what `undo` would take back."""
        return self._query("SELECT id, description FROM changes ORDER BY id DESC LIMIT 1").fetchone()

    def undo(self, id: int, description: str) -> None:
        """Take back the `last_change`."""
        earlier = json.loads(self._query("SELECT earlier FROM changes WHERE id = ?", (id,)).fetchone()[0])
        self._query("DELETE FROM changes WHERE id = ?", (id,))
        answers = {key: self.answers.get(key) for key, _ in earlier["answers"]}
        facts = {name: self.facts[name] for name in earlier["facts"]}
        self._undone.append(UndoneChange(id, description, answers, facts, self.last_change()))
        self.write({key: old and Answer(tuple(old[0]), *old[1:]) for key, old in earlier["answers"]}, earlier["facts"])

    def undone_change(self) -> UndoneChange | None:
        """Return the change that this object has just undone, if the project is as that left it."""
        last = self.last_change()
        return next((change for change in reversed(self._undone) if change.follows == last), None)

    def replaced_answers(self) -> list[tuple[int, list[str]]]:
        """Return the key and the labels of every answer that a later step has changed."""
        steps = (json.loads(earlier) for (earlier,) in self._query("SELECT earlier FROM changes"))
        return [(key, answer[0]) for step in steps for key, answer in step["answers"] if answer]

    def add_download(self, content: object) -> None:
        self._query(_DOWNLOADS)
        self._query("REPLACE INTO downloads VALUES (?)", (json.dumps(content),))

    def downloads(self) -> list[Any]:
        """Return what each exported file held, the latest first."""
        self._query(_DOWNLOADS)
        return [json.loads(content) for (content,) in self._query("SELECT * FROM downloads ORDER BY rowid DESC")]

    def random_sample(self, keys: Iterable[int]) -> list[int]:
        """Return the start of `keys`, as far as a person has answered or skipped every one.

        Keys are hashes, so in rising order they are a shuffle. A row that was picked earlier, and falls in that start,
        is random after all. Without those rows, what is left to draw from would be too easy.
        """
        return list(takewhile(lambda key: self.answers.get(key, UNANSWERED).is_settled, keys))

    def drawn_keys(self) -> set[int]:
        """Return each file's own random sample, so that a new file does not void the earlier ones'."""
        by_file: dict[int, set[int]] = {}
        for row in self.rows:
            by_file.setdefault(row.file, set()).add(row.key)
        return {key for keys in by_file.values() for key in self.random_sample(sorted(keys))}
