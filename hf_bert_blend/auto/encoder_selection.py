"""Encoder selection by successive halving, on the cross-validated loss of a linear probe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..base import devices
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.recipe import current_recipe
from ..base.records import CandidateResult
from ..base.texts import Text
from ..io.hub.downloads import HubUnreachable, encoder_source, needs_download
from ..io.rows import LabelledRows
from ..training.linear_probe import Probe, fit_probe
from ..training.objectives import Objective
from ..training.targets import Targets
from .candidates import Candidate
from .cues import CueCandidates, read_candidates
from .frozen_features import FrozenEncoder
from .initial_model import InitialModel, initial_model
from .machine_labels import MachineProbe, with_machine_labels
from .name_prior import names_as_texts, with_names
from .probe_data import ProbeData
from .settings import FitSettings

# Memory, in multiples of the weights: loading holds two copies, and training adds gradients, Adam and activations.
MEMORY_TO_LOAD = 2.5
MEMORY_TO_TRAIN = 4.5
_UNUSABLE = (BertBlendError, MemoryError, torch.OutOfMemoryError)


@dataclass(eq=False)
class ProbedEncoder:
    source: str  # a name or a path. `result` is shared with the model, and must hold no path
    result: CandidateResult
    probe: Probe
    layers: Tensor  # [rows, layers, 2, hidden], for the rows of the probe's data that it has read
    unlabelled: Tensor | None = None  # likewise for a teacher's first unlabelled texts, which cross-validation reuses
    names: Tensor | None = None  # likewise for the labels' names, where the probe uses them
    machine: MachineProbe | None = None  # where the probe learns from machine labels too
    is_favourite: bool = False

    def has_memory_to_train(self) -> bool:
        return self.result["megabytes"] * MEMORY_TO_TRAIN <= devices.free_megabytes()


def selection_loss(encoder: ProbedEncoder) -> float:
    """The probe's held-out loss, less the favourite's prior log-odds. It is a sum, so more rows outweigh the prior."""
    return encoder.probe.held_out.loss - current_recipe().favourite_log_odds * encoder.is_favourite


def probe_of(
    layers: Tensor, names: Tensor | None, machine: MachineProbe | None, targets: Targets, objective: Objective
) -> Probe:
    """`layers` and `names` are in half precision."""
    names = None if names is None else names.float()
    is_few = len(targets) < current_recipe().names_as_rows_to_rows_per_label * targets.values.shape[1]
    device = devices.current_device()
    probe = fit_probe(layers.float(), targets, objective, device=device, names=names if is_few else None)
    if names is not None:
        probe = with_names(probe, layers[:, -1, 1].float(), names[:, -1, 1], targets, objective)
    return with_machine_labels(probe, layers, machine, targets, objective) if machine else probe


def shareable(name: str) -> str:
    """An encoder's name for results that may be uploaded."""
    return "a local folder" if Path(name).is_absolute() else name


