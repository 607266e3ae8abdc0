"""Texts to padded batches, with the `tokenizers` library alone."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Encoding, Tokenizer

from ..data.batching import token_batches
from ..data.rows import Text
from ..errors import BertBlendError
from ..quiet import quiet_libraries
from ..records import SavedConfig
from ..storage.folder import TOKENIZER, TOKENIZER_CONFIG, read_json
from .backends import Batch, Batches

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CHARACTERS_A_TOKEN = 10


def _tokenizer_in(folder: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises the base class
        raise BertBlendError(f"{folder / TOKENIZER} is cut short or damaged ({error}). Copy it again.") from None


class TextEncoder:
    def __init__(self, tokenizer: Tokenizer, pad_id: int, uses_types: bool, max_length: int) -> None:
        self.tokenizer = tokenizer
        self.pad_id = pad_id
        self.uses_types = uses_types
        self.max_length = max_length
        # The model makes the cut, so that it is the same whoever tokenises.
        tokenizer.no_truncation()
        tokenizer.no_padding()

    @classmethod
    def from_transformers(cls, tokenizer: "PreTrainedTokenizerBase", max_length: int) -> "TextEncoder":
        copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        return cls(copy, tokenizer.pad_token_id or 0, "token_type_ids" in tokenizer.model_input_names, max_length)

    @classmethod
    def from_export(cls, folder: Path, config: SavedConfig) -> "TextEncoder":
        facts = config["export"]
        return cls(_tokenizer_in(folder), facts["pad_id"], facts["uses_types"], config["max_seq_length"])

    @classmethod
    def from_saved(cls, folder: Path, config: SavedConfig) -> "TextEncoder | None":
        """For unpadded texts. None unless transformers too would take `tokenizer.json` as it stands."""
        settings = read_json(folder / TOKENIZER_CONFIG) if (folder / TOKENIZER_CONFIG).exists() else {}
        if settings.get("tokenizer_class") != "PreTrainedTokenizerFast" or "model_input_names" not in settings:
            return None
        uses_types = "token_type_ids" in settings["model_input_names"]
        return cls(_tokenizer_in(folder), 0, uses_types, config["max_seq_length"])

    @classmethod
    def from_folder(cls, folder: Path, max_length: int) -> "TextEncoder":
        from ..modeling.tokenizer_files import load_tokenizer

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

    def padded(self, rows: Sequence[Encoding]) -> Batch:
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]

        def filled(values: Iterable[list[int]], padding: int) -> np.ndarray:
            array = np.full(mask.shape, padding, dtype=np.int64)
            array[mask] = np.fromiter(chain.from_iterable(values), np.int64)
            return array

        batch = {"input_ids": filled((row.ids for row in rows), self.pad_id), "attention_mask": mask.astype(np.int64)}
        return batch | ({"token_type_ids": filled((row.type_ids for row in rows), 0)} if self.uses_types else {})

    def batches(self, texts: Sequence[Text], budget: int, spare: float = np.inf) -> tuple[Batches, np.ndarray]:
        """Batches of about `budget` tokens, at most `spare` of them padding, and the order of their texts."""
        rows = self.encode(texts)
        lengths = np.array([min(len(row), self.max_length) for row in rows])
        groups = token_batches(lengths, budget, spare)
        batches = [partial(self.padded, [rows[index] for index in group]) for group in groups]
        return batches, np.concatenate([np.zeros(0, int), *groups])
