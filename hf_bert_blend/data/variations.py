"""New texts made from the user's own, for a model to label."""

import random
import re
from collections.abc import Sequence

from .rows import Text

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:['’-][^\W{_UNSPACED}]+)*|[^\w\s]+")
_SWAPPED, _DROPPED = 0.15, 0.15


def _middle(text: str) -> int:
    starts = [word.start() for word in WORD.finditer(text)] or [0]
    return starts[len(starts) // 2]


def spliced(first: Text, second: Text) -> Text:
    if isinstance(first, str) and isinstance(second, str):
        return first[: _middle(first)] + second[_middle(second) :]
    return first[0], second[1]


def variations(texts: Sequence[Text], count: int, generator: random.Random) -> list[Text]:
    """In turn, the halves of two texts, and one text with some words dropped or swapped."""
    words = [word for text in texts for word in WORD.findall(text if isinstance(text, str) else " ".join(text))]

    def changed(word: re.Match[str]) -> str:
        draw = generator.random()
        return generator.choice(words) if draw < _SWAPPED else "" if draw < _SWAPPED + _DROPPED else word[0]

    def blurred(text: Text) -> Text:
        return WORD.sub(changed, text) if isinstance(text, str) else (WORD.sub(changed, text[0]), text[1])

    return [
        blurred(generator.choice(texts)) if turn % 2 else spliced(*generator.choices(texts, k=2))
        for turn in range(count)
    ]
