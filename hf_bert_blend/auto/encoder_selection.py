"""Encoder selection by successive halving, on the cross-validated loss of each candidate's ensemble."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from ..base import devices
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.records import CandidateResult
from ..io.hub.downloads import HubUnreachable, encoder_source, needs_download
from ..io.storage.folder import CONFIG, holds_model, read_json
from ..training.linear_probe import Probe
from .candidates import Candidate
from .ensemble import EncoderFeatures, fit_ensemble
from .frozen_features import FrozenEncoder
from .label_names import names_as_texts
from .probe_data import FIRST_ROWS_A_LABEL, ProbeData
from .settings import FitSettings

_FIRST_ROUND_ROWS = 300
# With so many labels the first round has few rows of each, and on banking77 a masked-language model was far behind.
_MANY_LABELS = 20
_HOPELESS_ERRORS = 2  # standard errors, by which a candidate's held-out loss trails the leader's
_LOSS_PARTS = 30  # of the rows, whose losses give that error
_MEMORY_TO_LOAD = 2.5  # times the weights, of which loading holds two copies
_UNUSABLE = (BertBlendError, MemoryError, torch.OutOfMemoryError)


def record_score(result: CandidateResult, probe: Probe, data: ProbeData, rows: int) -> None:
    """Put into a candidate's result how its probe did, out of fold, on that many rows."""
    result["rows"] = rows
    if len(probe.held_rows):
        result["loss"] = probe.loss / len(probe.held_rows)
        result["score"] = data.score(probe.held_rows, probe.held_logits)


def _is_hopeless(encoder: EncoderFeatures, leader: EncoderFeatures, data: ProbeData) -> bool:
    """Say whether the rows that both have read put an encoder behind the leader by more than chance could."""
    own, best = (fit_ensemble(one, data, slice(None)) for one in (encoder, leader))
    if len(own.held_rows) < _LOSS_PARTS:
        return False

    def losses(probe: Probe) -> torch.Tensor:
        parts = zip(probe.held_logits.tensor_split(_LOSS_PARTS), probe.held_rows.tensor_split(_LOSS_PARTS), strict=True)
        return torch.stack([data.objective.loss(logits, data.targets[rows]) for logits, rows in parts])

    error = float((losses(own) - losses(best)).std()) * _LOSS_PARTS**0.5
    return encoder.selection_loss(own) - leader.selection_loss(best) > _HOPELESS_ERRORS * error


