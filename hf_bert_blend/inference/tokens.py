"""Texts to padded batches, with the `tokenizers` library alone."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from tokenizers import Encoding, Tokenizer

from ..base.batching import token_batches
from ..base.errors import BertBlendError
from ..base.quiet import quiet_libraries
from ..base.records import SavedConfig
from ..base.texts import Text
from ..io.storage.folder import TOKENIZER, TOKENIZER_CONFIG, max_input_length, read_json
from .backends import Batch, Batches
from .inputs import are_strings, characters
from .word_pieces import TokenIds, WordPieces

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CHUNK_ROWS = 1000
_MANY_TEXTS = 50  # with fewer, the tokenizer is faster than `WordPieces`
_CHARACTERS_A_TOKEN = 10
_MOST_ADDED = 6  # tokens that stand for no byte of a text: the special ones, and a word's leading space
# Each tokenizer's copy, after its size then. Copying a multilingual one takes half a second.
_copies: "WeakKeyDictionary[PreTrainedTokenizerBase, tuple[int, Tokenizer]]" = WeakKeyDictionary()


def _tokenizer_in(folder: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises the base class
        raise BertBlendError(f"{folder / TOKENIZER} is cut short or damaged ({error}). Copy it again.") from None


def _most_tokens(texts: Sequence[Text]) -> np.ndarray:
    joined = texts if are_strings(texts) else [text if isinstance(text, str) else " ".join(text) for text in texts]
    return np.fromiter(map(len, map(str.encode, cast(list[str], joined))), int, len(texts)) + _MOST_ADDED


class Batched(NamedTuple):
    batches: Batches
    order: np.ndarray  # [texts]: their places, as the batches hold them
    lengths: np.ndarray  # [texts], in tokens and uncut, in the order that was given


class TextEncoder:
    """Tokenises and batches texts. The model cuts them to `max_length`, so the cut is the same whoever tokenises."""

    def __init__(self, tokenizer: Tokenizer, pad_id: int, uses_types: bool, max_length: int) -> None:
        self.tokenizer = tokenizer
        self.pad_id = pad_id
        self.uses_types = uses_types
        self.max_length = max_length
        tokenizer.no_truncation()
        tokenizer.no_padding()

    @classmethod
    def from_transformers(cls, tokenizer: "PreTrainedTokenizerBase", max_length: int) -> "TextEncoder":
        """Take a copy of the tokenizer, since transformers changes its padding and its cut with every call."""
        size, copy = _copies.get(tokenizer, (None, None))
        if copy is None or size != len(tokenizer):
            copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
            _copies[tokenizer] = len(tokenizer), copy
        return cls(copy, tokenizer.pad_token_id or 0, "token_type_ids" in tokenizer.model_input_names, max_length)

    @classmethod
    def from_export(cls, folder: Path, config: SavedConfig) -> "TextEncoder":
        facts = config["export"]
        return cls(_tokenizer_in(folder), facts["pad_id"], facts["uses_types"], max_input_length(config))

    @classmethod
    def from_saved(cls, folder: Path, config: SavedConfig) -> "TextEncoder | None":
        """Load `tokenizer.json` for unpadded texts, or return None if transformers would not take it as it stands."""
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
        """Return a long text's two ends, each with more tokens than the model keeps, so the middle is not read."""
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

    @cached_property
    def _word_pieces(self) -> WordPieces | None:
        return WordPieces.of(self.tokenizer)

    def _ids(self, texts: Sequence[Text]) -> tuple[TokenIds, np.ndarray | None]:
        """Return the ids, and their types unless all are 0."""
        if len(texts) >= _MANY_TEXTS and are_strings(texts) and self._word_pieces:
            strings = cast(list[str], texts)
            if max(map(len, strings), default=0) > self.max_length * _CHARACTERS_A_TOKEN:
                strings = list(map(self._clipped, strings))
            if ids := self._word_pieces(strings):
                return ids, None
        return self._flattened(self.encode(texts))

    def _flattened(self, rows: Sequence[Encoding]) -> tuple[TokenIds, np.ndarray | None]:
        types = TokenIds.of([row.type_ids for row in rows]).flat if self.uses_types else None
        return TokenIds.of([row.ids for row in rows]), types

    def ids(self, texts: Sequence[Text]) -> list[np.ndarray]:
        """Return each text's token ids, uncut."""
        flat, lengths = self._ids(texts)[0]
        return np.split(flat, lengths.cumsum()[:-1])

    def lengths(self, texts: Sequence[Text], tokens: np.ndarray | None = None) -> np.ndarray:
        """Count each text's tokens. Those of a very long text are estimated from its ends.

        `tokens` is `Batched.lengths`, where that is at hand.
        """
        ends = [self._without_middle(text) for text in texts]
        shares = [
            characters(read) / characters(text) if read != text else 1 for read, text in zip(ends, texts, strict=True)
        ]
        return (self._ids(ends)[0].lengths if tokens is None else tokens) / shares

    def cut_lengths(self, texts: Sequence[Text], tokens: np.ndarray | None = None) -> np.ndarray:
        """Count the tokens of each text that the model cuts. The others get 0, and most need no tokenising."""
        places = np.flatnonzero((_most_tokens(texts) if tokens is None else tokens) > self.max_length)
        lengths = np.zeros(len(texts))
        for start in range(0, len(places), _CHUNK_ROWS):
            chunk = places[start : start + _CHUNK_ROWS]
            lengths[chunk] = self.lengths([texts[place] for place in chunk], None if tokens is None else tokens[chunk])
        return lengths * (lengths > self.max_length)

    def features(self, encoding: Encoding) -> dict[str, list[int]]:
        types = {"token_type_ids": encoding.type_ids} if self.uses_types else {}
        return {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask, **types}

    def padded(self, rows: Sequence[Encoding]) -> Batch:
        (flat, lengths), types = self._flattened(rows)
        return self._padded(flat, types, lengths.cumsum() - lengths, lengths)

    def _padded(self, flat: np.ndarray, types: np.ndarray | None, starts: np.ndarray, lengths: np.ndarray) -> Batch:
        columns = np.arange(lengths.max())
        mask = columns < lengths[:, None]
        places = (starts[:, None] + columns)[mask]

        def filled(values: np.ndarray | None, padding: int) -> np.ndarray:
            array = np.full(mask.shape, padding, dtype=np.int64)
            if values is not None:
                array[mask] = values[places]
            return array

        batch = {"input_ids": filled(flat, self.pad_id), "attention_mask": mask.astype(np.int64)}
        return batch | ({"token_type_ids": filled(types, 0)} if self.uses_types else {})

    def batches(self, texts: Sequence[Text], budget: int, spare: float = np.inf) -> Batched:
        """Group texts into batches of about `budget` tokens each, at most `spare` of them padding."""
        (flat, lengths), types = self._ids(texts)
        starts = lengths.cumsum() - lengths
        groups = token_batches(lengths.clip(max=self.max_length), budget, spare)
        batches = [partial(self._padded, flat, types, starts[group], lengths[group]) for group in groups]
        return Batched(batches, np.concatenate([np.zeros(0, int), *groups]), lengths)
