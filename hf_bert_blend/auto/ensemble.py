"""The ensemble on one frozen encoder's features. A new member is added in `_other_members`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..base.devices import current_device
from ..base.records import CandidateResult
from ..training.linear_probe import Basis, Probe, chunked, fit_members, fit_probe
from ..training.stacking import Member
from ..training.targets import Targets
from .label_names import names_member
from .machine_labels import machine_members
from .probe_data import ProbeData

_NAMES_AS_ROWS_BELOW = 20  # rows a label, under which each name is also a training row. At 50 that gains nothing
_FAVOURITE_LOG_ODDS = 4.0  # the held-out loss, summed over rows, by which a rival must beat the favourite
_REMEMBERED_WEIGHTS = 30_000_000  # of an encoder's probes


@dataclass(eq=False)
class EncoderFeatures:
    """What one frozen encoder makes of the texts. Each tensor is [texts, layers, 2, hidden], in half precision."""

    source: str  # a name or a path. `result` is shared with the model, and must hold no path
    result: CandidateResult
    layers: Tensor  # of the rows of the `ProbeData` that it has read
    names: Tensor | None = None  # of the labels' names, where they are words
    unlabelled: Tensor | None = None  # of the first unlabelled texts, which every fold of cross-validation reads
    machine: Probe | None = None  # fitted to the machine's labels alone
    is_favourite: bool = False
    # By the rows that they learnt. Selection, the model, its folds and its fine-tuned copies ask for the same ones.
    probes: dict[tuple[bytes, bool], Probe] = field(default_factory=dict)

    def selection_loss(self, probe: Probe) -> float:
        """Take the favourite's prior log-odds off its probe's loss. That is a sum, so more rows outweigh the prior."""
        return probe.loss - _FAVOURITE_LOG_ODDS * self.is_favourite

    def examples(self, rows: int) -> Tensor | None:
        """Return the labels' names, if so many rows are few enough to gain by them as more rows."""
        return self.names if self.names is not None and rows < _NAMES_AS_ROWS_BELOW * len(self.names) else None


class Block(NamedTuple):
    """Rows that are too many to hold the layers of, by their principal components."""

    basis: Basis
    indexes: np.ndarray  # [rows], among the `ProbeData`'s `rows`
    components: Tensor  # [rows, components], in half precision
    embeddings: Tensor  # [rows, hidden], in half precision

    def where(self, kept: np.ndarray) -> "Block":
        return Block(self.basis, self.indexes[kept], self.components[kept], self.embeddings[kept])

    def logits(self, probe: Probe) -> Tensor:
        return chunked(self.basis.projected(probe).__call__, self.components)


def _other_members(
    encoder: EncoderFeatures,
    data: ProbeData,
    targets: Targets,
    embeddings: Tensor,
    logits_of: Callable[[Probe], Tensor],
) -> dict[str, Member]:
    """Return the members that read the labels' names and a machine's labels."""
    members: dict[str, Member] = {}
    if encoder.names is not None:
        members["names"] = names_member(embeddings, encoder.names, data.objective)
    if encoder.machine and data.recipe.machine_labels:
        members |= machine_members(encoder.machine, logits_of(encoder.machine), targets, data.objective)
    return members


def fit_ensemble(encoder: EncoderFeatures, data: ProbeData, rows: Tensor | slice) -> Probe:
    """Stack the task's linear models with the other members, on some rows of the sample."""
    key = torch.arange(len(encoder.layers))[rows].numpy().tobytes(), encoder.machine is None
    if key in encoder.probes:
        return encoder.probes[key]
    layers, targets = encoder.layers[rows], data.targets[: len(encoder.layers)][rows]
    members = _other_members(encoder, data, targets, layers[:, -1, 1], lambda probe: chunked(probe, layers))
    examples = encoder.examples(len(targets))
    probe = fit_probe(
        layers.float(), targets, data.objective, members, examples=examples, recipe=data.recipe, device=current_device()
    )
    if (len(encoder.probes) + 1) * probe.linear.weight.numel() <= _REMEMBERED_WEIGHTS:
        encoder.probes[key] = probe
    return probe


def fit_block(encoder: EncoderFeatures, data: ProbeData, block: Block) -> tuple[Probe, Targets]:
    """Fit the same ensemble to a block, and return it with what it learnt."""
    targets = data.targets_of(block.indexes)
    members = _other_members(encoder, data, targets, block.embeddings, block.logits)
    return fit_members(block.basis, block.components, targets, data.objective, members, data.recipe), targets
