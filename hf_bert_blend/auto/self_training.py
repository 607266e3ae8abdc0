"""Self-training with the encoder frozen: a linear probe learns its teacher's logits for the unlabelled texts.

Throughout, the labelled rows come first and the unlabelled ones follow.

The teacher is the stack of the finalists' ensembles. The shipped head learns the difference between its logits and the
teacher's, by ridge regression. With one label a text, an LDA of the diffused labels is mixed in.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..training.linear_models import Linear, discriminant, ridge
from ..training.linear_probe import BASIS_ROWS, Probe, chunked
from ..training.targets import Targets
from .label_graph import GRAPH_LAYERS, diffuse, graph_weight, mixed_with_diffusion, transition_matrix

_STUDENT_BASIS_ROWS = 2500
_STUDENT_PENALTY = 0.1
_FEW_ROWS_A_LABEL = 5  # beyond which the graph's weight fades, as the linear model catches up
_DISCRIMINANT_SHARE = 2 / 3  # of the head, at the graph's full weight
_SHRINKAGE = 1e-4  # of the discriminant, for each row
_JITTER = 1e-3  # of a typical row's squared norm. Without it, repeated rows would have no Cholesky factor


def _graph_weight(targets: Targets) -> float:
    return graph_weight(targets.totals()) * min(_FEW_ROWS_A_LABEL * targets.values.shape[1] / len(targets), 1)


def graph_labels(layers: Tensor, probabilities: Tensor, targets: Targets) -> Tensor:
    """Label every row by the teacher's [rows, labels] and by the true labels, diffused over the graph of all rows."""
    top = layers[:, -GRAPH_LAYERS:, 1].float()
    transitions = transition_matrix(F.normalize(top - top.mean(0), dim=2).flatten(1))
    diffused = diffuse(transitions, F.pad(targets.values, (0, 0, 0, len(layers) - len(targets))))
    mixed = mixed_with_diffusion(probabilities, diffused, targets.totals(), _graph_weight(targets))
    return torch.cat([targets.values, mixed[len(targets) :]]).argmax(1)


def _with_discriminant(student: Linear, components: Tensor, labels: Tensor, targets: Targets) -> Linear:
    """Mix in a discriminant of every row's label, which learns from the unlabelled rows how a label's texts vary."""
    values = F.one_hot(labels, targets.values.shape[1]).float()
    every_row = replace(targets.followed_by(values[len(targets) :]), values=values)
    clusters = discriminant(components, every_row, _SHRINKAGE * len(labels))
    unlabelled = components[len(targets) :]
    share = _DISCRIMINANT_SHARE * _graph_weight(targets)
    scale = float(student(unlabelled).std(1).mean() / clusters(unlabelled).std(1).mean().clamp(min=1e-6))
    return student.scaled(1 - share).plus(clusters.scaled(share * scale))


def self_train(probe: Probe, layers: Tensor, teacher_logits: Tensor, targets: Targets, uses_graph: bool) -> Probe:
    """Move a probe towards its teacher.

    It learns only the difference between them, so far from these rows it stays as it was, and their mix of labels does
    not matter.

    Args:
        layers: [rows, layers, 2, hidden].
        teacher_logits: [rows, outputs], with the prior.
        targets: Those of the labelled rows.
        uses_graph: Whether to diffuse the labels too, which needs each row to have exactly one.
    """
    labelled = len(targets)
    shuffled = torch.randperm(len(layers) - labelled, generator=torch.Generator().manual_seed(0)) + labelled
    places = torch.cat([torch.arange(min(labelled, BASIS_ROWS)), shuffled])[:_STUDENT_BASIS_ROWS]
    anchors = chunked(probe.features, layers[places])
    gram = chunked(lambda part: probe.features(part) @ anchors.T, layers)
    # Any orthonormal basis of the anchors' span will do here, and Cholesky's is the cheapest.
    lower = torch.linalg.cholesky(gram[places] + _JITTER * torch.eye(len(places)))
    components = torch.linalg.solve_triangular(lower.T, gram, upper=True, left=False)
    del gram
    weight = torch.linalg.solve_triangular(lower, anchors @ probe.linear.weight, upper=False)
    # What the probe learnt from rows lies in the anchors' span. What it has from names or a machine may not.
    outside = probe.linear.weight - anchors.T @ torch.linalg.solve_triangular(lower.T, weight, upper=True)
    residuals = Targets.of(teacher_logits - chunked(probe, layers))
    student = Linear(weight, probe.linear.bias).plus(ridge(components, residuals, _STUDENT_PENALTY))
    if uses_graph:
        labels = graph_labels(layers, teacher_logits.softmax(1), targets)
        student = _with_discriminant(student, components, labels, targets)
    mixes = torch.linalg.solve_triangular(lower.T, student.weight, upper=True)
    return replace(probe, linear=Linear(anchors.T @ mixes + outside, student.bias))
