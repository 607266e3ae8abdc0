import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PretrainedConfig

SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"


def problem_type_of(config: PretrainedConfig, labels: Tensor) -> str:
    """Return the config's problem type or, without one, what any transformers classifier would infer."""
    if config.problem_type:
        return config.problem_type
    if config.num_labels == 1:
        return REGRESSION
    return MULTI_LABEL if labels.is_floating_point() or labels.shape[1:] == (config.num_labels,) else SINGLE_LABEL


def task_loss(config: PretrainedConfig, logits: Tensor, labels: Tensor) -> Tensor:
    """Average the loss over rows, not over class weights, so that accumulated batches add up to one large batch."""
    logits = logits.float()
    labels = labels.to(logits.device)
    problem_type = problem_type_of(config, labels)
    weights = None if config.class_weights is None else torch.tensor(config.class_weights, device=logits.device)
    if problem_type == REGRESSION:
        return F.mse_loss(logits, labels.float().view_as(logits)) / config.target_scale**2
    if problem_type == MULTI_LABEL:
        return F.binary_cross_entropy_with_logits(logits, labels.float(), pos_weight=weights)
    if labels.is_floating_point() and labels.shape == logits.shape:  # a share for each label
        return F.cross_entropy(logits, labels.float(), weights)
    labels = labels.long().view(-1)
    return F.cross_entropy(logits, labels, weights, reduction="sum") / (labels != -100).sum().clamp(min=1)
