"""Text augmentation: new texts made from the user's own, for a teacher to label.

They are spliced and noised, after Wei and Zou 2019.
"""

import random
import re
from collections.abc import Sequence

from ..base.texts import WORD, Text

SWAPPED_SHARE = 0.15  # of the words or tokens of an augmented text
_DROPPED_SHARE = 0.15


def _middle(text: str) -> int:
    starts = [word.start() for word in WORD.finditer(text)] or [0]
    return starts[len(starts) // 2]


def spliced(first: Text, second: Text) -> Text:
    """Join the first half of one text to the second half of another. For pairs, take a text from each."""
    if isinstance(first, str) and isinstance(second, str):
        return first[: _middle(first)] + second[_middle(second) :]
    return first[0], second[1]


def augment(texts: Sequence[Text], count: int, generator: random.Random) -> list[Text]:
    """Make `count` new texts: in turn, the halves of two, and one with some words dropped or swapped."""
    words = [word for text in texts for word in WORD.findall(text if isinstance(text, str) else " ".join(text))]

    def changed(word: re.Match[str]) -> str:
        draw = generator.random()
        if draw < SWAPPED_SHARE:
            return generator.choice(words)
        return "" if draw < SWAPPED_SHARE + _DROPPED_SHARE else word[0]

    def noised(text: Text) -> Text:
        return WORD.sub(changed, text) if isinstance(text, str) else (WORD.sub(changed, text[0]), text[1])

    return [
        noised(generator.choice(texts)) if turn % 2 else spliced(*generator.choices(texts, k=2))
        for turn in range(count)
    ]
