"""Nested cross-validation of a frozen model: all that reads a label is fitted again in each fold.

That is the weights of the layers, of the names and of machine labels, the choice of linear model, of encoder
and of cues, and pseudo-labelling.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..base.devices import current_device
from ..base.folds import deal_folds
from ..base.progress import tracking
from ..training.linear_probe import Probe, chunked
from ..training.targets import Targets
from .cues import fit_cues
from .encoder_selection import ProbedEncoder, probe_of, selection_loss
from .frozen_features import FrozenEncoder
from .initial_model import initial_model
from .planning import Plan
from .pseudo_labelling import teach
from .settings import FitSettings

_CHUNK_ROWS = 2000


class FrozenLogits(NamedTuple):
    """Each is [training rows, outputs], as a saved model would give them."""

    untaught: np.ndarray
    taught: np.ndarray | None  # after pseudo-labelling, where the plan has that


class _FoldModel(NamedTuple):
    encoder: ProbedEncoder  # the plan's own, with every row's features
    probes: list[Probe]  # untaught, and then taught
    learnt: Targets
    cue_logits: Tensor  # [the probe's rows, outputs], to add to theirs


def _fit_fold(plan: Plan, rivals: list[ProbedEncoder], teachers: list[ProbedEncoder], training: Tensor) -> _FoldModel:
    """What `make_plan` does with the labels, on the rows of the probe's data that `training` flags."""
    data = plan.data
    targets = data.targets[training]
    own = {}
    for encoder in dict.fromkeys([*rivals, *teachers]):
        layers = encoder.layers[training]
        probe = probe_of(layers, encoder.names, encoder.machine, targets, data.objective)
        own[encoder] = replace(encoder, probe=probe, layers=layers)
    best = min(rivals, key=lambda encoder: selection_loss(own[encoder]))
    probes = [own[best].probe]

    def layers_of(encoder: ProbedEncoder) -> Tensor:
        assert encoder.unlabelled is not None
        return torch.cat([encoder.layers, encoder.unlabelled])

    if teachers:
        ranked = sorted((own[teacher] for teacher in teachers), key=selection_loss)
        can_teach = len(probes[0].held_out.rows)
        probes.append(teach(own[best], ranked, layers_of, targets, data)[0] if can_teach else probes[0])
    candidates = plan.cue_candidates
    if candidates and (cues := fit_cues(candidates.of_rows(training), probes[0], targets, data.objective)):
        return _FoldModel(best, [cues.beside(probe) for probe in probes], targets, cues(candidates.likeness))
    return _FoldModel(best, probes, targets, torch.zeros_like(data.targets.values))


def cross_validate_plan(plan: Plan, folds: np.ndarray, settings: FitSettings) -> FrozenLogits:
    """`folds` has each training row's. Rows beyond the probe's sample are answered by their fold's model too."""
    data = plan.data
    others = np.setdiff1d(np.arange(len(folds)), data.places)
    rivals = [plan.shipped] if len(others) else plan.rivals  # each rival would have to read the other rows
    logits = np.empty((2 if plan.teachers else 1, len(folds), data.targets.values.shape[1]), np.float32)

    def answer(model: _FoldModel, places: np.ndarray, layers: Tensor, cue_logits: Tensor | float = 0) -> None:
        for found, probe in zip(logits, model.probes, strict=True):
            whole = chunked(probe, layers) + cue_logits
            found[places] = data.to_model_logits(whole, model.learnt, bool(settings.class_weights))

    models = {}
    with tracking("Cross-validating", len(np.unique(folds)), "folds") as advance:
        for fold in np.unique(folds):
            held = torch.from_numpy(folds[data.places] == fold)
            model = models[fold] = _fit_fold(plan, rivals, plan.teachers, ~held)
            answer(model, data.places[held.numpy()], model.encoder.layers[held], model.cue_logits[held])
            advance(1)
    if len(others):
        initial = initial_model(plan.encoder, data.rows, settings)
        initial.model.to(current_device())
        frozen = FrozenEncoder(initial)
        for chunk in np.array_split(others, len(others) // _CHUNK_ROWS + 1):
            layers = frozen.layers(data.rows.select(chunk).texts(), "Checking the labels")
            for fold, model in models.items():
                answer(model, chunk[folds[chunk] == fold], layers[folds[chunk] == fold])
    return FrozenLogits(logits[0], logits[1] if plan.teachers else None)


def on_fewer_rows(plan: Plan, parts: int, settings: FitSettings) -> np.ndarray:
    """[the probe's rows, outputs]: each part's logits from a probe on one other part, for the learning curve."""
    data = plan.data
    part_of = torch.from_numpy(deal_folds(data.objective.strata(data.targets.values), parts, data.targets.groups))
    parts = int(part_of.max()) + 1  # there may be fewer groups than that
    logits = np.empty(data.targets.values.shape, np.float32)
    for part in range(parts):
        held = part_of == part
        probes, learnt, cue_logits = _fit_fold(plan, [plan.shipped], [], part_of == (part + 1) % parts)[1:]
        found = chunked(probes[0], plan.shipped.layers[held]) + cue_logits[held]
        logits[held.numpy()] = data.to_model_logits(found, learnt, bool(settings.class_weights))
    return logits
