"""fp32 linear layers through oneDNN. torch's default for them is Intel's MKL, which is slower on an AMD processor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from ..base.devices import cpu_capabilities

USE_ONEDNN = torch.backends.mkldnn.is_available() and "AMD" in str(cpu_capabilities().get("cpu_name"))
# Without AVX-512, GELU inside the matmul is a quarter slower than GELU after it.
FUSES_GELU = bool(cpu_capabilities().get("avx512_f"))
# oneDNN takes longer to set a matmul up, which one short text does not repay.
FEWEST_TOKENS = 64


class _Matmul(torch.autograd.Function):
    """`values @ weight.T + bias`. torch gives oneDNN's operator no gradient."""

    @staticmethod
    def forward(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight) = ctx.saved_tensors
        needed = ctx.needs_input_grad
        return (
            _Matmul.apply(gradient, weight.T, None) if needed[0] else None,
            _Matmul.apply(gradient.T, values.T, None) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
        )


def _suits_onednn(layer: nn.Linear, values: Tensor) -> bool:
    return (
        USE_ONEDNN
        and len(values) >= FEWEST_TOKENS
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and type(layer) is nn.Linear  # an adapter must still be called
        and type(layer.weight) is nn.Parameter
        and layer.weight.dtype == values.dtype == torch.float32
    )


def linear(layer: nn.Linear, values: Tensor) -> Tensor:
    """Compute `layer(values)`, for values of [tokens, width]."""
    return _Matmul.apply(values, layer.weight, layer.bias) if _suits_onednn(layer, values) else layer(values)


def activated(layer: nn.Linear, activation: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Compute `activation(layer(values))`, in one pass over memory where no gradient is needed."""
    can_fuse = FUSES_GELU and not torch.is_grad_enabled() and type(activation) is GELUActivation
    if can_fuse and _suits_onednn(layer, values):
        return torch.ops.mkldnn._linear_pointwise(values, layer.weight, layer.bias, "gelu", [], "none")
    return activation(linear(layer, values))
