"""Reasons: how much an answer falls when a word is deleted. It needs only logits, so it serves exports too.

This is leave-one-out erasure (Li et al. 2016).
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..base.records import WordWeight
from ..base.tasks import Answers
from ..base.texts import WORD, Text

# Each deletion costs a forward pass, so a long text is judged in runs of words.
_MAX_SPANS = 96


def _spans(text: str, max_words: int) -> list[tuple[int, int]]:
    words = [match.span() for match in WORD.finditer(text)]
    halves = [words] if len(words) <= max_words else [words[: max_words // 2], words[-max_words // 2 :]]
    step = max(-(-min(len(words), max_words) // _MAX_SPANS), 1)
    return [(half[i][0], half[i : i + step][-1][1]) for half in halves for i in range(0, len(half), step)]


def labels_given(answers: Answers) -> np.ndarray:
    """Return what to explain: each row's label or, for multi-label, its flags.

    Each label has a threshold of its own there, so the highest score may be that of a label which was not given.
    """
    return answers.predicted if answers.predicted.ndim == 2 else answers.scores.argmax(1)


def _evidence(logits: np.ndarray, given: int | np.ndarray, competing: bool) -> np.ndarray:
    """Return [texts, labels given] of log-odds, which unlike a probability do not flatten out on a sure answer."""
    if np.ndim(given):
        return logits[:, given] if np.any(given) else -np.logaddexp.reduce(logits, axis=1, keepdims=True)
    rivals = np.logaddexp.reduce(np.delete(logits, given, axis=1), axis=1) if competing else 0
    return (logits[:, given] - rivals)[:, None]


def word_weights(
    text: Text,
    given: int | np.ndarray,
    competing: bool,
    logits_of: Callable[[Sequence[Text]], np.ndarray],
    max_words: int,
) -> list[WordWeight]:
    """Weigh each word, and list the strongest for the answer first. `part` is 1 in a pair's second text.

    `given` is a row of `labels_given`. With several labels, a word has its weight for the one that it helps most, as
    a sum would cancel a word that tells them apart. With none, it has its weight against there being any.
    """
    parts = [text] if isinstance(text, str) else list(text)
    places = [(part, start, end) for part, whole in enumerate(parts) for start, end in _spans(whole, max_words)]

    def without(part: int, start: int, end: int) -> Text:
        rest = [whole[:start] + whole[end:] if index == part else whole for index, whole in enumerate(parts)]
        return rest[0] if len(rest) == 1 else (rest[0], rest[1])

    evidence = _evidence(logits_of([text, *(without(*place) for place in places)]), given, competing)
    weights = (evidence[0] - evidence[1:]).max(1)
    words: list[WordWeight] = [
        {"word": parts[part][start:end], "weight": float(weight), "part": part, "start": start, "end": end}
        for (part, start, end), weight in zip(places, weights, strict=True)
    ]
    return sorted(words, key=lambda word: -word["weight"])


def layer_contributions(shares: np.ndarray, labels: np.ndarray, competing: bool) -> np.ndarray:
    """Turn [rows, layers, labels] into each layer's signed part in each row's answer. Their sizes add up to 1."""
    if competing:
        shares = shares - shares.mean(2, keepdims=True)
    if labels.ndim == 1:
        own = shares[np.arange(len(labels)), :, labels]
    else:  # flags: the labels given count together, and no label is the opposite of them all
        own = np.einsum("rdl,rl->rd", shares, np.where(labels.any(1, keepdims=True), labels, -1))
    return own / np.maximum(np.abs(own).sum(1, keepdims=True), 1e-12)
