"""Token ids by looking up whole words, which is several times as fast as tokenising them."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import WordPiece
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

_MOST_WORDS = 100_000
_LONGEST_WORD = 40
_HAN = "\u4e00-\u9fff"
_WORD_OR_HAN = re.compile(f"[{_HAN}]|[^ {_HAN}]+")
_HAS_HAN = re.compile(f"[{_HAN}]")
_PUNCTUATION = ".,?!'"  # the commonest. Set apart, it leaves most words as the vocabulary has them
_END = "\0"  # a word that stands between two texts


class TokenIds(NamedTuple):
    """Several texts' ids, one after another."""

    flat: np.ndarray
    lengths: np.ndarray  # [texts]

    @classmethod
    def of(cls, rows: list[list[int]]) -> "TokenIds":
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), np.fromiter(map(len, rows), int, len(rows)))


def _packed(ids: Iterable[int]) -> bytes:
    """Bytes are joined far faster than lists are."""
    return b"".join([token.to_bytes(4, "little", signed=True) for token in ids])


class WordPieces:
    """It keeps the ids of the words that it has met, and gives exactly what the tokenizer does."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.first, self.last = tokenizer.encode("").ids
        self._known: dict[str, bytes] = {}

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "WordPieces | None":
        """Only for BERT's kind, where no token reaches across a space, a mark or a Chinese character."""
        normalizer = tokenizer.normalizer
        added = map(str, tokenizer.get_added_tokens_decoder().values())
        suits = (
            isinstance(tokenizer.model, WordPiece)
            and tokenizer.model.max_input_chars_per_word >= _LONGEST_WORD
            and isinstance(tokenizer.pre_tokenizer, BertPreTokenizer)
            and isinstance(normalizer, BertNormalizer)
            and normalizer.handle_chinese_chars
            and all(re.fullmatch(r"\[\w+\]|<[\w/]+>", token, re.ASCII) for token in added)
            and tokenizer.encode("a").special_tokens_mask == [1, 0, 1]
        )
        return cls(tokenizer) if suits else None

    def _new_ids(self, words: set[str]) -> dict[str, bytes]:
        token_of = self.tokenizer.token_to_id
        spelt = str.lower if self.tokenizer.normalizer.lowercase else str
        found = {"": b"", _END: _packed([self.last, -1])}
        for word in words:
            is_plain = len(word) <= _LONGEST_WORD and word.isascii() and word.isalnum()
            if is_plain and (token := token_of(spelt(word))) is not None:
                found[word] = token.to_bytes(4, "little")
        rest = list(words.difference(found))
        encodings = self.tokenizer.encode_batch_fast(rest, add_special_tokens=False)
        return found | {word: _packed(encoding.ids) for word, encoding in zip(rest, encodings, strict=True)}

    def __call__(self, texts: list[str]) -> TokenIds | None:
        """With the special tokens. None where a text holds the character that would mark its end."""
        joined = f" {_END} ".join([*texts, ""])
        if joined.count(_END) != len(texts):
            return None
        for mark in _PUNCTUATION:
            joined = joined.replace(mark, f" {mark} ")
        words = _WORD_OR_HAN.findall(joined) if not joined.isascii() and _HAS_HAN.search(joined) else joined.split(" ")
        known = self._known = self._known if len(self._known) < _MOST_WORDS else {}  # other threads keep the old one
        new = self._new_ids(set(words).difference(known))
        if max(map(len, new)) <= _LONGEST_WORD:
            known |= new
        else:
            known |= {word: ids for word, ids in new.items() if len(word) <= _LONGEST_WORD}
            known = known | new
        flat = np.frombuffer(_packed([-1]) + b"".join(map(known.__getitem__, words)), "<i4").astype(np.int64)
        starts = np.flatnonzero(flat < 0)
        flat[starts] = self.first
        return TokenIds(flat[:-1], np.diff(starts))
