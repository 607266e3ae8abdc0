"""The steps that change a project's answers and labels. Nothing here needs an encoder."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from ..base.errors import BertBlendError
from ..base.texts import shown
from ..io.project_store import CONFIRMED, READ, SKIPPED, UNANSWERED, UNREAD, Answer, File, Row, Store
from ..io.spelling import clean_label

_LONGEST_LABEL = 200


class Outdated(BertBlendError):
    """The caller acts on something that another has changed since."""


def label_name(given: object, labels: Iterable[str] = ()) -> str:
    """Clean a label's name. `Sports` is the label `sports`, if that is among `labels`."""
    name = clean_label(given)
    if not 0 < len(name) <= _LONGEST_LABEL:
        raise BertBlendError(f"A label needs a name, of at most {_LONGEST_LABEL} characters.")
    alike = [label for label in labels if clean_label(label).casefold() == name.casefold()]
    return next((label for label in alike if label in (given, name)), alike[0] if alike else name)


def labels_with(store: Store, names: Iterable[str]) -> dict[str, str | None]:
    return store.labels | {name: store.labels.get(name) for name in names}


class Project:
    """Each method is one step, which is on disk when it returns and which `undo` takes back. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.path = store.path

    def _row(self, row: int) -> Row:
        store = self.store
        if not isinstance(row, Hashable) or row not in store.key_of:
            raise BertBlendError(
                f"The project has no text on row {row!r:.60}. Give the `row` of a question or a match."
            )
        return store.texts[store.index_of[store.key_of[row]]]

    def place_of(self, row: int) -> tuple[File, int]:
        """Return the file of the first row that has this one's text, and that row's number in it."""
        with self.store.reading() as store:
            first = self._row(row)
            return next(file for file in store.files if file.id == first.file), first.id - store.rows_before(first.file)

    def _known_label(self, given: object) -> str:
        if (name := label_name(given, self.store.labels)) not in self.store.labels:
            raise Outdated(f"There is no label {name!r}. It may have been renamed or deleted.")
        return name

    @property
    def files(self) -> list[str]:
        """The files' names, in the order in which they were added."""
        with self.store.reading() as store:
            return [file.name for file in store.files]

    @property
    def labels(self) -> dict[str, int]:
        """Each label, with the number of a person's answers that have it."""
        with self.store.reading() as store:
            counts = Counter(name for answer in store.answers.values() for name in answer.persons_labels)
            return {name: counts[name] for name in store.labels}

    @property
    def answers(self) -> int:
        """How many texts a person has answered."""
        with self.store.reading() as store:
            return sum(answer.is_persons for answer in store.answers.values())

    def allow_several(self, is_allowed: bool = True) -> None:
        """Let a text have several labels. It can be turned off while every answer has exactly one."""
        with self.store.writing() as store:
            odd = sum(len(answer.labels) != 1 and answer.kind != SKIPPED for answer in store.answers.values())
            if odd and not is_allowed:
                raise BertBlendError(f"{odd:,} text(s) have several labels or none. Give each of them one first.")
            if store.takes_several != is_allowed:
                store.change(f"Allowed {'several labels' if is_allowed else 'one label'}", {}, takes_several=is_allowed)

    def _list_labels(self, descriptions: dict[str, str]) -> None:
        """Add labels from a list. One that is given again, as when a command is repeated, revives no renamed label."""
        with self.store.writing() as store:
            earlier = store.facts["names"]
            if new := dict(item for item in descriptions.items() if item not in earlier.items()):
                store.change(f"Listed {len(new):,} labels", {}, labels=store.labels | new, names=earlier | new)

    def answer(self, row: int, label: object) -> None:
        """Store a person's answer, which replaces any earlier one. A new label is made as it is needed.

        A list of several labels, or an empty one, lets every text have several.
        """
        label = label.tolist() if hasattr(label, "tolist") else label  # NumPy's
        given = label if isinstance(label, list | tuple | set) else [label]
        with self.store.writing() as store:
            names = tuple(dict.fromkeys(label_name(name, store.labels) for name in given))
            _, _, key, text = self._row(row)
            earlier = store.answers.get(key, UNANSWERED)
            answer = Answer(names, CONFIRMED, earlier.change) if earlier.is_persons else Answer(names, READ)
            several = store.takes_several or len(names) != 1
            quoted = " and ".join(f"“{name}”" for name in names) or "no label"
            description = f"Gave {quoted} to “{shown(text, 60)}”"
            store.change(description, {key: answer}, labels=labels_with(store, names), takes_several=several)

    def skip(self, row: int) -> None:
        """Do not ask this row again. A person's answer to it stays."""
        with self.store.writing() as store:
            _, _, key, text = self._row(row)
            earlier = store.answers.get(key, UNANSWERED)
            if not earlier.is_settled:
                kept = earlier.labels if earlier.persons_labels else ()
                store.change(f"Skipped “{shown(text, 60)}”", {key: Answer(kept, SKIPPED)})

    def _unread(self, earlier: Mapping[int, Answer | None], name: str) -> dict[int, Answer]:
        """Give `name` to the texts of these answers. A person's is never replaced by one that nobody read."""
        answers = {}
        for key, answer in earlier.items():
            answer = answer or UNANSWERED
            if answer.is_machines and not answer.persons_labels and name not in answer.labels:
                answers[key] = Answer((*answer.labels, name) if self.store.takes_several else (name,), UNREAD)
        return answers

    def accept(self, rows: int | Iterable[int], label: object) -> int:
        """Give many rows a label unread, and return how many texts took it. Such labels teach, and never score."""
        with self.store.writing() as store:
            name = label_name(label, store.labels)
            keys = [self._row(row).key for row in ([rows] if isinstance(rows, int) else rows)]
            if answers := self._unread({key: store.answers.get(key) for key in keys}, name):
                description = f"Gave “{name}” to {len(answers):,} texts, unread"
                store.change(description, answers, labels=labels_with(store, [name]))
            return len(answers)

    def _replace_label(
        self, description: str, old: str, new: Sequence[str], edit: Callable[[int, Answer], Answer]
    ) -> None:
        """Put `new` in the place of `old` among the labels. `edit` changes each answer that has `old`, by its key."""
        store = self.store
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
        groups = [group | {"label": successor} if group["label"] == old else group for group in store.facts["groups"]]
        renamed = {was: successor if now == old else now for was, now in (store.facts["renamed"] | {old: old}).items()}
        renamed = {was: now for was, now in renamed.items() if now}
        store.change(description, answers, labels=labels, groups=groups, renamed=renamed)

    def rename(self, old: object, new: object) -> None:
        """Rename a label. If `new` is a label already, the two are merged."""
        with self.store.writing() as store:
            source = self._known_label(old)
            target = label_name(new, (name for name in store.labels if name != source))

            def renamed(_: int, answer: Answer) -> Answer:
                return answer._replace(labels=tuple(target if name == source else name for name in answer.labels))

            if source != target:
                wording = "Merged “{}” into “{}”" if target in store.labels else "Renamed “{}” to “{}”"
                self._replace_label(wording.format(source, target), source, [target], renamed)

    def delete(self, label: object) -> None:
        """Delete a label. Its rows may be asked again or, where a text may have several labels, keep their others."""
        with self.store.writing() as store:
            name = self._known_label(label)
            count = sum(name in answer.labels for answer in store.answers.values())
            description = f"Deleted “{name}”, and took it from {count:,} text(s)"
            self._replace_label(description, name, [], lambda _, answer: answer)

    def last_change(self) -> tuple[int, str] | None:
        """Return the number and the description of what `undo` would take back."""
        with self.store.reading() as store:
            return store.last_change()

    def undo(self, change: int | None = None) -> str | None:
        """Take back the last change, of any sitting, and return its description. It must be `change`, if given."""
        with self.store.writing() as store:
            last = store.last_change()
            if change is not None and change != (last and last[0]):
                raise Outdated("Something else has been changed since, perhaps in another tab. Nothing was undone.")
            if last:
                store.undo(*last)
            return last[1] if last else None

    def redo(self) -> str | None:
        """Make the change that this object has just undone again, and return its description."""
        with self.store.writing() as store:
            if undone := store.undone_change():
                store.change(undone.description, undone.answers, undone.id, **undone.facts)
            return undone.description if undone else None
