"""Linear layers through oneDNN, where that beats torch's own route on a CPU.

For fp32 torch takes Intel's MKL, which is slower on an AMD processor. For bf16 it rounds and rearranges the weights
in every pass.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from ..base.devices import cpu_capabilities

USE_ONEDNN = torch.backends.mkldnn.is_available() and "AMD" in str(cpu_capabilities().get("cpu_name"))
HAS_BF16 = torch.backends.mkldnn.is_available() and bool(cpu_capabilities().get("avx512_bf16"))
# Without AVX-512, GELU inside the matmul is a quarter slower than GELU after it.
FUSES_GELU = bool(cpu_capabilities().get("avx512_f"))
# oneDNN takes longer to set a matmul up, which one short text does not repay.
FEWEST_TOKENS = 64
_SAMPLED_WEIGHTS = 7
# Each layer's weights in bf16 and in oneDNN's layout, after a sample of the weights that they were made from.
_packed: WeakKeyDictionary[nn.Linear, tuple[list[float], Tensor]] = WeakKeyDictionary()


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


def product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply a large fp32 matrix by another, with no gradient. It is quickest where `left` is contiguous."""
    suits = USE_ONEDNN and left.is_cpu and min(left.shape) >= FEWEST_TOKENS and right.numel() > 0
    return _Matmul.forward(left, right.T, None) if suits else left @ right


def _is_plain(layer: nn.Linear) -> bool:
    """Say whether the layer may be bypassed. An adapter must still be called."""
    is_fp32 = type(layer) is nn.Linear and type(layer.weight) is nn.Parameter and layer.weight.dtype == torch.float32
    return is_fp32 and bool(torch.backends.mkldnn.enabled)


def _suits_fp32(layer: nn.Linear, values: Tensor) -> bool:
    is_fp32 = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return USE_ONEDNN and len(values) >= FEWEST_TOKENS and is_fp32 and _is_plain(layer)


def _suits_packed(layer: nn.Linear) -> bool:
    is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return HAS_BF16 and is_bf16 and torch.is_inference_mode_enabled() and _is_plain(layer)


def _packed_matmul(layer: nn.Linear, values: Tensor, fused: str) -> Tensor:
    # A fused optimiser changes weights without counting a version, so they are known by a sample.
    sample = layer.weight.flatten()[:: layer.weight.numel() // _SAMPLED_WEIGHTS + 1].tolist()
    known, weight = _packed.get(layer, (None, None))
    if known != sample:
        weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.bfloat16())
        _packed[layer] = sample, weight
    bias = None if layer.bias is None else layer.bias.bfloat16()
    return torch.ops.mkldnn._linear_pointwise(values.bfloat16(), weight, bias, fused, [], "none")


def forget_packed(model: nn.Module) -> None:
    for part in model.modules():
        _packed.pop(part, None)  # type: ignore[call-overload]


def linear(layer: nn.Linear, values: Tensor) -> Tensor:
    """Compute `layer(values)`, for values of [tokens, width]."""
    if _suits_packed(layer):
        return _packed_matmul(layer, values, "none")
    return _Matmul.apply(values, layer.weight, layer.bias) if _suits_fp32(layer, values) else layer(values)


def activated(layer: nn.Linear, activation: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Compute `activation(layer(values))`, in one pass over memory where no gradient is needed."""
    can_fuse = FUSES_GELU and not torch.is_grad_enabled() and type(activation) is GELUActivation
    if can_fuse and _suits_packed(layer):
        return _packed_matmul(layer, values, "gelu")
    if can_fuse and _suits_fp32(layer, values):
        return torch.ops.mkldnn._linear_pointwise(values, layer.weight, layer.bias, "gelu", [], "none")
    return activation(linear(layer, values))
