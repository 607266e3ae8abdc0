"""Models, and their outputs on rows that they never saw, from which the benchmarks of `summarise` draw their weeks."""

import random
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from accuracy import CHINESE, ENGLISH, MULTILINGUAL, Rows, read, texts
from honesty import MAX_LENGTH, predictor_of, without_extras

from hf_bert_blend import FitSettings, TextClassifier, fit, read_dataset

WEEK = 2000
USUALLY_SHIPPED = "intfloat/e5-base-v2"  # by the default, where there are few labels


class Outputs(NamedTuple):
    """A label is an index into the model's own, or beyond them for one that was held out."""

    labels: np.ndarray
    logits: np.ndarray
    embeddings: np.ndarray
    held_out_labels: np.ndarray  # these two are out of fold
    held_out_logits: np.ndarray
    trained_labels: np.ndarray
    trained_embeddings: np.ndarray


def distinct(*files: Path) -> Rows:
    return [row for row in read_dataset([*map(str, files)]).without_repeats() if row["label"] != "oos"]


def outputs(path: Path, rows: Rows, pool: Rows, is_scored: bool, **settings: Any) -> Outputs:
    """Train on `rows`, and read the `pool`. The outputs are kept at `path`."""
    if not path.exists():
        settings |= {"max_length": MAX_LENGTH}
        held_out = np.zeros(0), np.zeros(0)
        if is_scored:
            with nullcontext() if settings["epochs"] else without_extras():
                classifier = TextClassifier(**settings).fit(read_dataset(rows))
            predictor = predictor_of(classifier)
            found = classifier._trained.assessment.out_of_fold
            held_out = found.targets, found.logits / predictor.config["temperature"]
        else:
            predictor = fit(read_dataset(rows), FitSettings(**settings)).predictor()
        names = list(dict.fromkeys([*predictor.labels, *sorted({row["label"] for row in pool})]))
        read = Outputs(
            np.array([names.index(row["label"]) for row in pool]),
            *predictor.outputs(texts(pool), ["logits", "embeddings"]),
            *held_out,
            np.array([names.index(row["label"]) for row in rows]),
            predictor.outputs(texts(rows), ["embeddings"])[0],
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **read._asdict())
    return Outputs(**np.load(path))


def for_shares(data: Path, work: Path, name: str, draw: int, rows: int, epochs: int, is_final: bool) -> Outputs:
    """Models learn from the first 2,000 training rows. Development weeks have the next 2,000, and the others none."""
    train = read(data / name / "train.csv")
    pool = (read(data / name / "test.csv") + train[4000:])[:WEEK] if is_final else train[2000:4000]
    drawn = random.Random(draw + 100 * is_final).sample(train[:2000], rows)
    encoder = CHINESE if name == "thucnews" else USUALLY_SHIPPED if is_final and not epochs else ENGLISH
    path = work / f"shares-{name}-{draw}-{rows}-{epochs}-{is_final}.npz"
    return outputs(path, drawn, pool, True, encoder=encoder, epochs=epochs)


def for_topics(data: Path, work: Path, name: str, epochs: int, is_final: bool) -> tuple[Outputs, list[str], list[str]]:
    """A model of 1,000 rows, with their texts and the pool's.

    Of an intent set it lacks a fifth of the labels, and in development another fifth.
    """
    rows = distinct(data / name / "train.csv", data / name / "test.csv")
    names = sorted({row["label"] for row in rows})
    random.Random(0).shuffle(names)
    lacking = set(names[is_final::5]) if len(names) > 20 else set()
    rows = rows[: 20_000 if lacking else 5000]
    random.Random(is_final).shuffle(rows)
    trained = [row for row in rows if row["label"] not in lacking][:1000]
    taken = set(texts(trained))
    pool = [row for row in rows if row["text"] not in taken]
    encoder = MULTILINGUAL if name == "thucnews" else ENGLISH
    path = work / f"topics-{name}-{epochs}-{is_final}.npz"
    return outputs(path, trained, pool, not epochs, encoder=encoder, epochs=epochs), texts(trained), texts(pool)
