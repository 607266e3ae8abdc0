"""`summarise`'s new topics over simulated weeks: quiet ones, and those with a held-out label or a label that grows.

    python scripts/benchmarks/topics.py DATA_FOLDER WORK_FOLDER [--sets banking77] [--epochs 4] [--development]

A week is compared with an earlier one, and with the model's 1,000 training rows. A held-out label is 3% of it, and is
*found* if a group is 80% pure. A label that grows gets up to 120 more rows, and must raise no alarm.
With a frozen model, *up* is how often its rise is reported.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from shares import TASK
from weeks import WEEK, Outputs, for_topics

from hf_bert_blend.evaluation.changes import Contrasts, difference_weights, directions
from hf_bert_blend.evaluation.new_topics import Sample, find_topics, topic_of
from hf_bert_blend.evaluation.prevalence import Quantifier, as_columns

TOPIC_ROWS = 60
GROWTH_ROWS = 120


def drawn(model: Outputs, kind: str, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of an earlier week, this week's usual rows, and its others. No row is drawn twice."""
    count = model.logits.shape[1]
    known = generator.permutation(np.flatnonzero(model.labels < count))
    earlier, rest = known[:WEEK], known[WEEK:]
    others = rest[:0]
    if kind == "new":
        label = generator.choice(count + np.flatnonzero(np.bincount(model.labels)[count:] >= TOPIC_ROWS))
        others = generator.permutation(np.flatnonzero(model.labels == label))[:TOPIC_ROWS]
    elif kind == "grown":
        label = generator.choice(np.flatnonzero(np.bincount(model.labels[rest]) >= TOPIC_ROWS))
        others = rest[model.labels[rest] == label][:GROWTH_ROWS]
    return earlier, rest[~np.isin(rest, others)][: WEEK - len(others)], others


def moves(model: Outputs, scores: np.ndarray, rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """[labels]: the direction of each change that would be reported."""
    truth = as_columns(TASK, model.held_out_labels, scores.shape[1])
    quantifier = Quantifier.fit(TASK, scores[rows], TASK.answers(model.held_out_logits).scores, truth)
    values = quantifier.values(scores[np.concatenate([rows, earlier])])
    is_now = np.arange(len(values)) < len(rows)
    return directions(Contrasts(values, quantifier, True).test(difference_weights(is_now, ~is_now)))


def measure(model: Outputs, trained: list[str], texts: list[str], kind: str, weeks: int, is_tuned: bool) -> Counter:
    answers = TASK.answers(model.logits)
    certainty = 1 - TASK.uncertainty(answers)

    def sample(rows: np.ndarray) -> Sample:
        return Sample([texts[row] for row in rows], model.embeddings[rows], answers.predicted[rows])

    generator = np.random.default_rng(0)
    counts: Counter = Counter()
    for _ in range(weeks):
        earlier, usual, others = drawn(model, kind, generator)
        rows = np.concatenate([others, usual])
        if kind != "new" and not is_tuned:
            moved = moves(model, answers.scores, rows, earlier)
            counts["up" if len(others) else "a change"] += (
                moved[model.labels[others[0]]] > 0 if len(others) else moved.any()
            )
        references = {"since": sample(earlier), "kept": Sample(trained, model.trained_embeddings, model.trained_labels)}
        for name, reference in references.items():
            topics = find_topics(sample(rows), reference, certainty[rows], is_tuned and name == "kept")
            found = topic_of(topics, model.embeddings[rows])
            counts[f"{name}: alarm"] += bool(topics)
            if kind == "new":
                groups = (np.flatnonzero(found == topic) for topic in np.unique(found[found >= 0]))
                counts[f"{name}: found"] += any((group < len(others)).mean() >= 0.8 for group in groups)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", default="banking77,clinc150,trec,thucnews")
    parser.add_argument("--epochs", type=int, default=0)
    parser.add_argument("--weeks", type=int, default=200)
    parser.add_argument("--development", action="store_true")
    given = parser.parse_args()
    for name in given.sets.split(","):
        model, trained, texts = for_topics(given.data, given.work, name, given.epochs, not given.development)
        for kind in ("quiet", "grown", "new")[: 3 if model.labels.max() >= model.logits.shape[1] else 1]:
            counts = measure(model, trained, texts, kind, given.weeks, bool(given.epochs))
            figures = ", ".join(f"{outcome} {count / given.weeks:.1%}" for outcome, count in counts.items())
            print(f"{name}, {kind}: {figures}", flush=True)


if __name__ == "__main__":
    main()