class FirstRound:
    """Tries every candidate on a few rows, with one encoder in memory at a time.

    Attributes:
        results: A record of each candidate, a skipped one too.
    """

    def __init__(self, data: ProbeData, settings: FitSettings) -> None:
        self.data = data
        self.settings = settings
        self.results: list[CandidateResult] = []
        self._hub_answers = True

    def _fetch(self, candidate: Candidate) -> None:
        """Announce a download. A Hub that is out of reach is waited for once, and not for each candidate."""
        if not self._hub_answers:
            raise BertBlendError("it is not in the cache either.")
        try:
            encoder_source(candidate.name)
        except HubUnreachable:
            self._hub_answers = False
            raise
        cost = f" ({candidate.megabytes:,} MB). `--effort quick` needs only the small encoder"
        announce(f"Downloading {candidate.name}{cost if candidate.megabytes else ''}.")

    def _encode(self, candidate: Candidate, rows: int) -> EncoderFeatures:
        data = self.data
        name = candidate.name
        needed = candidate.megabytes * _MEMORY_TO_LOAD
        if needed > (free := devices.free_megabytes()):
            raise BertBlendError(f"it needs {needed:,.0f} MB, and {free:,.0f} MB is free.")
        if needs_download(name):
            self._fetch(candidate)
        frozen = FrozenEncoder.load(name, data.rows, self.settings)
        result = _result_of(name, math.ceil(frozen.bytes / 1e6))
        layers = frozen.layers(data.texts[:rows], f"Reading with {result['name']}")
        if not layers.isfinite().all():
            raise BertBlendError(f"{name} gives NaN before any training. Its weights are damaged: fetch it again.")
        words = names_as_texts(data.rows) if data.recipe.label_names else []
        names = frozen.layers(words, "Reading the labels' names") if words else None
        result["texts_per_second"] = round(frozen.texts_per_second(data.texts), 1)
        return EncoderFeatures(name, result, layers, names, is_favourite=candidate.is_favourite)

    def ranked(self, candidates: Sequence[Candidate], required: Sequence[str], rows: int) -> list[EncoderFeatures]:
        """Return the usable candidates, the best on so many `rows` first. One that is `required` must be usable."""
        losses = {}
        causes = []
        has_many_labels = self.data.task.exclusive and len(self.data.rows.label_names) >= _MANY_LABELS
        has_sentence_encoder = False
        for candidate in candidates:
            if candidate.is_masked_lm and has_many_labels and has_sentence_encoder and candidate.name not in required:
                announce(f"Skipping {candidate.name}: with so many labels, it trails the sentence encoders.")
                self.results.append(_result_of(candidate.name, candidate.megabytes) | {"outcome": "skipped"})
                continue
            try:
                encoder = self._encode(candidate, rows)
            except _UNUSABLE as error:
                if candidate.name in required:
                    raise
                cause = str(error) or "it does not fit in memory."
                causes.append(cause if cause.startswith(candidate.name) else f"{candidate.name}: {cause}")
                why = f"it{cause.removeprefix(candidate.name)}" if cause.startswith(candidate.name) else cause
                announce(f"Skipping {candidate.name}: {why}")
                self.results.append(_result_of(candidate.name, candidate.megabytes) | {"outcome": "skipped"})
                continue
            self.results.append(encoder.result)
            has_sentence_encoder |= not candidate.is_masked_lm
            losses[encoder] = 0.0
            if len(candidates) > 1:
                probe = fit_ensemble(encoder, self.data, slice(rows))
                record_score(encoder.result, probe, self.data, len(encoder.layers))
                losses[encoder] = encoder.selection_loss(probe)
        if not losses:
            raise BertBlendError(f"No encoder could be used. {causes[0]}")
        return sorted(losses, key=losses.__getitem__)


def _result_of(name: str, megabytes: int) -> CandidateResult:
    """Start a candidate's record. It may be uploaded, so it names no local path."""
    shareable = name
    if (folder := Path(name)).is_absolute():
        base = holds_model(folder) and read_json(folder / CONFIG).get("encoder_name")
        shareable = f"a model on {base}" if base else "a local folder"
    return CandidateResult(name=shareable, outcome="dropped", megabytes=megabytes)


def select_encoders(
    pool: Sequence[Candidate], required: Sequence[str], data: ProbeData, settings: FitSettings, teaches: bool
) -> tuple[list[EncoderFeatures], list[CandidateResult]]:
    """Return the encoders that have read every row, the best first, and a record of each that was tried.

    The leaders of the `pool` and the `required` names are the finalists. With more than a few hundred rows, the others
    are dropped after reading those. So is any that is far behind the leader, unless each finalist `teaches`.
    """
    pool_names = [candidate.name for candidate in pool]
    candidates = [*(Candidate(name) for name in required if name not in pool_names), *pool]
    places = data.recipe.finalists * (2 if settings.effort == "best" else 1)
    rows = len(data.texts)
    first_rows = max(_FIRST_ROUND_ROWS, FIRST_ROWS_A_LABEL * len(data.rows.label_names))
    has_two_rounds = len(candidates) > max(len(required), places) and rows >= 1.5 * first_rows
    first_round = FirstRound(data, settings)
    encoders = first_round.ranked(candidates, required, first_rows if has_two_rounds else rows)
    if not teaches:
        encoders[1:] = [encoder for encoder in encoders[1:] if not _is_hopeless(encoder, encoders[0], data)]
    leaders = [encoder.source for encoder in encoders if encoder.source in pool_names][:places]
    finalists = [encoder for encoder in encoders if encoder.source in (*leaders, *required)]
    for encoder in finalists:
        encoder.result["outcome"] = "finalist"
        if has_two_rounds:
            frozen = FrozenEncoder.load(encoder.source, data.rows, settings)
            rest = frozen.layers(data.texts[len(encoder.layers) :], f"Reading with {encoder.result['name']}")
            encoder.layers = torch.cat([encoder.layers, rest])
            del frozen, rest  # before the next is loaded
    return finalists if has_two_rounds else encoders, first_round.results
