"""What lets a new head learn at any rate that suits its encoder, with no help from the training script.

Under DDP, the running statistics are those of the first process.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PretrainedConfig

# All were chosen on the training rows of trec, banking77, tweeteval_emotion, sst2, goemotions and stsb.
_MEMORY_ROWS = 320  # that the features' statistics follow, since the encoder changes as it is trained
_VARIANCE_FLOOR = 0.2  # of a vector's mean variance, so that a feature that hardly varies is not scaled up into noise
_SMALL_WEIGHT = 1.5e-4  # the root mean square that a few dozen of Adam's steps reach at 2e-5
_GRADIENT_SHARE = 0.01  # with which SGD's usual rates suit the head, and its gradient's norm is like the encoder's


def damped(weight: Tensor, share: float = 1.0) -> Tensor:
    """Shrink the gradient and keep the values. Adam is blind to that, but SGD and gradient clipping are not."""
    return torch.lerp(weight.detach(), weight, _GRADIENT_SHARE * share)


def inverse_size(weight: Tensor) -> Tensor:
    """Return the factor that gives `weight` a root mean square of 1, once it is no longer small.

    A layer that is multiplied by it depends on its weights' direction alone. Their size, which follows the learning
    rate, then sets only how far each step turns them, so a rate of 2e-5 and one of 1e-3 give much the same layer.
    """
    return (weight.float().square().mean() + _SMALL_WEIGHT**2).rsqrt()


class RunningStatistics(nn.Module):
    """The mean and the standard deviation of the rows seen in training or, with `memory`, of about the last so many."""

    mean: Tensor
    deviation: Tensor
    rows: Tensor

    def __init__(self, *shape: int, memory: int | None = None) -> None:
        super().__init__()
        self.memory = memory
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float32))
        self.register_buffer("deviation", torch.ones(shape, dtype=torch.float32))
        self.register_buffer("rows", torch.zeros((), dtype=torch.long))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "RunningStatistics":
        """Move the statistics with the model, but not into half precision, where a small update is rounded away."""

        def in_own_precision(buffer: Tensor) -> Tensor:
            converted = fn(buffer)
            return converted if converted.dtype == buffer.dtype else buffer.to(converted.device)

        return super()._apply(in_own_precision, recurse)

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        """Take in a batch. Rows are counted, not batches, so that any batch size gives much the same statistics."""
        rows = self.rows + values.shape[0]
        step = (values.shape[0] / (rows.clamp(max=self.memory) if self.memory else rows)).clamp(max=1)
        batch_mean = values.mean(0)
        shift = batch_mean - self.mean
        variance = (1 - step) * (self.deviation.square() + step * shift.square())
        variance += step * (values - batch_mean).square().mean(0)
        # A script skips a step that overflows in fp16, and these must survive it too.
        is_finite = variance.sum().isfinite()
        self.mean.copy_(torch.where(is_finite, self.mean + step * shift, self.mean))
        self.deviation.copy_(torch.where(is_finite, variance.sqrt(), self.deviation))
        self.rows.copy_(torch.where(is_finite, rows, self.rows))


class Standardiser(RunningStatistics):
    """Centres and scales by running statistics. Unlike batch norm it never uses a batch's own, so one row will do."""

    def __init__(self, *shape: int) -> None:
        super().__init__(*shape, memory=_MEMORY_ROWS)

    def gain(self) -> Tensor:
        variance = self.deviation.square()
        return (variance + _VARIANCE_FLOOR * variance.mean(-1, keepdim=True) + 1e-5).rsqrt()

    def forward(self, features: Tensor, learns: bool) -> Tensor:
        features = features.float().reshape(-1, *self.mean.shape)
        if learns:
            self.update(features)
        return (features - self.mean) * self.gain()


class LayerStandardiser(Standardiser):
    """For [layers, vectors, hidden]. A layer counts in proportion to its depth."""

    def gain(self) -> Tensor:
        layers = self.mean.shape[0]
        depth = torch.arange(1, layers + 1, device=self.mean.device) * (2 / (layers + 1))
        return super().gain() * depth[:, None, None]


class LayerFilters(nn.Module):
    """Filters over `size` neighbouring layers, then ReLU and the maximum over their positions."""

    def __init__(self, hidden_size: int, count: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.weight = nn.Parameter(torch.empty(count, size * hidden_size))

    def reset(self) -> None:
        nn.init.normal_(self.weight, std=_SMALL_WEIGHT)

    def forward(self, layers: Tensor) -> Tensor:
        """Turn [batch, layers, hidden] into [batch, count]. A filter taller than the encoder gets one position."""
        layers = F.pad(layers, (0, 0, 0, max(self.size - layers.shape[1], 0)))
        positions = layers.shape[1] - self.size + 1
        windows = torch.cat([layers[:, start : start + positions] for start in range(self.size)], -1)
        weight = damped(self.weight)
        maps = F.linear(windows.to(weight.dtype), weight)
        return maps.relu().amax(1).float() * (inverse_size(weight) * weight.shape[1] ** -0.5)


class StandardisedCnn(nn.Module):
    """The article's idea, on standardised CLS vectors and with standardised results."""

    def __init__(self, config: PretrainedConfig) -> None:
        super().__init__()
        self.inputs = LayerStandardiser(config.num_hidden_layers, 1, config.hidden_size)
        sizes = config.filter_sizes
        self.filters = nn.ModuleList(LayerFilters(config.hidden_size, config.num_filters, size) for size in sizes)
        self.outputs = Standardiser(config.num_filters * len(sizes))

    def forward(self, features: Tensor, learns: bool) -> Tensor:
        layers = self.inputs(features, learns)[:, :, 0]
        return self.outputs(torch.cat([filters(layers) for filters in self.filters], -1), learns)
