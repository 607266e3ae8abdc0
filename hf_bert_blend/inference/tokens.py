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
from ..storage.folder import TOKENIZER, TOKENIZER_CONFIG, max_input_length, read_json
from .backends import Batch, Batches
from .inputs import characters

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CHUNK_ROWS = 1000
_CHARACTERS_A_TOKEN = 10
_MOST_ADDED = 6  # tokens that stand for no byte of a text: the special ones, and a word's leading space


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
        return cls(_tokenizer_in(folder), facts["pad_id"], facts["uses_types"], max_input_length(config))

    @classmethod
    def from_saved(cls, folder: Path, config: SavedConfig) -> "TextEncoder | None":
        """For unpadded texts. None unless transformers too would take `tokenizer.json` as it stands."""
        settings = read_json(folder / TOKENIZER_CONFIG) if (folder / TOKENIZER_CONFIG).exists() else {}
        if settings.get("tokenizer_class") != "PreTrainedTokenizerFast" or "model_input_names" not in settings:
            return None
        uses_types = "token_type_ids" in settings["model_input_names"]
        return cls(_tokenizer_in(folder), 0, uses_types, max_input_length(config))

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

    def _without_middle(self, text: Text) -> Text:
        return self._clipped(text) if isinstance(text, str) else (self._clipped(text[0]), self._clipped(text[1]))

    def encode(self, texts: Sequence[Text]) -> list[Encoding]:
        return self.tokenizer.encode_batch_fast([self._without_middle(text) for text in texts])

    def lengths(self, texts: Sequence[Text]) -> np.ndarray:
        """[texts] of tokens. Those of a very long text are estimated from its ends."""
        ends = [self._without_middle(text) for text in texts]
        shares = [
            characters(read) / characters(text) if read != text else 1 for read, text in zip(ends, texts, strict=True)
        ]
        return np.array([len(row) for row in self.tokenizer.encode_batch_fast(ends)]) / shares

    def cut_lengths(self, texts: Sequence[Text]) -> np.ndarray:
        """[texts]: the tokens of each that the model cuts, and 0 for the others, most of which need no tokenising."""
        sizes = [len((text if isinstance(text, str) else " ".join(text)).encode()) for text in texts]
        places = np.flatnonzero(np.array(sizes) + _MOST_ADDED > self.max_length)
        lengths = np.zeros(len(texts))
        for chunk in np.array_split(places, len(places) // _CHUNK_ROWS + 1):
            lengths[chunk] = self.lengths([texts[place] for place in chunk])
        return lengths * (lengths > self.max_length)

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
