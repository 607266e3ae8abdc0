"""A model for each early exit, and its answers for rows that it did not learn from.

The first is the static table. The others are linear heads. The labels alone teach a shallow head little, so it also
learns the full model's answers to other texts.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..auto.probe_data import ProbeData
from ..base.progress import tracking
from ..base.recipe import current_recipe
from ..base.tasks import Task
from ..base.texts import Text
from ..inference.bert_weights import Affine
from ..inference.predictor import Predictor
from ..stats.calibration import fit_temperature
from ..training.linear_models import linear_models_for
from ..training.stacking import stack, stacking_weights
from ..training.targets import Targets
from .static_student import StaticStudent, fit_static
from .student_texts import Fold, StudentTexts, is_frozen, on_components

_DEPTH_SHARES = (1 / 6, 1 / 3, 1 / 2, 2 / 3)
_STEP_ROWS = 500


def exit_depths(layers: int) -> list[int]:
    """After how many of an encoder's `layers` a head is tried."""
    return sorted({round(share * layers) for share in _DEPTH_SHARES} - {0, layers})


class ExitHead(NamedTuple):
    head: Affine
    held_out: np.ndarray  # [rows, outputs], out of fold

    def __call__(self, layers: np.ndarray) -> np.ndarray:
        weight, bias = self.head
        return layers.reshape(len(layers), -1)[:, : len(weight)] @ weight + bias

    def calibrated(self, task: Task, layers: np.ndarray, targets: np.ndarray) -> "ExitHead":
        temperature = fit_temperature(task, self(layers), targets) if task.routes else 1.0
        return self._replace(head=Affine(*(part / temperature for part in self.head)))


class Exits(NamedTuple):
    data: ProbeData
    layers: np.ndarray  # [rows, layers, 2, hidden], for those rows
    static: StaticStudent
    heads: dict[int, ExitHead]

    def held_out(self) -> dict[int, np.ndarray]:
        return {0: self.static.held_out} | {depth: head.held_out for depth, head in self.heads.items()}


def summaries(graph: Predictor, texts: list[Text], deepest: int) -> tuple[np.ndarray, np.ndarray]:
    """The logits, and what the exits down to `deepest` can read."""
    logits = []
    layers = []
    with tracking("Reading for the early exits", len(texts), "texts") as advance:
        for start in range(0, len(texts), _STEP_ROWS):
            found = graph.outputs(texts[start : start + _STEP_ROWS], ["logits", "layers"])
            logits.append(found[0])
            layers.append(found[1][:, : deepest + 1].astype(np.float16))
            advance(len(found[0]))
    return np.concatenate(logits), np.concatenate(layers)


def _fit_exit(data: ProbeData, layers: Tensor, targets: Targets, folds: list[Fold]) -> ExitHead:
    """A head that learns the pseudo-labels too, stacked with one that learns only the labels. Either may be better."""
    objective = data.objective
    probe, basis, components = on_components(data, layers)
    prior = probe.prior_logits
    # A discriminant cannot learn soft labels. The first of the linear models can.
    soft_fit = next(iter(linear_models_for(objective, current_recipe().assumed_noise).values()))
    heads = []
    members = []
    for end, fit in {len(targets): soft_fit, len(data.texts): probe.fit}.items():
        held_out = torch.empty_like(data.targets.values)
        for fold in folds:
            own = data.targets
            if fold.logits is not None:
                own = own.followed_by(objective.probabilities(fold.logits[len(own) : end]))
            is_training = fold.is_training[:end]
            held_out[fold.held] = fit(components[:end][is_training], own[is_training])(components[fold.held])
        _, scale = objective.best_scale(held_out, prior, data.targets)
        heads.append(fit(components[:end], targets[:end]).scaled(scale))
        members.append(scale * held_out + prior)
    weights = stacking_weights(members, data.targets, prior, objective)
    weight, bias = (torch.stack(parts, -1) @ weights * data.scale for parts in zip(*heads, strict=True))

    # The graph applies one affine map to the raw features.
    weight = probe.gain.flatten()[:, None] * (basis @ weight)
    offset = data.to_model_logits(prior, data.targets) - (probe.centre.flatten() @ weight).numpy()
    held_out_logits = data.to_model_logits(stack(members, weights, prior), data.targets)
    return ExitHead(Affine(weight.numpy(), bias.numpy() + offset), held_out_logits)


def fit_exits(graph: Predictor, model: PreTrainedModel, student: StudentTexts, depths: list[int]) -> Exits:
    """Fit the static table, and a head after each of `depths` layers.

    Args:
        graph: The export of `model`, giving every layer's features.
    """
    data = student.data
    count = len(data.texts)
    is_own_teacher = is_frozen(student.teacher)
    deepest = model.config.num_hidden_layers if is_own_teacher else max(depths, default=0)
    logits, layers = summaries(graph, student.texts, deepest)
    features = torch.from_numpy(layers)
    folds = student.folds(features if is_own_teacher else student.before_fine_tuning())
    targets = data.targets
    if folds[0].logits is not None:
        targets = targets.followed_by(data.objective.probabilities(data.to_probe_logits(logits[count:])))
    heads = {depth: _fit_exit(data, features[: len(targets), : depth + 1], targets, folds) for depth in depths}
    return Exits(data, layers[:count], fit_static(model, student, logits, folds), heads)
