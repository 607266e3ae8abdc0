"""Token ids by looking up whole words, which is several times as fast as tokenising them again."""

import re
from array import array
from itertools import chain

from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

_MOST_WORDS = 100_000
_LONGEST_WORD = 40
_HAN = "\u4e00-\u9fff"
_WORD_OR_HAN = re.compile(f"[{_HAN}]|[^ {_HAN}]+")
_HAS_HAN = re.compile(f"[{_HAN}]")


def packed(ids: list[int]) -> bytes:
    """As int64. Bytes are joined far faster than lists are."""
    return array("q", ids).tobytes()


class WordPieces:
    """It keeps the ids of the words that it has met, and gives exactly what the tokenizer does."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._known: dict[str, bytes] = {}
        self.first, self.last = (packed([token]) for token in tokenizer.encode("").ids)

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "WordPieces | None":
        """Only for BERT's kind, where no token reaches across a space or a Chinese character."""
        normalizer = tokenizer.normalizer
        suits = (
            isinstance(tokenizer.pre_tokenizer, BertPreTokenizer)
            and isinstance(normalizer, BertNormalizer)
            and normalizer.handle_chinese_chars
            and not re.search(f"[ {_HAN}]", "".join(map(str, tokenizer.get_added_tokens_decoder().values())))
            and tokenizer.encode("a").special_tokens_mask == [1, 0, 1]
        )
        return cls(tokenizer) if suits else None

    def _ids(self, words: set[str]) -> dict[str, bytes]:
        known = self._known  # another thread may replace it, but never takes from it
        new = list(words.difference(known))
        found = {word: known[word] for word in words.difference(new)}
        encodings = self.tokenizer.encode_batch_fast(new, add_special_tokens=False)
        found.update(zip(new, (packed(encoding.ids) for encoding in encodings), strict=True))
        if len(known) > _MOST_WORDS:
            known = self._known = {}
        known.update((word, found[word]) for word in new if len(word) <= _LONGEST_WORD)
        return found

    def rows(self, texts: list[str]) -> list[bytes]:
        """Each text's packed ids, with the special tokens."""
        words = [
            text.split(" ") if text.isascii() or not _HAS_HAN.search(text) else _WORD_OR_HAN.findall(text)
            for text in texts
        ]
        ids_of = self._ids(set(chain.from_iterable(words))).__getitem__
        return [b"".join((self.first, *map(ids_of, own), self.last)) for own in words]