class EncoderSelection:
    """It holds one encoder in memory at a time. `results` has a record of each that was tried."""

    def __init__(self, data: ProbeData, settings: FitSettings) -> None:
        self.data = data
        self.settings = settings
        self.results: list[CandidateResult] = []
        self.on_all_rows: list[ProbedEncoder] = []  # those whose features are at hand for every row
        self._hub_answers = True
        self._favourites: list[str] = []

    def _load(self, name: str) -> InitialModel:
        initial = initial_model(name, self.data.rows, self.settings)
        initial.model.to(devices.current_device())
        return initial

    def layers(self, encoder: ProbedEncoder, texts: Sequence[Text]) -> Tensor:
        """[texts, layers, 2, hidden]."""
        return FrozenEncoder(self._load(encoder.source)).layers(texts, f"Reading with {encoder.result['name']}")

    def cue_candidates(self, encoder: ProbedEncoder) -> CueCandidates | None:
        return read_candidates(self._load(encoder.source), self.data.texts)

    def _record(self, probe: Probe, result: CandidateResult) -> None:
        held_out = probe.held_out
        if len(held_out.rows):
            result["loss"] = held_out.loss / len(held_out.rows)
            result["score"] = self.data.score(held_out.rows, held_out.logits)

    def _probe(self, frozen: FrozenEncoder, source: str, result: CandidateResult, rows: int) -> ProbedEncoder:
        data = self.data
        layers = frozen.layers(data.texts[:rows], f"Reading with {result['name']}")
        if not layers.isfinite().all():
            raise BertBlendError(f"{source} gives NaN before any training. Its weights are damaged: fetch it again.")
        words = names_as_texts(data)
        names = frozen.layers(words, "Reading the labels' names") if words else None
        probe = probe_of(layers, names, None, data.targets[:rows], data.objective)
        self._record(probe, result)
        result["rows"] = len(layers)
        probed = ProbedEncoder(source, result, probe, layers, names=names, is_favourite=source in self._favourites)
        if len(layers) == len(data.texts):
            self.on_all_rows.append(probed)
        return probed

    def _probe_on_all_rows(self, source: str, result: CandidateResult) -> ProbedEncoder:
        return self._probe(FrozenEncoder(self._load(source)), source, result, len(self.data.texts))

    def _check_hub(self, name: str) -> None:
        """A Hub that is out of reach is waited for once, and not for each candidate."""
        if not self._hub_answers:
            raise BertBlendError("it is not in the cache either.")
        try:
            encoder_source(name)
        except HubUnreachable:
            self._hub_answers = False
            raise

    def _try_candidate(self, candidate: Candidate, rows: int) -> ProbedEncoder:
        name = candidate.name
        needed = candidate.megabytes * MEMORY_TO_LOAD
        if needed > (free := devices.free_megabytes()):
            raise BertBlendError(f"it needs {needed:,.0f} MB, and {free:,.0f} MB is free.")
        if needs_download(name):
            self._check_hub(name)
            cost = f" ({candidate.megabytes:,} MB). --effort quick needs only the small encoder"
            announce(f"Downloading {name}{cost if candidate.megabytes else ''}.")
        initial = self._load(name)
        frozen = FrozenEncoder(initial)
        megabytes = math.ceil(sum(weight.nbytes for weight in initial.model.parameters()) / 1e6)
        result = CandidateResult(name=shareable(name), outcome="dropped", megabytes=megabytes)
        probed = self._probe(frozen, name, result, rows)
        result["texts_per_second"] = round(frozen.texts_per_second(self.data.texts), 1)
        return probed

    def _first_round(self, candidates: Sequence[Candidate], required: Sequence[str], rows: int) -> list[ProbedEncoder]:
        probed = []
        causes = []
        for candidate in candidates:
            try:
                probed.append(self._try_candidate(candidate, rows))
                self.results.append(probed[-1].result)
            except _UNUSABLE as error:
                if candidate.name in required:
                    raise
                cause = str(error) or "it does not fit in memory."
                causes.append(cause if cause.startswith(candidate.name) else f"{candidate.name}: {cause}")
                why = f"it{cause.removeprefix(candidate.name)}" if cause.startswith(candidate.name) else cause
                announce(f"Skipping {candidate.name}: {why}")
                self.results.append(
                    CandidateResult(name=shareable(candidate.name), outcome="skipped", megabytes=candidate.megabytes)
                )
        if not probed:
            raise BertBlendError(f"No encoder could be used. {causes[0]}")
        return sorted(probed, key=selection_loss)

    def finalists(self, candidates: Sequence[Candidate], required: Sequence[str]) -> list[ProbedEncoder]:
        """The best first. All are probed on a few rows, and only the leaders and the `required` names on the rest."""
        recipe = current_recipe()
        self._favourites = [candidate.name for candidate in candidates if candidate.is_favourite]
        places = recipe.finalists * (2 if self.settings.effort == "best" else 1)
        rows = len(self.data.texts)
        first_rows = max(recipe.first_round_rows, recipe.first_round_rows_per_label * len(self.data.rows.label_names))
        has_two_rounds = len(candidates) > max(len(required), places) and rows >= 1.5 * first_rows
        probed = self._first_round(candidates, required, first_rows if has_two_rounds else rows)

        ours = [candidate.name for candidate in candidates if candidate.megabytes]
        leaders = [found.source for found in probed if found.source in ours][:places]
        kept = [found for found in probed if found.source in (*leaders, *required)]
        for found in kept:
            found.result["outcome"] = "finalist"
        if has_two_rounds:
            kept = [self._probe_on_all_rows(found.source, found.result) for found in kept]
        return sorted(kept, key=selection_loss)

    def add_machine_labels(self, encoder: ProbedEncoder, rows: LabelledRows) -> None:
        """Fit the encoder's probe again, on the machine-labelled `rows` as well."""
        data = self.data
        machine = ProbeData(rows, self.settings.seed)
        layers = self.layers(encoder, machine.texts)
        values = (machine.targets.values * machine.scale + machine.mean - data.mean) / data.scale
        alone = fit_probe(layers.float(), Targets.of(values), data.objective, device=devices.current_device())
        encoder.machine = MachineProbe(alone, layers)
        encoder.probe = probe_of(encoder.layers, encoder.names, encoder.machine, data.targets, data.objective)
        self._record(encoder.probe, encoder.result)
