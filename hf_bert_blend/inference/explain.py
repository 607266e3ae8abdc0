"""Reasons: how much an answer falls when a word is deleted. It needs only logits, so it serves exports too."""

from collections.abc import Callable, Sequence

import numpy as np

from ..data.rows import Text
from ..data.variations import WORD
from ..records import WordWeight

# Each deletion costs a forward pass, so a long text is judged in runs of words.
_MAX_SPANS = 96


def _spans(text: str, max_words: int) -> list[tuple[int, int]]:
    words = [match.span() for match in WORD.finditer(text)]
    halves = [words] if len(words) <= max_words else [words[: max_words // 2], words[-max_words // 2 :]]
    step = max(-(-min(len(words), max_words) // _MAX_SPANS), 1)
    return [(half[i][0], half[i : i + step][-1][1]) for half in halves for i in range(0, len(half), step)]


def _evidence(logits: np.ndarray, label: int, competing: bool) -> np.ndarray:
    """Log-odds, which unlike a probability do not flatten out on a confident answer."""
    rivals = np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1) if competing else 0
    return logits[:, label] - rivals


def word_weights(
    text: Text, label: int, competing: bool, logits_of: Callable[[Sequence[Text]], np.ndarray], max_words: int
) -> list[WordWeight]:
    """Each word with its place and weight, the strongest for the answer first. `part` is 1 in a pair's second text."""
    parts = [text] if isinstance(text, str) else list(text)
    places = [(part, start, end) for part, whole in enumerate(parts) for start, end in _spans(whole, max_words)]

    def without(part: int, start: int, end: int) -> Text:
        rest = [whole[:start] + whole[end:] if index == part else whole for index, whole in enumerate(parts)]
        return rest[0] if len(rest) == 1 else (rest[0], rest[1])

    evidence = _evidence(logits_of([text, *(without(*place) for place in places)]), label, competing)
    words: list[WordWeight] = [
        {"word": parts[part][start:end], "weight": float(evidence[0] - left), "part": part, "start": start, "end": end}
        for (part, start, end), left in zip(places, evidence[1:], strict=True)
    ]
    return sorted(words, key=lambda word: -word["weight"])


def layer_contributions(shares: np.ndarray, labels: np.ndarray, competing: bool) -> np.ndarray:
    """From [rows, layers, labels]: each layer's signed part in each row's answer. Their sizes add up to 1."""
    if competing:
        shares = shares - shares.mean(2, keepdims=True)
    own = shares[np.arange(len(labels)), :, labels]
    return own / np.maximum(np.abs(own).sum(1, keepdims=True), 1e-12)
