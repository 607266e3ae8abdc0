"""The first step of a fit: frozen encoders read the texts. Every later step, and every fold, shares the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ..base.devices import current_device
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.records import CandidateResult
from ..base.tasks import task_of
from ..base.texts import Text
from ..io.rows import LabelledRows
from ..io.storage.folder import holds_model
from ..training.linear_probe import Probe, fit_probe
from ..training.targets import Targets
from .candidates import LANGUAGE_NAMES, candidates_for, language_of, small_encoder
from .cues import CUE_ROWS, CueCandidates, read_candidates
from .encoder_selection import select_encoders
from .ensemble import Block, EncoderFeatures, fit_ensemble
from .frozen_features import FrozenEncoder
from .initial_model import initial_model, sample_texts
from .probe_data import ProbeData
from .settings import FitSettings

KEPT_TEXTS = 2000  # unlabelled ones whose features stay in memory, to teach each fold of cross-validation


@dataclass
class Features:
    """All that the frozen encoders have read."""

    data: ProbeData
    settings: FitSettings
    language: str
    candidates: list[CandidateResult]  # every encoder that was tried
    rivals: list[EncoderFeatures]  # those that may be shipped
    teachers: list[EncoderFeatures]  # those that label `texts`, if there are any. The rivals are then among them
    texts: list[Text]  # to pseudo-label: any that a machine labelled, and then the unlabelled ones
    machine_rows: int
    cues: CueCandidates | None = None  # where they are tried
    block: Block | None = None  # of the winning encoder, where there are more rows than the sample's

    def encoder(self, source: str) -> EncoderFeatures:
        return next(encoder for encoder in self.rivals if encoder.source == source)

    def only(self, source: str) -> "Features":
        """Return the same with no choice of encoder left."""
        return replace(self, rivals=[self.encoder(source)])

    def read(self, encoder: EncoderFeatures, texts: Sequence[Text]) -> Tensor:
        """Return the [texts, layers, 2, hidden] of other texts."""
        frozen = FrozenEncoder.load(encoder.source, self.data.rows, self.settings)
        return frozen.layers(texts, f"Reading with {encoder.result['name']}")

    def unlabelled_layers(self, encoder: EncoderFeatures, count: int) -> Tensor:
        """Return those of the first `count` of `texts`."""
        assert encoder.unlabelled is not None
        kept = encoder.unlabelled[:count]
        others = self.texts[len(kept) : count]
        return torch.cat([kept, self.read(encoder, others)]) if others else kept

    def machine_probe(self, encoder: EncoderFeatures, rows: LabelledRows) -> Probe:
        """Fit a probe to the machine's labels alone, in the units of the people's."""
        data = self.data
        machine = ProbeData(rows, self.settings.seed)
        targets = Targets.of((machine.targets.values * machine.scale + machine.mean - data.mean) / data.scale)
        layers = self.read(encoder, machine.texts).float()
        return fit_probe(layers, targets, data.objective, recipe=data.recipe, device=current_device())


def _may_have_cues(data: ProbeData, settings: FitSettings) -> bool:
    """Say whether to look for cues, which only a frozen single-label model of few rows can have."""
    rows = data.rows
    may_stay_frozen = settings.stays_frozen or not settings.asks_for_fine_tuning
    is_wanted = data.recipe.cues > 0 and may_stay_frozen and settings.starts_from_the_probe and not settings.max_layers
    return is_wanted and len(rows) in CUE_ROWS and task_of(rows.task).exclusive and isinstance(rows.text(0), str)


def encode(rows: LabelledRows, texts: list[Text], machine: LabelledRows | None, settings: FitSettings) -> Features:
    """Select the encoders, and have them read the labelled rows, the unlabelled `texts` and the machine's rows."""
    # Once they are pseudo-labelled, the machine's texts also reach an encoder that is fine-tuned.
    texts = [*machine.texts(), *texts] if machine else texts
    asked = settings.teachers if texts else []
    language = language_of(sample_texts(rows), may_download=not settings.encoder or "auto" in asked)
    given = None if settings.chooses_encoder else str(settings.encoder or small_encoder(language))
    pool = candidates_for(language, settings.effort) if not given or "auto" in asked else []
    pool = [candidate for candidate in pool if settings.tries(candidate.name)]
    required = list(dict.fromkeys(name for name in (given, *asked) if name and name != "auto"))
    if given and not texts:
        why = "" if settings.encoder else f", as the text is {LANGUAGE_NAMES[language]} (--encoder chooses another)"
        name = "that of the model before" if settings.is_update and holds_model(Path(given)) else given
        announce(f"Encoder: {name}{why}. Head: {settings.head}.")
    elif settings.is_update and holds_model(Path(given or "")):
        announce("The encoder is that of the model before. Others may help it to label the unlabelled rows.")
    else:
        announce(f"The text is {LANGUAGE_NAMES[language]}. Trying encoders on it, frozen.")

    data = ProbeData(rows, settings.seed, recipe=settings.full_recipe)
    encoders, results = select_encoders(pool, required, data, settings, teaches=bool(texts))
    teachers = [encoder for encoder in encoders if encoder.result["outcome"] == "finalist"] if texts else []
    may_ship = [given] if given else [candidate.name for candidate in pool]
    if not (rivals := [encoder for encoder in teachers or encoders if encoder.source in may_ship]):
        raise BertBlendError("None of the candidates could be used. Name the encoder to ship with --encoder.")
    features = Features(data, settings, language, results, rivals, teachers, texts, len(machine or ()))
    for encoder in teachers:
        encoder.unlabelled = features.read(encoder, texts[:KEPT_TEXTS])
        encoder.machine = features.machine_probe(encoder, machine) if machine else None
    if _may_have_cues(data, settings):
        if machine:  # they may change which encoder leads, and the cues must be that one's
            rivals.sort(key=lambda encoder: encoder.selection_loss(fit_ensemble(encoder, data, slice(None))))
        initial = initial_model(rivals[0].source, rows, settings)
        initial.model.to(current_device())
        features.cues = read_candidates(initial, data.texts)
    return features
