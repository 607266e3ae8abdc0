"""Self-training with the encoder frozen: a linear probe learns the labels that `pseudo_labelling` makes.

Throughout, the labelled rows come first and the unlabelled ones follow.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..base.recipe import current_recipe
from ..training.linear_models import Linear, discriminant, ridge
from ..training.linear_probe import BASIS_ROWS, Probe, chunked
from ..training.targets import Targets
from .label_propagation import diffuse_labels, diffusion_weight, smooth, transition_matrix

_STUDENT_BASIS_ROWS = 2500
_LEAST_DIFFUSION = 0.33  # a smaller weight changes too few labels to repay a second graph
_JITTER = 1e-3  # of a typical row's squared norm. Without it, repeated rows would have no Cholesky factor


def _with_diffusion(probabilities: Tensor, layers: Tensor, targets: Targets) -> Tensor:
    """With many labels and few rows of each, the graph of neighbours knows more than a linear teacher does."""
    recipe = current_recipe()
    rows_per_label = len(targets) / probabilities.shape[1]
    weight = diffusion_weight(targets.totals()) * min(recipe.diffusion_rows_per_label / rows_per_label, 1)
    # A label that only a machine gave has no row to spread from, and would lose its texts.
    if weight < _LEAST_DIFFUSION or not targets.totals().all():
        return probabilities
    top = layers[:, -recipe.topic_layers :, 1].float()
    topics = F.normalize(top - top.mean(0), dim=2).flatten(1)
    return (1 - weight) * probabilities + weight * diffuse_labels(topics, targets.values)


def _with_clusters(
    student: Linear, layers: Tensor, components: Tensor, logits: Tensor, targets: Targets, prior: Tensor
) -> Linear:
    """Mix in a discriminant of the propagated labels, which learns from every row how each label's texts vary.

    Args:
        components: [rows, width].
        logits: [rows, labels], the teacher's.
        targets: Of the labelled rows.
    """
    recipe = current_recipe()
    labelled = len(targets)
    probabilities = torch.cat([targets.values, logits[labelled:].softmax(1)])
    propagated = smooth(transition_matrix(components, recipe.propagation_neighbours), probabilities, clamped=labelled)
    labels = _with_diffusion(propagated, layers, targets).argmax(1)
    everyone = replace(targets.followed_by(probabilities[labelled:]), values=F.one_hot(labels, logits.shape[1]).float())
    clusters = discriminant(components, everyone, recipe.cluster_penalty * len(labels))

    unlabelled = components[labelled:]
    before = student(unlabelled)
    scale = recipe.cluster_weight * before.std(1).mean() / clusters(unlabelled).std(1).mean().clamp(min=1e-6)
    mixed = Linear(
        (1 - recipe.cluster_weight) * student.weight + scale * clusters.weight,
        (1 - recipe.cluster_weight) * student.bias + scale * clusters.bias,
    )

    def mean_confidence(values: Tensor) -> float:
        return float((values + prior).softmax(1).amax(1).mean())

    # The head stays as confident as it was, since a discriminant of hard labels is far too sure of itself.
    wanted = mean_confidence(before)
    after = mixed(unlabelled)
    factors = torch.logspace(-0.5, 0.5, 81).tolist()
    return mixed.scaled(min(factors, key=lambda factor: abs(mean_confidence(factor * after) - wanted)))


def self_train(probe: Probe, layers: Tensor, teacher_logits: Tensor, targets: Targets, is_exclusive: bool) -> Probe:
    """Move a probe towards its teacher.

    It learns only the difference between them. Far from these rows it so stays as it was, and their mix of labels does
    not matter.

    Args:
        layers: [rows, layers, 2, hidden].
        teacher_logits: [rows, outputs], with the prior.
        targets: Of the labelled rows.
        is_exclusive: Whether a row has exactly one label.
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
    residuals = Targets.of(teacher_logits - chunked(probe, layers))
    change = ridge(components, residuals, current_recipe().student_penalty)
    weight = torch.linalg.solve_triangular(lower, anchors @ probe.linear.weight, upper=False)
    # What the probe learnt from rows lies in the anchors' span. What it has from the labels' names may not.
    outside = probe.linear.weight - anchors.T @ torch.linalg.solve_triangular(lower.T, weight, upper=True)
    student = Linear(weight + change.weight, probe.linear.bias + change.bias)
    # Two labels are seldom two clusters of topics, and they have rows enough to show how each varies.
    if is_exclusive and teacher_logits.shape[1] > 2:
        student = _with_clusters(student, layers, components, teacher_logits, targets, probe.prior_logits)
    mixes = torch.linalg.solve_triangular(lower.T, student.weight, upper=True)
    return replace(probe, linear=Linear(anchors.T @ mixes + outside, student.bias))
