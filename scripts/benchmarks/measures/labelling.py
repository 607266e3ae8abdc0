"""What a few hundred answers are worth, when a tool picks the rows and the true labels answer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .quality import Figures, score
from .rows import Draw, Trial, labels, published_draw, texts

ANSWERS = (50, 100, 300)
# The encoders of the labelling page, which its peer gets too.
ENCODERS = {"English": "sentence-transformers/all-mpnet-base-v2", "Chinese": "google-bert/bert-base-chinese"}


def labelling(trial: Trial, label: Callable[[Trial, Draw], Figures]) -> Figures:
    """The cell's size is the rows that there are to pick from."""
    return label(trial, published_draw(trial))


def labeller(trial: Trial, draw: Draw) -> Figures:
    from hf_bert_blend import Labeller

    pool, is_random = draw.labelled, "random" in trial.conditions
    figures, asked = {}, set()
    with Labeller.open(trial.scratch / "project", texts(pool), **trial.parameters) as project:
        for count in ANSWERS:
            while len(asked) < count:
                (question,) = project.next(random=is_random)
                project.answer(question["row"], pool[question["row"] - 1].label)
                asked.add(question["row"] - 1)
            figures[f"after {count}"] = score("single_label", labels(draw.scored), project.predict(texts(draw.scored)))
        # The page's interval speaks of the file's own rows, which are not always like the test rows.
        rest = [row for at, row in enumerate(pool) if at not in asked][:1000]
        true = np.mean(np.array(project.predict(texts(rest))) == labels(rest))
        low, high = project.status()["interval"]
    return figures | {"holds": 100 * (low <= true <= high)}


def small_text(trial: Trial, draw: Draw) -> Figures:
    """Logistic regression on sentence vectors, in batches of 10. Each figure is the best of four strategies."""
    import small_text as peer
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    encoder = SentenceTransformer(ENCODERS[trial.data_set.language])
    pool, scored = (encoder.encode(texts(rows), normalize_embeddings=True) for rows in (draw.labelled, draw.scored))
    truth = np.array(labels(draw.labelled))
    data = peer.SklearnDataset(pool, np.zeros(len(pool), int), target_labels=np.array([0]))
    strategies: list[tuple[Any, dict[str, Any]]] = [(peer.BreakingTies(), {}), (peer.PredictionEntropy(), {})]
    strategies += [(kind(), {"embeddings": pool}) for kind in (peer.GreedyCoreset, peer.EmbeddingKMeans)]
    best = dict.fromkeys(ANSWERS, 0.0)
    for strategy, options in strategies:
        np.random.seed(trial.seed)
        asked = np.arange(10)
        while len(asked) <= ANSWERS[-1]:
            model = LogisticRegression(C=100, class_weight="balanced").fit(pool[asked], truth[asked])
            if len(asked) in best:
                found = score("single_label", labels(draw.scored), model.predict(scored))
                best[len(asked)] = max(best[len(asked)], found)
            classifier = peer.SklearnClassifier(model, len(model.classes_))
            rest = np.setdiff1d(np.arange(len(pool)), asked)
            asked = np.append(asked, strategy.query(classifier, data, rest, asked, data.y[asked], n=10, **options))
    return {f"after {count}": found for count, found in best.items()}
