"""The ensemble on one frozen encoder's features. A new member is added in `fit_ensemble`."""

from dataclasses import dataclass

from torch import Tensor

from ..base.devices import current_device
from ..base.records import CandidateResult
from ..training.linear_probe import Probe, fit_probe
from ..training.stacking import Member
from .label_names import names_member
from .machine_labels import machine_members
from .probe_data import ProbeData

_NAMES_AS_ROWS_BELOW = 20  # rows a label, under which each name is also a training row. At 50 that gains nothing
_FAVOURITE_LOG_ODDS = 4.0  # the held-out loss, summed over rows, by which a rival must beat the favourite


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

    def selection_loss(self, probe: Probe) -> float:
        """Take the favourite's prior log-odds off its probe's loss. That is a sum, so more rows outweigh the prior."""
        return probe.loss - _FAVOURITE_LOG_ODDS * self.is_favourite


def fit_ensemble(encoder: EncoderFeatures, data: ProbeData, rows: Tensor | slice) -> Probe:
    """Stack the task's linear models with the members that read the labels' names and a machine's labels."""
    layers, targets = encoder.layers[rows], data.targets[rows]
    members: dict[str, Member] = {}
    if encoder.names is not None:
        members["names"] = names_member(layers, encoder.names, data.objective)
    if encoder.machine and data.recipe.machine_labels:
        members |= machine_members(encoder.machine, layers, targets, data.objective)
    has_few_rows = len(targets) < _NAMES_AS_ROWS_BELOW * targets.values.shape[1]
    examples = encoder.names if has_few_rows else None
    return fit_probe(
        layers.float(), targets, data.objective, members, examples=examples, recipe=data.recipe, device=current_device()
    )
