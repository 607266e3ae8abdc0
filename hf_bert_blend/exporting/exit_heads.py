"""A linear head for each early exit, and its answers for rows that it did not learn from."""

from typing import NamedTuple

import numpy as np
import torch

from ..encoders.ranking import Examples
from ..inference.bert_weights import Affine
from ..scoring.calibration import fit_temperature
from ..tasks import Task
from ..training.probe import BASIS_ROWS, fit_probe, predict_in_turn, principal_basis
from ..training.teacher import in_steps

_SHARES, _FOLDS = (0, 1 / 6, 1 / 3, 1 / 2, 2 / 3), 4


def exit_depths(layers: int) -> list[int]:
    return sorted({round(share * layers) for share in _SHARES} - {layers})


class ExitHead(NamedTuple):
    head: Affine
    held_out: np.ndarray  # logits for the examples

    def __call__(self, layers: np.ndarray) -> np.ndarray:
        weight, bias = self.head
        return layers.reshape(len(layers), -1)[:, : len(weight)] @ weight + bias

    def calibrated(self, task: Task, layers: np.ndarray, targets: np.ndarray) -> "ExitHead":
        temperature = fit_temperature(task, self(layers), targets) if task.routes else 1.0
        return self._replace(head=Affine(*(part / temperature for part in self.head)))


def fit_exit(examples: Examples, layers: np.ndarray, share: float) -> ExitHead:
    """`share` of the rows teach each held-out answer, as they did the full model's that it is held against."""
    objective, summaries = examples.objective, torch.from_numpy(layers)
    probe = fit_probe(summaries.to(torch.float32, copy=True), examples.targets, objective)
    basis = principal_basis(in_steps(probe.features, summaries[:BASIS_ROWS]))
    components = in_steps(lambda part: probe.features(part) @ basis, summaries)
    held_out = predict_in_turn(probe, components, examples.targets, objective, _FOLDS, round(share * _FOLDS))

    prior = objective.starting_bias(probe.base_rates, None)
    weight = probe.gain.flatten()[:, None] * probe.linear.weight
    bias = probe.linear.bias + prior - probe.centre.flatten() @ weight
    head = Affine((weight * examples.scale).numpy(), (bias * examples.scale + examples.mean).numpy())
    return ExitHead(head, ((held_out - probe.base_rates + prior) * examples.scale + examples.mean).numpy())
