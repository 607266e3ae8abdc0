"""Texts to padded batches, with the `tokenizers` library alone."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Encoding, Tokenizer

from ..data.rows import Text
from ..errors import BertBlendError
from ..quiet import quiet_libraries
from ..records import SavedConfig
from ..storage.folder import TOKENIZER, TOKENIZER_CONFIG, read_json
from .backends import Batch, Batches

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CHARACTERS_A_TOKEN = 10


class TextEncoder:
    def __init__(self, tokenizer: Tokenizer, pad_id: int, uses_types: bool, max_length: int) -> None:
        self.tokenizer, self.pad_id, self.uses_types, self.max_length = tokenizer, pad_id, uses_types, max_length
        # The model makes the cut, so that it is the same whoever tokenises.
        tokenizer.no_truncation()
        tokenizer.no_padding()

    @classmethod
    def from_transformers(cls, tokenizer: "PreTrainedTokenizerBase", max_length: int) -> "TextEncoder":
        copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        return cls(copy, tokenizer.pad_token_id or 0, "token_type_ids" in tokenizer.model_input_names, max_length)

    @classmethod
    def from_export(cls, folder: Path, config: SavedConfig) -> "TextEncoder":
        try:
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # tokenizers raises the base class
            raise BertBlendError(f"{folder / TOKENIZER} is cut short or damaged ({error}). Copy it again.") from None
        return cls(tokenizer, config["export"]["pad_id"], config["export"]["uses_types"], config["max_seq_length"])

    @classmethod
    def from_folder(cls, folder: Path, max_length: int) -> "TextEncoder":
        from ..installed.tokenizer_files import load_tokenizer

        try:
            with quiet_libraries():
                return cls.from_transformers(load_tokenizer(folder), max_length)
        except ValueError:
            for name in (TOKENIZER, TOKENIZER_CONFIG):
                read_json(folder / name)
            raise

    def _clipped(self, text: str) -> str:
        """A long text's two ends, each with more tokens than the model keeps, so that the middle need not be read."""
        size = self.max_length * _CHARACTERS_A_TOKEN
        while len(text) > 3 * size:
            ends = [text[:size], text[-size:]]
            if min(map(len, self.tokenizer.encode_batch_fast(ends))) >= self.max_length:
                return " ".join(ends)
            size *= 4
        return text

    def encode(self, texts: Sequence[Text]) -> list[Encoding]:
        clipped = [
            self._clipped(t) if isinstance(t, str) else (self._clipped(t[0]), self._clipped(t[1])) for t in texts
        ]
        return self.tokenizer.encode_batch_fast(clipped)

    def features(self, encoding: Encoding) -> dict[str, list[int]]:
        types = {"token_type_ids": encoding.type_ids} if self.uses_types else {}
        return {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask, **types}

    def padded(self, rows: Sequence[dict[str, list[int]]]) -> Batch:
        shape = (len(rows), max(len(row["input_ids"]) for row in rows))
        batch = {name: np.full(shape, self.pad_id if name == "input_ids" else 0, dtype=np.int64) for name in rows[0]}
        for index, row in enumerate(rows):
            for name, values in row.items():
                batch[name][index, : len(values)] = values
        return batch

    def batches(self, texts: Sequence[Text], budget: int) -> tuple[Batches, np.ndarray]:
        """Batches of about `budget` tokens, longest texts first, and the order that they put the texts in."""
        rows = [self.features(encoding) for encoding in self.encode(texts)]
        lengths = np.array([len(row["input_ids"]) for row in rows])
        order = np.argsort(-lengths, kind="stable")
        batches: list[Callable[[], Batch]] = []
        start = 0
        while start < len(order):
            end = start + max(budget // max(min(lengths[order[start]], self.max_length), 1), 1)
            batches.append(partial(self.padded, [rows[index] for index in order[start:end]]))
            start = end
        return batches, order
