"""The `Labeller`: a project, and the live model that chooses what to ask."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ..auto.initial_model import check_encoder
from ..auto.label_names import as_words
from ..base.errors import BertBlendError
from ..base.texts import text_key
from ..io.arrays import are_texts
from ..io.columns import as_given
from ..io.label_names import read_names
from ..io.options import MULTI_LABEL, REGRESSION, ReadOptions
from ..io.project_store import CONFIRMED, SKIPPED, SPLIT, Answer, Store, is_project
from ..io.projects import persons_mark
from ..io.provenance import BY_BULK, BY_MODEL, RANDOM
from ..io.sources import several
from ..io.storage.output_file import check_output_file
from ..report.terminal import printing
from .estimates import NO_SCORE
from .files import read_file, write_labelled
from .groups import GroupedProject
from .records import LabelledText, LabellingStatus, Question
from .snapshot import RANDOM_STEP, Snapshot

_FIRST_QUESTIONS = 10  # random rows need no encoder, and are needed in any case
_PAYING_CHANGE = 0.05
_PREDICTED_ROWS = 1000


class Labeller(GroupedProject):
    """Label a file with as few answers as can be. docs/labelling.md describes it, and the page that is built on it.

    ```python
    with Labeller.open("project", data="inbox.xlsx") as labeller:
        for question in labeller.next(10):
            labeller.answer(question["row"], input(question["text"]))
    ```
    """

    @classmethod
    def open(
        cls,
        project: str | Path,
        data: object = None,
        *,
        names: object = None,
        encoder: str | Path | None = None,
        verbose: bool = True,
        **reading: Any,
    ) -> Self:
        """Open a project, or make it. Its texts are then encoded in the background.

        Args:
            project: One file.
            data: Texts, or anything that `read_dataset` takes. It is added, unless the project has it already.
            names: Labels to start from: a file, a list, or a dict of descriptions.
            encoder: A Hub id or a folder, which the project remembers. Without it, the language's sentence encoder.
            verbose: Print what was read.
            reading: The options of `read_dataset`. `task="multi_label"` lets a text have several labels.
        """
        path = Path(project).expanduser()
        options = ReadOptions(**reading)
        is_new = not path.exists() or (path.is_file() and not path.stat().st_size)
        if not (is_new or is_project(path)):
            raise BertBlendError(f"{path} is there already, and is not a labelling project. Choose another -o.")
        if is_new and data is None:
            raise BertBlendError(f"There is no project {path}. To start one, give the file of texts too.")
        if options.task == REGRESSION:
            raise BertBlendError("A labelling project takes labels, and not amounts. Leave out --task.")
        if encoder is not None:
            encoder = str(Path(encoder).expanduser().resolve() if Path(encoder).expanduser().exists() else encoder)
            check_encoder(encoder)
        labeller = None if is_new else cls(Store(path))
        # Everything is read before anything is written, so that a mistake leaves no half-made project.
        sources = [] if data is None else [data] if are_texts(data) else several(data)
        with printing(verbose):
            files = [read_file(source, options, labeller._store.files if labeller else []) for source in sources]
            listed = None if names is None else read_names(names)
            if labeller is None:
                path.parent.mkdir(parents=True, exist_ok=True)
                labeller = cls(Store(path, creates=True))
            for file in files:
                labeller._add_file(file, takes_labels_again=bool(options.labels))
        if not labeller._store.files:
            raise BertBlendError(f"{path} has no rows yet. Give the file of texts too.")
        if options.task == MULTI_LABEL:
            labeller.allow_several()
        if listed is not None:
            labeller._list(listed)
        if encoder is not None:
            with labeller._writing() as store:
                store.write({}, {"encoder": encoder})
        with labeller._reading():
            labeller._current_reader()
        return labeller

    def _picks(self, snapshot: Snapshot | None, only_random: bool) -> Iterator[tuple[int, str]]:
        """Indexes, each with its reason, as if every one were answered before the next."""
        answers = self._store.answers
        settled = {self._index_of[key] for key, answer in answers.items() if answer.is_settled}
        pool = snapshot.space.pool if snapshot else np.zeros(0, int)
        is_settled = torch.from_numpy(np.isin(pool, list(settled)))
        again = [(self._undone, "You took back your answer")] if self._undone is not None else []
        again += [(key, "You split its label") for key in sorted(answers) if answers[key].kind == SPLIT]
        waiting = ((self._index_of[key], reason) for key, reason in again if self._index_of[key] not in settled)
        chosen: Iterator[tuple[int, str]] = iter(())
        if snapshot and not only_random:
            chosen = chain(waiting, snapshot.chosen(is_settled))
        elif self._undone is not None:
            chosen = islice(waiting, 1)
        drawn = 0  # the first index that is not settled, and so the size of the random sample
        while len(settled) < len(self._distinct):
            while drawn in settled:
                drawn += 1
            # Where the sample has fallen far behind, as after a new file, every other row is random.
            is_due = drawn * RANDOM_STEP <= len(settled) and len(settled) % 2 == 0
            is_due &= all(self._index_of[key] in settled for key, _ in again[:1])
            index, reason = (drawn, RANDOM) if is_due else next(chosen, (drawn, RANDOM))
            settled.add(index)
            is_settled |= torch.from_numpy(pool == index)
            yield index, RANDOM if index == drawn else reason

    def next(self, count: int = 1, *, random: bool = False, wait: bool = True) -> list[Question]:
        """The texts to answer next. They stay the same until something changes, and are fewer only at the end.

        Args:
            random: Draw them all at random, which narrows the interval fastest.
            wait: Wait for the pool to be read, but for a new project's first ten. Otherwise use the rows read so far.
        """
        if count < 0:
            raise BertBlendError(f"count must be 0 or more, not {count}.")
        if wait and (count > _FIRST_QUESTIONS or self.labels):
            self._wait()
        with self._lock:
            snapshot = self._snapshot()
            reader = self._current_reader()
            with reader.paused:
                picks = islice(self._picks(snapshot, random or (wait and not reader.has_pool)), count)
                return [self._question(snapshot, index, reason) for index, reason in picks]

    def question(self, row: int) -> Question:
        """Any row as `next` would give it, to answer it again or out of turn."""
        with self._lock:
            snapshot = self._snapshot()
            return self._question(snapshot, self._index_of[self._row(row).key], "You asked for it")

    def _question(self, snapshot: Snapshot | None, index: int, reason: str) -> Question:
        row = self._distinct[index]
        suggestion, choices = snapshot.suggested(index) if snapshot else (None, [*self._store.labels])
        return Question(row=row.id, text=row.text, suggestion=suggestion, reason=reason, choices=choices)

    def status(self, *, wait: bool = True) -> LabellingStatus:
        """How far the labelling has come. The accuracy is the live model's, on the random rows."""
        with self._reading() as store:
            answers = list(store.answers.values())
            sample = [store.answers[key] for key in self._sample()]
        count = sum(answer.is_persons for answer in answers)
        snapshot = self._ready() if wait and count >= _FIRST_QUESTIONS else self._snapshot()
        has_pool = snapshot and len(snapshot.space.pool) >= self.progress()["pool"]
        score = snapshot.score if snapshot and has_pool else NO_SCORE
        return LabellingStatus(
            answers=count,
            **score,
            random=sum(answer.is_persons for answer in sample),
            skipped_random=sum(answer.kind == SKIPPED for answer in sample),
            unread=sum(answer.is_machines for answer in answers),
            more_pays=None if score["changed"] is None else score["changed"] >= _PAYING_CHANGE,
        )

    def predict(self, texts: Sequence[str]) -> list[Any]:
        """Each text's label today, or its list. A person's answer beats the model's, and a blank gets None."""
        texts = [texts] if isinstance(texts, str) else list(map(as_given, texts))
        snapshot = self._ready()
        if not snapshot.can_answer:
            raise BertBlendError("There is no label to give yet. Answer some texts first, or give --names.")
        reader = self._wait()
        found: list[Any] = []
        for start in range(0, len(texts), _PREDICTED_ROWS):
            found += snapshot.answers_for(snapshot.space.project(reader.encode(texts[start : start + _PREDICTED_ROWS])))
        with self._reading() as store:
            for place, text in enumerate(texts):
                answer = store.answers.get(text_key(text))
                labels = [*answer.labels] if answer and answer.is_persons else found[place]
                found[place] = None if not text.strip() else labels if store.takes_several else labels[0]
        return found

    def search(
        self, query: str = "", *, by_meaning: bool = False, label: object = None, count: int | None = 50
    ) -> list[LabelledText]:
        """The texts that hold all of the query's words, or their starts. With `label`, only a person's answers with it.

        Args:
            by_meaning: The nearest of the texts read so far, whatever their words.
        """
        words = as_given(query).casefold().split()
        with self._reading() as store:
            reader = self._current_reader()
            rows = self._distinct
            persons = {key: answer.labels for key, answer in store.answers.items() if answer.is_persons}
            name = None if label is None else self._known(label)
        if by_meaning and words:
            space, vectors, is_read = reader.wait(lambda _: True)
            likeness = (vectors @ space.project(reader.encode([as_given(query)]))[0]).numpy()
            found = [rows[index] for index in np.argsort(-likeness, kind="stable") if is_read[index]]
        else:
            # Chinese has no spaces, so only a Latin word needs a boundary before it.
            patterns = [re.compile("(?<![a-z])" * word[0].isascii() + re.escape(word)) for word in words]
            found = [row for row in rows if all(pattern.search(row.text.casefold()) for pattern in patterns)]
            found.sort(key=lambda row: row.key in persons)  # or the random rows' answers would fill the list
        found = [row for row in found if name is None or name in persons.get(row.key, ())]
        with self._reading():
            return list(map(self._described, found[:count]))

    def split(self, label: object, parts: Sequence[object]) -> None:
        """Its rows go to the part with the nearest name, as machine-made, and a person's are asked again."""
        names = list(dict.fromkeys(map(self._name, [] if isinstance(parts, str) else parts)))
        if len(names) < 2:
            raise BertBlendError("Give two names or more to split a label into.")
        with self._reading():
            reader = self._current_reader()
        space, vectors, _ = reader.wait(lambda _: True)
        directions = space.project_names(reader.encode([as_words(name) or name for name in names]))
        nearest = (vectors @ directions.T).argmax(1).tolist()
        with self._writing():
            old = self._known(label)

            def guessed(key: int, answer: Answer) -> Answer:
                labels = (*(name for name in answer.labels if name != old), names[nearest[self._index_of[key]]])
                return Answer(labels, SPLIT if answer.is_persons else answer.kind)

            self._relabel(f"Split “{old}” into {len(names)}", old, names, guessed)

    def disagreements(self, count: int = 20) -> list[tuple[LabelledText, LabelledText]]:
        """Pairs of similar texts with different answers, the most doubtful first. Answering either again settles it."""
        with self._reading():
            rows = self._distinct
            snapshot = self._snapshot()
        pairs = [(rows[first], rows[second]) for first, second in snapshot.disagreements] if snapshot else []
        with self._reading() as store:
            checked = {key for key, answer in store.answers.items() if answer.kind == CONFIRMED}
            unsettled = [pair for pair in pairs if not checked & {row.key for row in pair}]
            return [(self._described(first), self._described(second)) for first, second in unsettled[:count]]

    @property
    def files(self) -> list[str]:
        """Their names, in the order in which they were added."""
        with self._reading() as store:
            return [file.name for file in store.files]

    def export(self, output: str | Path, file: int = -1) -> None:
        """Write one of `files` with `final_label` and `labelled_by`. It waits for every row to be read.

        Where the encoder has failed, the file has the answers alone.
        """
        path = Path(output).expanduser()
        check_output_file(path, self.path)
        try:
            snapshot = self._ready(for_all=True)
            guesses = snapshot.answers_for(snapshot.vectors) if snapshot.can_answer else None
        except Exception:
            if not self.progress()["failure"]:
                raise
            guesses = None
        with self._reading() as store:
            if not -len(store.files) <= file < len(store.files):
                raise BertBlendError(f"The project has {len(store.files)} file(s), counted from 0, and no file {file}.")
            if path.is_file() and any(store.content_of(own) == path.read_bytes() for own in store.files):
                raise BertBlendError(
                    f"{path} is one of the project's files, and is never overwritten. Choose another name."
                )
            answers = dict(store.answers)
            drawn = store.drawn_keys()
            index_of = self._index_of
            chosen = store.files[file]
            content = store.content_of(chosen)
            first = next((row.id for row in reversed(store.rows) if row.file < chosen.id), 0)
            keys = {row.id - first: row.key for row in store.rows if row.file == chosen.id}
            labels = list(store.labels) if store.takes_several else None

        def final(number: int) -> tuple[list[str], str | None]:
            if (key := keys.get(number)) is None:
                return [], None
            answer = answers.get(key, Answer((), SKIPPED))
            if answer.is_persons:
                return sorted(answer.labels), persons_mark(answer, key in drawn)
            if answer.labels:
                return sorted(answer.labels), BY_BULK
            return (sorted(guesses[index_of[key]]), BY_MODEL) if guesses else ([], None)

        written = write_labelled(path, chosen, content, final, labels)
        with self._lock, suppress(BertBlendError):  # a project on a read-only disk can still be exported
            self._store.add_download(written)
