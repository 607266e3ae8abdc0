"""A project's state and every way to change it. Nothing here needs an encoder."""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.tasks import task_of
from ..base.texts import shown
from ..io.options import MULTI_LABEL
from ..io.project_store import CONFIRMED, READ, SKIPPED, UNREAD, Answer, Row, Store
from ..io.rows import LabelledRows
from ..io.spelling import clean_label
from .files import NewFile, edited_labels
from .records import LabelledText

_LONGEST_LABEL = 200


class Outdated(BertBlendError):
    """The caller acts on something that another has changed since."""


def label_name(given: object) -> str:
    name = clean_label(given)
    if not 0 < len(name) <= _LONGEST_LABEL:
        raise BertBlendError(f"A label needs a name, of at most {_LONGEST_LABEL} characters.")
    return name


def _with_name_changed(answer: Answer, old: str, new: str) -> Answer:
    return answer._replace(labels=tuple(new if name == old else name for name in answer.labels))


def _quoted(names: Iterable[str]) -> str:
    return " and ".join(f"“{name}”" for name in names) or "no label"


class Project:
    """Each method is one step, which is on disk when it returns and which `undo` takes back. Threads may share it.

    A text's *index* is its place among the distinct texts in the order of their keys, which is a shuffle.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._files = -1
        self._undone: int | None = None
        self._redoable: list[tuple[str, dict[int, Answer | None], dict[str, Any]]] = []
        self._redoable_after: tuple[int, str] | None = None
        self._take_in_rows()

    @property
    def path(self) -> Path:
        return self._store.path

    def _take_in_rows(self) -> None:
        if self._files != len(self._store.files):
            self._files = len(self._store.files)
            first = self._store.first_rows()
            self._distinct = [first[key] for key in sorted(first)]
            self._index_of = {row.key: index for index, row in enumerate(self._distinct)}
            self._key_of = {row.id: row.key for row in self._store.rows}

    @contextmanager
    def _reading(self) -> Iterator[Store]:
        with self._lock:
            self._store.refresh()
            self._take_in_rows()
            yield self._store

    @contextmanager
    def _writing(self) -> Iterator[Store]:
        with self._lock, self._store.writing():
            self._take_in_rows()
            self._undone = None
            yield self._store

    def _row(self, row: int) -> Row:
        if not isinstance(row, Hashable) or row not in self._key_of:
            raise BertBlendError(
                f"The project has no text on row {row!r:.60}. Give the `row` of a question or a match."
            )
        return self._distinct[self._index_of[self._key_of[row]]]

    def _described(self, row: Row) -> LabelledText:
        answer = self._store.answers.get(row.key, Answer((), SKIPPED))
        return LabelledText(row=row.id, text=row.text, labels=[*answer.labels], is_persons=answer.is_persons)

    def _with(self, names: Iterable[str]) -> dict[str, str | None]:
        return self._store.labels | {name: None for name in names if name not in self._store.labels}

    def _name(self, given: object) -> str:
        """`Sports` is the label `sports`, if that is there."""
        name = label_name(given)
        alike = [own for own in self._store.labels if clean_label(own).casefold() == name.casefold()]
        return next((own for own in alike if own in (given, name)), [*alike, name][0])

    def _known(self, given: object) -> str:
        if (name := self._name(given)) not in self._store.labels:
            raise Outdated(f"There is no label {name!r}. It may have been renamed or deleted.")
        return name

    def _add_file(self, new: NewFile, takes_labels_again: bool) -> None:
        with self._writing() as store:
            same = next((file for file in store.files if file.digest == new.digest), None)
            if same and same.reading["text"] != new.reading["text"]:
                raise BertBlendError(
                    f"{new.name} is in {store.path} already, with its text in {same.reading['text']}. For another "
                    "column, start a new project: choose another -o."
                )
            if not same:
                fresh = len({row.key for row in new.rows} - self._index_of.keys())
                store.add_file(new.name, new.digest, new.reading, new.content, new.rows)
                announce(f"Added {new.name}: {len(new.rows):,} rows, with {fresh:,} texts that are new to the project.")
            if not same or takes_labels_again:
                self._take_labels(new)

    def _labels_in(self, new: NewFile) -> Mapping[int, list[str] | None]:
        """Of one of the project's own exports, only those that were changed in it: the others may be out of date."""
        if (edited := edited_labels(new, self._store.downloads())) is not None:
            return edited
        if not (rows := new.labelled):
            return {}
        labels = (list(task_of(rows.task).names_in(label)) for label in rows.labels)
        given = dict(zip(rows.keys.tolist(), labels, strict=True))
        # An export from before the project recorded them is told by the answers that have been replaced since.
        for key, earlier in self._store.replaced_answers() if new.final_cells else ():
            if sorted(earlier) == given.get(key):
                del given[key]
        return given

    def _take_labels(self, new: NewFile) -> None:
        """A label replaces an answer, unless an earlier file had it too: then the answer is the newer of the two."""
        store = self._store
        known = {row.key for row in store.rows}
        taken = store.facts.get("taken") or {}
        renamed = {old: name for old, name in (store.facts.get("renamed") or {}).items() if old not in store.labels}
        given = {
            key: names and list(dict.fromkeys(self._name(renamed.get(name, name)) for name in names))
            for key, names in self._labels_in(new).items()
            if key in known
        }
        earlier = {key: set(answer.labels) for key, answer in store.answers.items() if answer.is_persons}
        answers = {
            key: None if names is None else Answer(tuple(names), READ)
            for key, names in given.items()
            if names != taken.get(str(key), ()) and (None if names is None else set(names)) != earlier.get(key)
        }
        if answers:
            labels = self._with(name for answer in answers.values() if answer for name in answer.labels)
            several = store.takes_several or bool(new.labelled and new.labelled.task == MULTI_LABEL)
            taken = taken | {str(key): names for key, names in given.items()}
            description = f"Took {len(answers):,} label(s) from {new.name}"
            store.change(description, answers, labels=labels, takes_several=several, taken=taken)
            replaced = len(answers.keys() & earlier.keys())
            announce(f"{description}, as your answers." + f" {replaced:,} replace an earlier one." * bool(replaced))

    @property
    def labels(self) -> dict[str, int]:
        """Each label, with the number of a person's answers that have it."""
        with self._reading() as store:
            counts = Counter(name for answer in store.answers.values() for name in answer.persons_labels)
            return {name: counts[name] for name in store.labels}

    def texts_with_each_label(self) -> Counter[str]:
        """Whether a person gave it, or it was accepted unread."""
        with self._reading() as store:
            return Counter(name for answer in store.answers.values() for name in answer.labels)

    @property
    def answers(self) -> int:
        """How many texts a person has answered."""
        with self._reading() as store:
            return sum(answer.is_persons for answer in store.answers.values())

    @property
    def takes_several(self) -> bool:
        """Whether a text may have several labels, or none."""
        with self._reading() as store:
            return store.takes_several

    def text(self, row: int) -> LabelledText:
        """A row's text, with its labels and whether a person gave them."""
        with self._reading():
            return self._described(self._row(row))

    def persons_labels(self, row: int) -> list[str]:
        """Those that a person gave the row. After a split, they are the ones that were not split."""
        with self._reading() as store:
            return [*store.answers.get(self._row(row).key, Answer((), SKIPPED)).persons_labels]

    def has_texts(self, keys: Iterable[int]) -> bool:
        """Whether the project has a text for each of these keys."""
        return all(key in self._index_of for key in keys)

    def whereabouts(self, row: int) -> str:
        """Such as "Row 7 of week2.xlsx", as that file counts."""
        with self._reading() as store:
            found = self._row(row)
            first = bisect_left(store.rows, found.file, key=lambda own: own.file)
            name = next(file.name for file in store.files if file.id == found.file)
            return f"Row {found.id - (store.rows[first - 1].id if first else 0):,} of {name}"

    def allow_several(self, is_allowed: bool = True) -> None:
        """Let a text have several labels. It can be turned off while every answer has exactly one."""
        with self._writing() as store:
            odd = sum(len(answer.labels) != 1 and answer.kind != SKIPPED for answer in store.answers.values())
            if odd and not is_allowed:
                raise BertBlendError(f"{odd:,} text(s) have several labels or none. Give each of them one first.")
            if store.takes_several != is_allowed:
                store.change(f"Allowed {'several labels' if is_allowed else 'one label'}", {}, takes_several=is_allowed)

    def _list(self, names: LabelledRows) -> None:
        """A list that is given again, as when a command is repeated, must not bring back a label that was renamed."""
        described = {label_name(row["label"]): str(row["text"]) for row in names}
        with self._writing() as store:
            earlier = store.facts.get("names") or {}
            if new := dict(item for item in described.items() if item not in earlier.items()):
                store.change(f"Listed {len(new):,} labels", {}, labels=store.labels | new, names=earlier | new)

    def answer(self, row: int, label: object) -> None:
        """A person's answer, which replaces any earlier one. A new label is made as it is needed.

        A list of several labels, or an empty one, lets every text have several.
        """
        label = label.tolist() if hasattr(label, "tolist") else label  # NumPy's
        with self._writing() as store:
            given = label if isinstance(label, list | tuple | set) else [label]
            names = tuple(dict.fromkeys(map(self._name, given)))
            found = self._row(row)
            earlier = store.answers.get(found.key)
            answer = Answer(names, CONFIRMED, earlier.change) if earlier and earlier.is_persons else Answer(names, READ)
            several = store.takes_several or len(names) != 1
            description = f"Gave {_quoted(names)} to “{shown(found.text, 60)}”"
            store.change(description, {found.key: answer}, labels=self._with(names), takes_several=several)

    def skip(self, row: int) -> None:
        """Do not ask this row again. A person's answer to it stays."""
        with self._writing() as store:
            found = self._row(row)
            earlier = store.answers.get(found.key, Answer((), UNREAD))
            if earlier.is_machines:
                kept = earlier.labels if earlier.persons_labels else ()
                store.change(f"Skipped “{shown(found.text, 60)}”", {found.key: Answer(kept, SKIPPED)})

    def _unread(self, keys: Iterable[int], name: str, pending: Mapping[int, Answer | None]) -> dict[int, Answer]:
        """A person's answer is never replaced by one that nobody read. `pending` are the step's changes so far."""
        store = self._store
        answers = {}
        for key in keys:
            earlier = pending.get(key, store.answers.get(key)) or Answer((), UNREAD)
            if earlier.is_machines and not earlier.persons_labels and name not in earlier.labels:
                kept = earlier.labels if store.takes_several else ()
                answers[key] = Answer((*kept, name), UNREAD)
        return answers

    def accept(self, rows: int | Iterable[int], label: object) -> int:
        """Give many rows a label unread. Such labels teach, and never score. It returns how many texts took it."""
        rows = [rows] if isinstance(rows, int) else rows
        with self._writing() as store:
            name = self._name(label)
            if answers := self._unread((self._row(row).key for row in rows), name, {}):
                store.change(f"Gave “{name}” to {len(answers):,} texts, unread", answers, labels=self._with([name]))
            return len(answers)

    def _relabel(self, description: str, old: str, new: Sequence[str], edit: Callable[[int, Answer], Answer]) -> None:
        """`new` takes the place of `old` in the list of labels. `edit` gives each of its answers, still with `old`."""
        store = self._store
        answers: dict[int, Answer | None] = {}
        for key, answer in store.answers.items():
            if old in answer.labels:
                edited = edit(key, answer)
                kept = tuple(dict.fromkeys(name for name in edited.labels if name != old or old in new))
                # A person who saw no label apply has said something. A row that lost its unread label has not.
                stays = kept or (store.takes_several and edited.is_persons)
                answers[key] = edited._replace(labels=kept) if stays else None
        labels: dict[str, str | None] = {}
        for name, words in store.labels.items():
            # A description holds the old name, so only the fact that the label was listed carries over.
            labels |= {part: store.labels.get(part, words and "") for part in new} if name == old else {name: words}
        successor = new[0] if len(new) == 1 else None
        groups: list[dict[str, Any]] = store.facts.get("groups") or []
        groups = [group | {"label": successor} if group["label"] == old else group for group in groups]
        renamed = {was: successor if now == old else now for was, now in (store.facts.get("renamed") or {}).items()}
        renamed = {was: now for was, now in (renamed | {old: successor}).items() if now}
        store.change(description, answers, labels=labels, groups=groups, renamed=renamed)

    def rename(self, old: object, new: object) -> None:
        """If `new` is a label already, the two are merged."""
        with self._writing() as store:
            old = self._known(old)
            new = label_name(new) if self._name(new) == old else self._name(new)
            if old != new:
                description = f"Merged “{old}” into “{new}”" if new in store.labels else f"Renamed “{old}” to “{new}”"
                self._relabel(description, old, [new], lambda _, answer: _with_name_changed(answer, str(old), str(new)))

    def delete(self, label: object) -> None:
        """Its rows may be asked again. Where a text may have several labels, they keep their others."""
        with self._writing() as store:
            name = self._known(label)
            count = sum(name in answer.labels for answer in store.answers.values())
            self._relabel(f"Deleted “{name}”, and took it from {count:,} text(s)", name, [], lambda _, answer: answer)

    def last_change(self) -> tuple[int, str] | None:
        """What `undo` would take back: its number, and its description."""
        with self._reading() as store:
            return store.last_change()

    def undo(self, change: int | None = None) -> str | None:
        """Take back the last change, of any sitting, and return its description. It must be `change`, if given."""
        with self._writing() as store:
            last = store.last_change()
            if change is not None and change != (last and last[0]):
                raise Outdated("Something else has been changed since, perhaps in another tab. Nothing was undone.")
            if last is None:
                return None
            answers, facts = store.undo(last[0])
            earlier = self._redoable if self._redoable_after == last else []
            self._redoable = [*earlier, (last[1], answers, facts)]
            self._redoable_after = store.last_change()
            self._undone = next(iter(answers)) if len(answers) == 1 else None
            return last[1]

    def undone_change(self) -> str | None:
        """The description of what `redo` would make again."""
        with self._reading() as store:
            return self._redoable[-1][0] if self._redoable and self._redoable_after == store.last_change() else None

    def redo(self) -> str | None:
        """Make the change that this object has just undone again, and return its description."""
        with self._writing() as store:
            if not self._redoable or self._redoable_after != store.last_change():
                return None
            description, answers, facts = self._redoable.pop()
            store.change(description, answers, **facts)
            self._redoable_after = store.last_change()
            return description
