"""A first model from label names: they sort the unlabelled texts, and a frozen head learns that sorting."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.reading import read_dataset
from ..data.rows import LabelledRows
from ..data.unlabelled import Unlabelled
from ..devices import current_device
from ..encoders.candidates import language_of, sentence_encoder
from ..encoders.frozen import Frozen
from ..encoders.ranking import MAX_ROWS
from ..encoders.starting import starting_model
from ..errors import BertBlendError
from ..quiet import quiet_libraries
from ..settings.learning import FitSettings
from ..storage.downloads import encoder_source, needs_download
from ..training.teacher import spread
from .fit import fit
from .fitted import Fitted
from .watching import Watch

_ROUNDS, _SHARPNESS, _NAME_SHARE, _FEWEST_A_LABEL = 6, 30.0, 0.3, 5


def _half_balanced(logits: Tensor) -> Tensor:
    """A vague name draws in texts of every kind, so the labels' shares are moved halfway towards equal."""
    offset = torch.zeros(logits.shape[1])
    for _ in range(10):
        offset -= ((logits + offset).softmax(1).mean(0) * logits.shape[1]).clamp(min=1e-6).log()
    return logits + offset / 2


def _sorted_by(seeds: Tensor, flags: Tensor, texts: Tensor) -> Tensor:
    """Each text's label. Every label's centre moves from its name towards the texts that are nearest to it."""
    names, texts = F.normalize(flags.T @ F.normalize(seeds)), F.normalize(texts)
    if len(texts) < _FEWEST_A_LABEL * len(names):
        return (texts @ names.T).argmax(1)
    # Names are all unlike sentences in the same way, so each kind has its own mean taken off.
    centres = names = F.normalize(names - names.mean(0))
    texts = F.normalize(texts - texts.mean(0))
    for _ in range(_ROUNDS):
        shares = _half_balanced(_SHARPNESS * texts @ centres.T).softmax(1)
        centres = F.normalize(_NAME_SHARE * names + (1 - _NAME_SHARE) * F.normalize(shares.T @ texts))
    return spread(texts, shares, 0).argmax(1)


def _encoder_in_reach(language: str, effort: str, watch: Watch) -> str:
    wanted, small = sentence_encoder(language, effort), sentence_encoder(language, "quick")
    try:
        encoder_source(wanted)
    except BertBlendError as error:
        if needs_download(small):
            raise
        watch.say(f"Skipping {error}")
        return small
    return wanted


def fit_from_names(seeds: LabelledRows, unlabelled: Unlabelled, settings: FitSettings, watch: Watch) -> Fitted:
    """`seeds` is a row for each name, and any few rows that have a label."""
    texts, names, processes = unlabelled.texts[: max(MAX_ROWS - len(seeds), 0)], seeds.label_names, watch.processes
    language = language_of([*seeds.texts(), *texts])
    encoder = str(settings.encoder or processes.on_main(lambda: _encoder_in_reach(language, settings.effort, watch)))

    def labels() -> list[int]:
        start = starting_model(encoder, seeds, settings)
        start.model.to(current_device())
        vectors = Frozen(start).layers(texts + seeds.texts(), "Sorting by the names", processes)[:, -1, 1].float()
        flags = F.one_hot(torch.from_numpy(seeds.targets(names)), len(names)).float()
        return _sorted_by(vectors[len(texts) :], flags, vectors[: len(texts)]).tolist()

    with quiet_libraries():
        guessed = zip(texts, processes.on_main(labels), strict=True)
    rows = [*seeds, *({"text": text, "label": names[label]} for text, label in guessed)]
    sorted_rows = replace(read_dataset(rows, text="text", label="label", task=seeds.task), columns=seeds.columns)
    frozen = replace(
        settings,
        encoder=encoder,
        teacher="none",
        epochs=settings.epochs if settings.head != "blend" else settings.epochs or 0,
    )
    fitted = fit(replace(sorted_rows, label_names=names, are_names=True), frozen, watch=watch)
    counts = {"given": unlabelled.given, "excluded": unlabelled.excluded, "unlike": 0, "used": len(texts)}
    # A candidate's score would be only its agreement with the guesses.
    fitted.facts |= {"from_names": True, "unlabelled": counts, "candidates": []}
    return fitted
