"""A static table that has learnt a model's logits, and its answers for rows that it did not learn from."""

import random
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from ..auto.augmentation import augment
from ..base.progress import tracking
from ..base.tasks import Task
from ..base.texts import Text
from ..inference.tokens import TextEncoder
from ..stats.calibration import fit_temperature
from ..training.stacking import best_scale
from .exit_thresholds import margins
from .static_table import StaticFeatures, StaticTable, static_logits
from .student_texts import Fold, StudentTexts

_COMPARED_TEXTS = 500


class StaticStudent(NamedTuple):
    table: StaticTable
    held_out: np.ndarray  # [labelled rows, outputs], out of fold
    features: StaticFeatures
    encoder: TextEncoder

    def __call__(self, texts: list[Text]) -> np.ndarray:
        return static_logits(self.table, self.features(self.encoder.ids(texts)))

    def calibrated(self, task: Task, texts: list[Text], targets: np.ndarray) -> "StaticStudent":
        temperature = fit_temperature(task, self(texts), targets) if task.routes else 1.0
        return self._replace(table=self.table.mapped(1 / temperature))


def _as_sure_as(table: StaticTable, own: np.ndarray, others: np.ndarray, task: Task) -> StaticTable:
    """Its teacher is not the folds' own, so it is put on their scale, for which the thresholds hold.

    Args:
        own: Its [texts, outputs] for texts that no student learnt.
        others: The folds' students' for the same texts, one after another.
    """
    if task.exclusive:
        return table.mapped(margins(others, None).mean() / max(margins(own, None).mean(), 1e-6))
    if not task.routes:
        return table
    scale = others.std(0) / own.std(0).clip(min=1e-6)
    return table.mapped(scale, others.mean(0) - scale * own.mean(0))


def fit_static(
    model: PreTrainedModel, student: StudentTexts, logits: np.ndarray, folds: dict[int, Fold]
) -> StaticStudent:
    """`logits` are `model`'s, for the student's texts."""
    data = student.data
    encoder = student.teacher.encoder
    ids = encoder.ids(student.texts)
    embeddings = model.get_input_embeddings().weight.detach().float().numpy()
    features = StaticFeatures(ids[: student.real], embeddings, encoder.max_length)
    rows = features(ids)
    new = features(encoder.ids(augment(data.texts, _COMPARED_TEXTS, random.Random(-1))))
    prior = data.objective.prior_logits(data.targets)
    labels = data.targets.values - data.targets.values.mean(0) * data.task.routes
    compared = []

    def fit_and_predict(fold: Fold, held: np.ndarray) -> np.ndarray:
        targets = labels if fold.logits is None else fold.logits - prior
        table = features.fit(rows[fold.is_training.numpy()], targets[fold.is_training[: len(targets)]].numpy())
        compared.append(torch.from_numpy(static_logits(table, new)))
        advance(1)
        return static_logits(table, rows[held])

    with tracking("Fitting the static table", len(folds) + 1, "fits") as advance:
        held_out = student.held_out(folds, fit_and_predict).float()
        table = features.fit(rows, logits - logits.mean(1, keepdims=True) * data.task.exclusive)
        advance(1)
    scale = best_scale(held_out, data.targets, prior, data.objective)[0] if data.task.routes else 1.0
    both = held_out, torch.cat(compared)
    unseen, others = (data.to_model_logits(scale * part + prior, data.targets) for part in both)
    return StaticStudent(_as_sure_as(table, static_logits(table, new), others, data.task), unseen, features, encoder)
