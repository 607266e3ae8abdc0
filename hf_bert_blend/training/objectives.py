"""Each task's side of training, which needs torch. The rest of a task is in `tasks`."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedConfig

from ..base.errors import BertBlendError
from ..modeling.remote.losses import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from .targets import Targets

_DISTILLATION_TEMPERATURE = 2.0


class Objective(ABC):
    """Logits and target values are always [rows, outputs]."""

    problem_type: str

    @abstractmethod
    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        """Return the loss as a weighted sum over rows."""

    @abstractmethod
    def prior_logits(self, targets: Targets) -> Tensor:
        """Return the [outputs] logits of an answer that ignores the text."""

    @abstractmethod
    def model_bias(self, prior_logits: Tensor, class_weights: Tensor | None, adjustment: float) -> Tensor:
        """Return the [outputs] that a saved model adds in place of the whole prior, after logit adjustment."""

    @abstractmethod
    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        """Return the class weights under which every label counts alike, from each label's count."""

    @abstractmethod
    def distillation_loss(self, config: PreTrainedConfig, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """Return a student's mean distance from its teacher's logits."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the target values that calibrated logits expect. For a regression, they are the logits."""

    def as_floats(self, labels: Tensor, outputs: int) -> Tensor:
        """Return a batch's labels as [rows, outputs], in the user's units. A row with a hidden label is all zeros."""
        return labels.float().view(len(labels), -1)

    def has_label(self, labels: Tensor) -> Tensor:
        """Flag the rows that have a label. A batch hides one as a negative number."""
        return torch.ones(len(labels), dtype=torch.bool)

    def strata(self, values: Tensor) -> Tensor:
        """Return each row's class, where every fold and every sample should draw from each class."""
        return torch.zeros(len(values), dtype=torch.long)

    def standardisation(self, means: Tensor, mean_squares: Tensor) -> tuple[float, float]:
        """Return the mean and the scale in which targets are learnt."""
        return 0.0, 1.0

    def spread(self, logits: Tensor) -> float:
        """Return the standard deviation of the part of the logits that can change an answer."""
        return float(logits.std(correction=0))

    def starting_scale(self, scale: float) -> float:
        """Return the factor on a warm start's logits, where the recipe asks for `scale`."""
        return 1.0

    def log_prior(self, counts: Tensor) -> Tensor | None:
        """Return each label's log prior from its count, for logit adjustment. None where labels do not compete."""
        return None


def _log_prior(counts: Tensor) -> Tensor:
    return ((counts + 0.5) / (counts + 0.5).sum()).log()


class SingleLabel(Objective):
    problem_type = SINGLE_LABEL

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        return F.cross_entropy(logits, targets.values * targets.weights[:, None], reduction="sum")

    def prior_logits(self, targets: Targets) -> Tensor:
        return _log_prior(targets.totals())

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def curvature(self, probabilities: Tensor, change: Tensor) -> Tensor:
        centred = change - (probabilities * change).sum(1, keepdim=True)
        return (probabilities * centred**2).sum(1)

    def model_bias(self, prior_logits: Tensor, class_weights: Tensor | None, adjustment: float) -> Tensor:
        if class_weights is None:
            return prior_logits * (1 - adjustment)
        return prior_logits + class_weights.log()

    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        return (counts.clamp(min=1).mean() / counts.clamp(min=1)).tolist()

    def distillation_loss(self, config: PreTrainedConfig, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        temperature = _DISTILLATION_TEMPERATURE
        student = F.log_softmax(logits / temperature, -1)
        teacher = F.log_softmax(teacher_logits / temperature, -1)
        return F.kl_div(student, teacher, reduction="batchmean", log_target=True) * temperature**2

    def as_floats(self, labels: Tensor, outputs: int) -> Tensor:
        if labels.shape[1:] == (outputs,):  # soft labels
            return labels.float()
        if labels.max() >= outputs:
            raise BertBlendError(f"A row has the label id {labels.max()}, and num_labels is {outputs}.")
        return (labels.long().view(-1, 1) == torch.arange(outputs)).float()

    def has_label(self, labels: Tensor) -> Tensor:
        return (labels.view(len(labels), -1) >= 0).all(1)

    def strata(self, values: Tensor) -> Tensor:
        return values.argmax(1)

    def starting_scale(self, scale: float) -> float:
        return scale

    def log_prior(self, counts: Tensor) -> Tensor:
        return _log_prior(counts).float()

    def spread(self, logits: Tensor) -> float:
        return super().spread(logits - logits.mean(1, keepdim=True))


class MultiLabel(Objective):
    problem_type = MULTI_LABEL

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets.values, targets.weights[:, None], reduction="sum")

    def prior_logits(self, targets: Targets) -> Tensor:
        positives = targets.totals()
        return ((positives + 0.5) / (targets.weights.sum() - positives + 0.5)).log()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def curvature(self, probabilities: Tensor, change: Tensor) -> Tensor:
        return (probabilities * (1 - probabilities) * change**2).sum(1)

    def model_bias(self, prior_logits: Tensor, class_weights: Tensor | None, adjustment: float) -> Tensor:
        return prior_logits if class_weights is None else prior_logits + class_weights.log()

    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        return ((rows - counts.clamp(min=1)).clamp(min=1) / counts.clamp(min=1)).tolist()

    def distillation_loss(self, config: PreTrainedConfig, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, teacher_logits.sigmoid())


class Regression(Objective):
    problem_type = REGRESSION

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        root_weights = targets.weights.sqrt()[:, None]
        return F.mse_loss(logits * root_weights, targets.values * root_weights, reduction="sum")

    def prior_logits(self, targets: Targets) -> Tensor:
        return torch.zeros(targets.values.shape[1])

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits

    def model_bias(self, prior_logits: Tensor, class_weights: Tensor | None, adjustment: float) -> Tensor:
        return prior_logits

    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        raise BertBlendError("Class weights do not apply to a regression.")

    def distillation_loss(self, config: PreTrainedConfig, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        return F.mse_loss(logits, teacher_logits) / config.target_scale**2

    def standardisation(self, means: Tensor, mean_squares: Tensor) -> tuple[float, float]:
        mean = float(means.mean())
        return mean, max(float(mean_squares.mean()) - mean**2, 0) ** 0.5 or 1.0


OBJECTIVES = {objective.problem_type: objective for objective in (SingleLabel(), MultiLabel(), Regression())}
