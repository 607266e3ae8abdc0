"""Ranking encoders by the cross-validated loss of a `blend` head on their frozen features."""

import math
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..data.rows import LabelledRows, Text
from ..devices import current_device
from ..errors import BertBlendError
from ..records import CandidateResult
from ..settings.learning import FitSettings
from ..storage.downloads import HubUnreachable, encoder_source, needs_download
from ..tasks import task_of
from ..training.objectives import OBJECTIVES
from ..training.probe import Probe, fit_probe
from ..training.processes import Processes
from . import room
from .adapted import adapted_name, origin_of, save_adapted
from .adapting import adapt
from .candidates import Candidate
from .frozen import Frozen
from .starting import Start, starting_model

# Over this many rows, a base encoder's features no longer fit the warm start's memory.
MAX_ROWS = 2700
_HEAT_ROWS, _HEAT_ROWS_A_LABEL = 300, 4
_FINALISTS = {"quick": 2, "normal": 2, "best": 4}
_UNUSABLE = (BertBlendError, MemoryError, torch.OutOfMemoryError)


class Examples:
    """A bounded sample of the labelled rows, in random order, with every label among its first rows."""

    def __init__(self, rows: LabelledRows, seed: int, most: int = MAX_ROWS) -> None:
        self.task, self.rows = task_of(rows.task), rows
        self.objective = OBJECTIVES[self.task.problem_type]
        order, seen = np.random.default_rng(seed).permutation(len(rows)), Counter[str]()

        def turn(index: int) -> int:
            """1 for a label's first row, 2 for its second, and so on up to a bound."""
            names = self.task.names_in(rows.labels[index])
            seen.update(names)
            return min([_HEAT_ROWS_A_LABEL + 1, *(seen[name] for name in names)])

        self.places = order[np.argsort([turn(index) for index in order], kind="stable")][:most]
        sample = rows.select(self.places)
        self.texts, self.labels = sample.texts(), sample.targets(rows.label_names)
        values = self.objective.as_floats(torch.from_numpy(self.labels), len(rows.label_names))
        self.mean, self.scale = self.objective.units(values.double().mean(0), values.double().square().mean(0))
        self.targets = (values - self.mean) / self.scale

    def score(self, places: Tensor, logits: Tensor) -> float:
        """The task's headline metric, for logits of some of these rows."""
        truth = self.labels[places.numpy()]
        thresholds = self.task.thresholds(self.task.answers(logits.numpy()).scores, truth)
        return self.task.metrics(self.task.answers(logits.numpy(), thresholds).predicted, truth)[self.task.headline]


@dataclass
class Entrant:
    source: str  # it may be a path, which `result` must not hold
    result: CandidateResult
    probe: Probe
    layers: Tensor  # of the examples


