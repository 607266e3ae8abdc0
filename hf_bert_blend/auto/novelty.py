"""Giving a trained model its centres, and measuring each training row by centres that were made without it."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.tasks import task_of
from ..base.texts import Text
from ..inference.inputs import in_chunks
from ..io.rows import LabelledRows
from ..stats.new_topics import MOST_ROWS as MOST_SEARCHED
from ..stats.out_of_distribution import FEWEST_ROWS, MOST_ROWS, OTHER_TOPIC, Centres, held_out_distances, standardised
from .augmentation import spliced
from .fitted import Fitted
from .frozen_features import FrozenEncoder
from .initial_model import InitialModel
from .processes import Processes

Embed = Callable[[Sequence[Text]], np.ndarray]
_SPLICED_ROWS = 300


def embedder(fitted: Fitted, processes: Processes) -> Embed:
    """Return what gives the model's [texts, hidden]. A frozen encoder has read many of the texts already."""
    features, frozen, *_ = fitted.made_from()
    layers = features.encoder(frozen.source).layers

    def embed_anew(texts: Sequence[Text]) -> np.ndarray:
        with fitted.keeping_lower_states():
            return processes.logits(fitted.predictor(), texts, "embeddings")

    if fitted.is_fine_tuned or fitted.model.config.num_hidden_layers != layers.shape[1]:
        return embed_anew
    known = dict(zip(features.data.texts, layers[:, -1, 1].numpy(), strict=False))
    if block := features.block:
        known.update(zip(features.data.rows.select(block.indexes).texts(), block.embeddings.numpy(), strict=True))

    def read(texts: list[Text]) -> dict[Text, np.ndarray]:
        encoder = FrozenEncoder(InitialModel(fitted.model, fitted.tokenizer, 0, []))
        chunks = [encoder.layers(chunk, "Measuring novelty")[:, -1, 1].clone().numpy() for chunk in in_chunks(texts)]
        return dict(zip(texts, np.concatenate(chunks), strict=True))

    def embed(texts: Sequence[Text]) -> np.ndarray:
        if new := [text for text in texts if text not in known]:
            known.update(processes.on_main(partial(read, new)))
        return np.array([known[text] for text in texts])

    return embed


def _embedded(embed: Embed, rows: LabelledRows, others: LabelledRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings and the topics of `rows`, followed by those of the rows that fit no label."""
    topics = task_of(rows.task).topics(rows.targets(rows.label_names))
    return embed([*rows.texts(), *others.texts()]), np.append(topics, np.full(len(others), OTHER_TOPIC))


def distances_from(embed: Embed, rows: LabelledRows, others: LabelledRows, embeddings: np.ndarray) -> np.ndarray:
    """Measure `embeddings` against the centres of a model's training `rows`, and of its rows that fit no label."""
    share = MOST_ROWS / (len(rows) + len(others))
    samples = (part.sample(round(share * len(part))) for part in (rows, others))
    return Centres.fit(*_embedded(embed, *samples)).distances(embeddings)


class Novelty(NamedTuple):
    """A model's centres, with the novelty that its rows would have had, had they been new."""

    centres: Centres
    by_key: dict[int, float]  # by each row's `text_key`
    embeddings: dict[str, np.ndarray]  # of some rows that fit a label, with their `keys`

    def of(self, rows: LabelledRows) -> np.ndarray:
        return np.array([self.by_key.get(key, np.nan) for key in rows.keys.tolist()])


def fit_novelty(
    fitted: Fitted, embed: Embed, others: LabelledRows, refitted: np.ndarray | None, unseen: list[Text], is_scored: bool
) -> Novelty | None:
    """Fit the centres and their marks, where there are rows enough.

    A fine-tuned model has drawn its training rows closer together than new texts will be. Its marks are therefore set
    on other rows: those that its refits held out, or else `unseen` ones, or else texts that are spliced from two.

    Args:
        others: The training rows that fit no label.
        refitted: [training rows], the distances that refits gave them, with NaN for a row that none held out.
        unseen: Texts that fit a label, and did not train the model.
        is_scored: Whether the rows are scored out of fold, for which each needs a novelty.
    """
    every = fitted.made_from().features.data.rows
    if len(every) < FEWEST_ROWS:
        return None
    rows = every if is_scored and refitted is None else every.sample(MOST_ROWS)
    others = others if is_scored else others.sample(MOST_ROWS)
    embeddings, topics = _embedded(embed, rows, others)
    keys = np.append(rows.keys, others.keys)
    centres = Centres.fit(embeddings, topics)
    distances = held_out_distances(embeddings, topics, np.append(rows.fold_groups(), others.fold_groups()))
    usual = distances[: len(rows)]
    if refitted is not None and np.isfinite(refitted).any():
        usual = refitted[np.isfinite(refitted)]
        keys, distances = np.append(every.keys, others.keys), np.append(refitted, distances[len(rows) :])
    elif fitted.is_fine_tuned:
        if len(unseen) < FEWEST_ROWS:
            texts = rows.sample(_SPLICED_ROWS).texts()
            random.Random(0).shuffle(texts)
            unseen = [spliced(*both) for both in pairwise(texts)]
        usual = centres.distances(embed(unseen))
        distances[: len(rows)] = np.resize(usual, len(rows))  # they stand in for the rows' own
    centres = centres.marked(usual)
    kept = np.random.default_rng(0).permutation(len(rows))[:MOST_SEARCHED]
    sample = {"keys": rows.keys[kept], "embeddings": standardised(embeddings[kept]).astype(np.float16)}
    return Novelty(centres, dict(zip(keys.tolist(), centres.scaled(distances).tolist(), strict=True)), sample)
