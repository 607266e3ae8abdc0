"""Each task's side of training, which needs torch. The rest of a task is in `tasks`."""

from abc import ABC, abstractmethod
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedConfig

from ..errors import BertBlendError
from ..model.losses import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from . import recipe
from .linear import Fit, discriminant, logistic, ridge

_SOFTENING = 2.0


class Objective(ABC):
    """`targets` are always floats of [rows, outputs]: each label's share, or a value in standard units."""

    problem_type: str

    @abstractmethod
    def probes(self, noise: float) -> dict[str, Fit]:
        """The linear models that the warm start chooses between."""

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over rows."""

    @abstractmethod
    def base_rates(self, targets: Tensor) -> Tensor:
        """The logits of an answer that ignores the text."""

    @abstractmethod
    def starting_bias(self, base_rates: Tensor, class_weights: Tensor | None) -> Tensor: ...

    @abstractmethod
    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]: ...

    @abstractmethod
    def imitation_loss(self, config: PreTrainedConfig, logits: Tensor, taught: Tensor) -> Tensor: ...

    @abstractmethod
    def expected(self, logits: Tensor) -> Tensor:
        """The targets that calibrated logits expect."""

    def as_floats(self, labels: Tensor, outputs: int) -> Tensor:
        """A batch's labels as [rows, outputs], in the user's units. A row with a hidden label is all zeros."""
        return labels.float().view(len(labels), -1)

    def has_label(self, labels: Tensor) -> Tensor:
        return torch.ones(len(labels), dtype=torch.bool)

    def strata(self, targets: Tensor) -> Tensor:
        """Groups that every fold and every sample should draw from."""
        return torch.zeros(len(targets), dtype=torch.long)

    def units(self, means: Tensor, squares: Tensor) -> tuple[float, float]:
        """The mean and the scale in which targets are learnt."""
        return 0.0, 1.0

    def scales(self, logits: Tensor) -> list[float]:
        """The factors on a probe's logits that are worth trying."""
        return (torch.logspace(-0.5, 1, 46) / logits.std().clamp(min=1e-6)).tolist()

    def starting_scale(self, confidence: float) -> float:
        return 1.0

    def loss_offset(self, counts: Tensor) -> Tensor | None:
        """What is added to the logits in the loss alone."""
        return None


def _log_shares(counts: Tensor) -> Tensor:
    return ((counts + 0.5) / (counts + 0.5).sum()).log()


class SingleLabel(Objective):
    problem_type = SINGLE_LABEL

    def probes(self, noise: float) -> dict[str, Fit]:
        fits: dict[str, Fit] = {"logistic 0.01": partial(logistic, penalty=0.01, loss=self.loss, base=self.base_rates)}
        return fits | {f"discriminant {noise * k:.2g}": partial(discriminant, penalty=noise * k) for k in (1.5, 5)}

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="sum")

    def base_rates(self, targets: Tensor) -> Tensor:
        return _log_shares(targets.sum(0))

    def expected(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def starting_bias(self, base_rates: Tensor, class_weights: Tensor | None) -> Tensor:
        return base_rates * (1 - recipe.PRIOR_CORRECTION) if class_weights is None else base_rates + class_weights.log()

    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        return (counts.clamp(min=1).mean() / counts.clamp(min=1)).tolist()

    def imitation_loss(self, config: PreTrainedConfig, logits: Tensor, taught: Tensor) -> Tensor:
        soft, softer = (F.log_softmax(values / _SOFTENING, -1) for values in (logits, taught))
        return F.kl_div(soft, softer, reduction="batchmean", log_target=True) * _SOFTENING**2

    def as_floats(self, labels: Tensor, outputs: int) -> Tensor:
        if labels.shape[1:] == (outputs,):  # soft labels
            return labels.float()
        if labels.max() >= outputs:
            raise BertBlendError(f"A row has the label id {labels.max()}, and num_labels is {outputs}.")
        return (labels.long().view(-1, 1) == torch.arange(outputs)).float()

    def has_label(self, labels: Tensor) -> Tensor:
        return (labels.view(len(labels), -1) >= 0).all(1)

    def strata(self, targets: Tensor) -> Tensor:
        return targets.argmax(1)

    def starting_scale(self, confidence: float) -> float:
        return confidence

    def loss_offset(self, counts: Tensor) -> Tensor:
        return recipe.PRIOR_CORRECTION * _log_shares(counts).float()


class MultiLabel(Objective):
    problem_type = MULTI_LABEL

    def probes(self, noise: float) -> dict[str, Fit]:
        return {
            f"logistic {p}": partial(logistic, penalty=p, loss=self.loss, base=self.base_rates) for p in (0.03, 0.15)
        }

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")

    def base_rates(self, targets: Tensor) -> Tensor:
        return ((targets.sum(0) + 0.5) / (len(targets) - targets.sum(0) + 0.5)).log()

    def expected(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def starting_bias(self, base_rates: Tensor, class_weights: Tensor | None) -> Tensor:
        return base_rates if class_weights is None else base_rates + class_weights.log()

    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        return ((rows - counts.clamp(min=1)).clamp(min=1) / counts.clamp(min=1)).tolist()

    def imitation_loss(self, config: PreTrainedConfig, logits: Tensor, taught: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, taught.sigmoid())


class Regression(Objective):
    problem_type = REGRESSION

    def probes(self, noise: float) -> dict[str, Fit]:
        return {f"ridge {noise * k:.2g}": partial(ridge, penalty=noise * k) for k in (1, 0.3, 3, 10)}

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(logits, targets, reduction="sum")

    def base_rates(self, targets: Tensor) -> Tensor:
        return torch.zeros(targets.shape[1])

    def expected(self, logits: Tensor) -> Tensor:
        return logits

    def starting_bias(self, base_rates: Tensor, class_weights: Tensor | None) -> Tensor:
        return base_rates

    def balanced_weights(self, counts: Tensor, rows: int) -> list[float]:
        raise BertBlendError("Class weights do not apply to a regression.")

    def imitation_loss(self, config: PreTrainedConfig, logits: Tensor, taught: Tensor) -> Tensor:
        return F.mse_loss(logits, taught) / config.target_scale**2

    def units(self, means: Tensor, squares: Tensor) -> tuple[float, float]:
        mean = float(means.mean())
        return mean, max(float(squares.mean()) - mean**2, 0) ** 0.5 or 1.0

    def scales(self, logits: Tensor) -> list[float]:
        return [1.0]


OBJECTIVES = {objective.problem_type: objective for objective in (SingleLabel(), MultiLabel(), Regression())}
