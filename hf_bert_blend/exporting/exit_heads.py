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
from ..auto.self_training import self_train
from ..base.progress import tracking
from ..base.tasks import Task
from ..base.texts import Text
from ..inference.bert_weights import Affine
from ..inference.predictor import Predictor
from ..stats.calibration import fit_temperature
from ..training.linear_probe import Probe, chunked, fit_probe
from .static_student import StaticStudent, fit_static
from .student_texts import Fold, StudentTexts, is_frozen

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


def _fit_exit(student: StudentTexts, layers: Tensor, teacher_logits: Tensor, folds: dict[int, Fold]) -> ExitHead:
    """Fit a probe to the labels on these lower `layers`, and have it learn its teacher's logits by self-training."""
    data = student.data

    def fit(fold: Fold) -> Probe:
        rows = fold.is_training[: len(data.texts)].nonzero()[:, 0]
        probe = fit_probe(layers[rows].float(), data.targets[rows], data.objective)
        if fold.logits is None:
            return probe
        texts = fold.is_training
        return self_train(probe, layers[texts], fold.logits[texts], data.targets[rows], uses_graph=False)

    held_out = student.held_out(folds, lambda fold, held: chunked(fit(fold), layers[held]))
    # It learns as the folds did, or their scores would say nothing of it.
    has_teacher = all(fold.logits is not None for fold in folds.values())
    weight, bias = fit(
        Fold(torch.ones(len(layers), dtype=torch.bool), teacher_logits if has_teacher else None)
    ).on_layers()
    head = Affine((weight * data.scale).numpy(), data.to_model_logits(bias, data.targets))
    return ExitHead(head, data.to_model_logits(held_out, data.targets))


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
    teacher_logits = data.to_probe_logits(logits)
    heads = {depth: _fit_exit(student, features[:, : depth + 1], teacher_logits, folds) for depth in depths}
    return Exits(data, layers[:count], fit_static(model, student, logits, folds), heads)
