"""The `Labeller`: a project, and the live model that chooses what to ask."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..auto.initial_model import check_encoder
from ..auto.label_names import as_words
from ..base.errors import BertBlendError
from ..base.texts import text_key
from ..io.arrays import are_texts
from ..io.columns import as_given
from ..io.label_names import read_names
from ..io.options import MULTI_LABEL, REGRESSION, ReadOptions
from ..io.project_store import CONFIRMED, SKIPPED, SPLIT, UNANSWERED, Answer, Row, Store, is_project
from ..io.sources import several
from ..io.storage.output_file import check_output_file
from ..report.terminal import printing
from .downloads import write_download
from .estimates import NO_SCORE, disputed_pairs, live_score, score_curve
from .files import add_file, read_file
from .groups import GroupedProject
from .listings import Kind, latest_answers, predictions, with_label
from .live_model import LiveModel
from .project import label_name
from .questions import texts_to_ask
from .records import LabelledText, LabellingStatus, Question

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

    `row` is a row's number in its file, and a later file's numbers go on from there.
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
        # Everything is read before anything is written, so that a mistake leaves no half-made project.
        store = None if is_new else Store(path)
        sources = [] if data is None else [data] if are_texts(data) else several(data)
        with printing(verbose):
            files = [read_file(source, options, store.files if store else []) for source in sources]
            listed = None if names is None else read_names(names)
            descriptions = {label_name(row["label"]): str(row["text"]) for row in listed or ()}
            path.parent.mkdir(parents=True, exist_ok=True)
            labeller = cls(store or Store(path, creates=True))
            for file in files:
                add_file(labeller.store, file, takes_labels_again=bool(options.labels))
        if not labeller.files:
            raise BertBlendError(f"{path} has no rows yet. Give the file of texts too.")
        if options.task == MULTI_LABEL:
            labeller.allow_several()
        if descriptions:
            labeller._list_labels(descriptions)
        if encoder is not None:
            with labeller.store.writing():
                labeller.store.write({}, {"encoder": encoder})
        labeller._reader()
        return labeller

    def next(self, count: int = 1, *, random: bool = False, wait: bool = True) -> list[Question]:
        """Return the texts to answer next. They stay the same until something changes, and are fewer only at the end.

        Args:
            random: Draw them all at random, which narrows the interval fastest.
            wait: Wait for the pool to be read, but for a new project's first ten. Otherwise use the rows read so far.
        """
        if count < 0:
            raise BertBlendError(f"count must be 0 or more, not {count}.")
        reader = self._reader()
        if wait and (count > _FIRST_QUESTIONS or self.labels):
            reader.wait(reader.pool_size)
        with self.store.reading() as store:
            only_random = random or (wait and not reader.has_pool)
            model = self._model()
            with reader.paused:
                picks = islice(texts_to_ask(store, model, only_random), count)
                return [self._question(model, index, reason) for index, reason in picks]

    def question(self, row: int) -> Question:
        """Return any row as `next` would, to answer it again or out of turn."""
        with self.store.reading() as store:
            return self._question(self._model(), store.index_of[self._row(row).key], "You asked for it")

    def _question(self, model: LiveModel | None, index: int, reason: str) -> Question:
        row = self.store.texts[index]
        question = Question(row=row.id, text=row.text, suggestion=None, reason=reason, choices=[*self.store.labels])
        if model and model.can_answer and model.space.is_read[index]:
            (labels,) = model.predict(model.space.vectors[index, None])
            question["suggestion"] = labels if model.takes_several else labels[0]
            question["choices"] = model.ranked(index)
        return question

    def status(self, *, wait: bool = True) -> LabellingStatus:
        """Say how far the labelling has come. The accuracy is the live model's, on the random rows."""
        with self.store.reading() as store:
            answers = list(store.answers.values())
            sample = {store.index_of[key]: store.answers[key] for key in store.random_sample(store.index_of)}
        count = sum(answer.is_persons for answer in answers)
        model = self._awaited_model() if wait and count >= _FIRST_QUESTIONS else self._model()
        has_pool = model and len(model.space.pool) == self._reader().pool_size
        score = live_score(model, list(sample)) if model and has_pool else NO_SCORE
        return LabellingStatus(
            answers=count,
            **score,
            random=sum(answer.is_persons for answer in sample.values()),
            skipped_random=sum(answer.kind == SKIPPED for answer in sample.values()),
            unread=sum(answer.is_machines for answer in answers),
            more_pays=None if score["changed"] is None else score["changed"] >= _PAYING_CHANGE,
        )

    def score_curve(self) -> list[dict[str, object]]:
        """Give the `accuracy` and its `interval` that the model had after fewer `answers`."""
        with self.store.reading() as store:
            sample, model = [store.index_of[key] for key in store.random_sample(store.index_of)], self._model()
        return score_curve(model, sample) if model else []

    def predicted_counts(self) -> dict[str, int]:
        """Count the texts that the model would give each label, among those that have none yet."""
        with self.store.reading() as store:
            return {label: len(indexes) for label, indexes in predictions(store, self._model()).items()}

    def with_label(self, label: object, kind: Kind) -> list[LabelledText]:
        """List the texts for which a label was `answered`, accepted `unread` or `predicted`."""
        with self.store.reading() as store:
            indexes = with_label(store, self._model(), self._known_label(label), kind)
            return [self._described(store.texts[index]) for index in indexes]

    def in_group(self, group: int) -> list[LabelledText]:
        with self.store.reading():
            return [self._described(self._row(row)) for row in self._group(group)["rows"]]

    def latest_answers(self, count: int) -> list[LabelledText]:
        with self.store.reading() as store:
            return [self._described(store.texts[store.index_of[key]]) for key in latest_answers(store, count)]

    def predict(self, texts: Sequence[str]) -> list[Any]:
        """Give each text its label today, or its list. A person's answer beats the model's, and a blank gets None."""
        texts = [texts] if isinstance(texts, str) else list(map(as_given, texts))
        model = self._awaited_model()
        if not model.can_answer:
            raise BertBlendError("There is no label to give yet. Answer some texts first, or give --names.")
        guesses = []
        for start in range(0, len(texts), _PREDICTED_ROWS):
            guesses += model.predict(model.space.project(self._reader().encode(texts[start : start + _PREDICTED_ROWS])))
        predictions = []
        with self.store.reading() as store:
            for text, guess in zip(texts, guesses, strict=True):
                answer = store.answers.get(text_key(text), UNANSWERED)
                labels = [*answer.labels] if answer.is_persons else guess
                predictions.append(None if not text.strip() else labels if store.takes_several else labels[0])
        return predictions

    def _described(self, row: Row) -> LabelledText:
        answer = self.store.answers.get(row.key, UNANSWERED)
        return LabelledText(row=row.id, text=row.text, labels=[*answer.labels], is_persons=answer.is_persons)

    def search(
        self, query: str = "", *, by_meaning: bool = False, label: object = None, count: int | None = 50
    ) -> list[LabelledText]:
        """Find the texts that hold all of the query's words, or their starts.

        Args:
            by_meaning: Find the nearest of the texts read so far, whatever their words.
            label: Find only a person's answers with it.
        """
        words = as_given(query).casefold().split()
        with self.store.reading() as store:
            reader = self._reader()
            rows = store.texts
            persons = {key: answer.labels for key, answer in store.answers.items() if answer.is_persons}
            name = None if label is None else self._known_label(label)
        if by_meaning and words:
            space = reader.wait()
            likeness = (space.vectors @ space.project(reader.encode([as_given(query)]))[0]).numpy()
            matches = [rows[index] for index in np.argsort(-likeness, kind="stable") if space.is_read[index]]
        else:
            # Chinese has no spaces, so only a Latin word needs a boundary before it.
            patterns = [re.compile("(?<![a-z])" * word[0].isascii() + re.escape(word)) for word in words]
            matches = [row for row in rows if all(pattern.search(row.text.casefold()) for pattern in patterns)]
            matches.sort(key=lambda row: row.key in persons)  # or the random rows' answers would fill the list
        matches = [row for row in matches if name is None or name in persons.get(row.key, ())]
        with self.store.reading():
            return list(map(self._described, matches[:count]))

    def split(self, label: object, parts: Sequence[object]) -> None:
        """Give a label's rows to the part with the nearest name, as machine-made. A person's are asked again."""
        labels = self.labels
        names = list(dict.fromkeys(label_name(part, labels) for part in ([] if isinstance(parts, str) else parts)))
        if len(names) < 2:
            raise BertBlendError("Give two names or more to split a label into.")
        reader = self._reader()
        space = reader.wait()
        directions = space.project_names(reader.encode([as_words(name) or name for name in names]))
        nearest = (space.vectors @ directions.T).argmax(1).tolist()
        with self.store.writing() as store:
            old = self._known_label(label)

            def guessed(key: int, answer: Answer) -> Answer:
                labels = (*(name for name in answer.labels if name != old), names[nearest[store.index_of[key]]])
                return Answer(labels, SPLIT if answer.is_persons else answer.kind)

            self._replace_label(f"Split “{old}” into {len(names)}", old, names, guessed)

    def disagreements(self, count: int = 20) -> list[tuple[LabelledText, LabelledText]]:
        """Pair similar texts with different answers, the most doubtful first. Answering either again settles it."""
        with self.store.reading() as store:
            rows = store.texts
            model = self._model()
        pairs = [(rows[first], rows[second]) for first, second in disputed_pairs(model)] if model else []
        with self.store.reading() as store:
            checked = {key for key, answer in store.answers.items() if answer.kind == CONFIRMED}
            unsettled = [pair for pair in pairs if not checked & {row.key for row in pair}]
            return [(self._described(first), self._described(second)) for first, second in unsettled[:count]]

    def export(self, output: str | Path, file: int = -1) -> None:
        """Write one of `files` with `final_label` and `labelled_by`. It waits for every row to be read.

        Where the encoder has failed, the file has the answers alone.
        """
        path = Path(output).expanduser()
        check_output_file(path, self.path)
        try:
            model = self._awaited_model(for_all=True)
        except Exception:
            if not self._reader().failure:
                raise
            model = None
        write_download(self.store, file, model, path)
