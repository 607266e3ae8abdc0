"""From a head's features to logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PretrainedConfig

from .standardising import LayerStandardiser, RunningStatistics, StandardisedCnn, damped, inverse_size

# A standardised logit is this many times the mean of feature times weight, where both have a size of about 1.
_LOGIT_SCALE = 30.0
# Centred features cannot express how common a label is, so the bias counts as this share of all of them.
_BIAS_SHARE = 0.05


class OutputLayer(nn.Module):
    """Dropout and a linear layer. With `config.standardise`, it holds all that the head learns.

    That is because peft trains and saves the module named `classifier`, buffers included, and no other. It is not an
    `nn.Linear`, which a quantiser would replace whole.
    """

    def __init__(self, config: PretrainedConfig, width: int) -> None:
        super().__init__()
        has_filters = config.standardise and config.head == "blend_cnn"
        self.in_features = config.num_filters * len(config.filter_sizes) if has_filters else width
        self.out_features = config.num_labels
        self.weight = nn.Parameter(torch.empty(self.out_features, self.in_features))
        self.bias = nn.Parameter(torch.empty(self.out_features))
        self.starting_bias = float(config.is_articles_cnn)
        self.dropout = nn.Dropout(config.head_dropout)
        self.standardiser: nn.Module | None = None
        self.targets: RunningStatistics | None = None  # a regression's, which may be of any size
        if config.standardise:
            shape = (config.num_hidden_layers, 2, config.hidden_size)
            self.standardiser = StandardisedCnn(config) if has_filters else LayerStandardiser(*shape)
            self.targets = RunningStatistics(config.num_labels)

    @property
    def is_untrained(self) -> bool:
        return bool((self.bias == self.starting_bias).all())

    def scaled(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias that a standardised layer applies, in fp32."""
        assert self.targets is not None
        weight = damped(self.weight).float()
        bias = damped(self.bias, 1 / (_BIAS_SHARE * self.in_features)).float()  # it stands for so many weights
        scale = _LOGIT_SCALE * inverse_size(weight) * self.targets.deviation.clone()
        return weight * (scale / self.in_features)[:, None], bias * scale * _BIAS_SHARE + self.targets.mean

    def forward(self, features: Tensor, targets: Tensor | None = None) -> Tensor:
        """Compute the logits, in fp32 if the layer is standardised. `targets` are a regression's."""
        if self.standardiser is None or self.targets is None:
            return F.linear(self.dropout(features), self.weight, self.bias)
        is_training = self.training and torch.is_grad_enabled()
        learns = is_training and self.weight.requires_grad
        if is_training and not learns and not torch.compiler.is_compiling() and not self.weight.any():
            raise ValueError(
                "The classifier is new and frozen. It starts at zero, so nothing would be learnt. Let it train: with "
                'peft, give task_type="SEQ_CLS".'
            )
        if learns and targets is not None:
            self.targets.update(targets.to(features.device).float().reshape(features.shape[0], -1))
        standardised = self.dropout(self.standardiser(features, learns).flatten(1))
        with torch.autocast(features.device.type, enabled=False):  # a regression's answers need the digits
            return F.linear(standardised, *self.scaled())
