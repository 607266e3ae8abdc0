"""The baselines that a model has to beat: the commonest answer, and TF-IDF with a linear model."""

import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..base.folds import cross_fit
from ..base.records import Json
from ..base.tasks import Task, task_of
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..io.splits import folds_of
from ..stats.intervals import metric_intervals

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# Chinese and Japanese put no spaces between words, so there a character is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")
_MAX_WEIGHTS = 10_000_000
_FOLDS = 5
_TOLERANCE = 0.1  # LIBLINEAR's own default, which stops sooner than scikit-learn's 1e-4


def _pieces(word: str) -> list[str]:
    """Cut a word into runs of four letters, by which "refunds" counts towards "refunded"."""
    marked = f"<{word}>"
    return [f"#{marked[start : start + 4]}" for start in range(len(marked) - 3)]


def _terms_of(text: Text) -> list[str]:
    """List a text's words, word pairs and word pieces. A pair of texts also gets terms for how much they overlap."""
    parts = [_TOKEN.findall(part[:20_000].lower()) for part in ([text] if isinstance(text, str) else text)]
    terms = [term for words in parts for term in words + [f"{a} {b}" for a, b in zip(words, words[1:], strict=False)]]
    terms += [piece for words in parts for word in words for piece in _pieces(word)]
    if len(parts) == 2:
        first = set(parts[0])
        second = set(parts[1])
        terms += ["<in both>"] * len(first & second) + ["<in one>"] * len(first ^ second)
    return terms


def term_counts(texts: Sequence[Text]) -> "csr_matrix":
    """Count the terms of each text, as [texts, terms]."""
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer=_terms_of).fit_transform(texts)


def keyword_predictions(task: Task, counts: "csr_matrix", targets: np.ndarray, new_counts: "csr_matrix") -> np.ndarray:
    """Fit a TF-IDF model to rows of `term_counts`, and return its predictions for others, shaped as `targets` are."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.linear_model import Ridge
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    labels = max(int(np.count_nonzero(task.counts(targets, targets)[1])), 1)
    if task.exclusive and labels == 1:  # a fold of groups can hold all the other labels
        return np.full(new_counts.shape[0], targets[0])
    totals = np.asarray(counts.sum(0))[0]
    terms = np.sort(np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), _MAX_WEIGHTS // labels)])
    weighting = TfidfTransformer(sublinear_tf=True)
    model = LinearSVC(random_state=0, tol=_TOLERANCE) if task.has_classes else Ridge()
    if task.takes_several:
        model = OneVsRestClassifier(model.set_params(class_weight="balanced", C=0.3))
    with warnings.catch_warnings():
        # scikit-learn remarks on rare labels and slow convergence, neither of which the user can act on here.
        warnings.simplefilter("ignore")
        model.fit(weighting.fit_transform(counts[:, terms]), targets)
        return model.predict(weighting.transform(new_counts[:, terms])).astype(targets.dtype)


def baseline_scores(
    rows: LabelledRows, names: list[str], trained: LabelledRows | None, out_of_fold: bool
) -> dict[str, Json]:
    """Score each baseline on `rows`.

    Args:
        trained: The rows that the baselines learn from. Without them there is no TF-IDF model.
        out_of_fold: Whether `rows` are among those, and so are left out in turn as they were for the model.
    """
    task = task_of(rows.task)
    targets = rows.targets(names)
    known = targets if trained is None else trained.targets(names)
    predictions = {"commonest": np.array([task.commonest(known)] * len(targets))}
    if trained is not None:
        texts = [*trained.texts(), *rows.texts()]
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        counts = term_counts(list(places))[[places[text] for text in texts]]

        def fit_and_predict(is_held: np.ndarray) -> np.ndarray:
            rest = np.flatnonzero(~(out_of_fold & np.isin(trained.fold_groups(), rows.fold_groups()[is_held])))
            return keyword_predictions(task, counts[rest], known[rest], counts[len(trained) :][is_held])

        # Each fold leaves out about a fifth of the training rows, as the model's did.
        folds = folds_of(rows, max(round(_FOLDS * min(len(rows) / len(trained), 1) * out_of_fold), 1), 0)
        predictions["keywords"] = cross_fit(fit_and_predict, folds).astype(targets.dtype)
    return {
        name: {
            "metrics": task.metrics(predicted, targets),
            "intervals": metric_intervals(task, predicted, targets, rows.groups),
        }
        for name, predicted in predictions.items()
    }
