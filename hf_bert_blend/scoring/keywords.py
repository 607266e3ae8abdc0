"""The yardstick that a language model has to beat: TF-IDF and a linear model."""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from ..tasks import Task

# Chinese and Japanese put no spaces between words, so there a character is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")
_MAX_WEIGHTS = 10_000_000
Text = str | tuple[str, str]


def _pieces(word: str) -> list[str]:
    """Runs of four letters, by which "refunds" counts towards "refunded"."""
    marked = f"<{word}>"
    return [f"#{marked[start : start + 4]}" for start in range(len(marked) - 3)]


def terms_of(text: Text) -> list[str]:
    parts = [_TOKEN.findall(part[:20_000].lower()) for part in ([text] if isinstance(text, str) else text)]
    terms = [term for words in parts for term in words + [f"{a} {b}" for a, b in zip(words, words[1:], strict=False)]]
    terms += [piece for words in parts for word in words for piece in _pieces(word)]
    if len(parts) == 2:
        first, second = set(parts[0]), set(parts[1])
        terms += ["<in both>"] * len(first & second) + ["<in one>"] * len(first ^ second)
    return terms


def keyword_predictions(
    task: Task, texts: Sequence[Text], targets: np.ndarray, new_texts: Sequence[Text]
) -> np.ndarray:
    from sklearn.feature_extraction.text import TfidfVectorizer

    labels = max(int(np.count_nonzero(task.counts(targets, targets)[1])), 1)
    vectorizer = TfidfVectorizer(analyzer=terms_of, sublinear_tf=True, max_features=_MAX_WEIGHTS // labels)
    with warnings.catch_warnings():
        # scikit-learn remarks on rare labels and slow convergence, neither of which the user can act on here.
        warnings.simplefilter("ignore")
        model = task.keyword_model().fit(vectorizer.fit_transform(texts), targets)
        return model.predict(vectorizer.transform(new_texts)).astype(targets.dtype)
