"""A file that a model has read once, with its scores and its new topics. Its texts stay on disk."""

from array import array
from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from ..base.errors import BertBlendError
from ..base.progress import tracking
from ..base.texts import Text, text_key
from ..inference.inputs import characters, in_chunks
from ..inference.kept_rows import out_of_fold_by_key
from ..inference.predictor import Predictor
from ..inference.topic_search import RowSample
from ..io.columns import TextColumns, is_whole
from ..io.formats.table import cell_text, filled
from ..stats.new_topics import Topic, topic_of
from ..stats.out_of_distribution import standardised


class FileRows:
    """The rows that have a text: their `numbers`, their texts' `keys`, and their `cells` in the columns `by`."""

    def __init__(self, source: TextColumns, by: Sequence[int] = ()) -> None:
        self.source = source
        self.name = source.table.name
        self.cells: dict[int, list[str]] = {index: [] for index in by}
        self.blank = 0
        numbers, keys = array("q"), array("q")
        for number, cells, text in self:
            self.blank += text is None
            if text is not None:
                numbers.append(number)
                keys.append(text_key(text))
                for index, column in self.cells.items():
                    column.append(cell_text(cells[index]))
        if not numbers:
            raise BertBlendError(f"{self.name} has no text to summarise. Check --text.")
        self.numbers, self.keys = np.array(numbers), np.array(keys)

    def __iter__(self) -> Iterator[tuple[int, list[object], Text | None]]:
        """Yield each filled row's number, cells and text. Joined files repeat their header, which is no row."""
        header = self.source.table.header
        for record in self.source.table.records():
            if filled(record.cells) and not (header and record.cells[: len(header.cells)] == header.cells):
                yield record.number, record.cells, text if is_whole(text := self.source.of(record)) else None


def misfit_of(predictor: Predictor, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """Return each row's log-odds of fitting no label or, for a model that has no boundary, its novelty."""
    return predictor.boundary.log_odds(logits, novelty) if predictor.boundary else novelty


class PredictedFile:
    """A file's rows as the model reads them.

    Attributes:
        scores: [rows, labels].
        predicted: Its answers.
        novelty: [rows], NaN where the model has no measure of it.
        misfit: [rows], as `misfit_of` gives it.
        topics: Those that the `earlier` rows lack, the largest first, each with the indexes of its rows.
        is_new: [rows], flags for the rows of those.
    """

    def __init__(self, predictor: Predictor, rows: FileRows, earlier: RowSample | None = None) -> None:
        self.rows = rows
        self.sample = RowSample(predictor)
        self.scores = np.empty((len(rows.keys), len(predictor.labels)), np.float32)
        self.novelty, self.misfit = np.empty((2, len(rows.keys)), np.float32)
        with TemporaryFile() as embeddings:
            self.predicted = np.concatenate(list(self._predict(predictor, embeddings)))
            topics = self.sample.new_topics(earlier) if earlier else []
            members = self._members([description.topic for description in topics], embeddings)
        self.topics = sorted(zip(topics, members, strict=True), key=lambda pair: -len(pair[1]))
        self.is_new = np.zeros(len(rows.keys), bool)
        for own in members:
            self.is_new[own] = True

    def _predict(self, predictor: Predictor, spool: IO[bytes]) -> Iterator[np.ndarray]:
        """Fill the scores, the sample and the `spool` of embeddings, and yield each chunk's answers."""
        # A model is too often right on its own training rows, so they get the answers that it gave without them.
        out_of_fold = out_of_fold_by_key(predictor.folder)
        start = 0
        with tracking(f"Reading {self.rows.name}", len(self.scores), "rows") as advance:
            for chunk in in_chunks((text for *_, text in self.rows if text is not None), characters):
                # With every layer, since the mistakes that are corrected for are the whole model's.
                logits, novelty, embeddings = predictor.outputs(
                    chunk, ["logits", "novelty", "embeddings"], is_whole=True
                )
                self.sample.add(chunk, logits, novelty, embeddings)
                np.save(spool, standardised(embeddings).astype(np.float16))
                yield predictor.answers(logits).predicted
                for row, key in enumerate(self.rows.keys[start : start + len(chunk)].tolist()):
                    if key in out_of_fold:
                        logits[row] = out_of_fold[key] / predictor.config.get("temperature", 1.0)
                places = slice(start, start := start + len(chunk))
                self.scores[places] = predictor.answers(logits).scores
                self.novelty[places], self.misfit[places] = novelty, misfit_of(predictor, logits, novelty)
                advance(len(chunk))

    def _members(self, topics: list[Topic], spool: IO[bytes]) -> list[np.ndarray]:
        """Return the indexes of each topic's rows, the most typical first."""
        spool.seek(0)
        owners = np.full(len(self.scores), -1)
        depths = np.zeros(len(self.scores))
        start = 0
        while topics and start < len(owners):
            embeddings = np.load(spool)
            chunk = slice(start, start := start + len(embeddings))
            owners[chunk] = topic_of(topics, embeddings)
            depths[chunk] = np.choose(owners[chunk].clip(min=0), [topic.depth(embeddings) for topic in topics])
        order = np.argsort(-depths, kind="stable")
        return [order[owners[order] == index] for index in range(len(topics))]