class Contest:
    """One encoder is in memory at a time."""

    def __init__(self, examples: Examples, settings: FitSettings, processes: Processes) -> None:
        self.examples, self.settings, self.processes = examples, settings, processes
        self.results: list[CandidateResult] = []
        self._hub_answers = True

    def _load(self, name: str) -> Start:
        start = starting_model(name, self.examples.rows, self.settings)
        start.model.to(current_device())
        return start

    def layers(self, entrant: Entrant, texts: Sequence[Text]) -> Tensor:
        return Frozen(self._load(entrant.source)).layers(
            texts, f"Reading with {entrant.result['name']}", self.processes
        )

    def _try(self, frozen: Frozen, source: str, result: CandidateResult, count: int) -> Entrant:
        examples = self.examples
        layers = frozen.layers(examples.texts[:count], f"Reading with {result['name']}", self.processes)
        if not layers.isfinite().all():
            raise BertBlendError(f"{source} gives NaN before any training. Its weights are damaged: fetch it again.")
        probe = fit_probe(layers.float(), examples.targets[:count], examples.objective, device=frozen.device)
        trial = probe.held_out
        if len(trial.rows):
            result |= {"loss": trial.loss / len(trial.rows), "score": examples.score(trial.rows, trial.logits)}
        result["rows"] = len(layers)
        return Entrant(source, result, probe, layers)

    def _check_hub(self, name: str) -> None:
        """A Hub that is out of reach is waited for once, and not for each candidate."""
        if not self._hub_answers:
            raise BertBlendError("it is not in the cache either.")
        try:
            encoder_source(name)
        except HubUnreachable:
            self._hub_answers = False
            raise

    def _enter(self, candidate: Candidate, count: int) -> Entrant:
        name, free = candidate.name, room.free_megabytes()
        if candidate.megabytes * room.TO_LOAD > free:
            raise BertBlendError(f"it needs {candidate.megabytes * room.TO_LOAD:,.0f} MB, and {free:,.0f} MB is free.")
        if needs_download(name):
            self._check_hub(name)
            size = f" ({candidate.megabytes:,} MB)" if candidate.megabytes else ""
            less = " --effort quick needs only the small encoder." * bool(candidate.megabytes)
            self.processes.say(f"Downloading {name}{size}.{less}")
        start = self._load(name)
        frozen, weights = Frozen(start), sum(weight.nbytes for weight in start.model.parameters())
        result = CandidateResult(name=shareable(name), outcome="dropped", megabytes=math.ceil(weights / 1e6))
        entrant = self._try(frozen, name, result, count)
        result["texts_per_second"] = round(frozen.texts_per_second(self.examples.texts), 1)
        return entrant

    def finalists(self, candidates: Sequence[Candidate], required: Sequence[str]) -> list[Entrant]:
        """The best first. All meet on a few rows, and only the leaders and the `required` go on to read the rest."""
        rows = len(self.examples.texts)
        heat = max(_HEAT_ROWS, _HEAT_ROWS_A_LABEL * len(self.examples.rows.label_names))
        has_losers = len(candidates) > max(len(required), _FINALISTS[self.settings.effort])
        heat, entrants, causes = heat if has_losers and rows >= 1.5 * heat else rows, [], []
        for candidate in candidates:
            try:
                entrants.append(self._enter(candidate, heat))
                self.results.append(entrants[-1].result)
            except _UNUSABLE as error:
                if candidate.name in required:
                    raise
                cause = str(error) or "it does not fit in memory."
                causes.append(cause if cause.startswith(candidate.name) else f"{candidate.name}: {cause}")
                self.processes.say(f"Skipping {causes[-1]}")
                self.results.append(
                    CandidateResult(name=shareable(candidate.name), outcome="skipped", megabytes=candidate.megabytes)
                )
        if not entrants:
            raise BertBlendError(f"No encoder could be used. {causes[0]}")
        entrants.sort(key=_loss)
        known = [candidate.name for candidate in candidates if candidate.megabytes]
        leaders = [found.source for found in entrants if found.source in known][: _FINALISTS[self.settings.effort]]
        kept = [found for found in entrants if found.source in (*leaders, *required)]
        for entrant in kept:
            entrant.result["outcome"] = "finalist"
        if heat < rows:
            kept = [self._try(Frozen(self._load(found.source)), found.source, found.result, rows) for found in kept]
        return sorted(kept, key=_loss)

    def with_adapted(
        self, finalists: list[Entrant], entrant: Entrant, texts: Sequence[Text], place: Path | None
    ) -> list[Entrant]:
        """`entrant` competes again, adapted to `texts`. A resumed run finds its weights in `place`."""
        folder = (place or Path(tempfile.mkdtemp())).resolve()
        if not place:
            weakref.finalize(self.examples, shutil.rmtree, folder, ignore_errors=True)  # a plan holds its examples
        result = entrant.result | {"name": adapted_name(entrant.result["name"]), "adapted_on": len(texts)}
        try:
            if not origin_of(folder):
                start = self._load(entrant.source)
                adapt(start, entrant.source, texts, self.settings.effort, self.settings.seed, self.processes)
                save_adapted(start.model.model.encoder, entrant.source, folder)
                del start
            adapted = self._try(Frozen(self._load(str(folder))), str(folder), result, len(self.examples.texts))
        except _UNUSABLE as error:
            cause = "its weights are unusable" if isinstance(error, BertBlendError) else "it does not fit in memory"
            self.processes.say(f"Skipping {result['name']}: {cause}.")
            return finalists
        self.results.append(result)
        return sorted([*finalists, adapted], key=_loss)


def _loss(entrant: Entrant) -> float:
    return entrant.probe.held_out.loss


def shareable(name: str) -> str:
    if origin := origin_of(name):
        return adapted_name(shareable(origin))
    return "a local folder" if Path(name).is_absolute() else name
