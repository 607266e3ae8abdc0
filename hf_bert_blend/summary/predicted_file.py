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
from ..inference.kept_rows import kept_logits_by_key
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


class PredictedFile:
    """The model's `scores` and `predicted` answers for the rows, and the `topics` that `earlier` rows lack."""

    def __init__(self, predictor: Predictor, rows: FileRows, earlier: RowSample | None = None) -> None:
        self.rows = rows
        self.sample = RowSample(predictor)
        self.scores = np.empty((len(rows.keys), len(predictor.labels)), np.float32)
        with TemporaryFile() as embeddings:
            self.predicted = np.concatenate(list(self._predict(predictor, embeddings)))
            topics = self.sample.new_topics(earlier) if earlier else []
            members = self._members([description.topic for description in topics], embeddings)
        # Each has the indexes of its rows, and the largest comes first.
        self.topics = sorted(zip(topics, members, strict=True), key=lambda pair: -len(pair[1]))

    def _predict(self, predictor: Predictor, spool: IO[bytes]) -> Iterator[np.ndarray]:
        """Fill the scores, the sample and the `spool` of embeddings, and yield each chunk's answers."""
        # A model is too often right on its own training rows, so they get the answers that it gave without them.
        out_of_fold = kept_logits_by_key(predictor.folder)
        start = 0
        with tracking(f"Reading {self.rows.name}", len(self.scores), "rows") as advance:
            for chunk in in_chunks((text for *_, text in self.rows if text is not None), characters):
                # With every layer, since the mistakes that are corrected for are the whole model's.
                logits, embeddings = predictor.outputs(chunk, ["logits", "embeddings"], is_whole=True)
                self.sample.add(chunk, logits, embeddings)
                np.save(spool, standardised(embeddings).astype(np.float16))
                yield predictor.answers(logits).predicted
                for row, key in enumerate(self.rows.keys[start : start + len(chunk)].tolist()):
                    if key in out_of_fold:
                        logits[row] = out_of_fold[key] / predictor.config.get("temperature", 1.0)
                self.scores[start : start + len(chunk)] = predictor.answers(logits).scores
                start += len(chunk)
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
