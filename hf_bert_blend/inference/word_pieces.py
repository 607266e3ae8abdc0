"""BERT's tokenisation of many texts at once, in numpy. It gives the tokenizer's result, several times as fast.

A static export would otherwise spend most of its time on tokenising. Unusual words are still left to the tokenizer.
"""

import re
import string
from itertools import chain
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import WordPiece
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from .byte_strings import MOST_BYTES, ByteStrings, Vocabulary

_SPACE, _LETTER, _PUNCTUATION, _HAN = range(4)
_IN_SPECIAL_TOKENS = "[]<>/_"
_MOST_UNUSUAL = 0.15  # of the words. With more, the tokenizer alone is faster


class TokenIds(NamedTuple):
    """Several texts' ids, one after another."""

    flat: np.ndarray
    lengths: np.ndarray  # [texts]

    @classmethod
    def of(cls, rows: list[list[int]]) -> "TokenIds":
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), np.fromiter(map(len, rows), int, len(rows)))


def _kind(byte: int) -> int:
    if chr(byte) in " \t\r\n":
        return _SPACE
    if chr(byte) in string.punctuation and chr(byte) not in _IN_SPECIAL_TOKENS:
        return _PUNCTUATION
    return _HAN if 0xE4 <= byte <= 0xE9 else _LETTER


_KINDS = bytes(map(_kind, range(256)))


def _words(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the words' starts and sizes, in UTF-8 between spaces. Punctuation or a Chinese character is a word."""
    kinds = np.frombuffer(data.translate(_KINDS), np.uint8)
    is_break = (kinds[:-1] != _LETTER) | (kinds[1:] != _LETTER)  # after each byte
    if not data.isascii():
        han = np.flatnonzero(kinds == _HAN)
        is_break[han] = False
        # U+4DC0 to U+4DFF have the same first byte, and are hexagrams, which BERT reads as letters.
        values = np.frombuffer(data, np.uint8)
        is_hexagram = (values[han] == 0xE4) & (values[han + 1] == 0xB7)
        is_break[han[is_hexagram] - 1] = kinds[han[is_hexagram] - 1] != _LETTER
        is_break[han[~is_hexagram] + 2] = True
    starts = np.flatnonzero(is_break & (kinds[1:] != _SPACE))
    return starts + 1, np.flatnonzero(is_break & (kinds[:-1] != _SPACE)) - starts


class WordPieces:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.first, self.last = tokenizer.encode("").ids
        normalizer = tokenizer.normalizer
        self._spelling = bytes(range(256)).lower() if normalizer.lowercase else bytes(range(256))
        prefix = tokenizer.model.continuing_subword_prefix
        ids = tokenizer.get_vocab(with_added_tokens=False)
        plain = {token: ids[token] for token in filter(str.isascii, ids)}
        openings = {token: plain[token] for token in filter(str.isalnum, plain)}
        endings = {token[len(prefix) :]: plain[token] for token in plain if token.startswith(prefix)}
        alone = {
            token: ids[token] for token in ids if len(token) == 1 and normalizer.normalize_str(token).strip() == token
        }
        self._whole = Vocabulary(openings | alone)
        self._openings = Vocabulary(openings)
        self._endings = Vocabulary({token: endings[token] for token in filter(str.isalnum, endings)})

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "WordPieces | None":
        """Return None unless the tokenizer is of BERT's kind, does not cut, and has no token that spans words."""
        normalizer = tokenizer.normalizer
        added = tokenizer.get_added_tokens_decoder().values()
        suits = (
            isinstance(tokenizer.model, WordPiece)
            and tokenizer.model.max_input_chars_per_word >= MOST_BYTES
            and not (tokenizer.truncation or tokenizer.padding)
            and isinstance(tokenizer.pre_tokenizer, BertPreTokenizer)
            and isinstance(normalizer, BertNormalizer)
            and normalizer.handle_chinese_chars
            and all(
                re.fullmatch(r"\[\w+\]|<[\w/]+>", str(token), re.ASCII) and not token.single_word for token in added
            )
            and tokenizer.encode("a").special_tokens_mask == [1, 0, 1]
        )
        return cls(tokenizer) if suits else None

    def _place_pieces(self, ids: np.ndarray, spelt: bytes, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Split words by the longest match, a piece of each at a time. Returns [words]: whether that failed."""
        has_failed = sizes > MOST_BYTES
        words = np.flatnonzero(~has_failed)
        places, left = starts[words], sizes[words]
        vocabulary = self._openings
        rounds = []
        while len(words):
            pieces, lengths = vocabulary.longest_prefixes(ByteStrings.within(spelt, places, left), left)
            rounds.append((words, places, pieces))
            has_failed[words[pieces < 0]] = True
            goes_on = (pieces >= 0) & (lengths < left)
            words, places, left = words[goes_on], (places + lengths)[goes_on], (left - lengths)[goes_on]
            vocabulary = self._endings
        for words, places, pieces in rounds:
            ids[places] = np.where(has_failed[words], -1, pieces)
        return has_failed

    def _place_tokenised(self, ids: np.ndarray, data: bytes, starts: np.ndarray, sizes: np.ndarray) -> bool:
        """Ask the tokenizer. It fails where a word is normalised into more tokens than it has bytes."""
        words = [
            data[start:end].decode() for start, end in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        ]
        encoding = self.tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False)
        owners = np.array(encoding.word_ids, int)
        offsets = np.arange(len(owners)) - np.searchsorted(owners, owners)
        if (offsets >= sizes[owners]).any():
            return False
        ids[starts[owners] + offsets] = encoding.ids
        return True

    def __call__(self, texts: list[str]) -> TokenIds | None:
        """Tokenise, with the special tokens. Return None where too many words are unusual."""
        encoded = list(map(str.encode, texts))
        # The space on each side of a text is the place of a special token.
        data = b" " + b"  ".join(encoded) + b" " * (1 + MOST_BYTES)
        bounds = np.append(0, (np.fromiter(map(len, encoded), int, len(encoded)) + 2).cumsum())
        ids = np.full(len(data), -1, np.int32)  # each token's, at its first byte
        ids[bounds[:-1]] = self.first
        ids[bounds[1:] - 1] = self.last

        starts, sizes = _words(data)
        most_unusual = _MOST_UNUSUAL * len(starts)
        spelt = data.translate(b"\xff" + self._spelling[1:])  # a zero would pass for the end of a word
        ids[starts] = whole = np.where(sizes > MOST_BYTES, -1, self._whole(ByteStrings.within(spelt, starts, sizes)))
        starts, sizes = starts[whole < 0], sizes[whole < 0]
        is_unusual = self._place_pieces(ids, spelt, starts, sizes)
        starts, sizes = starts[is_unusual], sizes[is_unusual]
        if len(starts) > most_unusual or not self._place_tokenised(ids, data, starts, sizes):
            return None
        places = np.flatnonzero(ids >= 0)
        return TokenIds(ids[places].astype(np.int64), np.diff(np.searchsorted(places, bounds)))
