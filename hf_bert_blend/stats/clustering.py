"""Groups of similar texts, and the words that set each apart."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

_KEYWORDS = 6
_READ_CHARACTERS = 1000
_HAN = "\u3400-\u9fff"
# Chinese has no spaces, and most of its words are two characters long.
_GRAMMAR = re.compile("[的了不太么个是很也就都还没吧啊呢吗我你他在和]")  # pairs with these mostly span two words
_TERM = re.compile(rf"(?=([{_HAN}]{{2}}))|([^\W\d_{_HAN}]{{3,}})")


def cluster(vectors: np.ndarray, count: int) -> list[np.ndarray]:
    """Run k-means on [rows, width], and return the indexes of each group, the largest first."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than groups
        labels = KMeans(min(count, len(vectors)), n_init=2, random_state=0).fit_predict(vectors)
    return sorted((np.flatnonzero(labels == group) for group in np.unique(labels)), key=len, reverse=True)


def typical(vectors: np.ndarray, count: int) -> list[int]:
    """Pick rows at even steps from the centre to most of the way out. The nearest alone would hide a mixed group."""
    order = np.argsort(-(vectors @ vectors.mean(0)), kind="stable")
    return list(dict.fromkeys(order[np.linspace(0, 0.8 * len(order), count).astype(int)].tolist()))


def _terms(text: str) -> set[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    plain = _GRAMMAR.sub(" ", text[:_READ_CHARACTERS].lower())
    return {pair or word for pair, word in _TERM.findall(plain)} - ENGLISH_STOP_WORDS


def keywords(groups: Sequence[Sequence[str]]) -> list[list[str]]:
    """List, for each group of texts, the terms that are common in it and rare in the others."""
    counts = [Counter(term for text in texts for term in _terms(text)) for texts in groups]
    everywhere = Counter(term for own in counts for term in own.elements())
    total = sum(map(len, groups))

    def best(own: Counter[str], size: int) -> list[str]:
        weights = {term: count * np.log(count / size * total / everywhere[term] + 1e-3) for term, count in own.items()}
        return sorted((term for term in own if weights[term] > 0), key=lambda t: (-weights[t], t))[:_KEYWORDS]

    return [best(own, len(texts)) for own, texts in zip(counts, groups, strict=True)]
