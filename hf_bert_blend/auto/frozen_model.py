"""The model on a frozen encoder: all that reads a label before fine-tuning.

`fit_frozen` makes the model that ships, and each fold's model in cross-validation.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..training.linear_probe import Probe, chunked, on_features
from ..training.stacking import Member, WeightPrior, fit_weights, stack
from ..training.targets import Targets
from .cues import FittedCues, fit_cues
from .encoding import Features
from .ensemble import EncoderFeatures, fit_block, fit_ensemble
from .self_training import self_train

# The best teacher leads, and another counts only as far as the held-out rows show that it adds something.
_BEST_TEACHER = WeightPrior(1, 0.25)
_OTHER_TEACHER = WeightPrior(0, 0.25)


@dataclass
class Teaching:
    """What the unlabelled texts taught."""

    probe: Probe  # the student's head
    pseudo_logits: Tensor  # [texts, outputs], for a student that is fine-tuned
    teacher_weights: dict[str, float]  # by each teacher's source


@dataclass
class FrozenModel:
    source: str  # of the encoder that won
    probes: dict[str, Probe]  # each encoder's ensemble, by its source
    targets: Targets  # that they learnt
    teaching: Teaching | None
    cues: FittedCues | None

    @property
    def probe(self) -> Probe:
        return self.probes[self.source]

    def untaught(self) -> "FrozenModel":
        return replace(self, teaching=None)

    def with_probe(self, probe: Probe, targets: Targets) -> "FrozenModel":
        """Put in an ensemble of more rows. What teaching added to the present one is added to that."""
        teaching = self.teaching
        if teaching:
            added = teaching.probe.on_layers().plus(self.probe.on_layers().scaled(-1))
            taught = replace(probe, linear=probe.linear.plus(on_features(added, probe.centre, probe.gain)))
            teaching = replace(teaching, probe=taught)
        return FrozenModel(self.source, {self.source: probe}, targets, teaching, None)

    def head(self) -> Probe:
        """Return the linear part of the model. The logits of any cues are added to it."""
        probe = self.teaching.probe if self.teaching else self.probe
        return replace(probe, linear=probe.linear.scaled(self.cues.probe_weight)) if self.cues else probe


def _teach(
    features: Features, student: EncoderFeatures, probes: dict[str, Probe], rows: Tensor, count: int
) -> Teaching:
    """Pseudo-label `count` texts with the teachers' stacked ensembles, and have the student's head learn them."""
    data = features.data
    targets = data.targets[rows]
    probe = probes[student.source]
    prior = probe.prior_logits
    # One teacher's features are held at a time. The student's are needed again, so it reads last.
    others = features.teachers if features.settings.teachers else []
    teachers = [*(teacher for teacher in others if teacher is not student), student]
    evidence = []
    for teacher in teachers:
        layers = torch.cat([teacher.layers[rows], features.unlabelled_layers(teacher, count)])
        evidence.append(chunked(probes[teacher.source], layers) - prior)
    best = min(teachers, key=lambda teacher: teacher.selection_loss(probes[teacher.source]))
    members = [
        Member(probes[teacher.source].held_logits - prior, None, _BEST_TEACHER if teacher is best else _OTHER_TEACHER)
        for teacher in teachers
    ]
    weights, _ = fit_weights(members, targets[probe.held_rows], prior, data.objective)
    logits = stack(evidence, weights, prior)
    taught = self_train(probe, layers, logits, targets, data.task.exclusive and data.recipe.label_graph)
    pseudo_logits = (logits + chunked(taught, layers))[len(targets) :] / 2
    return Teaching(taught, pseudo_logits, dict(zip((t.source for t in teachers), weights.tolist(), strict=True)))


def fit_frozen(features: Features, is_training: np.ndarray, texts: int) -> FrozenModel:
    """Fit each encoder's ensemble, take the best, let the unlabelled texts teach it, and look for cues.

    Args:
        is_training: A mask over `features.data.rows`. No other row's label is read.
        texts: How many of the unlabelled texts to learn from, at most.
    """
    data, block = features.data, features.block
    texts = min(texts, len(features.texts))
    if not block:
        return _fit_sample(features, is_training, texts)
    [encoder] = features.rivals
    probe, targets = fit_block(encoder, data, block.where(is_training[block.indexes]))
    if not texts:
        return FrozenModel(encoder.source, {encoder.source: probe}, targets, None, None)
    return _fit_sample(features, is_training, texts).with_probe(probe, targets)


def _fit_sample(features: Features, is_training: np.ndarray, texts: int) -> FrozenModel:
    data = features.data
    rows = torch.from_numpy(is_training[data.places])
    targets = data.targets[rows]
    probes = {
        encoder.source: fit_ensemble(encoder, data, rows)
        for encoder in (texts and features.teachers) or features.rivals
    }
    best = min(features.rivals, key=lambda encoder: encoder.selection_loss(probes[encoder.source]))
    probe = probes[best.source]
    if not len(probe.held_rows):  # with one row a label, nothing can test a teacher or a cue
        return FrozenModel(best.source, probes, targets, None, None)
    teaching = _teach(features, best, probes, rows, texts) if texts else None
    cues = features.cues and fit_cues(features.cues.of_rows(rows), probe, targets, data.objective, data.recipe.cues)
    return FrozenModel(best.source, probes, targets, teaching, cues)


def frozen_logits(features: Features, model: FrozenModel, indexes: np.ndarray) -> np.ndarray:
    """Answer the labelled rows at `indexes` as the saved model would, without its teaching and with it.

    Returns:
        [rows, 2, outputs].
    """
    data = features.data
    encoder = features.encoder(model.source)
    heads = model.untaught().head(), model.head()
    if block := features.block:
        block = block.where(np.argsort(block.indexes)[indexes])
        logits = torch.stack([block.logits(head) for head in heads], 1)
    else:
        places = data.places_of(indexes)
        logits = torch.stack([chunked(head, encoder.layers[places]) for head in heads], 1)
        if features.cues and model.cues:
            logits += model.cues(features.cues.likeness[places])[:, None]
    return data.to_model_logits(logits, model.targets, bool(features.settings.class_weights))
