"""Zero-shot classification: label names sort the unlabelled texts, and a linear probe learns that sorting.

The sorting is soft k-means that starts from the names' embeddings (after Chang et al. 2008).
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.quiet import quiet_libraries
from ..base.texts import Text
from ..io.hub.downloads import encoder_source, needs_download
from ..io.reading import read_dataset
from ..io.rows import LabelledRows
from ..io.unlabelled import Unlabelled
from .candidates import language_of, sentence_encoder
from .fit import fit_model
from .fitted import Fitted
from .frozen_features import FrozenEncoder
from .preconditions import check_settings
from .probe_data import MAX_PROBE_ROWS
from .run_context import RunContext
from .settings import FitSettings

_FEWEST_TEXTS_A_LABEL = 5
_CENTROID_STEPS = 6  # of soft k-means
_CENTROID_SHARPNESS = 30.0  # the inverse temperature on cosine similarity
_NAME_WEIGHT = 0.3  # of a label's name in its centroid


def assign_labels(seeds: Tensor, seed_labels: Tensor, texts: Tensor) -> Tensor:
    """Label the texts by soft k-means that starts from the label names.

    Args:
        seeds: [seeds, hidden], the embeddings of the names and of any labelled rows.
        seed_labels: [seeds, labels], one-hot.
        texts: [texts, hidden].

    Returns:
        [texts], label indexes.
    """
    names = F.normalize(seed_labels.T @ F.normalize(seeds))
    texts = F.normalize(texts)
    if len(texts) < _FEWEST_TEXTS_A_LABEL * len(names):
        return (texts @ names.T).argmax(1)
    # Names are all unlike sentences in the same way, so each kind has its own mean taken off.
    centroids = names = F.normalize(names - names.mean(0))
    texts = F.normalize(texts - texts.mean(0))
    for _ in range(_CENTROID_STEPS):
        probabilities = (_CENTROID_SHARPNESS * texts @ centroids.T).softmax(1)
        means = F.normalize(probabilities.T @ texts)
        centroids = F.normalize(_NAME_WEIGHT * names + (1 - _NAME_WEIGHT) * means)
    return probabilities.argmax(1)


def encoder_in_reach(texts: list[Text], effort: str) -> str:
    """Return the language's sentence encoder, or the small one where only that can be fetched."""
    language = language_of(texts)
    wanted = sentence_encoder(language, effort)
    small = sentence_encoder(language, "quick")
    try:
        encoder_source(wanted)
    except BertBlendError as error:
        if needs_download(small):
            raise
        announce(f"Skipping {error}")
        return small
    return wanted


def fit_from_names(seeds: LabelledRows, unlabelled: Unlabelled, settings: FitSettings, context: RunContext) -> Fitted:
    """Fit a model to texts that the names have sorted. `seeds` has a row for each name, and any labelled rows."""
    texts = unlabelled.texts[: max(MAX_PROBE_ROWS - len(seeds), 0)]
    names = seeds.label_names
    on_main = context.processes.on_main
    encoder = str(settings.encoder or on_main(lambda: encoder_in_reach([*seeds.texts(), *texts], settings.effort)))

    def pseudo_labels() -> list[int]:
        frozen = FrozenEncoder.load(encoder, seeds, settings)
        vectors = frozen.layers(texts + seeds.texts(), "Sorting by the names")[:, -1, 1].float()
        seed_labels = F.one_hot(torch.from_numpy(seeds.targets(names)), len(names)).float()
        return assign_labels(vectors[len(texts) :], seed_labels, vectors[: len(texts)]).tolist()

    with quiet_libraries():
        assigned = zip(texts, on_main(pseudo_labels), strict=True)
    records = [*seeds, *({"text": text, "label": names[label]} for text, label in assigned)]
    rows = read_dataset(records, text="text", label="label", task=seeds.task)
    rows = replace(rows, columns=seeds.columns, label_names=names, are_names=True)
    epochs = settings.epochs if settings.head != "blend" else settings.epochs or 0
    frozen = replace(settings, encoder=encoder, teacher="none", epochs=epochs)
    check_settings(frozen, rows.select([]))
    fitted = fit_model(rows, Unlabelled([], 0, 0), rows.select([]), frozen, context)
    counts = {"given": unlabelled.given, "excluded": unlabelled.excluded, "unlike": 0, "used": len(texts)}
    # A candidate's score would be only its agreement with the pseudo-labels.
    fitted.facts |= {"from_names": True, "unlabelled": counts, "candidates": []}
    return fitted
