"""What keeps a model's weights and all that was fitted to them together."""

from collections.abc import Mapping

from torch import Tensor, nn

_SAMPLED_WEIGHTS = 32
_STRIDE = 13  # spreads the sample, and is prime so that it does not keep to one column


def weight_sample(weights: Mapping[str, Tensor]) -> list[float] | None:
    """Sample the last linear layer. Unlike a hash, the values still match after loading in half precision."""
    weight = weights.get("classifier.weight")
    if weight is None or weight.is_meta or not weight.is_floating_point():
        return None
    return weight.flatten()[:: weight.numel() // _SAMPLED_WEIGHTS + 1].tolist()


def is_same_sample(saved: list[float] | None, found: list[float] | None) -> bool:
    return not (saved and found) or all(abs(a - b) <= abs(a) / 100 + 1e-6 for a, b in zip(saved, found, strict=False))


def parameter_samples(model: nn.Module) -> dict[str, list[float]]:
    """Sample each parameter. A step of training moves the values near 0 by more than rounding to 16 bits does."""
    weights = ((name, weight) for name, weight in model.named_parameters() if not weight.is_meta)
    return {name: weight.detach().flatten()[::_STRIDE][:_SAMPLED_WEIGHTS].tolist() for name, weight in weights}
