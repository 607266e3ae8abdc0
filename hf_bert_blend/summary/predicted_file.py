"""A file read once by a model. Its texts and embeddings wait on disk."""

import tempfile
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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


@dataclass
class FileRows:
    """The rows that have a text. Each array is [rows]."""

    source: TextColumns
    numbers: np.ndarray
    keys: np.ndarray
    cells: dict[int, list[str]]  # of each column to split by
    blank: int

    @staticmethod
    def with_text(source: TextColumns) -> Iterator[tuple[int, list[object], Text | None]]:
        """Each filled row's number, cells and text. Joined files repeat their header, which is no row."""
        header = source.table.header
        for record in source.table.records():
            if filled(record.cells) and not (header and record.cells[: len(header.cells)] == header.cells):
                yield record.number, record.cells, text if is_whole(text := source.of(record)) else None

    @classmethod
    def read(cls, source: TextColumns, by: Sequence[int] = ()) -> "FileRows":
        numbers = array("q")
        keys = array("q")
        cells: dict[int, list[str]] = {index: [] for index in by}
        blank = 0
        for number, row, text in cls.with_text(source):
            blank += text is None
            if text is not None:
                numbers.append(number)
                keys.append(text_key(text))
                for index, column in cells.items():
                    column.append(cell_text(row[index]))
        if not numbers:
            raise BertBlendError(f"{source.table.name} has no text to summarise. Check --text.")
        return cls(source, np.array(numbers), np.array(keys), cells, blank)


@dataclass
class PredictedFile:
    rows: FileRows
    scores: np.ndarray  # [rows, labels]
    predicted: np.ndarray  # as `Task.targets` gives them
    sample: RowSample
    _embeddings: IO[bytes]

    @classmethod
    def read(cls, predictor: Predictor, rows: FileRows) -> "PredictedFile":
        """With every layer, since the mistakes that are corrected for are the whole model's."""
        sample = RowSample(predictor)
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        # A model is too often right on its own training rows, so they get the answers that it gave without them.
        unseen = kept_logits_by_key(predictor.folder)
        temperature = predictor.config.get("temperature", 1.0)
        scores = np.empty((len(rows.keys), len(predictor.labels)), np.float32)
        predicted = []
        start = 0
        texts = (text for *_, text in rows.with_text(rows.source) if text is not None)
        with tracking(f"Reading {rows.source.table.name}", len(rows.keys), "rows") as advance:
            for chunk in in_chunks(texts, characters):
                logits, embeddings = predictor.outputs(chunk, ["logits", "embeddings"], is_whole=True)
                sample.add(chunk, logits, embeddings)
                np.save(spool, standardised(embeddings).astype(np.float16))
                predicted.append(predictor.answers(logits).predicted)
                for row, key in enumerate(rows.keys[start : start + len(chunk)].tolist()):
                    if key in unseen:
                        logits[row] = unseen[key] / temperature
                scores[start : start + len(chunk)] = predictor.answers(logits).scores
                start += len(chunk)
                advance(len(chunk))
        return cls(rows, scores, np.concatenate(predicted), sample, spool)

    def members(self, topics: list[Topic]) -> list[np.ndarray]:
        """For each topic, its rows' indexes, the most typical first."""
        self._embeddings.seek(0)
        found = np.full(len(self.scores), -1)
        depths = np.zeros(len(self.scores))
        start = 0
        while topics and start < len(found):
            embeddings = np.load(self._embeddings)
            part = slice(start, start := start + len(embeddings))
            found[part] = topic_of(topics, embeddings)
            depths[part] = np.choose(found[part].clip(min=0), [topic.depth(embeddings) for topic in topics])
        order = np.argsort(-depths, kind="stable")
        return [order[found[order] == index] for index in range(len(topics))]

    def close(self) -> None:
        self._embeddings.close()
