"""A linear layer that uses AVX-512 on every CPU that has it.

PyTorch multiplies matrices with MKL, which does not use AVX-512 on AMD processors. oneDNN does, but it is reached
through a private operator. Only `_call_onednn_linear` calls that operator, and only on supported PyTorch versions.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Raise the upper bound once tests/train/test_onednn_operator.py passes on a newer release.
MIN_TORCH_VERSION = (2, 11)
MAX_TORCH_VERSION = (2, 16)
TORCH_VERSION = tuple(int(number) for number in torch.__version__.split(".")[:2])
IS_TORCH_SUPPORTED = MIN_TORCH_VERSION <= TORCH_VERSION <= MAX_TORCH_VERSION
HAS_AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"

# oneDNN compiles a kernel for each shape, which costs more than it saves on a small product.
MIN_ROW_COUNT = 1024
MIN_WIDTH = 32


class OneDnnLinear(nn.Linear):
    """An `nn.Linear` that sends large CPU products to oneDNN, except under autocast or `torch.compile`."""

    def forward(self, input: Tensor) -> Tensor:
        is_large = input.shape[:-1].numel() >= MIN_ROW_COUNT and min(self.weight.shape) >= MIN_WIDTH
        is_transformed = torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        if IS_TORCH_SUPPORTED and HAS_AVX512 and input.is_cpu and is_large and not is_transformed:
            return _LinearFunction.apply(input.flatten(0, -2), self.weight, self.bias).unflatten(0, input.shape[:-1])
        return super().forward(input)


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows = rows.contiguous()
        context.save_for_backward(rows, weight)
        return _call_onednn_linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        rows, weight = context.saved_tensors
        bias_gradient = gradient.sum(0) if context.needs_input_grad[2] else None
        return _call_onednn_linear(gradient, weight.T), _call_onednn_linear(gradient.T, rows.T), bias_gradient


def _call_onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear(rows, weight, bias)`. The operator's last three arguments select no fused activation."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
